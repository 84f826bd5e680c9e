//! What a request asks of an agent, by its route and its JSON-RPC method.

use bytes::Bytes;
use http::Method;
use http::request::Parts;
use percent_encoding::percent_decode_str;

use super::push::is_about_webhooks;
use super::{CONTEXT_ID, Dialect, Endpoint, MAX_ID, TASK_ID};
use crate::json::Node;

#[derive(Clone)]
pub struct Call {
    /// `None` for a request that is not one of the protocol's.
    pub operation: Option<Operation>,
    /// As the caller named it, or over REST as version 1.0 does.
    pub method: Option<&'static str>,
    /// As JSON. `None` for the REST binding.
    pub rpc_id: Option<String>,
    pub dialect: Dialect,
    /// Where the same agent can be asked for a task.
    pub endpoint: Endpoint,
    pub task: Option<String>,
    pub context_id: Option<String>,
    /// Of the push notification config that it deletes.
    pub config_id: Option<String>,
    pub is_about_webhooks: bool,
    pub is_json: bool,
    pub is_post: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Send,
    SendStreaming,
    GetTask,
    ListTasks,
    CancelTask,
    Subscribe,
    CreateWebhook,
    GetWebhook,
    ListWebhooks,
    DeleteWebhook,
    GetExtendedCard,
    /// The card at its well-known path.
    GetCard,
    /// A batch, or a method that the specification does not list among those of its kind.
    Other,
}

impl Call {
    pub fn from_head(head: &Parts) -> Self {
        let path = percent_decode_str(head.uri.path()).decode_utf8_lossy();
        let route = Route::find(&head.method, path.trim_end_matches('/'));
        let operation = route.as_ref().map(|route| route.operation);
        let mut endpoint = Endpoint::at(head);
        if let Some(Route { segments, .. }) = route {
            endpoint.become_rest(segments);
        }
        let is_rest = route.is_some() || head.method != Method::POST;
        let (task, config_id) = route.map(|route| (route.task, route.config)).unwrap_or_default();
        Self {
            operation,
            method: METHODS.iter().find(|row| Some(row.0) == operation).map(|row| row.1),
            rpc_id: (!is_rest).then(|| "null".to_owned()),
            dialect: Dialect::V1,
            endpoint,
            task: task.map(bounded),
            context_id: None,
            config_id: config_id.map(bounded),
            is_about_webhooks: is_about_webhooks(&path),
            is_json: false,
            is_post: head.method == Method::POST,
        }
    }

    /// `path` is the request's.
    pub async fn with_body(mut self, path: String, body: Bytes) -> Self {
        let Ok(root) = Node::parse(&body) else { return self };
        self.is_json = true;
        // Only a POST can be JSON-RPC. An agent answers any other request by its route.
        if !self.is_post {
            return self;
        }
        let mut methods = root.items().chain([root]).filter_map(|call| call.get("method"));
        if methods.any(|method| is_a2a_method(&method.prefix(64))) {
            self.operation.get_or_insert(Operation::Other);
        }
        let mut params = root;
        if let Some(method) = root.get("method").filter(|_| root.get("jsonrpc").is_some()) {
            params = root.get("params").unwrap_or(root);
            self.read_envelope(root, &method.prefix(64));
            self.endpoint.become_rpc(path, self.dialect, text(params, &["tenant"]));
            self.config_id = text(params, &["pushNotificationConfigId"])
                .or_else(|| text(params, TASK_ID).and(text(params, &["id"])));
            self.task = text(params, TASK_ID).or_else(|| text(params, &["id"]));
        }
        if let Some(message) = params.get_any(&["message", "request"]).filter(|_| self.sends()) {
            self.task = text(message, TASK_ID);
            self.context_id = text(message, CONTEXT_ID);
            if self.rpc_id.is_none() && message.get("content").is_some() {
                self.dialect = Dialect::V03Rest;
            }
        }
        self
    }

    pub fn is_a2a(&self) -> bool {
        self.operation.is_some_and(|operation| operation != Operation::GetCard)
    }

    pub fn asks_for_card(&self) -> bool {
        matches!(self.operation, Some(Operation::GetCard | Operation::GetExtendedCard))
    }

    pub fn is_streaming(&self) -> bool {
        matches!(self.operation, Some(Operation::SendStreaming | Operation::Subscribe))
    }

    /// Whether it is a message that names no task.
    pub fn starts_task(&self) -> bool {
        self.sends() && self.task.is_none()
    }

    fn sends(&self) -> bool {
        matches!(self.operation, Some(Operation::Send | Operation::SendStreaming))
    }

    fn read_envelope(&mut self, root: Node, method: &str) {
        let id = root
            .get("id")
            .filter(|id| id.text().len() <= MAX_ID && !id.is_object() && !id.is_array());
        self.rpc_id = Some(id.map_or("null", Node::text).to_owned());
        self.dialect = if method.contains('/') { Dialect::V03 } else { Dialect::V1 };
        if let Some(&(operation, new, old)) = listed(method) {
            self.operation = Some(operation);
            self.method = Some(if method == new { new } else { old });
        }
    }
}

/// One of the REST binding's, or the card's. An agent may serve them under a prefix.
struct Route<'a> {
    operation: Operation,
    /// How many of the path's last segments it takes.
    segments: usize,
    task: Option<&'a str>,
    config: Option<&'a str>,
}

impl<'a> Route<'a> {
    fn find(method: &Method, path: &'a str) -> Option<Self> {
        let from_end: Vec<_> = path.rsplit('/').take(4).collect();
        let is_card =
            |name: &str| name.ends_with("agent-card.json") || name.ends_with("agent.json");
        let (operation, segments, task, config) = match from_end[..] {
            [name, ..] if is_card(name) && path.contains("/.well-known/") => {
                (Operation::GetCard, 1, None, None)
            }
            ["extendedAgentCard", ..] | ["card", "v1", ..] => {
                (Operation::GetExtendedCard, 1, None, None)
            }
            ["message:send", ..] => (Operation::Send, 1, None, None),
            ["message:stream", ..] => (Operation::SendStreaming, 1, None, None),
            // A peer may have put a slash in its task's id.
            [last, ..] if let Some(task) = last.strip_suffix(":subscribe") => {
                (Operation::Subscribe, 2, Some(task), None)
            }
            ["tasks", ..] => (Operation::ListTasks, 1, None, None),
            [last, "tasks", ..] => match last.strip_suffix(":cancel") {
                Some(task) => (Operation::CancelTask, 2, Some(task), None),
                None => (Operation::GetTask, 2, Some(last), None),
            },
            [configs, task, "tasks", ..] if is_about_webhooks(configs) => match *method {
                Method::GET => (Operation::ListWebhooks, 3, Some(task), None),
                _ => (Operation::CreateWebhook, 3, Some(task), None),
            },
            [id, configs, task, "tasks"] if is_about_webhooks(configs) => match *method {
                Method::DELETE => (Operation::DeleteWebhook, 4, Some(task), Some(id)),
                _ => (Operation::GetWebhook, 4, Some(task), Some(id)),
            },
            _ => return None,
        };
        Some(Self { operation, segments, task, config })
    }
}

fn listed(method: &str) -> Option<&'static (Operation, &'static str, &'static str)> {
    METHODS.iter().find(|(_, new, old)| method == *new || method == *old)
}

fn is_a2a_method(method: &str) -> bool {
    listed(method).is_some()
        || is_about_webhooks(method)
        || method.starts_with("tasks/")
        || method.starts_with("agent/")
}

fn text(node: Node, names: &[&str]) -> Option<String> {
    node.get_any(names).map(|value| value.prefix(MAX_ID)).filter(|text| !text.is_empty())
}

fn bounded(id: &str) -> String {
    id[..id.floor_char_boundary(MAX_ID)].to_owned()
}

/// With their JSON-RPC names in versions 1.0 and 0.3.
const METHODS: [(Operation, &str, &str); 11] = [
    (Operation::Send, "SendMessage", "message/send"),
    (Operation::SendStreaming, "SendStreamingMessage", "message/stream"),
    (Operation::GetTask, "GetTask", "tasks/get"),
    (Operation::ListTasks, "ListTasks", "tasks/list"),
    (Operation::CancelTask, "CancelTask", "tasks/cancel"),
    (Operation::Subscribe, "SubscribeToTask", "tasks/resubscribe"),
    (
        Operation::CreateWebhook,
        "CreateTaskPushNotificationConfig",
        "tasks/pushNotificationConfig/set",
    ),
    (Operation::GetWebhook, "GetTaskPushNotificationConfig", "tasks/pushNotificationConfig/get"),
    (
        Operation::ListWebhooks,
        "ListTaskPushNotificationConfigs",
        "tasks/pushNotificationConfig/list",
    ),
    (
        Operation::DeleteWebhook,
        "DeleteTaskPushNotificationConfig",
        "tasks/pushNotificationConfig/delete",
    ),
    (Operation::GetExtendedCard, "GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard"),
];

#[cfg(test)]
mod tests {
    use super::Operation::*;
    use super::*;

    async fn call(method: &str, path: &str, body: &'static str) -> Call {
        let (head, ()) =
            http::Request::builder().method(method).uri(path).body(()).unwrap().into_parts();
        Call::from_head(&head).with_body(path.to_owned(), body.into()).await
    }

    #[tokio::test]
    async fn a_call_is_known_by_its_route_or_its_method() {
        for (method, path, body, operation) in [
            ("POST", "/a/v1/message%3Asend", "", Some(Send)),
            ("GET", "/tasks", "", Some(ListTasks)),
            ("POST", "/tasks/t:cancel", "", Some(CancelTask)),
            ("GET", "/v1/card", "", Some(GetExtendedCard)),
            ("GET", "/api/.well-known/a/agent-card.json", "", Some(GetCard)),
            ("DELETE", "/tasks/t/pushNotificationConfigs/c", "", Some(DeleteWebhook)),
            ("POST", "/", r#"{"jsonrpc": "2.0", "method": "tasks/get"}"#, Some(GetTask)),
            ("POST", "/", r#"[{"method": "tasks/get"}]"#, Some(Other)),
            ("GET", "/agents/other/agent-card.json", "", None),
            ("GET", "/tasks/t/log", "", None),
            ("POST", "/", r#"{"jsonrpc": "2.0", "method": "tools/call"}"#, None),
        ] {
            assert_eq!(call(method, path, body).await.operation, operation, "{path} {body}");
        }
    }

    #[tokio::test]
    async fn a_deletion_names_its_task_and_config_in_each_binding() {
        for (method, path, body) in [
            ("DELETE", "/tasks/t/pushNotificationConfigs/c", ""),
            (
                "POST",
                "/",
                r#"{"jsonrpc": "2.0", "method": "x", "params": {"taskId": "t", "id": "c"}}"#,
            ),
            (
                "POST",
                "/",
                r#"{"jsonrpc": "2.0", "method": "x", "params": {"id": "t", "pushNotificationConfigId": "c"}}"#,
            ),
        ] {
            let Call { task, config_id, .. } = call(method, path, body).await;
            assert_eq!([task.unwrap(), config_id.unwrap()], ["t", "c"]);
        }
    }
}
