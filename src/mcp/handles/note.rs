//! Tells the model what a handle stands for, and how to use it.

use crate::files::store::Record;
use crate::json::{Edit, Node, Object, escape};
use crate::policy::MediaType;

/// For the block after a handle.
pub fn caption(media_type: &MediaType, size: u64) -> String {
    format!("{} {USE}", short_caption(media_type, size))
}

/// For a result that has said how to use a handle already.
pub fn short_caption(media_type: &MediaType, size: u64) -> String {
    format!("The text above is a handle for a file ({media_type}, {size} bytes).")
}

/// For the files that have no caption.
pub fn listing(records: &[&Record]) -> String {
    let describe = |record: &&Record| {
        format!("{} ({}, {} bytes)", record.id.handle(), record.media_type, record.size)
    };
    let listed: Vec<_> = records.iter().take(MOST_LISTED).map(describe).collect();
    let more = match records.len() - listed.len() {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    format!(
        "fetchgate put a handle in place of each file's base64: {}{more}. {USE}",
        listed.join(", ")
    )
}

/// The edit that adds `note` to the end of what `message` gives a model to read.
pub fn with_note(root: Node, message: Node, note: &str) -> Option<Edit> {
    message.get("jsonrpc")?;
    if let Some(text) = message.pointer("/error/message").filter(|text| text.is_string()) {
        let end = text.content_in(root).end;
        return Some((end..end, escape(&format!("\n{note}"))));
    }
    // A task holds its result inside its own.
    let outer = message.get_any(&["result", "params"])?;
    let result = outer.get("result").filter(|_| outer.get("taskId").is_some()).unwrap_or(outer);
    let block = text_block(note);
    let list = |name| result.get(name).filter(|list| list.is_array());
    let (parent, added) = if let Some(content) = list("content") {
        (content, block.to_string())
    } else if let Some(contents) = list("contents") {
        (contents, resource(contents.items().next()?, note))
    } else if let Some(messages) = list("messages") {
        (messages, Object::default().with_str("role", "user").with("content", block).to_string())
    } else {
        result.get("structuredContent").filter(|_| result.get("content").is_none())?;
        (result, format!("\"content\":[{block}]"))
    };
    let end = parent.range_in(root).end - 1;
    let comma = if parent.is_object() || parent.items().next().is_some() { "," } else { "" };
    Some((end..end, format!("{comma}{added}")))
}

pub fn text_block(text: &str) -> Object<'static> {
    Object::default().with_str("type", "text").with_str("text", text)
}

/// An entry for the `contents` of `resources/read`, under the URI of `other`.
pub fn resource(other: Node, text: &str) -> String {
    let entry = Object::default().with_some("uri", other.get_str("uri"));
    entry.with_str("mimeType", "text/plain").with_str("text", text).to_string()
}

pub const EMBEDDED_FILES: &str = "Files in the text are replaced by handles, which start with Zmls and take \
    the suffixes #base64, #text, #path and #url.";
const USE: &str = "Give a tool the handle in place of the file. To choose what the tool gets, add \
    #base64, #text, #path (a copy on disk) or #url (a link).";
const MOST_LISTED: usize = 10;
