//! A refused part, in words for the peer that sent it.

use super::{Dialect, Part};
use crate::json::Object;
use crate::refusal::{Code, Refusal};

/// A refusal, with what is needed to tell the peer of it.
pub struct Rejection {
    pub refusal: Refusal,
    /// The dialect to answer in. `None` if the peer cannot fix the cause.
    pub dialect: Option<Dialect>,
    /// The document's context id, if it has one.
    pub context_id: Option<String>,
    pub is_webhook: bool,
}

impl Rejection {
    pub fn of(part: &Part, refusal: Refusal) -> Self {
        // These are not caused by this one part, so the peer cannot fix them by sending it again.
        let is_ours = matches!(
            refusal.code,
            Code::Overloaded | Code::RequestTooLarge | Code::StoreFull | Code::StoreUnavailable
        );
        Self { dialect: (!is_ours).then_some(part.dialect), ..part.blame(refusal).into() }
    }

    pub fn of_webhook(refusal: Refusal) -> Self {
        let dialect = (refusal.code != Code::Overloaded).then_some(Dialect::V1);
        Self { dialect, is_webhook: true, ..refusal.into() }
    }

    /// For the peer. It leaves out the hint, which is for the operator.
    pub fn sentence(&self) -> String {
        let Self { refusal, is_webhook, .. } = self;
        let subject = match (&refusal.filename, &refusal.pointer) {
            (Some(name), _) => format!("The file {name:?}"),
            (None, Some(_)) => "A file".to_owned(),
            _ if *is_webhook => "The webhook".to_owned(),
            _ => {
                return format!(
                    "The request failed ({}): {}.",
                    refusal.code.as_str(),
                    refusal.message
                );
            }
        };
        format!("{subject} was not accepted ({}): {}.", refusal.code.as_str(), refusal.message)
    }

    /// One input-required status that names every file.
    pub fn task_status(rejections: &[Self], message_id: &str) -> Option<Object<'static>> {
        let first = rejections.first()?;
        let text = rejections.iter().map(Self::sentence).collect::<Vec<_>>().join("\n");
        // The protocol requires a context id in an agent's message, and lets the agent make one up.
        let context_id =
            first.context_id.as_deref().filter(|id| !id.is_empty()).unwrap_or(message_id);
        Some(first.dialect?.input_required(message_id, context_id, &text))
    }

    pub fn to_data(&self) -> Object<'static> {
        let error = Object::default()
            .with_str("code", self.refusal.code.as_str())
            .with_str("message", &self.refusal.message);
        Object::default().with("error", error.with_some("filename", self.refusal.filename.as_ref()))
    }
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, dialect: None, context_id: None, is_webhook: false }
    }
}
