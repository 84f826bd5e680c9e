//! Documents that are large, many, only declared, or small but costly.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::{ADMIN, Framing, Gate, Origin, PNG, Reply, b64, message, pdf, text};

const SMALL: &str = "limits.memory = '16MiB'\n";

fn list(item: impl std::fmt::Display, count: usize) -> String {
    format!("[{}]", vec![item.to_string(); count].join(","))
}

#[tokio::test]
async fn a_body_that_is_only_declared_holds_nothing() {
    let origin = Origin::serving(Reply::ok(pdf(314)));
    let gate = Gate::start(&[&origin], ADMIN).await;
    let head = "POST /v1/ingest HTTP/1.1\r\nHost: localhost\r\nFetchgate-Api: 1\r\n\
                Content-Length: 268435456\r\n\r\n{";
    let mut silent = join_all((0..4).map(|_| gate.connection())).await;
    for connection in &mut silent {
        connection.write(head).await.unwrap();
    }
    gate.metric_reaches("spool_bytes", 4).await;
    assert!(gate.metric("memory_bytes").await < 1 << 20);
    gate.get(origin.url("/")).await.assert_ok(pdf(314));
}

#[tokio::test]
async fn documents_that_do_not_fit_together_wait_their_turn_and_one_that_never_could_is_refused() {
    let gate = Gate::start(&[], SMALL).await;
    let document = json!({"text": "word ".repeat(2 << 20)});
    for answer in join_all((0..3).map(|_| gate.submit("/v1/handles/stow", &document))).await {
        assert!(answer.accepted()["document"] == document);
    }
    let refused = gate.submit("/v1/handles/stow", json!("word ".repeat(4 << 20))).await;
    assert!(refused.assert_refused(413, "request_too_large").hint().contains("memory"));
}

#[tokio::test]
async fn a_part_with_huge_metadata_is_rewritten_without_a_copy_of_it() {
    let gate = Gate::start(&[], SMALL).await;
    let metadata = json!({"size": PNG.len(), "notes": "word ".repeat(2 << 20)});
    for route in ["/v1/ingest", "/v1/publish"] {
        let answer =
            gate.submit(route, json!({"raw": b64(PNG), "metadata": metadata})).await.accepted();
        assert!(answer["document"]["metadata"]["notes"] == metadata["notes"]);
        assert_eq!(answer["document"]["metadata"]["sha256"], answer["files"][0]["sha256"]);
    }
}

#[tokio::test]
async fn a_document_with_too_many_places_to_rewrite_is_refused() {
    let gate = Gate::start(&[], "").await;
    let handle = gate.store_file("", b"a").await["handle"].take();
    let image = json!({"type": "image", "data": "AAAA"});
    let artifact = |zeros| {
        let parts = format!(r#"[{{"raw":"AAAA"}},{}"#, &list(0, zeros)[1..]);
        format!(r#"{{"artifacts":[{{"metadata":{{"concatenate":true}},"parts":{parts}}}]}}"#)
    };
    for (route, most, more) in [
        ("/v1/handles/stow", list(&image, 10_000), list(&image, 10_001)),
        ("/v1/handles/expand", list(&handle, 100), list(&handle, 10_001)),
        ("/v1/ingest", artifact(9_998), artifact(9_999)),
    ] {
        gate.submit(route, most).await.assert_status(200);
        gate.submit(route, more).await.assert_refused(413, "request_too_large");
    }
}

#[tokio::test]
async fn each_handle_that_is_expanded_is_charged_to_memory() {
    let gate = Gate::start(&[], &format!("{SMALL}limits.files_per_document = 50000")).await;
    let handle = gate.store_file("", b"a").await["handle"].take();
    let refused = gate.submit("/v1/handles/expand", list(&handle, 20_000)).await;
    assert!(refused.assert_refused(503, "overloaded").hint().contains("memory"));
    assert_eq!(
        gate.submit("/v1/handles/expand", list(&handle, 2)).await.accepted()["document"],
        json!(["YQ==", "YQ=="])
    );
}

#[tokio::test]
async fn all_the_files_of_a_document_are_held_to_one_limit_and_none_stays() {
    let origin = Origin::answering(|seen| match &*seen.target {
        "/stated" => Reply::ok(pdf(300_000)),
        _ => Reply::ok(pdf(300_000)).framed(Framing::Chunked),
    });
    let gate = Gate::start(&[&origin], "limits.bytes_per_document = 900000").await;
    let inline = json!({"raw": b64(pdf(300_000))});
    let urls = ["/stated", "/chunked"].map(|path| json!({"url": origin.url(path)}));
    let blobs = |count: usize| -> Value {
        (0..count)
            .map(|index| json!({"type": "image", "data": b64(pdf(300_000 - index))}))
            .collect()
    };
    let mut too_much: Vec<_> = urls
        .iter()
        .chain([&inline])
        .map(|part| ("/v1/ingest?partial=true", message(vec![part.clone(); 20])))
        .collect();
    too_much.extend([
        ("/v1/publish", message(vec![inline.clone(); 4])),
        ("/v1/handles/stow", blobs(4)),
    ]);
    for (route, document) in too_much {
        let refused = gate.submit(route, document).await;
        assert!(
            refused.assert_refused(413, "request_too_large").hint().contains("bytes_per_document")
        );
        gate.assert_stores(0);
    }
    let files =
        gate.submit("/v1/ingest", message(urls.into_iter().chain([inline]))).await.accepted();
    gate.get(text(&files["files"][2]["url"])).await.assert_ok(pdf(300_000));
}

#[tokio::test]
async fn a_joined_artifact_may_have_long_text_in_it_and_many_updates_beside_it() {
    let gate = Gate::start(&[], SMALL).await;
    let update = |parts: Value| {
        let artifact = json!({"metadata": {"concatenate": true, "size": 3}, "parts": parts});
        json!({"artifactUpdate": {"artifact": artifact, "lastChunk": true}})
    };
    let long = json!({"text": "word ".repeat(800_000)});
    let mut batch = vec![update(json!([{"text": "word"}])); 150];
    batch.push(update(json!([{"raw": b64("abc")}, long])));
    let answer = gate.submit("/v1/ingest", Value::from(batch)).await.accepted();
    assert!(answer["document"][150]["artifactUpdate"]["artifact"]["parts"][1] == long);
    gate.read_file(&answer["files"][0]).await.assert_ok("abc");
}
