//! `/v1/handles/stow` and `/v1/handles/expand`, and that the relay swaps as they do.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use crate::harness::{Answer, Gate, Relay, Request, pdf, sha256};

#[tokio::test]
async fn each_captured_result_gives_one_handle_for_every_copy_of_its_file() {
    let gate = Gate::start(&[], HIDDEN).await;
    let mut relay = Relay::start(&gate).await;
    let png = ("iVBOR", "image/png");
    for (name, (start, media_type)) in [
        ("filesystem-read_media_file-pdf", ("JVBER", "application/pdf")),
        ("filesystem-read_media_file-png", png),
        ("filesystem-read_media_file-wav", ("UklGR", "audio/wav")),
        ("python-2026-07-28-image", png),
        ("python-2026-07-28-resources-read", png),
    ] {
        let capture = capture(&format!("{name}.response"));
        let (encoded, stowed) = (base64_in(&capture, start), stow(&gate, &capture).await);
        assert_eq!(stowed["files"].as_array().unwrap().len(), 1, "{name}");
        assert_eq!(stowed["files"][0]["mediaType"], media_type, "{name}");
        assert_eq!(stowed["files"][0]["sha256"], sha256(STANDARD.decode(&encoded).unwrap()));
        let copies =
            stowed["document"].to_string().matches(&format!("{}\"", handle(&stowed))).count();
        assert_eq!(copies, capture.to_string().matches(&encoded).count(), "{name}");

        let relayed = relay.result_of("tools/call", capture["result"].clone()).await;
        let own = base64_in(&relayed, "ZmlsZT");
        assert_eq!(replaced(&relayed, &own, &handle(&stowed)), stowed["document"]["result"]);
        assert_eq!(relay.arguments_of(json!({"a": own})).await, json!({"a": encoded}));
    }
}

#[tokio::test]
async fn captured_untyped_strings_are_swapped_in_place_from_min_size_up() {
    let (usual, eager) =
        (Gate::start(&[], "").await, Gate::start(&[], "handles.min_size = '100B'").await);
    let mut relay = Relay::start(&eager).await;
    for name in ["attachment", "bare_string"] {
        let capture = capture(&format!("python-2026-07-28-{name}.response"));
        assert_eq!(stow(&usual, &capture).await, json!({"document": capture, "files": []}));
        let (encoded, stowed) = (base64_in(&capture, "iVBOR"), stow(&eager, &capture).await);
        let mut result = stowed["document"]["result"].clone();
        assert_eq!(relay.result_of("tools/call", capture["result"].clone()).await, result);
        let note = result["content"].as_array_mut().unwrap().pop().unwrap();
        assert!(note.to_string().contains(&handle(&stowed)), "{note}");
        assert_eq!(result, replaced(&capture["result"], &encoded, &handle(&stowed)));
    }
}

#[tokio::test]
async fn captured_calls_are_restored_from_handles() {
    let gate = Gate::start(&[], "handles.min_size = '100B'").await;
    let (mut relay, list) =
        (Relay::start(&gate).await, capture("python-2026-07-28-tools-list.response"));
    assert_eq!(stow(&gate, &list).await["document"], list);
    assert_eq!(relay.result_of("tools/list", list["result"].clone()).await, list["result"]);
    for name in ["everything-gzip-link.request", "python-2026-07-28-upload.request"] {
        let (call, short) = (capture(name), stow(&gate, &capture(name)).await["document"].take());
        assert!(!short.to_string().contains("iVBOR"), "{short}");
        assert_eq!(post(&gate, "expand", &short).await.json()["document"], call);
        relay.client.send(short).await;
        assert_eq!(relay.server.next().await, call);
    }
}

#[tokio::test]
async fn a_block_becomes_text_and_structured_content_keeps_its_shape() {
    let (gate, capture) =
        (Gate::start(&[], HIDDEN).await, capture("filesystem-read_media_file-png.response"));
    let stowed = stow(&gate, &capture).await;
    let result = &stowed["document"]["result"];
    assert_eq!(result["content"][0], json!({"type": "text", "text": handle(&stowed)}));
    assert!(result["content"][1]["text"].as_str().unwrap().contains("(image/png, 182 bytes)"));
    let block = json!({"type": "image", "data": handle(&stowed), "mimeType": "image/png"});
    assert_eq!(result["structuredContent"], json!({"content": [block]}));
}

#[tokio::test]
async fn a_prompt_message_keeps_a_single_block() {
    let gate = Gate::start(&[], "").await;
    let prompt = |content: &Value| json!({"messages": [{"role": "user", "content": content}]});
    let stowed = stow(&gate, &prompt(&Relay::blob_result(&pdf(99))["content"][0])).await;
    assert_eq!(stowed["document"], prompt(&json!({"type": "text", "text": handle(&stowed)})));
}

#[tokio::test]
async fn a_block_goes_whole_even_if_its_uri_is_a_file_too() {
    let (gate, blob) = (Gate::start(&[], "").await, STANDARD.encode(pdf(2000)));
    let resource = json!({"uri": format!("data:;base64,{blob}"), "blob": blob});
    let stowed =
        stow(&gate, &json!({"content": [{"type": "resource", "resource": resource}]})).await;
    assert_eq!(stowed["document"]["content"][0]["text"], handle(&stowed));
    assert!(!stowed.to_string().contains("JVBER"), "{stowed}");
}

#[tokio::test]
async fn a_mislabelled_image_is_kept_as_what_it_is() {
    let gate = Gate::start(&[], "").await;
    let block = json!({"type": "image", "mimeType": "image/png", "data": STANDARD.encode(pdf(99))});
    let stowed = stow(&gate, &json!({"content": [block]})).await;
    assert_eq!(stowed["files"][0]["mediaType"], "application/pdf");
}

#[tokio::test]
async fn url_safe_base64_in_json_in_text_comes_back_as_standard() {
    let (gate, file) = (Gate::start(&[], "").await, pdf(200_000));
    let result = |data: &str| {
        let mail = format!("{{\n  \"size\": 1e400,\n  \"body\": {{\"data\": \"{data}\"}}\n}}");
        json!({"content": [{"type": "text", "text": mail}]})
    };
    let stowed = stow(&gate, &result(&URL_SAFE_NO_PAD.encode(&file))).await;
    assert_eq!(stowed["document"], result(&handle(&stowed)));
    let expanded = post(&gate, "expand", &json!(handle(&stowed))).await;
    assert_eq!(expanded.json()["document"], STANDARD.encode(&file));
}

#[tokio::test]
async fn handles_expand_at_any_depth_and_in_data_urls() {
    let (gate, file) = (Gate::start(&[], "").await, STANDARD.encode(pdf(2000)));
    let handle = handle(&stow(&gate, &json!([file])).await);
    let document = |content: &str, untyped: &str| {
        json!({"parts": [[{"a": content}, content], null], "note": format!("see {handle}"),
               "urls": [format!("data:x/y;base64,{content}"), format!("data:{untyped};base64,{content}")]})
    };
    let expanded = post(&gate, "expand", &document(&handle, "")).await.json();
    assert_eq!(expanded["document"], document(&file, "application/pdf"));
    assert_eq!(expanded["files"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn stowing_twice_changes_nothing_more() {
    let gate = Gate::start(&[], "handles.min_size = '1B'").await;
    let once = stow(&gate, &capture("filesystem-read_media_file-pdf.response")).await;
    assert_eq!(
        stow(&gate, &once["document"]).await,
        json!({"document": once["document"], "files": []})
    );
}

#[tokio::test]
async fn keep_types_leaves_a_screenshot_for_the_model() {
    let gate = Gate::start(&[], "handles.keep_types = ['image/*']").await;
    let screenshot = capture("filesystem-read_media_file-png.response");
    let stowed = stow(&gate, &json!([screenshot, STANDARD.encode(pdf(2000))])).await;
    assert_eq!(stowed["document"], json!([screenshot, handle(&stowed)]));
}

#[tokio::test]
async fn too_many_files_and_unknown_handles_are_refused() {
    let gate = Gate::start(&[], "limits.files_per_document = 1").await;
    let files = json!([STANDARD.encode(pdf(2000)), STANDARD.encode(pdf(2001))]);
    post(&gate, "stow", &files).await.assert_refused(413, "request_too_large");
    let unknown = json!([STANDARD.encode(format!("file:{}", "a".repeat(25)))]);
    post(&gate, "expand", &unknown).await.assert_refused(404, "not_found");
}

async fn post(gate: &Gate, route: &str, document: &Value) -> Answer {
    let request = Request::post(format!("/v1/handles/{route}"), document.to_string());
    gate.send(request.header("Fetchgate-Api", 1)).await
}

async fn stow(gate: &Gate, document: &Value) -> Value {
    post(gate, "stow", document).await.assert_status(200).json()
}

fn handle(stowed: &Value) -> String {
    stowed["files"][0]["handle"].as_str().unwrap().to_owned()
}

fn capture(name: &str) -> Value {
    let path = format!("{}/tests/fixtures/mcp/{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// The first string that begins with `start`.
fn base64_in(document: &Value, start: &str) -> String {
    let text = document.to_string();
    text.split(['"', '\\']).find(|string| string.starts_with(start)).unwrap().to_owned()
}

fn replaced(document: &Value, from: &str, to: &str) -> Value {
    serde_json::from_str(&document.to_string().replace(from, to)).unwrap()
}

const HIDDEN: &str = "handles.show_types = []";
