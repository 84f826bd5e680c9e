//! How A2A is written: its calls, documents, parts and errors.
//!
//! The rest of `a2a` sees one kind of part, whatever the version and binding.

mod call;
mod dialect;
mod document;
mod errors;
mod outcome;
mod part;
mod places;
mod push;
mod question;
mod strict;
mod substitutes;

pub use call::{Call, Operation};
pub use dialect::Dialect;
pub use document::{Artifact, Document, Phase};
pub use errors::{answer, error_reply, failed_task, task_reply};
pub use outcome::{Outcome, says_too_large};
pub use part::{About, Content, Declared, Part, expectation, invalid, stamped};
pub use places::places;
pub use push::{Webhook, is_notification, webhooks_in};
pub use question::{Endpoint, Question, lets_in};
pub use strict::{may_hold_object, opens_object};

/// How much of a peer's id is repeated in an answer.
pub const MAX_ID: usize = 1024;
pub const TASK_ID: &[&str] = &["taskId", "task_id"];
pub const CONTEXT_ID: &[&str] = &["contextId", "context_id"];
/// The members in which version 1.0 wraps a result or an event.
const EVENTS: &[&str] =
    &["task", "message", "statusUpdate", "status_update", "artifactUpdate", "artifact_update"];
const PART_LISTS: [&str; 2] = ["parts", "content"];
const ARTIFACTS: [&str; 2] = ["artifact", "artifacts"];
