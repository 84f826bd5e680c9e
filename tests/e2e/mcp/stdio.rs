//! The MCP relay around a child: invisible while all is well, and never a hang when it is not.

use nix::sys::signal::Signal;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::harness::{Relay, Setup, eventually, finish};

#[tokio::test]
async fn a_message_with_no_file_and_no_handle_passes_byte_for_byte() {
    let ((_setup, mut relay), mut runner) = (start("").await, TestRunner::deterministic());
    let methods = ["tools/call", "tools/list", "resources/read", "initialize", "x/unknown"];
    let values = (json_text(), json_text());
    for (id, method) in methods.iter().cycle().take(500).enumerate() {
        let (arguments, result) = values.new_tree(&mut runner).unwrap().current();
        let head = format!(r#""jsonrpc" : "2.0", "id":1{id:030}"#);
        let call =
            format!(r#"{{{head},"method":"{method}","params":{{"arguments":{arguments}}}}}"#);
        let answer = format!(r#"{{"result":{result},{head}}}"#);
        relay.client.send(&call).await;
        assert_eq!(relay.server.next_line().await, call);
        relay.server.send(&answer).await;
        assert_eq!(relay.client.next_line().await, answer);
    }
}

#[tokio::test]
async fn a_crash_answers_every_waiting_call_and_becomes_the_exit_status() {
    let (_setup, mut relay) = start("").await;
    call(&mut relay, &[1, 2]).await;
    relay.server.send(Relay::answer(2, Relay::blob_result(b"last words"))).await;
    relay.server.close();
    assert!(relay.client.next_line().await.contains("ZmlsZT"));
    let answer = relay.client.next().await;
    assert_eq!(answer["id"], 1);
    assert!(answer["error"]["message"].as_str().unwrap().contains("exit status: 7"), "{answer}");
    assert_eq!(relay.exited().await, Some(7));
}

#[tokio::test]
async fn a_broken_or_oversized_answer_fails_only_its_own_call() {
    let (_setup, mut relay) = start("limits.json_body = '4KiB'").await;
    call(&mut relay, &[1, 2, 3]).await;
    relay.server.send(r#"{"jsonrpc":"2.0","id":2,"result":{"content":[NaN"#).await;
    assert!(relay.tool_error(2).await.contains("not JSON"));
    relay.server.send(format!(r#"{{"result":"{}","id":3}}"#, "x".repeat(200_000))).await;
    assert!(relay.tool_error(3).await.contains("over the limit of 4KiB"));
    relay.server.send(Relay::answer(1, json!({}))).await;
    assert_eq!(relay.client.next().await, Relay::answer(1, json!({})));
}

#[tokio::test]
async fn a_broken_message_with_no_id_fails_a_call_that_stays_unanswered_and_only_once() {
    let (_setup, mut relay) = start("").await;
    call(&mut relay, &[41]).await;
    relay.server.send(r#"{"jsonrpc":"2.0","result":Traceback (most recent call last):"#).await;
    assert!(relay.tool_error(41).await.contains("Traceback"));
    relay.server.send(Relay::answer(41, json!({}))).await;
    relay.assert_idle().await;
}

#[tokio::test]
async fn a_broken_message_does_not_fail_a_later_call_with_the_same_id() {
    let (_setup, mut relay) = start("").await;
    call(&mut relay, &[1, 2]).await;
    relay.server.send(r#"{"jsonrpc":"2.0","result":Traceback"#).await;
    relay.server.send(Relay::answer(1, json!("first"))).await;
    assert_eq!(relay.client.next().await["result"], "first");
    call(&mut relay, &[1]).await;
    relay.tool_error(2).await;
    relay.assert_idle().await;
    relay.server.send(Relay::answer(1, json!("second"))).await;
    assert_eq!(relay.client.next().await["result"], "second");
}

#[tokio::test]
async fn a_stray_line_fails_no_call_however_late_the_answer_is() {
    let (_setup, mut relay) = start("").await;
    call(&mut relay, &[1]).await;
    for line in ["Working...", "{'id': 1}", r#"sending {"jsonrpc":"2.0","id":1,"result":{}}"#] {
        relay.server.send(line).await;
    }
    relay.says("sending").await;
    // Another relay shows when the time that a call has after a broken message is over.
    let (_setup, mut broken) = start("").await;
    call(&mut broken, &[1]).await;
    broken.server.send(r#"{"jsonrpc":"2.0","result":Traceback"#).await;
    broken.tool_error(1).await;
    relay.server.send(Relay::answer(1, json!("late"))).await;
    assert_eq!(relay.client.next().await, Relay::answer(1, json!("late")));
}

#[tokio::test]
async fn the_relay_ends_with_its_client_although_the_server_has_stopped_reading() {
    let setup = Setup::new(&[], "").await;
    let mut relay = Relay::spawn(&mut setup.command(&["mcp", "--", "sleep", "300"]));
    relay.client.send(Relay::call(1, json!("x".repeat(200_000)))).await;
    relay.client.close();
    assert_eq!(relay.exited().await, Some(128 + 15));
}

#[tokio::test]
async fn banners_and_json_logs_go_to_stderr() {
    let (_setup, mut relay) = start("").await;
    relay.server.send("Server running").await;
    relay.says("Server running").await;
    call(&mut relay, &[41]).await;
    relay.server.send(json!({"id": 41, "msg": "row saved"})).await;
    relay.says("row saved").await;
    relay.assert_idle().await;
}

#[tokio::test]
async fn a_broken_or_oversized_call_is_answered_and_not_sent() {
    let (_setup, mut relay) = start("limits.json_body = '4KiB'").await;
    let oversized = Relay::call(5, json!(["x".repeat(5000)])).to_string();
    for (line, id) in [("hello", json!(null)), (&oversized, json!(5))] {
        relay.client.send(line).await;
        let answer = relay.client.next().await;
        assert_eq!((&answer["id"], &answer["error"]["code"]), (&id, &json!(-32700)));
    }
    relay.assert_idle().await;
}

#[tokio::test]
async fn a_call_in_flight_is_answered_after_the_client_has_closed_its_end() {
    let (_setup, mut relay) = start("").await;
    call(&mut relay, &[1]).await;
    relay.client.close();
    relay.server.send(Relay::answer(1, json!({}))).await;
    assert_eq!(relay.client.next().await, Relay::answer(1, json!({})));
}

#[tokio::test]
async fn a_stubborn_server_and_its_children_do_not_outlive_the_relay() {
    // Not SIGINT: a background job inherits it as ignored, and the relay leaves it so.
    for signal in [None, Some(Signal::SIGTERM)] {
        let setup = Setup::new(&[], "").await;
        finish(setup.sandbox.program("mkfifo").arg("alive")).await.assert_exit(0);
        let mut alive =
            pipe::OpenOptions::new().open_receiver(setup.sandbox.path("alive")).unwrap();
        let script = "trap '' TERM INT; exec 3>alive; sleep 300 & echo ready >&2; wait";
        let mut relay = Relay::spawn(&mut setup.command(&["mcp", "--", "sh", "-c", script]));
        relay.says("ready").await;
        match signal {
            Some(signal) => relay.signal(signal),
            None => relay.client.close(),
        }
        assert_eq!(relay.exited().await, Some(128 + 9));
        assert_eq!(
            eventually("the pipe's last writer to go", alive.read(&mut [0])).await.unwrap(),
            0
        );
    }
}

#[tokio::test]
async fn a_command_that_does_not_exist_is_named() {
    let outcome = Setup::new(&[], "").await.run(&["mcp", "--", "no-such-server"]).await;
    assert_eq!(outcome.assert_exit(1).assert_says("no-such-server").text(), "");
}

async fn start(toml: &str) -> (Setup, Relay) {
    let setup = Setup::new(&[], toml).await;
    let relay = Relay::start(&setup).await;
    (setup, relay)
}

async fn call(relay: &mut Relay, ids: &[u8]) {
    for &id in ids {
        relay.client.send(Relay::call(id, json!({}))).await;
        assert_eq!(relay.server.next().await["id"], id);
    }
}

/// As text, for what no tree keeps: huge numbers, repeated names, lone surrogates and spacing.
/// Its names are those that the relay looks for.
fn json_text() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![
        r"null|true|-?[1-9][0-9]{0,40}(\.[0-9]{1,30})?(e-?[0-9]{1,3})?",
        r#""(image|audio|resource|text|data:;base64,)""#,
        r#""(\\ud800|\\u00e9|\\n|\\/|\\"|\\\\|[{\[\]},:é😀 ]){0,60}""#,
        r#""([A-Za-z]{1,9} ){200,400}""#,
        r#""[0-9a-f]{1500,1504}""#,
    ];
    leaf.prop_recursive(4, 40, 5, |inner| {
        // Beside the right type, any base64 at all in `data` or `blob` would be a file.
        let name = "type|content|resource|uri|text|structuredContent|tools|name|inputSchema|id|";
        let member = prop_oneof![
            4 => (name, inner.clone()).prop_map(|(name, value)| format!("\"{name}\":\t{value}")),
            1 => r#""(data|blob)":(""|7|\{\})"#,
        ];
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5)
                .prop_map(|all| format!("[{} ]", all.join(","))),
            prop::collection::vec(member, 0..5).prop_map(|all| format!("{{{}}}", all.join(" , "))),
            inner.prop_map(|text| json!(text).to_string()),
        ]
    })
}
