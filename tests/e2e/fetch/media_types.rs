//! What a file really is, whatever its label says.

use std::time::Duration;

use crate::harness::{Framing, Gate, Origin, Reply, Request, pdf};

/// The start of a file of each kind that the table names.
fn sample(kind: &str) -> Vec<u8> {
    let binary = |start: &[u8]| [start, &[0x00, 0x9c, 0x01, 0xe7].repeat(1500)].concat();
    let table = "name,total\r\nnorth,12\r\n";
    match kind {
        "png" => binary(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"),
        "jpeg" => binary(b"\xff\xd8\xff\xe0\0\x10JFIF\0"),
        "pdf" => pdf(6000),
        "wav" => binary(b"RIFF\x24\x08\0\0WAVEfmt "),
        "zip" => binary(b"PK\x03\x04\x14\0\0\0\x08\0"),
        "docx" => binary(
            &[b"PK\x03\x04\x14\0\x06\0\x08\0", &[0; 20][..], b"[Content_Types].xml"].concat(),
        ),
        "elf" => binary(b"\x7fELF\x02\x01\x01\0"),
        "random" => binary(b"\x93\x07\xc4\x5d"),
        "json" => br#"{"total": 12}"#.into(),
        "csv" => table.into(),
        "csv-starting-BM" => "BMI,age\n22.5,40\n".into(),
        "csv-utf16" => {
            format!("\u{feff}{table}").encode_utf16().flat_map(u16::to_le_bytes).collect()
        }
        "html" => "\n<!DOCTYPE html>\n<html><title>Sign in</title></html>".into(),
        "svg" => r#"<?xml version="1.0"?><svg xmlns="http://www.w3.org/2000/svg"/>"#.into(),
        "empty" => Vec::new(),
        _ => panic!("no sample of {kind}"),
    }
}

#[tokio::test]
async fn every_row_of_the_table_holds() {
    let lines = include_str!("../../cases/media-types.tsv").lines();
    let rows: Vec<_> = lines.filter(|line| !line.starts_with('#')).skip(1).collect();
    assert!(!rows.is_empty());
    for row in rows {
        let cells: Vec<_> = row.split('\t').collect();
        let [label, kind, types, expected, result, _why] = cells[..] else { panic!("{row}") };
        let reply = Reply::ok(sample(kind));
        let origin =
            Origin::serving(if label == "-" { reply } else { reply.header("Content-Type", label) });
        let gate = Gate::start(&[&origin], &format!("policy.types = ['{types}']")).await;
        let get = Request::get(origin.url("/file"));
        let answer = gate
            .send(if expected == "-" { get } else { get.header("Fetchgate-Type", expected) })
            .await;
        let delivered = answer.header("content-type").unwrap().split(';').next();
        assert_eq!(answer.code().or(delivered), Some(result), "{row}");
        if answer.code().is_none() {
            answer.assert_ok(sample(kind));
        }
    }
}

#[tokio::test]
async fn the_labels_charset_is_delivered_with_the_effective_type() {
    let reply =
        Reply::ok(sample("csv")).header("Content-Type", "text/plain; Charset=\"ISO-8859-1\"");
    let origin = Origin::serving(reply);
    let gate = Gate::start(&[&origin], "").await;
    let answer =
        gate.send(Request::get(origin.url("/")).header("Fetchgate-Type", "text/csv")).await;
    assert_eq!(answer.header("content-type"), Some("text/csv; charset=ISO-8859-1"));
}

#[tokio::test]
async fn a_page_cannot_pass_as_text_by_trickling_its_first_bytes() {
    let reply =
        Reply::ok(sample("html")).header("Content-Type", "text/csv").framed(Framing::Chunked);
    let origin = Origin::serving(reply.pause_at(2, Duration::from_millis(100)));
    let gate = Gate::start(&[&origin], "[policy]\ntypes = ['text/csv']\nhold_for = '0s'").await;
    gate.get(origin.url("/")).await.assert_refused(403, "type_not_allowed");
}
