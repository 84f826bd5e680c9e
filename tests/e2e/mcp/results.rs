//! What the model is told of a swap, and what the relay leaves in a result.

use serde_json::{Value, json};

use crate::harness::{Gate, PNG, Relay, Setup, b64, handle_in, pdf, text};

#[tokio::test]
async fn every_result_with_a_swap_says_what_the_handle_is_and_names_the_suffixes() {
    let setup = Setup::new(&[], "").await;
    let (mut relay, file) = (Relay::start(&setup).await, b64(pdf(2000)));
    let block = json!({"type": "text", "text": format!("The scan: {file}")});
    for (method, result, note) in [
        ("tools/call", Relay::blob_result(&pdf(2000)), "/content/1/text"),
        ("tools/call", json!({"content": [block]}), "/content/1/text"),
        ("tools/call", json!({"content": [], "structuredContent": {"a": file}}), "/content/0/text"),
        ("resources/read", json!({"contents": [{"uri": "a:b", "blob": file}]}), "/contents/1/text"),
        ("prompts/get", json!({"messages": [{"content": block}]}), "/messages/1/content/text"),
        (
            "tasks/get",
            json!({"taskId": "a", "result": {"content": [block]}}),
            "/result/content/1/text",
        ),
    ] {
        let result = relay.result_of(method, result).await;
        let note = text(result.pointer(note).unwrap_or_else(|| panic!("{result}")));
        assert!(note.contains("(application/pdf, 2000 bytes)") && note.len() < 300, "{note}");
        assert!(["#base64", "#text", "#path", "#url"].iter().all(|it| note.contains(it)), "{note}");
    }
}

#[tokio::test]
async fn a_picture_in_an_image_block_is_shown_unless_the_policy_hides_it() {
    let picture = json!({"type": "image", "mimeType": "image/png", "data": b64(PNG)});
    let svg = json!({"type": "image", "mimeType": "image/svg+xml", "data": b64("<svg></svg>")});
    for (toml, types) in
        [("", "image text text text text"), ("handles.show_types = []", "text text text text")]
    {
        let setup = Setup::new(&[], toml).await;
        let result = json!({"content": [picture, svg]});
        let result = Relay::start(&setup).await.result_of("tools/call", result).await;
        let blocks = result["content"].as_array().unwrap();
        assert!(blocks.iter().map(|block| text(&block["type"])).eq(types.split(' ')), "{result}");
    }
}

#[tokio::test]
async fn a_document_that_the_call_names_keeps_its_embedded_files() {
    let (gate, eager) =
        (Gate::start(&[], "").await, Setup::new(&[], "handles.embedded = true").await);
    let (file, svg) = (b64(pdf(9000)), b64("<svg><g/></svg>\n".repeat(500)));
    let markdown = format!("# Plots\n![](data:image/svg+xml;base64,{svg})\n");
    let documents = [
        (
            json!({"path": "/a/Plots.IPYNB"}),
            json!({"cells": [{"image/png": file}, {"b": svg}]}).to_string(),
        ),
        (json!({"url": "https://a.test/b.html?c=d"}), format!("<img src='data:;base64,{file}'>")),
        (json!({"path": "a.ipynb"}), json!({"cells": [{"image/svg+xml": svg}]}).to_string()),
        (json!({"command": "cat 'a.md' | head"}), markdown.clone()),
        (json!({"files": ["a.md"]}), json!({"name": "a.md", "content": markdown}).to_string()),
    ];
    for (setup, flags, is_kept) in [
        (&*gate, vec!["mcp"], true),
        (&gate, vec!["mcp", "--daemon", &gate.url()], true),
        (&gate, vec!["mcp", "--embedded"], false),
        (&eager, vec!["mcp"], false),
    ] {
        let mut relay = Relay::around(setup, setup.command(&flags)).await;
        for (arguments, document) in &documents {
            let result = read(document);
            let seen = relay.answer_to(arguments.clone(), result.clone()).await;
            assert!((seen == result) == is_kept, "{flags:?} {arguments}");
        }
    }
}

#[tokio::test]
async fn an_encoding_of_the_named_document_is_still_a_handle_and_max_text_still_applies() {
    let setup = Setup::new(&[], "handles.max_text = '20KiB'").await;
    let (mut relay, notes) = (Relay::start(&setup).await, "{\"a\": 1}\n".repeat(500));
    let wrapped = json!({"encoding": "base64", "content": b64(&notes)}).to_string();
    for name in ["a.md", "a.jsonl"] {
        for result in [Relay::blob_result(notes.as_bytes()), read(&wrapped), read(&b64(&notes))] {
            let seen = relay.answer_to(json!({"path": name}), result).await.to_string();
            let arguments = relay.arguments_of(json!({"text": handle_in(&seen)})).await;
            assert!(seen.len() < 700 && arguments["text"] == notes, "{seen:.999}");
        }
    }
    let page = format!("<img src='data:;base64,{}'>", b64(pdf(30_000)));
    let seen = relay.answer_to(json!({"path": "a.html"}), read(&page)).await;
    assert!(text(&seen["content"][0]["text"]).contains("left out the middle"));
}

#[tokio::test]
async fn a_notebook_that_comes_as_a_structure_keeps_its_files() {
    let setup = Setup::new(&[], "").await;
    let result =
        json!({"structuredContent": {"cells": [{"outputs": {"image/png": b64(pdf(2000))}}]}});
    let seen = Relay::start(&setup).await.answer_to(json!(["a.ipynb"]), result.clone()).await;
    assert!(seen == result);
}

#[tokio::test]
async fn a_file_that_a_text_holds_a_thousand_times_goes_out_and_back() {
    let setup = Setup::new(&[], "").await;
    let icons: Value =
        (0..1000).map(|n| json!({"type": "image", "data": b64(PNG), "n": n})).collect();
    let mut relay = Relay::start(&setup).await;
    let seen = relay.text_of(&icons.to_string()).await;
    assert!(seen.contains("ZmlsZT"));
    assert_eq!(relay.arguments_of(json!(seen)).await, icons.to_string());
}

#[tokio::test]
async fn an_error_that_quotes_the_file_of_its_call_is_short() {
    let setup = Setup::new(&[], "").await;
    let (mut relay, file) = (Relay::start(&setup).await, pdf(50_000));
    let mut error = read(&format!("name too long: /home/{}/.", b64(&file)));
    error["isError"] = true.into();
    let handle = relay.stow(&file).await;
    assert!(relay.answer_to(json!([handle]), error).await.to_string().len() < 4000);
}

#[tokio::test]
async fn a_tasks_result_is_treated_as_that_of_the_call_that_began_it() {
    let setup = Setup::new(&[], "").await;
    let (mut relay, result) = (Relay::start(&setup).await, read(&format!("A: {}", b64(pdf(2000)))));
    relay.answer_to(json!({"path": "a.md"}), json!({"task": {"taskId": "7"}})).await;
    let params = json!({"taskId": "7"});
    relay
        .client
        .send(json!({"jsonrpc": "2.0", "id": "in", "method": "tasks/result", "params": params}))
        .await;
    relay.server.next().await;
    assert!(relay.reply(result.clone()).await == result);
}

#[tokio::test]
async fn what_is_meant_for_an_app_is_untouched() {
    let setup = Setup::new(&[], "").await;
    let mut relay = Relay::start(&setup).await;
    let result = json!({"content": [], "structuredContent": {"bytes": b64(pdf(2000))}});
    let (viewer, apps) =
        (json!({"resourceUri": "ui://a"}), json!({"io.modelcontextprotocol/ui": {}}));
    for (ui, extensions, is_untouched) in [
        (json!({"visibility": ["app"]}), json!({}), true),
        (json!({"visibility": ["app", "model"]}), apps.clone(), false),
        (viewer.clone(), json!({}), false),
        (viewer, apps, true),
    ] {
        let params = json!({"capabilities": {"extensions": extensions}});
        relay
            .client
            .send(json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params}))
            .await;
        relay.server.next().await;
        relay.result_of("tools/list", json!({"tools": [{"name": "t", "_meta": {"ui": ui}}]})).await;
        assert!(
            (relay.answer_to(json!({}), result.clone()).await == result) == is_untouched,
            "{ui}"
        );
    }
}

#[tokio::test]
async fn ten_reads_of_a_file_store_it_once() {
    let gate = Gate::start(&[], "").await;
    let mut handles = Vec::new();
    for flags in [vec!["mcp"], vec!["mcp", "--daemon", &gate.url()]] {
        let mut relay = Relay::around(&gate, gate.command(&flags)).await;
        for _ in 0..5 {
            handles.push(relay.stow(&pdf(5000)).await);
        }
    }
    assert!(handles.iter().all(|handle| *handle == handles[0]), "{handles:?}");
    gate.assert_stores(1);
}

#[tokio::test]
async fn an_answer_behind_a_progress_bar_arrives() {
    let setup = Setup::new(&[], "").await;
    let mut relay = Relay::start(&setup).await;
    relay.arguments_of(json!({})).await;
    relay.server.send(format!("[10%]\r[50%]\r{}\r", Relay::answer("in", json!({})))).await;
    assert_eq!(relay.client.next().await, Relay::answer("in", json!({})));
}

fn read(document: &str) -> Value {
    json!({"content": [{"type": "text", "text": document}], "structuredContent": {"content": document}})
}
