//! The `read_handle` tool.

use serde_json::{Value, json};

use crate::harness::{PNG, Relay, Setup, Toolbox, b64, handle_in, sample};

#[tokio::test]
async fn json_on_one_line_is_read_in_pieces_by_pattern_and_by_pointer() {
    let rows: Vec<_> = (0..9000).map(|id| json!({"id": id, "name": format!("Zoë {id}")})).collect();
    let (setup, text) = (Setup::new(&[], "").await, json!({"a/b": rows}).to_string());
    let (handle, mut tools) =
        (Relay::start(&setup).await.stow(text.as_bytes()).await, Toolbox::start(&setup, &[]));
    let with = |mut arguments: Value| {
        arguments["handle"] = json!(handle);
        arguments
    };
    let found = tools.text("read_handle", with(json!({"pattern": "Zoë 777\\b"}))).await;
    let offset = text[..text.find("Zoë 777\"").unwrap()].chars().count();
    assert!(
        found.starts_with(&format!("1 matches, by offset.\n\n{offset}: ")) && found.len() < 300,
        "{found}"
    );
    let piece = tools.text("read_handle", with(json!({"offset": offset, "limit": 7}))).await;
    assert!(piece.ends_with(&format!("offset={}.\n\nZoë 777", offset + 7)), "{piece}");
    assert!(
        tools
            .text("read_handle", with(json!({"pointer": "/a~1b/8999/name"})))
            .await
            .ends_with("\n\nZoë 8999")
    );
    for pattern in ["", "Zoë", ".*", "x*"] {
        let bounded = tools.text("read_handle", with(json!({"pattern": pattern}))).await;
        assert!(bounded.chars().count() < 6000, "{pattern}");
    }
    for (arguments, advice) in [
        (json!({"pointer": "/rows/1"}), r#"has the members ["a/b"]"#),
        (json!({"pointer": "/a~1b/9000"}), "has 9000 items"),
        (json!({"pattern": "("}), "the pattern is wrong"),
        (json!({"offset": 9_000_000}), "Give a lower offset"),
        (json!({"offset": -1}), "the arguments are wrong"),
        (json!({"offset": "5.5"}), "the arguments are wrong"),
        (json!({"limit": "many"}), "the arguments are wrong"),
    ] {
        let error = tools.error("read_handle", with(arguments)).await;
        assert!(error.contains(advice), "{error}");
    }
}

#[tokio::test]
async fn a_picture_is_shown_and_other_bytes_never_are() {
    let setup = Setup::new(&[], "").await;
    let (mut relay, mut tools) = (Relay::start(&setup).await, Toolbox::start(&setup, &[]));
    let (picture, document) = (relay.stow(PNG).await, relay.stow(&sample("workbook")).await);
    let shown = tools.call("read_handle", json!({"handle": picture})).await;
    assert_eq!(
        shown["content"],
        json!([{"type": "image", "mimeType": "image/png", "data": b64(PNG)}])
    );
    assert!(
        tools
            .error("read_handle", json!({"handle": document}))
            .await
            .contains("is not text, a PDF or a picture")
    );
    assert!(
        tools
            .error("read_handle", json!({"handle": document[..30]}))
            .await
            .starts_with("not_found")
    );
}

#[tokio::test]
async fn a_shortened_text_is_text_however_it_starts() {
    let setup = Setup::new(&[], "handles.max_text = '2KiB'").await;
    let (mut relay, mut tools) = (Relay::start(&setup).await, Toolbox::start(&setup, &[]));
    for start in ["%PDF-1.4", "\0\u{1}\0\u{1}"] {
        let seen = relay.text_of(&format!("{start} words ").repeat(1000)).await;
        let read = tools.text("read_handle", json!({"handle": handle_in(&seen)})).await;
        assert!(read.contains(start), "{read}");
    }
}

#[tokio::test]
async fn a_search_that_would_take_minutes_ends_at_the_timeout() {
    let setup = Setup::new(&[], "policy.timeout = '3s'").await;
    let text: Vec<_> =
        (0..2_000_000_u32).map(|at| b'a' + (at.wrapping_mul(at).count_ones() % 2) as u8).collect();
    let handle = Relay::start(&setup).await.stow(&text).await;
    let search = json!({"handle": handle, "pattern": "[ab]*a[ab]{9000}[cd]"});
    assert!(Toolbox::start(&setup, &[]).error("read_handle", search).await.contains("too long"));
}
