//! Finds push notification configs.

use super::EVENTS;
use crate::budget::Meter;
use crate::json::Node;
use crate::refusal::Refusal;

/// A push notification config.
pub struct Webhook<'a> {
    /// It need not be a string, since JavaScript would turn an array into one.
    pub url: Node<'a>,
    pub id: Option<Node<'a>>,
}

/// In 1.0 a config may be the whole request or answer, and then looks like any other object with a
/// `url`. `may_be_bare` says that the call is one in which that can happen.
pub fn webhooks_in<'a>(
    root: Node<'a>,
    may_be_bare: bool,
    meter: &mut Meter,
) -> Result<Vec<Webhook<'a>>, Refusal> {
    let mut found = Vec::new();
    search(root, may_be_bare, &mut found, meter).map(|()| found)
}

fn search<'a>(
    node: Node<'a>,
    is_config: bool,
    found: &mut Vec<Webhook<'a>>,
    meter: &mut Meter,
) -> Result<(), Refusal> {
    meter.consume(node.text().len())?;
    node.items().try_for_each(|item| search(item, is_config, found, meter))?;
    let names_push = |method: Node| !method.is_string() || is_about_webhooks(&method.prefix(256));
    let is_config = is_config || node.get("method").is_some_and(names_push);
    let id = is_config.then(|| node.get("id")).flatten();
    for (key, value) in node.members() {
        if key == "url" && is_config && !value.is_null() {
            meter.count_edit()?;
            found.push(Webhook { url: value, id });
        } else if matches!(&*key, "params" | "result") || WEBHOOK_CONTAINERS.contains(&&*key) {
            search(value, is_config || is_about_webhooks(&key), found, meter)?;
        }
    }
    Ok(())
}

/// Whether a method, path or key is one of those for push notifications.
pub fn is_about_webhooks(name: &str) -> bool {
    name.to_ascii_lowercase().replace('_', "").contains("pushnotification")
}

/// Whether `root` has the shape of what an agent sends to a webhook.
pub fn is_notification(root: Node) -> bool {
    let has = |names: &[&str]| root.get_any(names).is_some();
    // Version 0.3 sends the Task, or the event, with nothing around it.
    root.get_any(EVENTS).is_some_and(Node::is_object)
        || (has(&["id", "taskId", "task_id"]) && has(&["status", "artifact"]))
}

pub(super) const WEBHOOK_CONTAINERS: [&str; 9] = [
    "configuration",
    "config",
    "configs",
    "taskPushNotificationConfig",
    "task_push_notification_config",
    "pushNotificationConfig",
    "push_notification_config",
    "pushNotification",
    "push_notification",
];
