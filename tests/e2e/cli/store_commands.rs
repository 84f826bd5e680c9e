//! `put`, `get HANDLE` and `redact`

use std::fs::File;

use serde_json::{Value, json};

use crate::harness::{
    DIALECTS, Gate, Outcome, PDF, PNG, Sandbox, Setup, b64, finish, message, sha256, text,
};

async fn redact(input: impl AsRef<[u8]>) -> Outcome {
    let sandbox = Sandbox::new();
    let input = File::open(sandbox.write("input", input)).unwrap();
    finish(sandbox.command(&["redact"]).stdin(input)).await
}

#[tokio::test]
async fn put_and_get_need_no_daemon_and_share_its_store() {
    let setup = Setup::new(&[], "").await;
    setup.sandbox.write("a.pdf", PDF);
    let record = setup.run(&["put", "a.pdf"]).await.assert_exit(0).json();
    assert_eq!([&record["filename"], &record["mediaType"]], ["a.pdf", "application/pdf"]);
    assert_eq!(setup.run(&["get", text(&record["handle"])]).await.assert_exit(0).stdout, PDF);
    setup.start().await.read_file(&record).await.assert_ok(PDF);
}

#[tokio::test]
async fn with_a_daemon_named_they_use_its_store_as_the_tokens_client() {
    let clients = "client = [{ name = 'ada', token = { env = 'ADA' } }]";
    let gate = Setup::new(&[], clients).await.env("ADA", "token").start().await;
    let agent = Setup::new(&[], "").await.env("FETCHGATE_URL", &gate.url());
    agent.sandbox.write("a b.png", PNG);
    agent.run(&["put", "a b.png"]).await.assert_says("unauthenticated");
    let agent = agent.env("FETCHGATE_TOKEN", "token");
    let record = agent.run(&["put", "a b.png", "--retention", "7d"]).await.assert_exit(0).json();
    assert_eq!(record["filename"], "a b.png");
    assert_eq!(agent.run(&["get", text(&record["handle"])]).await.assert_exit(0).stdout, PNG);
    gate.assert_stores(1);
    agent.assert_stores(0);
}

#[tokio::test]
async fn get_writes_no_file_that_is_unknown_unexpected_or_damaged() {
    let gate = Gate::start(&[], "").await;
    let record = gate.store_file("", b"true").await;
    let (handle, unknown) = (text(&record["handle"]), b64(format!("file:{}", "a".repeat(25))));
    gate.run(&["get", &unknown, "-o", "out"]).await.assert_says("not_found");
    gate.run(&["get", handle, "-o", "out", "--size", "5"]).await.assert_exit(3);
    gate.sandbox.write(&format!("state/files/blobs/{}", gate.stored_names("blobs")[0]), "fake");
    gate.run(&["get", handle, "-o", "out"]).await.assert_exit(3).assert_says("digest_mismatch");
    assert!(!gate.sandbox.path("out").exists());
}

#[tokio::test]
async fn put_says_why_it_stored_nothing() {
    let setup = Setup::new(&[], "policy.max_size = 100").await;
    setup.sandbox.write("a.pdf", PDF);
    setup.run(&["put", "a.pdf"]).await.assert_exit(3).assert_says("too_large");
    setup.run(&["put", "missing"]).await.assert_exit(1).assert_says("cannot read missing");
    setup.assert_stores(0);
}

#[tokio::test]
async fn redact_leaves_size_and_digest_for_bytes_and_drops_signed_queries() {
    let summary = format!("[{} bytes, sha256 {}]", PNG.len(), sha256(PNG));
    for dialect in DIALECTS {
        let log = |raw: &str, query: &str| {
            let url = format!("https://files.test/a{query}");
            let parts = [json!({"raw": raw}), json!({"url": url})].map(|part| dialect.spell(part));
            json!({"sent": message(parts), "error": format!("cannot get {url}, sorry"),
                   "search": "https://files.test/?q=1"})
        };
        let outcome = redact(format!("{:#}", log(&b64(PNG), "?X-Amz-Signature=abc"))).await;
        assert_eq!(outcome.assert_exit(0).json(), log(&summary, ""));
    }
}

#[tokio::test]
async fn redact_drops_a_file_parts_password() {
    let outcome = redact(r#"{"url": "https://user:p@ss@files.test/a@b?c"}"#).await;
    assert_eq!(outcome.assert_exit(0).json(), json!({"url": "https://files.test/a@b"}));
}

#[tokio::test]
async fn redact_leaves_a_broken_line_out_and_goes_on() {
    let outcome = redact(format!("{{\"n\":1}}\n{{\"raw\":\"{}\n\n{{\"n\":3}}", b64(PNG))).await;
    outcome.assert_exit(1).assert_says("line 2 is left out");
    let lines: Vec<Value> = outcome.text().lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(lines, [json!({"n": 1}), json!({"n": 3})]);
}
