//! The files in any JSON, and the short handles that stand for them.

mod find;
mod likeness;
mod nested;
#[cfg(test)]
mod tests;

use crate::json::{DataUrlHeader, Node};
use crate::store::FileId;
pub use find::{Scan, Swap};

/// A string that stands for a file: a handle, alone or as the content of a data URL.
pub struct Reference<'a> {
    pub data_url: Option<DataUrlHeader<'a>>,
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
        let data_url = DataUrlHeader::parse_base64(text);
        let handle = text[data_url.as_ref().map_or(0, |header| header.text.len())..].trim();
        FileId::resembles_handle(handle).then_some(Self { data_url, handle })
    }

    pub fn is_bare(&self) -> bool {
        self.data_url.is_none()
    }
}
