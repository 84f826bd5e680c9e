//! A blob that changed after it was stored never passes for its file.

use serde_json::{Value, json};

use crate::harness::{Answer, Gate, Request, Toolbox, pdf, text};

/// Stores a file, and returns its record and its blob's name.
async fn store(gate: &Gate, size: usize) -> (Value, String) {
    let record = gate.store_file("", &pdf(size)).await;
    let mut names = gate.stored_names("blobs").into_iter();
    let name = names.find(|name| name.contains(text(&record["id"]))).unwrap();
    (record, name)
}

fn flip_a_bit(gate: &Gate, blob: &str, at: usize) {
    let path = gate.sandbox.path("state/files/blobs").join(blob);
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[at] ^= 1;
    std::fs::write(path, bytes).unwrap();
}

async fn range(gate: &Gate, record: &Value, range: &str) -> Answer {
    let request = Request::get(format!("/v1/files/{}", text(&record["id"])));
    gate.send(request.header("Range", format!("bytes={range}"))).await
}

#[tokio::test]
async fn a_small_damaged_file_is_refused_and_its_blob_is_named_only_in_the_log() {
    let gate = Gate::start(&[], "").await;
    let (record, blob) = store(&gate, 200_000).await;
    flip_a_bit(&gate, &blob, 199_999);
    for answer in [gate.read_file(&record).await, range(&gate, &record, "0-0").await] {
        assert!(answer.assert_refused(403, "digest_mismatch").message().contains("damaged"));
        assert!(answer.hint().contains("Store the file again") && !answer.text().contains(&blob));
    }
    assert!(gate.says(&blob).await.contains("SHA-256"));
}

#[tokio::test]
async fn a_large_damaged_file_is_broken_off_and_no_range_of_it_is_served() {
    let gate = Gate::start(&[], "").await;
    let (record, blob) = store(&gate, 2_000_000).await;
    flip_a_bit(&gate, &blob, 1000);
    let answer = gate.read_file(&record).await;
    assert!(answer.assert_broken_off().body.len() < 2_000_000);
    assert_eq!(gate.audit_of(&answer).await["code"], "digest_mismatch");
    for wanted in ["0-9", "1-", "-1"] {
        range(&gate, &record, wanted).await.assert_refused(403, "digest_mismatch");
    }
    gate.says(&blob).await;
}

#[tokio::test]
async fn a_range_is_checked_each_time_it_is_read() {
    let gate = Gate::start(&[], "").await;
    let (record, blob) = store(&gate, 2_000_000).await;
    let before = range(&gate, &record, "1000000-1000009").await;
    assert_eq!(before.assert_status(206).body, pdf(1_000_010)[1_000_000..]);
    flip_a_bit(&gate, &blob, 1_000_005);
    range(&gate, &record, "1000000-1000009").await.assert_refused(403, "digest_mismatch");
}

#[tokio::test]
async fn a_blob_of_another_size_is_refused_and_named() {
    let gate = Gate::start(&[], "").await;
    for (size, damaged_size) in [(0, 1), (100, 0), (100, 101), (2_000_000, 10)] {
        let (record, blob) = store(&gate, size).await;
        gate.sandbox.write(&format!("state/files/blobs/{blob}"), pdf(damaged_size));
        assert!(
            !gate.read_file(&record).await.assert_refused(503, "store_unavailable").is_retryable()
        );
        assert!(gate.says(&blob).await.contains("size"));
    }
}

#[tokio::test]
async fn a_damaged_file_is_not_expanded() {
    let gate = Gate::start(&[], "").await;
    let (record, blob) = store(&gate, 2_000_000).await;
    flip_a_bit(&gate, &blob, 1000);
    let answer = gate.submit("/v1/handles/expand", json!([record["handle"]])).await;
    assert!(!answer.is_success());
    assert_eq!(gate.audit_of(&answer).await["code"], "digest_mismatch");
}

#[tokio::test]
async fn a_model_is_not_told_to_try_a_damaged_file_again_whichever_store_has_it() {
    let gate = Gate::start(&[], "").await;
    let (record, blob) = store(&gate, 100).await;
    gate.sandbox.write(&format!("state/files/blobs/{blob}"), pdf(101));
    for flags in [vec![], vec!["--daemon", &gate.url()]] {
        let mut tools = Toolbox::start(&gate, &flags);
        let told = tools.error("read_handle", json!({"handle": record["handle"]})).await;
        assert!(told.contains("damaged") && !told.contains("may help"), "{flags:?}: {told}");
    }
}
