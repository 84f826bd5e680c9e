//! How the relay itself asks an agent for a task, and what the answer says of the caller.

use http::request::Parts;
use http::{Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::Dialect;
use crate::json::{Node, Object};

/// Where and how an agent took a call. It is kept in links and in the store, so it has no query.
#[derive(Clone, Serialize, Deserialize)]
pub struct Endpoint {
    /// The call's own, or over REST what stands before its route.
    path: String,
    /// The JSON-RPC method that gets a task. `None` for REST.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    method: Option<String>,
    /// The call's `A2A-Version`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tenant: Option<String>,
}

/// A request of the relay's own.
pub struct Question {
    pub method: Method,
    pub path: String,
    pub version: Option<String>,
    pub body: Option<String>,
}

impl Endpoint {
    pub(super) fn at(head: &Parts) -> Self {
        let version = head.headers.get("a2a-version").and_then(|value| value.to_str().ok());
        let version = version.filter(|text| text.len() <= 16).map(str::to_owned);
        Self {
            path: head.uri.path().to_owned(),
            method: Some("GetTask".into()),
            version,
            tenant: None,
        }
    }

    /// For a route that takes the last `segments` of the path.
    pub(super) fn become_rest(&mut self, segments: usize) {
        let base = self.path.trim_end_matches('/').rsplitn(segments + 1, '/').nth(segments);
        (self.path, self.method) = (base.unwrap_or_default().to_owned(), None);
    }

    pub(super) fn become_rpc(&mut self, path: String, dialect: Dialect, tenant: Option<String>) {
        let method = if dialect == Dialect::V03 { "tasks/get" } else { "GetTask" };
        (self.path, self.method, self.tenant) = (path, Some(method.to_owned()), tenant);
    }

    /// Whether it is small enough to go in a link or a note.
    pub fn is_short(&self) -> bool {
        self.path.len() <= 1024
    }

    fn is_rest(&self) -> bool {
        self.method.is_none()
    }

    /// `rpc_id` is JSON.
    pub fn get_task(&self, task: &str, rpc_id: Option<&str>) -> Question {
        let Self { path, version, tenant, .. } = self.clone();
        let Some(method) = &self.method else {
            let path = format!("{path}/tasks/{}", utf8_percent_encode(task, RESERVED));
            return Question { method: Method::GET, path, version, body: None };
        };
        let params = Object::default().with_str("id", task).with_some("tenant", tenant);
        let body = Object::default()
            .with_str("jsonrpc", "2.0")
            .with("id", rpc_id.filter(|id| *id != "null").unwrap_or("0"))
            .with_str("method", method)
            .with("params", params);
        Question { method: Method::POST, path, version, body: Some(body.to_string()) }
    }
}

/// Whether an answer about a task that does not exist shows that the caller got past the agent's
/// authentication. A bare 404 does not: any path that the agent does not serve gives that.
pub fn lets_in(endpoint: &Endpoint, status: StatusCode, body: &[u8]) -> bool {
    let Ok(root) = Node::parse(body) else { return false };
    // Agno takes JSON-RPC at a URL for each method. Anywhere else, a 400 could be a public route's.
    let is_for_sending =
        ["/message:send", "/message:stream"].iter().any(|it| endpoint.path.ends_with(it));
    if status == StatusCode::BAD_REQUEST && !endpoint.is_rest() && is_for_sending {
        return true;
    }
    let error = root.get("error").filter(|error| error.is_object()).unwrap_or(root);
    let has_code = |code| error.get("code").is_some_and(|own| own.text() == code);
    if matches!(status.as_u16(), 401 | 403) {
        return false;
    }
    if !endpoint.is_rest() {
        let has_result =
            status.is_success() && root.get("jsonrpc").and(root.get("result")).is_some();
        return has_code(TASK_NOT_FOUND) || has_code(METHOD_NOT_FOUND) || has_result;
    }
    // By the start of each member, since a server's own 404 may quote the caller's path.
    let details = error.get("details").into_iter().flat_map(Node::items);
    let names = ["reason", "type", "name", "title", "message", "detail"];
    let mut words =
        details.chain([error]).flat_map(|node| names.map(|name| node.get(name))).flatten();
    let is_not_found = |text: Node| {
        text.prefix(32).replace([' ', '_'], "").to_ascii_lowercase().starts_with("tasknotfound")
    };
    status == StatusCode::NOT_FOUND && (has_code(TASK_NOT_FOUND) || words.any(is_not_found))
}

const TASK_NOT_FOUND: &str = "-32001";
const METHOD_NOT_FOUND: &str = "-32601";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_answer_from_behind_the_agents_authentication_lets_a_caller_in() {
        let (head, ()) = http::Request::post("/a/message:send").body(()).unwrap().into_parts();
        let (rpc, mut rest) = (Endpoint::at(&head), Endpoint::at(&head));
        let public = Endpoint { path: "/token".into(), ..rpc.clone() };
        rest.become_rest(1);
        assert_eq!(rest.get_task("../t", None).path, "/a/tasks/%2E%2E%2Ft");
        for (endpoint, status, body, is_in) in [
            (&rpc, 200, r#"{"error": {"code": -32001}}"#, true),
            (&rpc, 200, r#"{"error": {"code": -32601}}"#, true),
            (&rpc, 400, r#"{"detail": "Unsupported method"}"#, true),
            (&rpc, 400, "Invalid HTTP request received.", false),
            (&public, 400, r#"{"error": "invalid_request"}"#, false),
            (&rpc, 200, r#"{"error": {"code": -31401}}"#, false),
            (&rpc, 401, r#"{"error": {"code": -32001}}"#, false),
            (&rpc, 500, r#"{"error": {"code": -32603}}"#, false),
            (&rpc, 200, "<h1>Log in</h1>", false),
            (&rpc, 200, r#"{"result": "ok"}"#, false),
            (&rpc, 404, "", false),
            (&rest, 404, r#"{"error": {"details": [{"reason": "TASK_NOT_FOUND"}]}}"#, true),
            (&rest, 404, r#"{"message": "Task not found"}"#, true),
            (&rest, 404, r#"{"message": "Route GET:/tasknotfound/tasks/1 not found"}"#, false),
            (&rest, 404, r#"{"detail": "Not Found"}"#, false),
            (&rest, 400, "", false),
        ] {
            let status = StatusCode::from_u16(status).unwrap();
            assert_eq!(lets_in(endpoint, status, body.as_bytes()), is_in, "{status} {body}");
        }
    }
}
