//! `fetchgate mcp --url`, against scripted servers.

use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Ca, ForwardProxy, Framing, Latch, Origin, Relay, Reply, Seen, Setup};

#[tokio::test]
async fn a_client_that_does_not_wait_still_calls_within_the_session_and_ends_it() {
    let origin =
        with_sessions(|seen| json_reply(Relay::answer(body(seen)["id"].take(), json!({}))));
    let (_setup, mut relay) = start(&origin).await;
    relay.client.send(format!("{INITIALIZE}\n{INITIALIZED}\n{}", Relay::call(1, json!({})))).await;
    relay.client.close();
    assert_eq!(relay.exited().await, Some(0));
    let last = origin.requests.wait_for(|seen| seen.method == "DELETE").await;
    let call = origin.requests.wait_for(|seen| body(seen)["id"] == 1).await;
    for seen in [call, last] {
        let headers = ["mcp-session-id", "mcp-protocol-version", "x-key"].map(|it| seen.header(it));
        assert_eq!(headers, [Some("s1"), Some("2025-11-25"), Some("secret")]);
    }
}

#[tokio::test]
async fn a_session_that_the_server_has_forgotten_is_renewed_once() {
    let origin = with_sessions(|seen| match seen.header("mcp-session-id") {
        Some("s2") => json_reply(Relay::answer(body(seen)["id"].take(), json!("done"))),
        _ => Reply::status(404),
    });
    let (_setup, mut relay) = initialized(&origin).await;
    relay
        .client
        .send(format!("{}\n{}", Relay::call(1, json!({})), Relay::call(2, json!({}))))
        .await;
    for _ in 0..2 {
        assert_eq!(relay.client.next().await["result"], "done");
    }
}

#[tokio::test]
async fn the_end_of_a_stream_does_not_fail_a_later_call_with_the_same_id() {
    let (first_ends, second_ends) = (Latch::default(), Latch::default());
    let event = format!("data: {}\n\n", Relay::answer(1, json!("first")));
    let first = events(format!("{event}\n")).wait_at(event.len(), &first_ends);
    let second = json_reply(Relay::answer(1, json!("second"))).wait_at(0, &second_ends);
    let origin =
        Origin::plain().answering(move |seen| match body(seen)["params"]["arguments"].as_str() {
            Some("first") => first.clone(),
            Some("second") => second.clone(),
            _ => json_reply(Relay::answer(2, json!("third"))),
        });
    let (_setup, mut relay) = start(&origin).await;
    relay.client.send(Relay::call(1, json!("first"))).await;
    assert_eq!(relay.client.next().await["result"], "first");
    relay.client.send(Relay::call(1, json!("second"))).await;
    origin.requests.nth(1).await;
    first_ends.open();
    relay.client.send(Relay::call(2, json!({}))).await;
    assert_eq!(relay.client.next().await["result"], "third");
    second_ends.open();
    assert_eq!(relay.client.next().await["result"], "second");
}

#[tokio::test]
async fn a_redirect_within_the_origin_is_followed_and_a_cookie_is_sent_back() {
    let elsewhere = Origin::plain().serving(Reply::ok(""));
    let away = elsewhere.url_as("127.0.0.1", "/mcp");
    let origin = Origin::plain().answering(move |seen| match seen.header("cookie") {
        _ if body(seen)["id"] == 2 => Reply::status(307).header("Location", &away),
        Some("node=7") if seen.target == "/mcp/" => json_reply(Relay::answer(1, json!("done"))),
        _ => Reply::status(307).header("Location", "/mcp/").header("Set-Cookie", "node=7"),
    });
    let (_setup, mut relay) = start(&origin).await;
    relay.client.send(Relay::call(1, json!({}))).await;
    assert_eq!(relay.client.next().await["result"], "done");
    relay.client.send(Relay::call(2, json!({}))).await;
    assert!(relay.client.next_line().await.contains("within its origin"));
    assert_eq!(elsewhere.requests.count(), 0);
}

#[tokio::test]
async fn the_servers_own_stream_is_asked_for_again_after_a_conflict() {
    let (note, asked) =
        (json!({"jsonrpc": "2.0", "method": "notifications/message"}), AtomicU8::new(0));
    let stream = format!("data: {note}\n\n");
    let origin = Origin::plain().answering(move |seen| match seen.method.as_str() {
        "GET" if asked.fetch_add(1, Ordering::SeqCst) == 0 => Reply::status(409),
        "GET" => events(stream.clone()),
        _ => json_reply(Relay::answer(0, json!({}))),
    });
    let (_setup, mut relay) = initialized(&origin).await;
    assert_eq!(relay.client.next().await, note);
}

#[tokio::test]
async fn a_remote_server_is_asked_for_its_tools_page_by_page_and_is_given_no_path() {
    let tool = json!({"name": "t", "inputSchema": {"properties": {"a": {"format": "uri"}}}});
    let origin = Origin::plain().answering(move |seen| {
        let result = match (body(seen)["method"].as_str(), body(seen)["params"].take()) {
            (Some("tools/list"), params) if params["cursor"] == "2" => json!({"tools": [tool]}),
            (Some("tools/list"), _) => json!({"tools": [], "nextCursor": "2"}),
            (_, params) => params,
        };
        json_reply(Relay::answer(body(seen)["id"].take(), result))
    });
    let (setup, mut relay) = start(&origin).await;
    let handle = Relay::start(&setup).await.stow(b"abc").await;
    relay.client.send(Relay::call(1, json!({"a": handle}))).await;
    assert_eq!(
        relay.client.next().await["result"]["arguments"]["a"],
        "data:text/plain;base64,YWJj"
    );
    assert!(relay.refusal_of(json!({"path": handle})).await.contains("on this machine"));
}

#[tokio::test]
async fn a_stream_that_breaks_is_taken_up_at_its_last_event() {
    let origin = with_sessions(|seen| match seen.header("last-event-id") {
        Some("e1") => events(format!("data: {}\n\n", Relay::answer(1, json!("done")))),
        _ => events("id: e1\nretry: 1\ndata:\n\nid: e2\ndata: {\"jsonrpc\"".to_owned()).cut_at(35),
    });
    let (_setup, mut relay) = initialized(&origin).await;
    relay.client.send(Relay::call(1, json!({}))).await;
    assert_eq!(relay.client.next().await, Relay::answer(1, json!("done")));
}

#[tokio::test]
async fn a_sessionless_call_is_cancelled_by_closing_its_stream() {
    let progress = json!({"jsonrpc": "2.0", "method": "notifications/progress"});
    let first = format!("data: {progress}\n\n");
    // Three minutes of comments, since only a write shows an origin that its client has gone.
    let comments = (first.len()..3600).step_by(2);
    let reply = comments.fold(events(first + &":\n".repeat(1800)), |reply, at| {
        reply.pause_at(at, Duration::from_millis(100))
    });
    let origin = Origin::plain().serving(reply);
    let (_setup, mut relay) = start(&origin).await;
    relay.client.send(Relay::call(1, json!({}))).await;
    assert_eq!(relay.client.next().await, progress);
    let params = json!({"requestId": 1});
    relay
        .client
        .send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}))
        .await;
    origin.closed.nth(0).await;
    assert_eq!(origin.requests.count(), 1);
}

#[tokio::test]
async fn an_answer_arrives_on_one_line_while_its_stream_stays_open() {
    let pretty = format!("{:#}", Relay::answer(1, json!({"a": [1]})));
    let stream = format!("data: {}\r\n\r\n", pretty.replace('\n', "\r\ndata: "));
    for reply in
        [json_reply(pretty), events(stream.clone()).wait_at(stream.len(), &Latch::default())]
    {
        let origin = Origin::plain().serving(reply);
        let (_setup, mut relay) = start(&origin).await;
        relay.client.send(Relay::call(1, json!({}))).await;
        assert_eq!(relay.client.next().await, Relay::answer(1, json!({"a": [1]})));
    }
}

#[tokio::test]
async fn every_failure_of_the_server_ends_in_an_error_for_the_call() {
    let own =
        json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32022, "message": "too new"}});
    let oversized = Relay::answer(1, json!("x".repeat(100_000)));
    for (reply, expected) in [
        (Reply::status(401), "--header"),
        (Reply::redirect("/mcp/"), "give --url the final address"),
        (Reply::status(502).body("<html>"), "status 502"),
        (Reply::status(400).body(own.to_string()), "-32022"),
        (Reply::ok("<html>"), "not JSON-RPC"),
        (json_reply("{}"), "without an answer"),
        (events(": bye\n\n".to_owned()), "without an answer"),
        (json_reply(&oversized), "over the limit"),
        (events(format!("data: {oversized}\n\n")), "over the limit"),
        (json_reply(&oversized).cut_at(9), "cannot reach"),
        (Reply::raw("").then_close(), "cannot reach"),
    ] {
        let origin = Origin::plain().serving(reply);
        let (_setup, mut relay) = start(&origin).await;
        relay.client.send(Relay::call(1, json!({}))).await;
        let answer = relay.client.next().await;
        let text = answer.to_string();
        assert!(answer["id"] == 1 && text.contains(expected) && !text.contains("secret"), "{text}");
    }
}

#[tokio::test]
async fn https_is_verified() {
    let reply = json_reply(Relay::answer(1, json!("done")));
    let stranger = Origin::tls().signed_by(Ca::new("stranger"));
    for (origin, expected) in [(Origin::tls(), "done"), (stranger, "certificate")] {
        let (origin, setup) = (origin.serving(reply.clone()), Setup::new(&[], "").await);
        let url = origin.url_as("localhost", "/");
        let mut relay = Relay::spawn(&mut setup.command(&["mcp", "--url", &url]));
        relay.client.send(Relay::call(1, json!({}))).await;
        assert!(relay.client.next_line().await.contains(expected));
    }
}

#[tokio::test]
async fn the_servers_own_stream_is_opened_again_after_a_502() {
    let (gets, news) = (AtomicU8::new(0), json!({"jsonrpc": "2.0", "method": "news"}));
    let stream = events(format!("data: {news}\n\n"));
    let origin = Origin::plain().answering(move |seen| match &*seen.method {
        "GET" if gets.fetch_add(1, Ordering::SeqCst) == 0 => Reply::status(502),
        "GET" => stream.clone(),
        _ => json_reply(Relay::answer(0, json!({"protocolVersion": "2025-11-25"}))),
    });
    let (_setup, mut relay) = initialized(&origin).await;
    assert_eq!(relay.client.next().await, news);
}

#[tokio::test]
async fn a_server_of_the_old_transport_is_named_as_one() {
    let origin = Origin::plain().answering(|seen| match &*seen.method {
        "GET" => events("event: endpoint\ndata: /messages\n\n".to_owned()),
        _ => Reply::status(405),
    });
    let (_setup, mut relay) = start(&origin).await;
    relay.client.send(INITIALIZE).await;
    let error = relay.client.next_line().await;
    assert!(error.contains("HTTP+SSE") && error.contains("mcp-remote"), "{error}");
}

#[tokio::test]
async fn a_server_is_reached_through_the_upstream_proxy_with_a_header_from_the_environment() {
    let origin = Origin::serving(json_reply(Relay::answer(1, json!("done"))));
    let proxy = ForwardProxy::to(&origin);
    let toml =
        proxy.setting() + "upstream.username = 'gate'\nupstream.password = { env = 'PASSWORD' }";
    let setup =
        Setup::new(&[], &toml).await.env("PASSWORD", "sesame").env("TOKEN", "Bearer secret\n");
    for host in ["files.test", "localhost"] {
        let url = origin.url_as(host, "/");
        let mut relay = Relay::spawn(&mut setup.command(&[
            "mcp",
            "--url",
            &url,
            "--header-env",
            "Authorization=TOKEN",
        ]));
        relay.client.send(Relay::call(1, json!({}))).await;
        assert_eq!(relay.client.next().await["result"], "done");
    }
    let [asked] = &proxy.asked.all()[..] else { panic!("loopback is dialled directly") };
    assert_eq!(asked.header("proxy-authorization"), Some("Basic Z2F0ZTpzZXNhbWU="));
    assert_eq!(origin.requests.nth(0).await.header("authorization"), Some("Bearer secret"));
    for pair in ["Authorization=UNSET", "Authorization=Bearer secret"] {
        let outcome = setup.run(&["mcp", "--url", &origin.url("/"), "--header-env", pair]).await;
        assert!(!outcome.assert_exit(2).assert_says("--header-env").stderr.contains("secret"));
    }
}

async fn start(origin: &Origin) -> (Setup, Relay) {
    let setup = Setup::new(&[], "limits.json_body = '4KiB'").await;
    let url = origin.url_as("127.0.0.1", "/mcp?key=secret");
    let relay =
        Relay::spawn(&mut setup.command(&["mcp", "--url", &url, "--header", "X-Key: secret"]));
    (setup, relay)
}

async fn initialized(origin: &Origin) -> (Setup, Relay) {
    let (setup, mut relay) = start(origin).await;
    relay.client.send(INITIALIZE).await;
    assert_eq!(relay.client.next().await["id"], 0);
    relay.client.send(INITIALIZED).await;
    (setup, relay)
}

/// Numbers its sessions from `s1`, and leaves calls and resumed streams to `script`.
fn with_sessions(script: impl Fn(&Seen) -> Reply + Send + Sync + 'static) -> Origin {
    let sessions = AtomicU8::new(1);
    Origin::plain().answering(move |seen| match body(seen)["method"].as_str() {
        Some("initialize") => {
            json_reply(Relay::answer(0, json!({"protocolVersion": "2025-11-25"})))
                .header("Mcp-Session-Id", format!("s{}", sessions.fetch_add(1, Ordering::SeqCst)))
        }
        Some("notifications/initialized") => Reply::status(202),
        None if seen.header("last-event-id").is_none() => Reply::status(405),
        _ => script(seen),
    })
}

fn body(seen: &Seen) -> Value {
    serde_json::from_slice(&seen.body).unwrap_or_default()
}

fn json_reply(message: impl ToString) -> Reply {
    Reply::ok(message.to_string()).header("Content-Type", "application/json")
}

fn events(stream: String) -> Reply {
    Reply::ok(stream).header("Content-Type", "text/event-stream").framed(Framing::Chunked)
}

const INITIALIZE: &str = r#"{"jsonrpc":"2.0","id":0,"method":"initialize"}"#;
const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
