//! How each version of A2A spells things.

use serde::Deserialize;

use crate::json::Object;
use crate::policy::MediaType;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum Dialect {
    #[default]
    #[serde(rename = "1.0")]
    V1,
    #[serde(rename = "0.3")]
    V03,
    #[serde(rename = "0.3-rest")]
    V03Rest,
}

/// Each list is the name that we write, then any other that SDKs read.
pub struct Keys {
    pub bytes: &'static [&'static str],
    pub url: &'static [&'static str],
    pub media_type: &'static [&'static str],
    pub filename: &'static str,
}

impl Dialect {
    pub const ALL: [Self; 3] = [Self::V1, Self::V03, Self::V03Rest];

    pub fn keys(self) -> Keys {
        let media_type = &["mimeType", "mime_type"];
        match self {
            Self::V1 => Keys {
                bytes: &["raw"],
                url: &["url"],
                media_type: &["mediaType", "media_type"],
                filename: "filename",
            },
            Self::V03 => Keys { bytes: &["bytes"], url: &["uri"], media_type, filename: "name" },
            Self::V03Rest => Keys {
                bytes: &["fileWithBytes", "file_with_bytes"],
                url: &["fileWithUri", "file_with_uri"],
                media_type,
                filename: "name",
            },
        }
    }

    /// Whether a file's members stand in an object `file`, rather than in the part itself.
    pub fn nests_file(self) -> bool {
        self != Self::V1
    }

    /// The name and type of a new file. The caller adds its content.
    pub fn file(self, filename: Option<&str>, media_type: Option<&MediaType>) -> Object<'static> {
        let keys = self.keys();
        let file = Object::default().with_some(keys.filename, filename);
        file.with_some(keys.media_type[0], media_type.map(MediaType::as_str))
    }

    /// A new file part around `file`, which holds the members that [`Self::keys`] names.
    pub fn file_part(self, file: Object<'static>) -> Object<'static> {
        if self.nests_file() { self.tagged("file").with("file", file) } else { file }
    }

    pub fn data_part(self, data: &Object) -> Object<'static> {
        match self {
            Self::V03Rest => Object::default().with("data", Object::default().with("data", data)),
            _ => self.tagged("data").with("data", data),
        }
    }

    pub fn text_part<'a>(self, text: &str) -> Object<'a> {
        self.tagged("text").with_str("text", text)
    }

    /// The status of a task that waits for the peer. Only this state lets it send a file again.
    pub fn input_required(self, id: &str, context_id: &str, text: &str) -> Object<'static> {
        let state = if self == Self::V03 { "input-required" } else { "TASK_STATE_INPUT_REQUIRED" };
        Object::default()
            .with_str("state", state)
            .with("message", self.message(id, context_id, text))
    }

    pub fn failed_task(self, id: &str, context_id: &str, text: &str) -> Object<'static> {
        let state = if self == Self::V03 { "failed" } else { "TASK_STATE_FAILED" };
        let message = self.message(id, context_id, text).with_str("taskId", id);
        let status = Object::default().with_str("state", state).with("message", message);
        self.tagged("task")
            .with_str("id", id)
            .with_str("contextId", context_id)
            .with("status", status)
    }

    fn message(self, id: &str, context_id: &str, text: &str) -> Object<'static> {
        let (role, list) = match self {
            Self::V1 => ("ROLE_AGENT", "parts"),
            Self::V03 => ("agent", "parts"),
            Self::V03Rest => ("ROLE_AGENT", "content"),
        };
        let message =
            self.tagged("message").with_str("messageId", id).with_str("contextId", context_id);
        message.with_str("role", role).with(list, format!("[{}]", self.text_part(text)))
    }

    /// An artifact update as an event of a stream.
    pub fn event(self, update: Object<'static>) -> Object<'static> {
        match self {
            Self::V03 => update.with_str("kind", "artifact-update"),
            _ => Object::default().with("artifactUpdate", update),
        }
    }

    fn tagged<'a>(self, kind: &str) -> Object<'a> {
        if self == Self::V03 { Object::default().with_str("kind", kind) } else { Object::default() }
    }
}
