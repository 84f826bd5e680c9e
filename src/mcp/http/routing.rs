//! The headers that MCP without sessions requires, which repeat parts of the body.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderValue};

use super::VERSION;
use crate::json::Node;
use crate::mcp::calls;
use crate::mcp::catalog::Catalog;
use crate::mcp::schema;

/// Empty for a message in a version with sessions.
pub fn headers(message: Node, tools: &Catalog) -> HeaderMap {
    let (Some(version), Some(method), Some(params)) =
        (calls::modern_version(message), message.get_str("method"), message.get("params"))
    else {
        return HeaderMap::new();
    };
    let name = match &*method {
        "tools/call" | "prompts/get" => params.get_str("name"),
        "resources/read" => params.get_str("uri"),
        method if method.starts_with("tasks/") => params.get_str("taskId"),
        _ => None,
    };
    let tool = name.as_ref().filter(|_| method == "tools/call").and_then(|name| tools.get(name));
    let schema = tool.as_ref().and_then(|tool| tool.definition().get("inputSchema"));
    let mirrored =
        schema.zip(params.get("arguments")).map(|(schema, given)| schema::mirrored(schema, given));
    let mut headers =
        vec![(VERSION.to_string(), version), ("mcp-method".to_owned(), method.into_owned())];
    headers.extend(name.map(|name| ("mcp-name".to_owned(), name.into_owned())));
    headers.extend(mirrored.unwrap_or_default());
    headers
        .into_iter()
        .filter_map(|(name, value)| Some((name.parse().ok()?, header_value(&value)?)))
        .collect()
}

/// Text that a header cannot carry as it is goes inside `=?base64?…?=`.
fn header_value(text: &str) -> Option<HeaderValue> {
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim() == text
        && !(text.starts_with("=?base64?") && text.ends_with("?="));
    if is_plain {
        text.parse().ok()
    } else {
        format!("=?base64?{}?=", STANDARD.encode(text)).parse().ok()
    }
}
