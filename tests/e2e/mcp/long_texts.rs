//! `max_text`.

use serde_json::json;

use crate::harness::{Gate, Relay, Setup, b64, handle_in, pdf, text};

#[tokio::test]
async fn a_long_text_is_shortened_and_comes_back_whole_in_every_way() {
    let (gate, long) = (Gate::start(&[], "handles.max_text = '4KiB'").await, long_text());
    for flags in [vec![], vec!["--daemon", &gate.url()]] {
        let mut command = gate.command(&["mcp"]);
        command.args(flags);
        let mut relay = Relay::around(&gate, command).await;
        let seen = relay.text_of(&long).await;
        assert!(seen.len() < 1500 && seen.contains(&format!("{} bytes", long.len())), "{seen}");
        assert!(seen.starts_with("Zoë said") && seen.ends_with("The end."), "{seen}");
        let ways = |alone: &str, text: &str| {
            json!([alone, json!({"body": alone}).to_string(), text.replacen("Zoë", "Zoe", 1)])
        };
        assert!(relay.arguments_of(ways(handle_in(&seen), &seen)).await == ways(&long, &long));
        let prose = json!(format!("See {} for more", handle_in(&seen)));
        assert_eq!(relay.arguments_of(prose.clone()).await, prose);
    }
}

#[tokio::test]
async fn the_middle_is_put_back_or_the_call_refused_whatever_became_of_the_note() {
    let setup = Setup::new(&[], "handles.max_text = '2KiB'").await;
    let (mut relay, long) = (Relay::start(&setup).await, "a \"b\" \\ ".repeat(1000));
    let seen = relay.text_of(&long).await;
    let quoted = |text: &str| json!([text]).to_string();
    let changed =
        [quoted(&seen), quoted(&quoted(&seen)), seen.replace('\n', "\r\n"), seen.replace('\n', "")];
    let expected = json!([quoted(&long), quoted(&quoted(&long)), long, long]);
    assert!(relay.arguments_of(json!(changed)).await == expected);
    for damaged in [seen.replace(" ...]", "]"), seen.replace("whole text", "text")] {
        relay.client.send(Relay::call(1, json!([damaged]))).await;
        assert!(relay.tool_error(1).await.contains("the middle would be lost"));
    }
}

#[tokio::test]
async fn a_text_stays_whole_by_default_and_when_only_its_files_made_it_long() {
    let setup = Setup::new(&[], "").await;
    let prose = "many words ".repeat(30_000);
    assert!(Relay::start(&setup).await.text_of(&prose).await == prose);
    let mut relay = Relay::around(&setup, setup.command(&["mcp", "--max-text", "4KiB"])).await;
    let seen = relay.text_of(&format!("A scan: {}", b64(pdf(30_000)))).await;
    assert_eq!(seen, format!("A scan: {}", handle_in(&seen)));
}

#[tokio::test]
async fn a_text_that_cannot_be_kept_passes() {
    let setup = Setup::new(&[], "handles.max_text = '4KiB'\nstore.quota = '1KiB'").await;
    assert!(Relay::start(&setup).await.text_of(&long_text()).await == long_text());
}

#[tokio::test]
async fn structured_content_is_shortened_only_where_its_schema_would_still_hold() {
    let setup = Setup::new(&[], "handles.max_text = '4KiB'").await;
    let (mut relay, long) = (Relay::start(&setup).await, "many words ".repeat(1000));
    for (property, is_shortened) in
        [(json!({"type": "string"}), true), (json!({"pattern": "^[a-z ]*$"}), false)]
    {
        let tool = json!({"name": "t", "inputSchema": {}, "outputSchema": {"properties": {"pattern": property}}});
        relay.result_of("tools/list", json!({"tools": [tool]})).await;
        relay.client.send(Relay::call(9, json!({}))).await;
        relay.server.next().await;
        let result = json!({"content": [{"type": "text", "text": long}], "structuredContent": {"pattern": long}});
        relay.server.send(Relay::answer(9, result)).await;
        let result = relay.client.next().await["result"].take();
        let seen = text(&result["content"][0]["text"]);
        assert!(
            seen.len() < 1500
                && result["structuredContent"]["pattern"]
                    == *if is_shortened { seen } else { &long }
        );
    }
}

fn long_text() -> String {
    let half = "Zoë said \"a\\b\"\t\u{1}😀\n".repeat(5000);
    format!("{half}![](data:;base64,{}){half}The end.", b64(pdf(3000)))
}
