//! What the relay needs to know of a request in order to answer it in the agent's place.

use bytes::Bytes;
use http::Method;
use http::request::Parts;
use percent_encoding::percent_decode_str;

use crate::a2a::{Dialect, MAX_ID, is_about_webhooks};
use crate::json::Node;

#[derive(Clone)]
pub struct CallSummary {
    /// As JSON. `None` for the REST binding.
    pub rpc_id: Option<String>,
    pub dialect: Dialect,
    pub is_streaming: bool,
    /// It is a message that names no task.
    pub starts_task: bool,
    pub context_id: Option<String>,
    pub is_about_webhooks: bool,
    pub is_json: bool,
    sends_message: bool,
}

impl CallSummary {
    pub fn from_head(head: &Parts) -> Self {
        let path = percent_decode_str(head.uri.path()).decode_utf8_lossy();
        let path = path.trim_end_matches('/');
        let sends_message = path.ends_with("/message:send") || path.ends_with("/message:stream");
        let is_rest = head.method != Method::POST || sends_message || path.contains("/tasks/");
        Self {
            rpc_id: (!is_rest).then(|| "null".to_owned()),
            dialect: Dialect::V1,
            is_streaming: path.ends_with(":stream") || path.ends_with(":subscribe"),
            starts_task: false,
            context_id: None,
            is_about_webhooks: is_about_webhooks(path),
            is_json: false,
            sends_message,
        }
    }

    pub async fn with_body(mut self, body: Bytes) -> Self {
        let Ok(root) = Node::parse(&body) else { return self };
        self.is_json = true;
        let mut params = root;
        if let Some(method) = root.get("method").filter(|_| root.get("jsonrpc").is_some()) {
            let id = root
                .get("id")
                .filter(|id| id.text().len() <= MAX_ID && !id.is_object() && !id.is_array());
            self.rpc_id = Some(id.map_or("null", Node::text).to_owned());
            let method = method.prefix(64);
            self.dialect = if method.contains('/') { Dialect::V03 } else { Dialect::V1 };
            self.is_streaming = STREAMING.contains(&&*method);
            self.sends_message = SENDING.contains(&&*method);
            params = root.get("params").unwrap_or(root);
        }
        if let Some(message) =
            params.get_any(&["message", "request"]).filter(|_| self.sends_message)
        {
            let text = |names| {
                message.get_any(names).map(|id: Node| id.prefix(MAX_ID)).filter(|id| !id.is_empty())
            };
            self.starts_task = text(&["taskId", "task_id"]).is_none();
            self.context_id = text(&["contextId", "context_id"]);
            if self.rpc_id.is_none() && message.get("content").is_some() {
                self.dialect = Dialect::V03Rest;
            }
        }
        self
    }
}

const SENDING: [&str; 4] =
    ["SendMessage", "SendStreamingMessage", "message/send", "message/stream"];
const STREAMING: [&str; 4] =
    ["SendStreamingMessage", "SubscribeToTask", "message/stream", "tasks/resubscribe"];
