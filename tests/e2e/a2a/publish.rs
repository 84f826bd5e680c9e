//! `/v1/publish`, and the round trips between two daemons.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::json;

use super::chunks::chunks;
use crate::harness::{
    DIALECTS, Dialect, Gate, LINKS, Origin, PDF, PNG, Reply, Request, b64, message, pdf, sha256,
    text,
};

/// The same files on every run: binary, text, base64 text, and some that span several blocks.
fn files() -> Vec<Vec<u8>> {
    let any_file = prop_oneof![
        3 => vec(any::<u8>(), 0..2000),
        1 => "[ -~\n]{0,1500}".prop_map(String::into_bytes),
        1 => vec(any::<u8>(), 0..900).prop_map(|bytes| b64(bytes).into_bytes()),
        1 => (250_000..600_000usize).prop_map(pdf),
    ];
    let mut runner = TestRunner::deterministic();
    let random = (0..36).map(|_| any_file.new_tree(&mut runner).unwrap().current());
    random.chain([0, 1, 2, 1000, 1001].map(pdf)).collect()
}

#[tokio::test]
async fn publish_then_ingest_returns_the_same_bytes() {
    let sender = Gate::start(&[], LINKS).await;
    let port = sender.listener("links").port();
    let links = LINKS.replace("https://links.test", &format!("http://links.test:{port}"));
    sender.reload(&format!("{links}a2a.max_inline = 1000")).await;
    let receiver =
        Gate::start(&[], &format!("[policy]\nallow_http = true\nports = [{port}]")).await;
    for (file, dialect) in files().iter().zip(DIALECTS.iter().cycle()) {
        let part = dialect.spell(json!({"raw": b64(file)}));
        let sent = &sender.submit("/v1/publish", message([part])).await.accepted()["document"];
        assert_eq!(sent.to_string().contains("Signature="), file.len() > 1000);
        let received = receiver.submit("/v1/ingest", sent).await.accepted();
        receiver.read_file(&received["files"][0]).await.assert_ok(file);
    }
}

#[tokio::test]
async fn chunks_then_join_returns_the_same_bytes() {
    let (sender, receiver) = tokio::join!(Gate::start(&[], ""), Gate::start(&[], ""));
    for (index, file) in files().iter().enumerate() {
        let (size, dialect) =
            ((file.len() / (1 + index % 5)).clamp(1, 400_000), DIALECTS[index % 3]);
        let mut files = json!([]);
        for event in chunks(&sender, &sender.store_file("", file).await, size, dialect.name()).await
        {
            assert_eq!(files, json!([]));
            files = receiver.submit("/v1/ingest", event).await.accepted()["files"].take();
        }
        receiver.read_file(&files[0]).await.assert_ok(file);
    }
}

#[tokio::test]
async fn a_stored_file_may_be_named_by_url_or_handle() {
    let gate = Gate::start(&[], "").await;
    let record = gate.store_file("?filename=a.png", PNG).await;
    let inline = json!({"raw": b64(PNG), "filename": "a.png", "mediaType": "image/png",
                        "metadata": {"sha256": sha256(PNG), "size": PNG.len()}});
    for dialect in DIALECTS {
        for part in [json!({"url": record["url"]}), json!({"raw": record["handle"]})] {
            let body = gate.submit("/v1/publish", dialect.spell(part)).await.accepted();
            assert_eq!(body["document"], dialect.spell(inline.clone()));
        }
    }
    gate.assert_stores(1);
}

#[tokio::test]
async fn publishing_again_reissues_a_link_under_the_current_key() {
    let gate = Gate::start(&[], &format!("{LINKS}a2a.max_inline = 10")).await;
    let first = gate.submit("/v1/publish", json!({"raw": b64(PDF)})).await.accepted();
    assert_eq!(first["document"]["metadata"]["expiresAt"], first["files"][0]["expiresAt"]);
    assert_eq!(gate.submit("/v1/publish", &first["document"]).await.accepted(), first);

    gate.sandbox.write("key", "k".repeat(64));
    gate.reload(&format!("{LINKS}a2a.max_inline = 10\nlinks.key = {{ file = 'key' }}")).await;
    let again = gate.submit("/v1/publish", json!({"url": first["files"][0]["url"]})).await;
    gate.follow_link(Request::get(text(&again.accepted()["document"]["url"]))).await.assert_ok(PDF);
    let old = gate.follow_link(Request::get(text(&first["document"]["url"]))).await;
    old.assert_refused(403, "invalid_link");
}

#[tokio::test]
async fn somebody_elses_url_is_left_alone() {
    let origin = Origin::serving(Reply::ok(PDF));
    let gate = Gate::start(&[&origin], "").await;
    let document = message([json!({"url": origin.url("/a?sig=1")})]);
    let body = gate.submit("/v1/publish", &document).await.accepted();
    assert_eq!(body, json!({"document": document, "files": []}));
    origin.assert_untouched();
}

#[tokio::test]
async fn a_large_file_without_links_is_refused_and_nothing_is_kept() {
    let gate = Gate::start(&[], "a2a.max_inline = 200").await;
    let document = message([PNG, PDF].map(|file| json!({"raw": b64(file)})));
    gate.submit("/v1/publish", document).await.assert_refused(409, "links_not_configured");
    gate.assert_stores(0);
}

#[tokio::test]
async fn bytes_go_out_encoded_as_often_as_they_came() {
    let gate = Gate::start(&[], "").await;
    for raw in [b64(PNG), b64(b64(PNG))] {
        let part = Dialect::Rest.spell(json!({"raw": raw, "mediaType": "image/png"}));
        let sent = &gate.submit("/v1/publish", part).await.accepted()["document"];
        assert_eq!(sent["file"]["fileWithBytes"], raw);
        assert_eq!(sent["metadata"]["sha256"], sha256(PNG));
    }
}

#[tokio::test]
async fn the_metadata_keys_are_the_configured_ones() {
    let gate = Gate::start(&[], "a2a = { sha256_key = 'x/digest', size_key = 'x/bytes' }").await;
    let body = gate.submit("/v1/publish", json!({"raw": b64("hi")})).await.accepted();
    assert_eq!(body["document"]["metadata"], json!({"x/digest": sha256("hi"), "x/bytes": 2}));
    let lying = json!({"raw": b64("hi"), "metadata": {"x/bytes": 3}});
    gate.submit("/v1/ingest", lying).await.assert_refused(403, "size_mismatch");
    assert_eq!(gate.get("/v1/limits").await.accepted()["sizeKey"], "x/bytes");
}

#[tokio::test]
async fn publishing_the_same_bytes_again_stores_nothing() {
    let gate = Gate::start(&[], &format!("{LINKS}a2a.max_inline = 10")).await;
    for _ in 0..3 {
        gate.submit("/v1/publish", json!({"raw": b64(PDF)})).await.accepted();
    }
    gate.assert_stores(1);
}

#[tokio::test]
async fn a_file_that_is_gone_becomes_words_and_the_rest_of_a_list_is_published() {
    let gate = Gate::start(&[], "").await;
    let records = [gate.store_file("", PDF).await, gate.store_file("", PNG).await];
    gate.delete_file(&records[0]).await.assert_status(204);
    let tasks = records.map(|record| json!({"id": "t", "status": {}, "artifacts": [{"parts": [{"url": record["url"]}]}]}));
    let body = gate.submit("/v1/publish", json!({"tasks": tasks})).await.accepted();
    let [gone, kept] = [0, 1].map(|at| &body["document"]["tasks"][at]["artifacts"][0]["parts"][0]);
    assert_eq!([&gone["metadata"]["fetchgate"]["code"], &kept["raw"]], ["not_found", &b64(PNG)]);
}

#[tokio::test]
async fn a_local_url_from_before_a_restart_on_another_port_is_still_ours() {
    let gate = Gate::start(&[], "").await;
    let part = json!({"url": gate.store_file("", PNG).await["url"]});
    let body = gate.restart().await.submit("/v1/publish", part).await.accepted();
    assert_eq!(body["document"]["raw"], b64(PNG));
}
