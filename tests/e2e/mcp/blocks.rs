//! Content blocks, and the other messages that carry files or handles.

use serde_json::{Value, json};

use crate::harness::{Gate, PNG, Relay, Setup, b64, handle_in, pdf, sha256, text};

#[tokio::test]
async fn a_shown_picture_stays_under_its_true_type_and_gets_a_handle_too() {
    let (gate, by_key) =
        (Gate::start(&[], "").await, Setup::new(&[], "handles.show_types = ['image/*']").await);
    let image = |label: &str, data: &str| json!({"type": "image", "mimeType": label, "data": data});
    for (setup, flags) in [
        (&*gate, vec!["--show", "image/*"]),
        (&gate, vec!["--show", "image/*", "--daemon", &gate.url()]),
        (&by_key, vec![]),
    ] {
        let mut command = setup.command(&["mcp"]);
        command.args(flags);
        let mut relay = Relay::around(setup, command).await;
        let (picture, fake) = (image("image/jpeg", &b64(PNG)), image("image/png", &b64(pdf(99))));
        let result = json!({"content": [picture, fake], "structuredContent": {"copy": picture}});
        let result = relay.result_of("tools/call", result).await;
        let handle = text(&result["content"][1]["text"]);
        assert_eq!(result["content"][0], image("image/png", &b64(PNG)));
        assert_eq!(result["structuredContent"]["copy"]["data"], handle);
        assert!(text(&result["content"][4]["text"]).contains("application/pdf"));
        assert_eq!(relay.arguments_of(json!(handle)).await, b64(PNG));

        let result = relay
            .result_of("resources/read", json!({"contents": [{"uri": "a:b", "blob": b64(PNG)}]}))
            .await;
        assert_eq!(
            result["contents"][0],
            json!({"uri": "a:b", "blob": b64(PNG), "mimeType": "image/png"})
        );
        assert_eq!(
            relay.arguments_of(json!(handle_in(text(&result["contents"][1]["text"])))).await,
            b64(PNG)
        );
    }
}

#[tokio::test]
async fn a_replaced_block_keeps_its_annotations_and_is_always_a_valid_one() {
    let setup = Setup::new(&[], "handles.show_types = []").await;
    let (mut relay, audience) = (Relay::start(&setup).await, json!({"audience": ["user"]}));
    for kind in ["image", "blob"] {
        let block =
            json!({"type": kind, "data": b64(PNG), "annotations": audience, "_meta": {"a": 1}});
        let result = relay.result_of("tools/call", json!({"content": [block]})).await;
        let handle = handle_in(text(&result["content"][0]["text"]));
        assert_eq!(
            result["content"][0],
            json!({"type": "text", "text": handle, "annotations": audience, "_meta": {"a": 1}})
        );
        assert_eq!(result["content"][1]["annotations"], audience);
    }
    let broken = json!({"content": [{"type": "image", "data": "not base64!"}]});
    assert_eq!(relay.result_of("tools/call", broken.clone()).await, broken);
}

#[tokio::test]
async fn a_file_in_a_task_notification_or_quoted_in_an_error_is_taken() {
    let setup = Setup::new(&[], "").await;
    let (mut relay, file) = (Relay::start(&setup).await, pdf(5000));
    let params = json!({"taskId": "t", "status": "completed", "result": Relay::blob_result(&file)});
    let error = json!({"code": -32602, "message": format!("Unsupported URI: {}", b64(&file))});
    for message in [
        json!({"jsonrpc": "2.0", "method": "notifications/tasks", "params": params}),
        json!({"jsonrpc": "2.0", "id": 1, "error": error}),
    ] {
        relay.server.send(message).await;
        let line = relay.client.next_line().await;
        assert!(line.len() < 600, "{line}");
        assert!(relay.arguments_of(json!(handle_in(&line))).await == b64(&file));
    }
}

#[tokio::test]
async fn a_bare_handle_becomes_a_data_url_by_its_name_or_its_mark() {
    let setup = Setup::new(&[], "").await;
    let mut relay = Relay::start(&setup).await;
    let schema = json!({"properties": {"scan": {"type": "string", "x-mcp-file": {}}}});
    relay.result_of("tools/list", json!({"tools": [{"name": "t", "inputSchema": schema}]})).await;
    let arguments = |file: &str| json!({"uri": file, "to": {"url": [file]}, "scan": file});
    let handle = relay.stow(PNG).await;
    assert_eq!(
        relay.arguments_of(arguments(&handle)).await,
        arguments(&format!("data:image/png;base64,{}", b64(PNG)))
    );
}

#[tokio::test]
async fn a_handle_in_an_answer_to_the_servers_question_is_expanded() {
    let setup = Setup::new(&[], "").await;
    let mut relay = Relay::start(&setup).await;
    let handle = relay.stow(b"abc").await;
    let form = |file: &str| json!({"action": "accept", "content": {"file": file}});
    let repeated = |file: &str| json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"inputResponses": {"q": form(file)}}});
    relay.client.send(Relay::answer("q", form(&handle))).await;
    assert_eq!(relay.server.next().await, Relay::answer("q", form("YWJj")));
    relay.client.send(repeated(&handle)).await;
    assert_eq!(relay.server.next().await, repeated("YWJj"));

    relay.client.send(Relay::answer("q", form(&handle[..35]))).await;
    assert_stale(relay.server.next().await);
}

#[tokio::test]
async fn a_call_that_asks_for_a_task_is_refused_with_an_error_and_not_a_result() {
    let setup = Setup::new(&[], "").await;
    let mut relay = Relay::start(&setup).await;
    let mut call = Relay::call("q", json!([relay.stow(b"abc").await[..35]]));
    call["params"]["task"] = json!({"ttl": 60_000});
    relay.client.send(call).await;
    assert_stale(relay.client.next().await);
}

#[tokio::test]
async fn each_swap_leaves_an_audit_line() {
    let setup = Setup::new(&[], "log.file = 'audit.jsonl'").await;
    let mut relay = Relay::start(&setup).await;
    let handle = relay.stow(PNG).await;
    relay.text_of("no file").await;
    relay.arguments_of(json!(handle)).await;
    relay.server.close();
    relay.exited().await;
    let log = setup.sandbox.read("audit.jsonl");
    let lines: Vec<Value> = log.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(lines.len(), 2, "{log}");
    for (line, route) in lines.iter().zip(["/v1/handles/stow", "/v1/handles/expand"]) {
        assert!(text(&line["url"]).ends_with(route) && !log.contains(&handle), "{line}");
        assert_eq!(
            [&line["sha256"], &line["bytes"], &line["outcome"]],
            [&json!(sha256(PNG)), &json!(PNG.len()), &json!("allowed")]
        );
    }
}

fn assert_stale(answer: Value) {
    assert_eq!(answer["id"], "q");
    assert!(text(&answer["error"]["message"]).contains("unknown or has expired"), "{answer}");
}
