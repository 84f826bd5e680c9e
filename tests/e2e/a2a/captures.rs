//! What the official SDKs put on the wire.

use serde_json::Value;

use crate::harness::{Gate, Origin, PDF, PNG, Reply, fixture, pdf, sha256, text};

/// The documents in a capture, with its url parts turned to `origin` and the file there.
fn documents(name: &str, origin: &Origin, digest: &str) -> Vec<String> {
    let capture = std::fs::read_to_string(fixture(name)).unwrap().replace("\r\n", "\n");
    let capture = capture.replace("https://files.example.com", &origin.url(""));
    let capture = capture.replace(&"0".repeat(64), digest);
    if name.ends_with(".sse") {
        return capture.trim().split("\n\n").map(|event| event.replace("data: ", "")).collect();
    }
    match capture.parse().unwrap() {
        Value::Array(pushes) => pushes.iter().map(|push| push["body"].to_string()).collect(),
        _ => vec![capture],
    }
}

#[tokio::test]
async fn every_capture_yields_its_files_and_keeps_none_of_their_bytes() {
    let statement = pdf(9 << 20);
    let origin = Origin::serving(Reply::ok(statement.clone()));
    let gate = Gate::start(&[&origin], "").await;
    let [png, linked, empty, joined] = [PNG, &statement, b"", PDF].map(sha256);
    for (name, expected) in [
        ("a2a-1.0/jsonrpc-send.request.json", vec![&png, &linked, &empty]),
        ("a2a-1.0/rest-send.request.json", vec![&png, &linked, &empty]),
        ("a2a-1.0/jsonrpc-send.response.json", vec![&joined, &png, &linked, &empty]),
        ("a2a-1.0/rest-listtasks.response.json", vec![&joined, &png, &linked, &empty]),
        ("a2a-1.0/jsonrpc-stream-chunked.response.sse", vec![&png, &linked, &empty, &joined]),
        ("a2a-1.0/push-notifications.json", vec![&png, &linked, &empty, &joined]),
        ("a2a-0.3/jsonrpc-send.request.json", vec![&png, &linked]),
        ("a2a-0.3/jsonrpc-send-snake-case.request.json", vec![&png]),
        ("a2a-0.3/rest-send.request.json", vec![&png, &linked]),
        ("a2a-0.3/jsonrpc-send.response.json", vec![&joined, &png, &linked]),
        ("a2a-0.3/jsonrpc-stream-chunked.response.sse", vec![&png, &linked, &joined]),
        ("a2a-0.3/rest-stream-chunked.response.sse", vec![&png, &linked, &joined]),
    ] {
        let mut found = Vec::new();
        for document in documents(name, &origin, &linked) {
            let body = gate.submit("/v1/ingest?join=true", document).await.accepted();
            for record in body["files"].as_array().unwrap() {
                let part = body["document"].pointer(text(&record["pointer"])).unwrap();
                assert_eq!(part["metadata"]["sha256"], record["sha256"], "{name}");
                found.push(sha256(gate.read_file(record).await.body));
            }
            for key in ["\"raw\"", "\"bytes\"", "\"fileWithBytes\"", "sig=abc"] {
                assert!(!body.to_string().contains(key), "{key} is left in {name}");
            }
        }
        assert_eq!(found.iter().collect::<Vec<_>>(), expected, "{name}");
    }
}
