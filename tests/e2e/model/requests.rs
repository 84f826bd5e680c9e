//! The request as a whole: what cannot be read, its keys and its signature, and the other commands.

use std::io::Write;

use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::{CHAT, CLOSED, DENY_ONE, GEMINI, MESSAGES, Model, RESPONSES};
use crate::harness::{Request, Sandbox};

fn with_image(url: &str) -> Value {
    json!({"messages": [{"content": [{"image_url": {"url": url}}]}]})
}

fn gzip(body: &Value) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(body.to_string().as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn a_body_that_parsers_could_read_differently_is_refused() {
    let model = Model::start(&[], "").await;
    for (path, body) in [
        (CHAT, r#"{"messages": [], "messages": []}"#),
        (CHAT, r#"{"Messages": []}"#),
        (CHAT, r#"{"meſſages": []}"#),
        (
            CHAT,
            r#"{"messages": [{"content": [{"image_url": {"url": "YQ==", "\u0075rl": "YQ=="}}]}]}"#,
        ),
        (CHAT, r#"{"messages": [{"content": [{"image_url": {"url": ["https://a.test/"]}}]}]}"#),
        (CHAT, r#"{"messages": [], "temperature": NaN}"#),
        (RESPONSES, r#"{"tools": [{"type": "web_search", "type": "function"}]}"#),
        (GEMINI, r#"{"contents": [{"parts": [{"fileData": {}, "file_data": {}}]}]}"#),
        (GEMINI, "{contents: [],}"),
    ] {
        model.refused(path, body, "invalid_request").await;
    }
    model.refused("/v1/chat/./completions", "{}", "invalid_url").await;
    let mislabelled = model.request(CHAT, with_image("file:///a").to_string());
    let answer = model.gate.send(mislabelled.header("Content-Type", "multipart/x")).await;
    assert_eq!(answer.code(), Some("scheme_not_allowed"));
    let own = r#"{"messages": [{"content": "\ud83d"}], "tools": [{"parameters": {"a": 1, "A": 2, "a": 3}}]}"#;
    model.send(CHAT, own).await.assert_ok("answer");
    assert_eq!(model.received(), own.as_bytes());
}

#[tokio::test]
async fn a_format_that_is_not_known_is_audited_as_unread_or_under_a_closed_policy_refused() {
    let (open, closed) = (Model::start(&[], DENY_ONE).await, Model::start(&[], CLOSED).await);
    let answer = open.send("/v1/interactions", "{}").await;
    assert_eq!(open.gate.audit_of(answer.assert_ok("answer")).await["unread"], true);
    assert_eq!(open.gate.audit_of(&open.send(CHAT, "{}").await).await.get("unread"), None);

    let packed = closed.request(CHAT, "xz").header("Content-Encoding", "xz");
    assert_eq!(closed.gate.send(packed).await.code(), Some("invalid_request"));
    let hint = closed.refused("/v1/interactions", "{}", "invalid_request").await;
    assert!(hint.contains(r#"paths = ["=/v1/interactions"]"#), "{hint}");
    closed.send("/v1/embeddings", "{}").await.assert_ok("answer");
    closed.gate.get(closed.provider.url_as("model.test", "/v1/models")).await.assert_ok("answer");
}

#[tokio::test]
async fn the_hint_for_a_local_provider_keeps_what_its_flag_opened() {
    let local = "http://127.0.0.1:1";
    let policy = format!("policy.allow_networks = []\n{CLOSED}");
    let model =
        Model::with_flags(&[], &policy, &["--allow", local, "--model", "127.0.0.1:1"]).await;
    let hint = model.gate.send(Request::post(format!("{local}/v1/batches"), "{}")).await.text();
    assert!(hint.contains("allow_networks") && hint.contains("allow_http = true"), "{hint}");
}

#[tokio::test]
async fn a_compressed_request_is_read_and_passes_as_it_came_unless_it_has_to_change() {
    let model = Model::start(&[], &format!("limits.json_body = '1MiB'\n{DENY_ONE}")).await;
    let send = async |path, body: &Value| {
        model.gate.send(model.request(path, gzip(body)).header("Content-Encoding", "gzip")).await
    };
    assert_eq!(send(CHAT, &with_image("https://denied.test/")).await.code(), Some("host_denied"));
    assert_eq!(send(CHAT, &json!("a".repeat(2 << 20))).await.code(), Some("request_too_large"));
    let allowed = with_image("https://a.test/");
    send(CHAT, &allowed).await.assert_ok("answer");
    assert_eq!(model.received(), gzip(&allowed));

    send(RESPONSES, &json!({"tools": [{"type": "web_search"}]})).await.assert_ok("answer");
    assert!(String::from_utf8(model.received()).unwrap().contains("denied.test"));
    assert_eq!(model.provider.requests.nth(1).await.header("content-encoding"), None);
}

#[tokio::test]
async fn a_signed_body_passes_only_unchanged() {
    let model = Model::start(&[], DENY_ONE).await;
    let tools = json!([{"type": "web_search_20250305"}]);
    let limited = json!({"tools": [{"blocked_domains": ["denied.test"], "type": "web_search_1"}]});
    for (body, status) in [(limited, 200), (json!({"tools": tools}), 400)] {
        let request = model.request("/model/anthropic.m/invoke", body.to_string());
        let signed = request.header("Authorization", "AWS4-HMAC-SHA256 Signature=1");
        assert_eq!(model.gate.send(signed).await.status, status);
    }
    let system = json!([{"text": "x-anthropic-billing-header: cc_version=2; cch=1a2b3;"}]);
    let hashed = json!({"system": system, "tools": tools});
    assert!(model.refused(MESSAGES, hashed, "invalid_request").await.contains("signed"));
}

#[tokio::test]
async fn a_credential_removes_the_callers_other_keys() {
    let rule = "[[rule]]\nhosts = ['model.test']\naction = 'model'
                credential = { header = 'x-api-key', env = 'KEY' }";
    for (toml, target, keys) in
        [(rule, "/v1/messages?alt=sse", 1), ("", "/v1/messages?%6bey=a&alt=sse", 4)]
    {
        let model = Model::start(&[], toml).await;
        let names = ["authorization", "x-api-key", "api-key", "x-goog-api-key"];
        let request = model.request("/v1/messages?%6bey=a&alt=sse", "{}");
        model.gate.send(names.iter().fold(request, |it, name| it.header(name, "theirs"))).await;
        let seen = model.provider.requests.nth(0).await;
        let sent: Vec<_> = names.iter().filter_map(|name| seen.header(name)).collect();
        assert_eq!((&*seen.target, sent.len(), sent.contains(&"ours")), (target, keys, keys == 1));
    }
}

#[tokio::test]
async fn a_websocket_gets_426() {
    let model = Model::start(&[], "").await;
    let request = Request::get(model.provider.url_as("model.test", RESPONSES));
    let request = request.header("Connection", "Upgrade").header("Upgrade", "websocket");
    model.gate.send(request).await.assert_refused(426, "method_not_allowed");
    model.provider.assert_untouched();
}

#[tokio::test]
async fn report_mode_changes_nothing_and_suggest_and_explain_know_the_action() {
    let model = Model::with_flags(&[], CLOSED, &["--report"]).await;
    let mut request = with_image("https://files.test/a");
    request["web_search_options"] = json!({});
    assert_eq!(model.passed(CHAT, &request).await, request);
    for host in ["files.test", "model.test"] {
        let line = model.gate.audit.wait_for(|line| line["url"].to_string().contains(host)).await;
        assert_eq!(
            (&line["outcome"], &line["code"]),
            (&json!("would_refuse"), &json!("host_denied"))
        );
    }
    let sandbox = Sandbox::new();
    sandbox.write("audit.jsonl", model.gate.logs());
    let policy = sandbox.run(&["suggest", "audit.jsonl"]).await.assert_exit(0).text();
    assert!(policy.contains("action = \"model\"") && policy.contains("files.test"), "{policy}");

    let local = "http://127.0.0.1:11434";
    let explain = ["explain", local, "--method", "POST", "--allow", local, "--model", "127.0.0.1"];
    assert!(sandbox.run(&explain).await.assert_exit(0).text().contains("action   model"));
}
