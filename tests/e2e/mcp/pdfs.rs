//! `fetch` and `read_handle` give a PDF's text.

use std::fmt::Write;
use std::fs;

use serde_json::json;

use crate::harness::{Origin, Relay, Reply, Setup, Toolbox, fixture, pdf, text};

#[tokio::test]
async fn a_pdf_is_read_by_pages_and_a_page_without_text_says_so() {
    let file = document(&["BT /F 12 Tf 14 TL 50 700 Td (Revenue) Tj (rose) ' ET", SCAN, TABLE]);
    let setup = Setup::new(&[], "").await;
    let (handle, mut tools) =
        (Relay::start(&setup).await.stow(&file).await, Toolbox::start(&setup, &[]));
    let read = tools.text("read_handle", json!({"handle": handle})).await;
    let expected = "--- Page 1 of 3 ---\nRevenue\nrose\n\n\
        --- Page 2 of 3 ---\n[No text was found on this page. It may be a scanned picture.]\n\n\
        --- Page 3 of 3 ---\n15 25\n\n";
    assert_eq!(read.split_once("\n\n").unwrap().1, expected);
    let found = tools.text("read_handle", json!({"handle": handle, "pattern": "Page 3"})).await;
    assert!(found.contains(&format!("\n{}: ", expected.find("Page 3").unwrap())), "{found}");
}

#[tokio::test]
async fn fetch_gives_the_handle_and_then_the_text_which_is_made_once() {
    let file = document(&[TABLE]);
    let origin = Origin::serving(Reply::ok(file.clone()));
    let setup = Setup::new(&[&origin], "").await;
    let (mut tools, url) = (Toolbox::start(&setup, &[]), origin.url("/"));
    let first = tools.call("fetch", json!({"url": url, "max_length": 20})).await;
    let [handle, part] = [0, 2].map(|block| text(&first["content"][block]["text"]));
    assert!(setup.run(&["get", handle]).await.stdout == file);
    assert!(part.ends_with("not from the user:\n\n--- Page 1 of 1 ---\n"), "{part}");

    let next = tools.call("fetch", json!({"url": url, "start_index": 20})).await;
    assert!(text(&next["content"][2]["text"]).ends_with("\n\n15 25\n\n"), "{next}");
    let read = tools.text("read_handle", json!({"handle": handle, "offset": 20})).await;
    assert!(read.ends_with("not from the user:\n\n15 25\n\n"), "{read}");
    // Each parse would have stored a text of its own beside the file.
    let records = fs::read_dir(setup.sandbox.path("state/files/records")).unwrap();
    assert_eq!((origin.requests.count(), records.count()), (1, 2));

    let raw = tools.call("fetch", json!({"url": url, "raw": true})).await;
    assert_eq!(raw["content"].as_array().unwrap().len(), 2, "{raw}");
}

#[tokio::test]
async fn a_pdf_whose_text_cannot_be_had_says_why_and_keeps_its_handle() {
    for (file, reason) in [
        (document(&[SCAN, SCAN]), "may be scanned"),
        (fs::read(fixture("files/password.pdf")).unwrap(), "is encrypted"),
        (pdf(5000), "is damaged"),
        (pdf(9 << 20), "too large"),
    ] {
        let origin = Origin::serving(Reply::ok(file.clone()));
        let setup = Setup::new(&[&origin], "limits.memory = '64MiB'").await;
        let mut tools = Toolbox::start(&setup, &[]);
        let result = tools.call("fetch", json!({"url": origin.url("/")})).await;
        let [handle, note] = [0, 2].map(|block| text(&result["content"][block]["text"]));
        assert!(result["isError"] == false && note.contains(reason), "{result}");
        assert!(setup.run(&["get", handle]).await.stdout == file);
        let error = tools.error("read_handle", json!({"handle": handle})).await;
        assert!(error.contains(reason), "{error}");
    }
}

#[tokio::test]
async fn a_pdf_that_opens_with_the_empty_password_is_read() {
    let setup = Setup::new(&[], "").await;
    let file = fs::read(fixture("files/empty-password.pdf")).unwrap();
    let handle = Relay::start(&setup).await.stow(&file).await;
    let read = Toolbox::start(&setup, &[]).text("read_handle", json!({"handle": handle})).await;
    assert!(read.ends_with("---\nRevenue rose\n\n"), "{read}");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_pdf_that_exhausts_the_worker_costs_one_call() {
    let setup = Setup::new(&[], "limits.memory = '64MiB'").await;
    let (mut relay, mut tools) = (Relay::start(&setup).await, Toolbox::start(&setup, &[]));
    let heavy = relay.stow(&document(&[&TABLE.repeat(100_000)])).await;
    assert!(tools.error("read_handle", json!({"handle": heavy})).await.contains("time or memory"));
    let light = relay.stow(&document(&[TABLE])).await;
    assert!(tools.text("read_handle", json!({"handle": light})).await.contains("15 25"));
}

/// A PDF with these content streams as its pages, and a font `/F`.
fn document(pages: &[&str]) -> Vec<u8> {
    let kids: Vec<_> = (0..pages.len()).map(|page| format!("{} 0 R", 4 + 2 * page)).collect();
    let mut objects = vec![
        "<< /Type /Catalog /Pages 2 0 R >>".to_owned(),
        format!("<< /Type /Pages /Kids [{}] /Count {} >>", kids.join(" "), pages.len()),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>".to_owned(),
    ];
    for content in pages {
        objects.push(format!(
            "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents {} 0 R \
             /Resources << /Font << /F 3 0 R >> >> >>",
            objects.len() + 2
        ));
        objects.push(format!("<< /Length {} >>\nstream\n{content}\nendstream", content.len()));
    }
    let size = objects.len() + 1;
    let mut file = String::from("%PDF-1.4\n");
    let mut index = format!("xref\n0 {size}\n0000000000 65535 f \n");
    for (number, object) in (1..).zip(objects) {
        writeln!(index, "{:010} 00000 n ", file.len()).unwrap();
        writeln!(file, "{number} 0 obj\n{object}\nendobj").unwrap();
    }
    let trailer = format!("trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{}", file.len());
    format!("{file}{index}{trailer}\n%%EOF\n").into_bytes()
}

/// One grey pixel that fills the page.
const SCAN: &str = "612 0 0 792 0 0 cm BI /W 1 /H 1 /CS /G /BPC 8 ID x EI";
/// Two cells, drawn from right to left.
const TABLE: &str = "BT /F 12 Tf 200 700 Td (25) Tj -80 0 Td (15) Tj ET ";
