//! The files in any JSON, and the short handles that stand for them.

mod find;
mod likeness;
mod nested;
#[cfg(test)]
mod tests;

use crate::json::Node;
use crate::store::FileId;
pub use find::{Scan, Swap};

/// A string that stands for a file: a handle, alone or as the content of a data URL.
pub struct Reference<'a> {
    /// The `T` of `data:T;base64,<handle>`.
    pub data_url_type: Option<&'a str>,
    pub handle: &'a str,
}

impl<'a> Reference<'a> {
    /// The string that `node` is, if it is a reference.
    pub fn text_of(node: Node) -> Option<String> {
        let could_be = (30..=1024).contains(&node.text().len());
        let text = could_be.then(|| node.as_str())??;
        Reference::parse(&text).is_some().then(|| text.into_owned())
    }

    pub fn parse(text: &'a str) -> Option<Self> {
        let (data_url_type, handle) =
            match text.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
                Some((media_type, handle)) => (Some(media_type), handle),
                None => (None, text),
            };
        FileId::resembles_handle(handle.trim())
            .then_some(Self { data_url_type, handle: handle.trim() })
    }

    pub fn is_bare(&self) -> bool {
        self.data_url_type.is_none()
    }
}
