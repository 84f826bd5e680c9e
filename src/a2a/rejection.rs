//! A refused part, in words for the peer that sent it.

use super::{Dialect, Part};
use crate::json::Object;
use crate::refusal::{Code, Refusal};

/// A refusal, and the dialect to tell the peer in if it is the peer's to mend.
pub struct Rejection {
    pub refusal: Refusal,
    pub dialect: Option<Dialect>,
}

impl Rejection {
    pub fn of(part: &Part, refusal: Refusal) -> Self {
        // These are no fault of this one part, so the peer cannot mend them by sending it again.
        let is_ours = matches!(
            refusal.code,
            Code::Overloaded | Code::RequestTooLarge | Code::StoreFull | Code::StoreUnavailable
        );
        Self { refusal: part.blame(refusal), dialect: (!is_ours).then_some(part.dialect) }
    }

    /// One input-required status that names every file. It holds no hint: those are the operator's.
    pub fn task_status(rejections: &[Self], message_id: &str) -> Option<Object<'static>> {
        let dialect = rejections.first()?.dialect?;
        let sentence = |Self { refusal, .. }: &Self| {
            let name = refusal
                .filename
                .as_ref()
                .map_or("A file".to_owned(), |name| format!("The file {name:?}"));
            format!("{name} was not accepted ({}): {}.", refusal.code.as_str(), refusal.message)
        };
        Some(dialect.input_required(
            message_id,
            &rejections.iter().map(sentence).collect::<Vec<_>>().join("\n"),
        ))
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
        Self { refusal, dialect: None }
    }
}
