//! What a handle becomes: by its suffix, by the tool's definition, and by where it stands.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use nix::sys::signal::Signal;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::harness::{
    Connection, Gate, LINKS, Relay, Request, Setup, Toolbox, b64, handle_in, pdf, text,
};

const CSV: &str = "\u{feff}id,name\r\n7,\"Zoë ???>>>\"\r\n";

#[tokio::test]
async fn a_suffix_decides_whatever_the_tool_says_and_wherever_the_file_is_kept() {
    let gate = Gate::start(&[], "").await;
    for flags in [vec!["mcp"], vec!["mcp", "--daemon", &gate.url()]] {
        let mut relay = Relay::around(&gate, gate.command(&flags)).await;
        let handle = relay.stow(CSV.as_bytes()).await;
        let arguments = |base64: &str, text: &str| {
            json!({"path": "a", "url": base64, "base64": text, "sql": format!("VALUES ('{base64}')"),
                   "json": json!({"a": [text]}).to_string(), "shell": format!("echo {base64} | base64 -d")})
        };
        let written = arguments(&format!("{handle}#base64"), &format!("{handle}#Text"));
        assert_eq!(relay.arguments_of(written).await, arguments(&b64(CSV), CSV));
        let refusal = relay.refusal_of(json!([format!("VALUES ('{handle}#text')")])).await;
        assert!(refusal.contains("whole argument"), "{refusal}");
    }
}

#[tokio::test]
async fn a_bare_handle_takes_its_form_from_the_schema_then_the_name_then_a_description() {
    let setup = Setup::new(&[], "").await;
    let mut relay = Relay::start(&setup).await;
    let (handle, base64) = (relay.stow(CSV.as_bytes()).await, b64(CSV));
    let (url, says) = (format!("data:text/plain;base64,{base64}"), |it| json!({"description": it}));
    for (name, property, about_tool, expected) in [
        ("text", json!({"contentEncoding": "base64"}), "", base64.as_str()),
        ("url", json!({"anyOf": [{"format": "byte"}, {"type": "null"}]}), "", &base64),
        ("imageUrl", says("Base64"), "", &url),
        ("image_url", json!({}), "", &url),
        ("contentBase64", says("Some text"), "", &base64),
        ("newText", json!({}), "", CSV),
        ("content", says("The text to write"), "Uploads base64.", CSV),
        ("content", says("Base64-encoded bytes, for context"), "", &base64),
        ("content", says("Content"), "Writes a file. Handles text content.", CSV),
    ] {
        let schema = json!({"properties": {name: property}});
        relay.offer(json!({"description": about_tool, "inputSchema": schema})).await;
        let arguments = relay.arguments_of(json!({"path": "a", name: handle})).await;
        assert_eq!(arguments[name], expected, "{schema}");
    }
}

#[tokio::test]
async fn where_nothing_says_it_is_base64_but_beside_a_path_the_model_has_to_choose() {
    let setup = Setup::new(&[], "").await;
    let mut relay = Relay::start(&setup).await;
    let handle = relay.stow(CSV.as_bytes()).await;
    for about in ["Content of the file", "Text or base64", "Do not base64-encode it"] {
        relay
            .offer(json!({"inputSchema": {"properties": {"content": {"description": about}}}}))
            .await;
        let named = relay.arguments_of(json!({"filename": "a", "content": handle})).await;
        assert_eq!(named["content"], b64(CSV));
        let file = json!({"content": handle, "filePath": "a"});
        for arguments in
            [json!({"files": [file]}), json!({"path": "a", "b": {"content": handle}}), file]
        {
            let refusal = relay.refusal_of(arguments).await;
            assert!(refusal.contains("#base64, #text, #path or #url"), "{refusal}");
        }
    }
    relay.assert_idle().await;
}

#[tokio::test]
async fn a_binary_file_is_never_given_as_text() {
    let setup = Setup::new(&[], "").await;
    let mut relay = Relay::start(&setup).await;
    for file in [pdf(99), b"caf\xe9 au lait".to_vec(), vec![0, 1, 2, 3]] {
        let handle = relay.stow(&file).await;
        for arguments in [json!({"text": handle}), json!([format!("{handle}#text")])] {
            assert!(relay.refusal_of(arguments).await.contains("is not text"));
        }
    }
}

#[tokio::test]
async fn a_text_file_in_url_safe_base64_reaches_a_tool_in_the_standard_alphabet() {
    let setup = Setup::new(&[], "").await;
    let (mut relay, file) = (Relay::start(&setup).await, CSV.repeat(150));
    let seen = relay.text_of(&json!({"data": URL_SAFE_NO_PAD.encode(&file)}).to_string()).await;
    assert!(relay.arguments_of(json!({"data": handle_in(&seen)})).await["data"] == b64(&file));
}

#[tokio::test]
async fn a_handle_in_other_quotes_or_inside_a_word_is_refused() {
    let setup = Setup::new(&[], "").await;
    let mut relay = Relay::start(&setup).await;
    let handle = relay.stow(&pdf(99)).await;
    for text in [
        "INSERT INTO t VALUES ('@')",
        "\"@\"",
        "save(`@`, 1)",
        "He said, \"@\", and left",
        r#"{"note": "He said, \"@\", and left"}"#,
        "/tmp/@",
        "@#bytes",
        "@==",
    ] {
        let refusal = relay.refusal_of(json!([text.replace('@', &handle)])).await;
        assert!(refusal.contains("#base64"), "{text}: {refusal}");
    }
}

#[tokio::test]
async fn a_handle_in_prose_is_never_expanded_wherever_it_was_taken_from() {
    let setup = Setup::new(&[], "").await;
    let (mut relay, file) = (Relay::start(&setup).await, b64(pdf(2000)));
    let mut handles = vec![relay.stow(&pdf(2000)).await];
    let sources = [
        "@",
        "@\n",
        "@.",
        "It is @.",
        "Attached is: @\nSize: 7",
        r#"{"data": "@"}"#,
        "![](data:;base64,@)",
        "A: b\n\n@\n\n--",
    ];
    for source in sources {
        handles.push(handle_in(&relay.text_of(&source.replace('@', &file)).await).to_owned());
    }
    let words = [
        "Attached",
        "is",
        "it",
        "the",
        "file",
        "see",
        "Zoë",
        "data:",
        "12",
        "附件",
        "(a)",
        "--",
        &handles[2],
        "0123456789012345678901234567890123456789",
    ];
    for seed in 0..500 {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut pieces: Vec<&str> =
            (0..random.random_range(1..12)).map(|_| *words.choose(random).unwrap()).collect();
        pieces.insert(random.random_range(0..=pieces.len()), handles.choose(random).unwrap());
        let gaps = [" ", " ", ". ", ", ", "\n", "\n\n", ": "];
        let prose: String =
            pieces.iter().flat_map(|it| [*it, *gaps.choose(random).unwrap()]).collect();
        let arguments = json!({"body": prose, "json": json!({"body": prose}).to_string()});
        assert!(relay.arguments_of(arguments.clone()).await == arguments, "seed {seed}: {prose}");
    }
}

#[tokio::test]
async fn no_change_of_one_character_to_a_live_handle_reaches_the_tool() {
    let setup = Setup::new(&[], "").await;
    let mut relay = Relay::start(&setup).await;
    let (handle, random) = (relay.stow(&pdf(99)).await, &mut StdRng::seed_from_u64(1));
    let decoded = String::from_utf8(STANDARD.decode(&handle).unwrap()).unwrap();
    let mut mistakes = vec![decoded, "Zmls…".to_owned(), format!("{}...", &handle[..10])];
    mistakes.extend([handle.to_lowercase(), handle[..12].to_owned()]);
    mistakes.push(format!("{}!{}!{}", &handle[..13], &handle[14..30], &handle[31..]));
    mistakes.extend([format!("x{handle}"), format!("{handle}é")]);
    for at in 0..handle.len() {
        let (before, rest) = handle.split_at(at);
        for new in ['a', 'Z', '2', ' ', '"', 'é', random.random_range('0'..='z')] {
            let changed = format!("{before}{new}{}", &rest[1..]);
            let inserted = format!("{before}{new}{rest}");
            mistakes.extend([format!("I attach {changed} here"), changed, inserted]);
        }
        mistakes.push(format!("{before}{}", &rest[1..]));
    }
    mistakes.retain(|it| it.trim() != handle && *it != format!("I attach {handle} here"));
    for mistake in mistakes {
        relay.client.send(Relay::call(1, json!({"content": mistake}))).await;
        relay.client.send(json!({"jsonrpc": "2.0", "method": "next"})).await;
        assert_eq!(relay.server.next().await["method"], "next", "{mistake}");
        relay.tool_error(1).await;
    }
}

#[tokio::test]
async fn a_link_is_given_only_while_it_is_served() {
    let mut gate = Gate::start(&[], LINKS).await;
    let (mut relay, mut tools) = (Relay::start(&gate).await, Toolbox::start(&gate, &[]));
    let handle = relay.stow(&pdf(99)).await;
    let arguments = json!({"url": format!("{handle}#url")});
    let link = relay.arguments_of(arguments.clone()).await["url"].take();
    let path = &text(&link)[text(&link).find("/files/").unwrap()..];
    Connection::open(gate.listener("links"))
        .await
        .send(Request::get(path))
        .await
        .assert_ok(pdf(99));
    gate.stop(Signal::SIGKILL).await;
    assert!(relay.refusal_of(arguments).await.contains("fetchgate serve"));
    assert!(
        tools.error("link_handle", json!({"handle": handle})).await.contains("fetchgate serve")
    );
}

#[tokio::test]
async fn our_own_tools_get_their_handles_through_a_relay() {
    let setup = Setup::new(&[], "").await;
    let handle = Relay::start(&setup).await.stow(&pdf(99)).await;
    let inner = [env!("CARGO_BIN_EXE_fetchgate"), "tools", "--dir", "."];
    let mut relay = Relay::spawn(setup.command(&["mcp", "--"]).args(inner));
    let meta: Value = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28",
                             "io.modelcontextprotocol/clientCapabilities": {}});
    let mut call = Relay::call(1, json!({"handle": handle, "path": "a.pdf"}));
    (call["params"]["name"], call["params"]["_meta"]) = ("save_handle".into(), meta);
    relay.client.send(call).await;
    assert_eq!(relay.client.next().await["result"]["isError"], false);
    assert!(std::fs::read(setup.sandbox.path("a.pdf")).unwrap() == pdf(99));
}
