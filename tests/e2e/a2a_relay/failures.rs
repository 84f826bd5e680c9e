//! An agent that is down, slow, or takes less than it is sent.

use std::process::Stdio;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{Relay, event, events_reply, json_reply, post, quiet_agent, rpc};
use crate::harness::{
    Connection, Framing, Latch, Origin, PDF, Reply, Request, Setup, b64, pdf, text, until,
};

#[tokio::test]
async fn an_agent_that_is_down_gives_the_bindings_error_and_a_notice() {
    let mut relay = Relay::start(quiet_agent(), &[], "").await;
    let port = std::mem::replace(&mut relay.agent, quiet_agent()).port();
    tokio::task::yield_now().await;
    let over_rpc = relay.call("GetTask", json!({"id": "t"})).await;
    assert_eq!((over_rpc.status, &over_rpc.json()["error"]["code"]), (502, &json!(-32603)));
    assert!(!over_rpc.text().contains(&port.to_string()), "{over_rpc:?}");
    let over_rest = relay.send(Request::get("/tasks/t")).await;
    assert_eq!(
        (over_rest.status, &over_rest.json()["error"]["status"]),
        (502, &json!("UNAVAILABLE"))
    );
    assert!(relay.gate.says("Start the agent there").await.contains(&port.to_string()));
}

#[tokio::test]
async fn a_silent_agent_times_out_and_the_notice_names_the_key() {
    let agent = Origin::plain().serving(Reply::silence());
    let relay = Relay::start(agent, &[], "policy.idle_timeout = '300ms'").await;
    let answer = relay.send(Request::get("/tasks/t")).await;
    assert_eq!((answer.status, answer.code()), (504, Some("timeout")));
    relay.gate.says("idle_timeout").await;
}

#[tokio::test]
async fn a_request_that_inlining_made_too_large_is_sent_again_with_links() {
    let as_the_sdk = json_reply(json!({"error": {"code": -32600, "message": "Payload too large"}}));
    for too_large in [Reply::status(413), as_the_sdk] {
        let files = Origin::serving(Reply::ok(pdf(5000)));
        let agent = Origin::plain().answering(move |seen| {
            if seen.body.len() > 2000 { too_large.clone() } else { json_reply("{}") }
        });
        let relay = Relay::start(agent, &[&files], "").await;
        relay
            .send_parts([json!({"url": files.url("/a")}), json!({"raw": "YQ=="})])
            .await
            .assert_ok("{}");
        let parts = relay.received()["params"]["message"]["parts"].take();
        relay.gate.get(text(&parts[0]["url"])).await.assert_ok(pdf(5000));
        assert_eq!((&parts[1]["raw"], files.requests.count()), (&json!("YQ=="), 1));
        relay.gate.says("sent again with local links").await;

        let inline = relay
            .send_parts([json!({"url": files.url("/a")}), json!({"raw": b64(pdf(5000))})])
            .await;
        assert_eq!((inline.code(), &inline.json()["id"]), (Some("request_too_large"), &json!(7)));
        relay.gate.assert_stores(1);
    }
}

#[tokio::test]
async fn an_agents_own_limit_on_what_the_peer_wrote_is_its_own_answer() {
    let relay =
        Relay::start(Origin::plain().serving(Reply::status(413).body("less")), &[], "").await;
    assert_eq!(relay.send_parts([json!({"text": "a"})]).await.assert_status(413).text(), "less");
}

#[tokio::test]
async fn a_download_that_may_yet_succeed_is_tried_again_and_then_is_a_retryable_error() {
    for fault in [Reply::status(503), Reply::ok(PDF).cut_at(20)] {
        let turns = AtomicUsize::new(0);
        let files = Origin::answering(move |_| {
            if turns.fetch_add(1, Relaxed) == 1 { Reply::ok(PDF) } else { fault.clone() }
        });
        let relay = Relay::start(quiet_agent(), &[&files], "").await;
        relay.send_parts([json!({"url": files.url("/a")})]).await.assert_status(200);
        assert_eq!(relay.received()["params"]["message"]["parts"][0]["raw"], b64(PDF));

        let answer = relay.send_parts([json!({"url": files.url("/a")})]).await;
        let error = &answer.json()["error"];
        assert_eq!(
            [&error["code"], &error["data"][0]["metadata"]["retryable"]],
            [&json!(-32603), &json!("true")]
        );
        assert_eq!((answer.header("retry-after"), relay.agent.requests.count()), (Some("1"), 1));
    }
}

#[tokio::test]
async fn get_task_finds_a_failed_task_that_the_relay_made_even_after_a_restart() {
    let mut relay = Relay::start(quiet_agent(), &[], "").await;
    let task = relay.send_parts([json!({"raw": "!", "filename": "a.pdf"})]).await.json()["result"]
        ["task"]
        .take();
    assert_eq!(
        task["metadata"]["fetchgate"],
        json!({"code": "invalid_base64", "filename": "a.pdf"})
    );
    relay.gate = relay.gate.restart().await;
    assert_eq!(relay.call("GetTask", json!({"id": task["id"]})).await.accepted()["result"], task);
    assert_eq!(
        relay.send(Request::get(format!("/tasks/{}", text(&task["id"])))).await.accepted(),
        task
    );
    relay.agent.assert_untouched();
}

#[tokio::test]
async fn run_lets_a_peer_finish_reading_before_it_ends() {
    let agent = Origin::plain().serving(Reply::ok(pdf(16 << 20)));
    let (setup, ports) = (Setup::new(&[], "").await, format!("0:{}", agent.port()));
    let mut run = setup.command(&[
        "run",
        "--no-isolate",
        "--a2a",
        &ports,
        "--",
        "sh",
        "-c",
        "echo ready >&2; exec sleep 600",
    ]);
    let mut run = run.stderr(Stdio::piped()).spawn().unwrap();
    let (mut lines, mut said) = (BufReader::new(run.stderr.take().unwrap()).lines(), String::new());
    while !said.contains("ready") || !said.contains("listener on") {
        said += &(lines.next_line().await.unwrap().unwrap() + "\n");
    }
    let address =
        said.split("listener on ").nth(1).unwrap().lines().next().unwrap().parse().unwrap();
    let mut peer = Connection::open(address).await;
    let head = peer.begin(Request::get("/report")).await;
    kill(Pid::from_raw(run.id().unwrap().cast_signed()), Signal::SIGTERM).unwrap();
    until("the listener to close", async || Connection::try_open(address).await.is_err()).await;
    peer.finish(head).await.assert_ok(pdf(16 << 20));
    assert_eq!(run.wait().await.unwrap().code(), Some(143));
}

#[tokio::test]
async fn a_stream_that_the_agent_breaks_off_is_broken_off_for_the_peer() {
    let (events, rest) = (event(json!({})).repeat(2), Latch::default());
    let reply = events_reply(&events).framed(Framing::Chunked).wait_at(events.len() / 2, &rest);
    let relay =
        Relay::start(Origin::plain().serving(reply.cut_at(events.len() - 5)), &[], "").await;
    let mut connection = relay.connection().await;
    let head = connection.begin(post("/", rpc("SubscribeToTask", json!({})))).await;
    rest.open();
    connection.finish(head).await.assert_broken_off();
}

#[tokio::test]
async fn half_a_relay_is_a_config_error_that_names_what_is_missing() {
    for (toml, flags, words) in [
        ("listen.a2a = '127.0.0.1:0'", &[][..], "set agent under [a2a]"),
        ("a2a.agent = 'http://127.0.0.1:8000'", &[], "set a2a under [listen]"),
        ("", &["--a2a", "0.0.0.0:8080:8000"], "--a2a-url"),
        ("", &["--a2a", "8000:8000"], "the same port"),
        ("", &["--a2a", "8000"], "PORT:AGENT_PORT"),
        ("a2a.pass_schemes = ['HTTPS']", &[], "other than http, https and data"),
        ("a2a.client = 'x'", &["--a2a", "0:8000"], "no [[client]]"),
    ] {
        let outcome = Setup::new(&[], toml).await.run(&[&["serve"], flags].concat()).await;
        assert!(outcome.status == Some(2) && outcome.stderr.contains(words), "{outcome:?}");
    }
}
