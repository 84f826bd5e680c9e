//! What an answer or an event says of the call and of its task.

use super::document::state;
use super::{EVENTS, MAX_ID, Phase, TASK_ID, webhooks_in};
use crate::budget::Meter;
use crate::json::Node;

#[derive(Default)]
pub struct Outcome {
    pub is_error: bool,
    pub task: Option<String>,
    /// Of the push notification config that it is, if it is one.
    pub config_id: Option<String>,
    pub phase: Option<Phase>,
    /// The agent has not looked at the message yet.
    pub is_submitted: bool,
    /// The agent rejects the task, or asks for authentication.
    pub is_turned_away: bool,
}

impl Outcome {
    /// `None` for what is not JSON.
    pub fn of(body: &[u8]) -> Option<Self> {
        let root = Node::parse(body).ok()?;
        let result = root.get("result").unwrap_or(root);
        let inner = result.get_any(EVENTS).filter(|it| it.is_object()).unwrap_or(result);
        let status = inner.get("status");
        let (state, id) = (status.map(state).unwrap_or_default(), |id: Node| id.prefix(MAX_ID));
        let webhook = webhooks_in(result, true, &mut Meter::unlimited()).ok()?.pop();
        Some(Self {
            is_error: root.get("error").is_some(),
            task: inner.get_any(TASK_ID).or(status.and(inner.get("id"))).map(id),
            config_id: webhook.and_then(|webhook| webhook.id).map(id),
            phase: status.map(Phase::of),
            is_submitted: state == "submitted",
            is_turned_away: matches!(&*state, "rejected" | "auth_required" | "auth-required"),
        })
    }
}

/// Whether the answer is a "too large" error. The Python SDK sends that as a JSON-RPC error with
/// status 200, and Express with status 500, so the status does not show it.
pub fn says_too_large(body: &[u8]) -> bool {
    let message = || Node::parse(body).ok()?.get("error")?.get_str("message");
    let says = |message: std::borrow::Cow<str>| {
        ["payload too large", "request entity too large"]
            .contains(&message.to_ascii_lowercase().trim_end_matches('.'))
    };
    body.len() < 1024 && message().is_some_and(says)
}
