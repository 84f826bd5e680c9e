//! `fetchgate tools`, with the test as its client.

use serde_json::{Value, json};

use super::{Relay, Setup, text};

pub struct Toolbox(pub Relay);

impl Toolbox {
    pub fn start(setup: &Setup, flags: &[&str]) -> Self {
        Self(Relay::spawn(setup.command(&["tools"]).args(flags)))
    }

    /// In the era without sessions.
    pub async fn request(&mut self, method: &str, mut params: Value) -> Value {
        params["_meta"] = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28",
                                 "io.modelcontextprotocol/clientCapabilities": {}});
        self.0
            .client
            .send(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
            .await;
        self.0.client.next().await["result"].take()
    }

    pub async fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.request("tools/call", json!({"name": tool, "arguments": arguments})).await
    }

    /// The first block of a result that is no error.
    pub async fn text(&mut self, tool: &str, arguments: Value) -> String {
        let result = self.call(tool, arguments).await;
        assert_eq!(result["isError"], false, "{result}");
        text(&result["content"][0]["text"]).to_owned()
    }

    pub async fn error(&mut self, tool: &str, arguments: Value) -> String {
        let result = self.call(tool, arguments.clone()).await;
        assert_eq!(result["isError"], true, "{arguments}: {result}");
        text(&result["content"][0]["text"]).to_owned()
    }
}

/// The first handle in a text.
pub fn handle_in(text: &str) -> &str {
    &text[text.find("ZmlsZT").unwrap_or_else(|| panic!("no handle in {text:.300}"))..][..40]
}
