//! How a file was written in the message that it was taken from, so that it can be put back.

use serde::{Deserialize, Serialize};

use super::{FileId, Surroundings};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", tag = "form")]
pub enum Spelling {
    Base64 {
        position: Position,
        /// False for what may just as well be a token, which its server wants back unchanged.
        is_recognised: bool,
        /// A second stored file with the exact characters. `None` if they were standard base64.
        original: Option<FileId>,
        /// Each place inside a text where it stood. `None` in a record that does not say.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        places: Option<Vec<Surroundings>>,
    },
    /// A long text, of which so many bytes at the start and the end were left in the message.
    Text { head: usize, tail: usize },
}

/// Where a file or a handle stands in a string.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Position {
    Whole,
    /// As a whole string of the JSON in the string, or of JSON inside that, and so on.
    JsonString {
        depth: u32,
    },
    DataUrl,
    Elsewhere,
}

impl Spelling {
    pub fn original(&self) -> Option<FileId> {
        match self {
            Self::Base64 { original, .. } => *original,
            Self::Text { .. } => None,
        }
    }
}
