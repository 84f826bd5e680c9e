//! Files and handles on their way through the MCP relay.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Gate, Relay, Setup, eventually, pdf, sample};

#[tokio::test]
async fn a_handle_from_one_relay_works_in_another_again_and_again_and_in_get() {
    let (setup, file) = (Setup::new(&[], "").await, pdf(300_000));
    let (mut mail, mut storage) = (Relay::start(&setup).await, Relay::start(&setup).await);
    mail.says("keeping files in the store at").await;
    let (handle, encoded) = (mail.stow(&file).await, STANDARD.encode(&file));
    for _ in 0..2 {
        let arguments = storage.arguments_of(json!({"files": [{"content": handle}]})).await;
        assert!(arguments == json!({"files": [{"content": encoded}]}));
    }
    assert!(setup.run(&["get", &handle]).await.assert_exit(0).stdout == file);
}

#[tokio::test]
async fn a_file_that_makes_the_type_database_panic_gets_a_handle_and_nothing_is_printed() {
    let (setup, file) = (Setup::new(&[], "").await, sample("asf-with-empty-header"));
    let mut relay = Relay::start(&setup).await;
    let handle = relay.stow(&file).await;
    assert!(setup.run(&["get", &handle]).await.assert_exit(0).stdout == file);

    relay.server.send("the end").await;
    let said = relay.stderr.wait_for(|line| line.contains("panic") || line.contains("the end"));
    assert!(!said.await.contains("panic"));
    relay.server.close();
    assert_eq!(relay.exited().await, Some(7));
}

#[tokio::test]
async fn a_bare_handle_becomes_a_data_url_where_the_schema_wants_a_uri() {
    let setup = Setup::new(&[], "").await;
    let mut relay = Relay::start(&setup).await;
    let (uri, link) = (json!({"format": "uri"}), json!({"$ref": "#/$defs/link"}));
    let schema = json!({"$defs": {"link": {"anyOf": [uri, link]}},
        "properties": {"a": uri, "b": {"items": link}, "c": {"$ref": "#/properties/c"}}});
    relay.result_of("tools/list", json!({"tools": [{"name": "t", "inputSchema": schema}]})).await;
    let (handle, encoded) = (relay.stow(&pdf(50)).await, STANDARD.encode(pdf(50)));
    let url = format!("data:application/pdf;base64,{encoded}");
    let arguments = relay.arguments_of(json!({"a": handle, "b": [handle], "c": handle})).await;
    assert_eq!(arguments, json!({"a": url, "b": [url], "c": encoded}));
}

#[tokio::test]
async fn an_unknown_or_mangled_handle_never_reaches_the_tool() {
    let (setup, elsewhere) = (Setup::new(&[], "").await, Setup::new(&[], "").await);
    let mut relay = Relay::start(&setup).await;
    let (good, unknown) = (relay.stow(b"a").await, Relay::start(&elsewhere).await.stow(b"a").await);
    let mangled = [&good[..39], &good[..30], &format!("{}...", &good[..32])];
    for bad in
        [&unknown, &format!("data:a/b;base64,{unknown}")].map(String::as_str).iter().chain(&mangled)
    {
        assert_refused(&mut relay, json!({"good": good, "bad": [bad]})).await;
    }
}

#[tokio::test]
async fn an_expired_handle_never_reaches_the_tool() {
    let setup = Setup::new(&[], "store.retention = '1s'").await;
    let mut relay = Relay::start(&setup).await;
    let handle = relay.stow(b"a").await;
    let expiry = async { while setup.run(&["get", &handle]).await.status == Some(0) {} };
    eventually("the file to expire", expiry).await;
    assert_refused(&mut relay, json!({"content": handle})).await;
}

#[tokio::test]
async fn another_clients_handle_never_reaches_the_tool() {
    let clients = "client = [{name = 'a', token = {env = 'A'}}, {name = 'b', token = {env = 'B'}}]";
    let [a, b] = ["a", "b"].map(|letter| letter.repeat(32));
    let gate = Setup::new(&[], clients).await.env("A", &a).env("B", &b).start().await;
    let start = async |token: &str, daemon: &str| {
        let mut command = gate.command(&["mcp"]);
        command.env("FETCHGATE_TOKEN", token).env("FETCHGATE_URL", daemon);
        Relay::around(&gate, command).await
    };
    let handle = start(&a, &gate.url()).await.stow(b"abc").await;
    for daemon in [&gate.url(), ""] {
        assert_refused(&mut start(&b, daemon).await, json!([handle])).await;
        assert_eq!(start(&a, daemon).await.arguments_of(json!([handle])).await, json!(["YWJj"]));
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_kept_is_a_tool_error_and_never_the_bytes() {
    for (toml, cause) in [
        ("store.quota = '1KiB'", "store_full"),
        ("store.location = 'origin-ca.pem/files'", "store_unavailable"),
        ("policy.max_size = '1KiB'", "too_large"),
    ] {
        let setup = Setup::new(&[], toml).await;
        let mut relay = Relay::start(&setup).await;
        let result = relay.result_of("tools/call", Relay::blob_result(&pdf(5000))).await;
        let text = result.to_string();
        assert!(result["isError"] == true && text.contains(cause) && text.len() < 1000, "{text}");
        relay.assert_idle().await;
    }
}

#[tokio::test]
async fn while_the_daemon_is_down_only_files_fail() {
    let mut gate = Gate::start(&[], "").await;
    let mut relay = Relay::around(&gate, gate.command(&["mcp", "--daemon", &gate.url()])).await;
    let handle = relay.stow(b"a").await;
    gate.stop(Signal::SIGTERM).await;
    let text = json!({"content": [{"type": "text", "text": "many words ".repeat(50_000)}]});
    assert!(relay.result_of("tools/call", text.clone()).await == text);
    assert_eq!(relay.result_of("tools/call", Relay::blob_result(b"a")).await["isError"], true);
    relay.client.send(Relay::call(1, json!([handle]))).await;
    assert!(relay.tool_error(1).await.contains("cannot use the daemon"));
    relay.assert_idle().await;
}

#[tokio::test]
async fn a_batch_is_swapped_both_ways() {
    let setup = Setup::new(&[], "").await;
    let mut relay = Relay::start(&setup).await;
    let handle = relay.stow(b"abc").await;
    let calls = |content: &str| json!([1, 2].map(|id| Relay::call(id, json!([content]))));
    relay.client.send(calls(&handle)).await;
    assert_eq!(relay.server.next().await, calls("YWJj"));
    relay.server.send(json!([2, 1].map(|id| Relay::answer(id, Relay::blob_result(b"d"))))).await;
    assert_eq!(relay.client.next_line().await.matches("ZmlsZT").count(), 2);
}

#[tokio::test]
async fn icons_and_images_for_sampling_are_left_for_the_client() {
    let setup = Setup::new(&[], "").await;
    let (mut relay, data) = (Relay::start(&setup).await, STANDARD.encode(pdf(2000)));
    let list = json!({"tools": [{"icons": [{"src": format!("data:image/png;base64,{data}")}]}]});
    assert_eq!(relay.result_of("tools/list", list.clone()).await, list);
    let params = json!({"messages": [{"content": {"type": "image", "data": data}}]});
    let ask =
        json!({"jsonrpc": "2.0", "id": 1, "method": "sampling/createMessage", "params": params});
    let retry = json!({"resultType": "input_required", "inputRequests": {"a": ask}});
    assert_eq!(relay.result_of("tools/call", retry.clone()).await, retry);
    relay.server.send(&ask).await;
    assert_eq!(relay.client.next().await, ask);
}

async fn assert_refused(relay: &mut Relay, arguments: Value) {
    relay.client.send(Relay::call("bad", arguments)).await;
    let error = relay.tool_error("bad").await;
    assert!(error.contains("was not called") && error.contains("Call the tool that"), "{error}");
    relay.assert_idle().await;
}
