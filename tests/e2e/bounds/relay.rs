//! More large MCP messages at once than the relay has memory for.

use serde_json::{Value, json};

use crate::harness::{Origin, Relay, Reply, Setup, b64, pdf, text};

const CALLS: usize = 12;

#[tokio::test]
async fn large_calls_and_results_wait_their_turn_and_none_is_lost() {
    // With room for a few, and with room for all, which then compete for the compute pool.
    for memory in ["limits.memory = '16MiB'", ""] {
        relay_many(memory).await;
    }
}

async fn relay_many(memory: &str) {
    let file = pdf(2 << 20);
    let (result, encoded) = (Relay::blob_result(&file), b64(&file));
    let origin = Origin::plain().answering(move |seen| {
        let mut call: Value = serde_json::from_slice(&seen.body).unwrap();
        let (id, sent) = (call["id"].take(), &call["params"]["arguments"]["file"]);
        let result = if sent.is_null() { result.clone() } else { json!(*sent == *encoded) };
        let Some(number) = id.as_u64() else {
            return Reply::ok(Relay::answer(id, json!({"tools": []})).to_string());
        };
        match number % 2 {
            0 => Reply::ok(Relay::answer(id, result).to_string()),
            _ => Reply::ok(format!("data: {}\n\n", Relay::answer(id, result)))
                .header("Content-Type", "text/event-stream"),
        }
    });
    let setup = Setup::new(&[], memory).await;
    let mut relay =
        Relay::spawn(&mut setup.command(&["mcp", "--url", &origin.url_as("127.0.0.1", "/")]));
    let mut call_many = async |arguments: Value| {
        for id in 0..CALLS {
            relay.client.send(Relay::call(id, arguments.clone())).await;
        }
        let mut results = Vec::new();
        for _ in 0..CALLS {
            let mut answer = relay.client.next().await;
            assert!(answer["error"].is_null(), "{answer}");
            results.push(answer["result"].take());
        }
        results
    };

    let results = call_many(json!({})).await;
    let handles: Vec<_> =
        results.iter().map(|result| text(&result["content"][0]["text"])).collect();
    assert!(handles.iter().all(|handle| handle.len() == 40), "{handles:?}");
    for file in [handles[0].to_owned(), b64(&file)] {
        assert_eq!(call_many(json!({"file": file})).await, vec![json!(true); CALLS]);
    }
}
