//! `/v1/files`

use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::harness::{Gate, PDF, Request, b64, pdf, sha256, text};

#[tokio::test]
async fn a_record_describes_the_file_and_head_repeats_it() {
    let gate = Gate::start(&[], "").await;
    let record = gate.store_file("?filename=q3+report.pdf", PDF).await;
    let id = text(&record["id"]);
    assert!(id.len() == 25 && id.bytes().all(|c| matches!(c, b'a'..=b'z' | b'2'..=b'7')));
    assert_eq!(record["handle"], b64(format!("file:{id}")));
    assert_eq!(record["url"], format!("{}/v1/files/{id}", gate.url()));
    assert_eq!(record["filename"], "q3 report.pdf");
    assert_eq!(record["sha256"], sha256(PDF));
    let head = gate.send(Request::new("HEAD", text(&record["url"]))).await;
    assert_eq!(head.assert_ok("").header("content-length"), Some("314"));
    assert_eq!(head.header("content-type"), Some("application/pdf"));
    assert_eq!(head.header("x-content-type-options"), Some("nosniff"));
}

#[tokio::test]
async fn a_range_gives_exactly_its_bytes() {
    let (gate, file) = (Gate::start(&[], "").await, pdf(700_000));
    let get = Request::get(text(&gate.store_file("", &file).await["url"]));
    for (asked, first, last) in [
        ("0-0", 0, 0),
        ("100-600000", 100, 600_000),
        ("699990-", 699_990, 699_999),
        ("-5", 699_995, 699_999),
        ("5-18446744073709551615", 5, 699_999),
    ] {
        let answer = gate.send(get.clone().header("Range", format!("bytes={asked}"))).await;
        assert!(answer.assert_status(206).body == file[first..=last], "{asked}");
        assert_eq!(answer.header("content-range").unwrap(), format!("bytes {first}-{last}/700000"));
    }
    for ignored in ["bytes=9-1", "bytes=0-1,5-6", "lines=1-2"] {
        gate.send(get.clone().header("Range", ignored)).await.assert_ok(&file);
    }
    let stale = get.clone().header("Range", "bytes=0-0").header("If-Range", "\"other\"");
    gate.send(stale).await.assert_ok(&file);
    gate.send(get.header("Range", "bytes=700000-")).await.assert_refused(416, "invalid_request");
}

#[tokio::test]
async fn a_deleted_file_is_gone_from_the_disk_too() {
    let gate = Gate::start(&[], "").await;
    let record = gate.store_file("", PDF).await;
    gate.delete_file(&record).await.assert_status(204);
    gate.read_file(&record).await.assert_refused(404, "not_found");
    gate.delete_file(&record).await.assert_refused(404, "not_found");
    gate.assert_stores(0);
}

#[tokio::test]
async fn an_upload_is_checked_like_a_download() {
    let gate = Gate::start(&[], "[policy]\nmax_size = 400\ntypes = ['application/pdf']").await;
    gate.try_store("", &pdf(401)).await.assert_refused(403, "too_large");
    let post = |bytes: &[u8]| Request::post("/v1/files", bytes).intended();
    let disguised = post(b"<html><script>").header("Content-Type", "application/pdf");
    gate.send(disguised).await.assert_refused(403, "type_not_allowed");
    let other = post(PDF).header("Fetchgate-Sha256", sha256(""));
    gate.send(other).await.assert_refused(403, "digest_mismatch");
    gate.assert_stores(0);
}

#[tokio::test]
async fn retention_is_the_callers_up_to_the_maximum() {
    let gate = Gate::start(&[], "").await;
    for (query, seconds) in [("", 86_400), ("?retention=30d", 30 * 86_400)] {
        let before = Timestamp::now().as_second();
        let end: Timestamp = text(&gate.store_file(query, PDF).await["expiresAt"]).parse().unwrap();
        assert!((before..=Timestamp::now().as_second() + 1).contains(&(end.as_second() - seconds)));
    }
    for wrong in ["?retention=31d", "?retention=0s", "?retention=soon"] {
        gate.try_store(wrong, PDF).await.assert_refused(400, "invalid_request");
    }
}

#[tokio::test]
async fn a_hostile_filename_is_data_in_the_record_and_harmless_in_the_header() {
    let gate = Gate::start(&[], "").await;
    for (name, header) in [
        ("../../../escaped", r#"; filename="escaped""#),
        ("C:\\Users\\.bashrc", r#"; filename="bashrc""#),
        ("..", ""),
        ("a\r\nSet-Cookie\0", r#"; filename="a__Set-Cookie_""#),
        ("a\";b=c", r#"; filename="a__b_c"; filename*=UTF-8''a%22%3Bb%3Dc"#),
        ("é\u{202e}fdp.exe", r#"; filename="__fdp.exe"; filename*=UTF-8''%C3%A9_fdp.exe"#),
    ] {
        let query = format!("?filename={}", utf8_percent_encode(name, NON_ALPHANUMERIC));
        let record = gate.store_file(&query, PDF).await;
        assert_eq!(record["filename"], name);
        let answer = gate.read_file(&record).await;
        assert_eq!(answer.header("content-disposition").unwrap(), format!("attachment{header}"));
    }
    gate.assert_stores(6);
    let long = format!("?filename={}", "a".repeat(1025));
    gate.try_store(&long, PDF).await.assert_refused(400, "invalid_request");
    gate.get("/v1/files/..%2Flink-key.json").await.assert_refused(404, "not_found");
}
