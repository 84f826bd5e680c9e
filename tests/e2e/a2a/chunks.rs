//! Artifacts in chunks, joined and emitted.

use serde_json::{Value, json};

use crate::harness::{ADMIN, Answer, DIALECTS, Gate, PDF, b64, pdf, sha256, text};

/// `flags` holds `append`, `lastChunk` and whatever else differs.
fn update(bytes: &[u8], metadata: Value, mut flags: Value) -> Value {
    let parts = [json!({"raw": b64(bytes), "filename": "a.txt"})];
    flags["artifact"] = json!({"artifactId": "a", "parts": parts, "metadata": metadata});
    json!({"artifactUpdate": flags})
}

fn first(bytes: &[u8]) -> Value {
    update(bytes, json!({}), json!({}))
}

fn last(bytes: &[u8], metadata: Value) -> Value {
    update(bytes, metadata, json!({"append": true, "lastChunk": true}))
}

async fn join(gate: &Gate, event: Value) -> Answer {
    gate.submit("/v1/ingest?join=true", event).await
}

async fn joined(gate: &Gate, event: Value) -> Answer {
    gate.read_file(&join(gate, event).await.accepted()["files"][0]).await
}

pub async fn chunks(gate: &Gate, record: &Value, size: usize, dialect: &str) -> Vec<Value> {
    let wish = json!({"taskId": "t", "contextId": "c", "chunkSize": size, "dialect": dialect});
    let answer = gate.submit(&format!("/v1/files/{}/chunks", text(&record["id"])), wish).await;
    answer.assert_status(200).text().lines().map(|line| line.parse().unwrap()).collect()
}

#[tokio::test]
async fn nothing_comes_before_the_last_chunk_and_then_one_whole_artifact() {
    let gate = Gate::start(&[], "").await;
    let held = gate.submit("/v1/ingest", update(b"ab", json!({"concatenate": true}), json!({})));
    assert_eq!(held.await.accepted(), json!({"document": null, "files": []}));
    gate.assert_stores(0);
    let body = gate.submit("/v1/ingest", last(b"cd", json!({"size": 4}))).await.accepted();
    let part = json!({"url": body["files"][0]["url"], "filename": "a.txt", "mediaType": "text/plain",
                      "metadata": {"sha256": sha256("abcd"), "size": 4}});
    let artifact =
        json!({"artifactId": "a", "parts": [part], "metadata": {"concatenate": true, "size": 4}});
    assert_eq!(
        body["document"]["artifactUpdate"],
        json!({"artifact": artifact, "lastChunk": true})
    );
}

#[tokio::test]
async fn undeclared_raw_parts_are_files_of_their_own() {
    let gate = Gate::start(&[], "").await;
    let task = json!({"artifacts": [{"parts": [{"raw": b64("ab")}, {"raw": b64("cd")}]}]});
    let body = gate.submit("/v1/ingest", &task).await.accepted();
    gate.read_file(&body["files"][1]).await.assert_ok("cd");
    joined(&gate, task).await.assert_ok("abcd");
}

#[tokio::test]
async fn a_stream_that_is_not_proved_whole_is_refused() {
    let gate = Gate::start(&[], "").await;
    let mut bare_end = last(b"", json!({}));
    bare_end["artifactUpdate"]["artifact"]["parts"] = json!([]);
    for (end, status, code) in [
        (last(b"ef", json!({"sha256": sha256("abcdef")})), 403, "digest_mismatch"),
        (last(b"ef", json!({"size": 6})), 403, "size_mismatch"),
        (last(b"ef", json!({})), 400, "invalid_part"),
        (bare_end, 400, "invalid_part"),
    ] {
        join(&gate, first(b"ab")).await.assert_status(200);
        let body = join(&gate, end).await.assert_refused(status, code).json();
        assert_eq!(body["error"]["filename"], "a.txt");
        assert_eq!(body["taskStatus"]["state"], "TASK_STATE_INPUT_REQUIRED");
    }
    gate.assert_stores(0);
}

#[tokio::test]
async fn an_append_to_nothing_is_refused_and_a_first_chunk_starts_over() {
    let gate = Gate::start(&[], "").await;
    join(&gate, last(b"cd", json!({"size": 2}))).await.assert_refused(400, "invalid_part");
    join(&gate, first(b"xx")).await.assert_status(200);
    join(&gate, first(b"ab")).await.assert_status(200);
    joined(&gate, last(b"cd", json!({"size": 4}))).await.assert_ok("abcd");
}

#[tokio::test]
async fn two_tasks_may_use_one_artifact_id() {
    let gate = Gate::start(&[], "").await;
    for task in ["t1", "t2"] {
        join(&gate, update(task.as_bytes(), json!({}), json!({"taskId": task}))).await.accepted();
    }
    for task in ["t1", "t2"] {
        let flags = json!({"task_id": task, "append": true, "last_chunk": true});
        joined(&gate, update(b"!", json!({"size": 3}), flags)).await.assert_ok(format!("{task}!"));
    }
}

#[tokio::test]
async fn each_chunk_is_held_to_max_inline_and_their_sum_to_max_size() {
    let gate = Gate::start(&[], "a2a.max_inline = 3\npolicy.max_size = 5").await;
    join(&gate, first(b"abcd")).await.assert_refused(413, "inline_too_large");
    join(&gate, first(b"abc")).await.assert_status(200);
    let more = update(b"def", json!({}), json!({"append": true}));
    join(&gate, more).await.assert_refused(403, "too_large");
}

#[tokio::test]
async fn an_abandoned_stream_gives_its_room_back() {
    let gate = Gate::start(&[], &format!("{ADMIN}policy.idle_timeout = '1s'")).await;
    join(&gate, first(b"ab")).await.assert_status(200);
    gate.metric_reaches("spool_bytes", 0).await;
    join(&gate, last(b"cd", json!({"size": 4}))).await.assert_refused(400, "invalid_part");
}

#[tokio::test]
async fn emitted_chunks_are_flagged_and_each_states_the_whole_file() {
    let gate = Gate::start(&[], "").await;
    let record = gate.store_file("?filename=a.pdf", PDF).await;
    for dialect in DIALECTS {
        let events = chunks(&gate, &record, 200, dialect.name()).await;
        assert_eq!(events.len(), 2);
        for (index, (event, bytes)) in events.iter().zip(PDF.chunks(200)).enumerate() {
            let update = event.get("artifactUpdate").unwrap_or(event);
            assert_eq!(update["kind"] == "artifact-update", dialect.name() == "0.3");
            assert_eq!([&update["append"], &update["lastChunk"]], [index == 1; 2]);
            let part = json!({"raw": b64(bytes), "filename": "a.pdf", "mediaType": "application/pdf",
                              "metadata": {"sha256": sha256(PDF), "size": PDF.len()}});
            assert_eq!(update["artifact"]["parts"], json!([dialect.spell(part)]));
            assert_eq!(&gate.submit("/v1/publish", event).await.accepted()["document"], event);
        }
    }
}

#[tokio::test]
async fn a_chunk_size_that_is_no_size_is_refused() {
    let gate = Gate::start(&[], "").await;
    let route = format!("/v1/files/{}/chunks", text(&gate.store_file("", &pdf(9)).await["id"]));
    for size in [0.0, -1.0, 1.5, 1e18] {
        let wish = json!({"taskId": "t", "contextId": "c", "chunkSize": size});
        gate.submit(&route, wish).await.assert_refused(400, "invalid_request");
    }
}

#[tokio::test]
async fn an_artifact_that_its_digest_proves_whole_needs_no_last_chunk_flag() {
    let gate = Gate::start(&[], "").await;
    joined(&gate, update(b"ab", json!({"sha256": sha256("ab")}), json!({}))).await.assert_ok("ab");
}

#[tokio::test]
async fn a_task_that_completes_before_its_last_chunk_is_an_error() {
    let gate = Gate::start(&[], "").await;
    join(&gate, update(b"ab", json!({}), json!({"taskId": "t"}))).await.accepted();
    let end = json!({"statusUpdate": {"taskId": "t", "status": {"state": "TASK_STATE_COMPLETED"}}});
    join(&gate, end).await.assert_refused(400, "invalid_part");
}

#[tokio::test]
async fn a_working_tasks_half_a_file_waits_for_the_rest() {
    let gate = Gate::start(&[], "").await;
    for metadata in [json!({}), json!({"size": 4})] {
        let artifact =
            json!({"artifactId": "a", "parts": [{"raw": b64("ab")}], "metadata": metadata});
        let task =
            json!({"id": "t", "status": {"state": "TASK_STATE_WORKING"}, "artifacts": [artifact]});
        assert_eq!(join(&gate, json!({"task": task})).await.accepted()["files"], json!([]));
        let rest = update(
            b"cd",
            json!({"size": 4}),
            json!({"taskId": "t", "append": true, "lastChunk": true}),
        );
        joined(&gate, rest).await.assert_ok("abcd");
    }
}

#[tokio::test]
async fn a_later_chunks_part_metadata_is_kept() {
    let gate = Gate::start(&[], "").await;
    join(&gate, first(b"ab")).await.accepted();
    let mut end = last(b"cd", json!({"size": 4}));
    end["artifactUpdate"]["artifact"]["parts"][0]["metadata"] = json!({"pages": 2});
    let body = join(&gate, end).await.accepted();
    assert_eq!(body["document"]["artifactUpdate"]["artifact"]["parts"][0]["metadata"]["pages"], 2);
}
