//! Puts files back into the arguments of tool calls.

use bytes::Bytes;

use super::schema::{self, Tools};
use super::{batch, root};
use crate::gateway::GatewayClient;
use crate::handles::Reference;
use crate::json::{Node, quote, splice};
use crate::refusal::Refusal;

/// The message in pieces, with each handle in a tool's arguments replaced by its file.
pub async fn expand(
    message: &Bytes,
    tools: &Tools,
    gateway: &GatewayClient,
) -> Result<Vec<Bytes>, Refusal> {
    let (root, mut pieces, mut at) = (root(message), Vec::new(), 0);
    for request in batch(root) {
        let Some((arguments, marked)) = with_handles(request, tools) else { continue };
        let range = arguments.range_in(root);
        pieces.push(message.slice(at..range.start));
        pieces.extend(gateway.expand(&marked.into()).await?);
        at = range.end;
    }
    pieces.push(message.slice(at..));
    Ok(pieces)
}

/// A tool call's arguments, if they hold a handle. Also their text, in which a handle has become a
/// data URL wherever the tool takes a URL.
fn with_handles<'a>(request: Node<'a>, tools: &Tools) -> Option<(Node<'a>, String)> {
    request.get_str("method").filter(|method| method == "tools/call")?;
    let params = request.get("params")?;
    let arguments = params.get("arguments")?;
    let schema = params.get_str("name").and_then(|name| tools.schema(&name));
    let schema = schema.as_deref().map(Node::trusted);
    let (mut has_handle, mut as_urls) = (false, Vec::new());
    arguments.walk(&mut |path, node| {
        let Some(text) = Reference::text_of(node) else { return };
        has_handle = true;
        let is_bare = Reference::parse(&text).is_some_and(|reference| reference.is_bare());
        if is_bare && schema.is_some_and(|schema| schema::wants_uri(schema, path)) {
            as_urls.push((node.range_in(arguments), quote(&format!("data:;base64,{text}"))));
        }
    });
    has_handle.then(|| (arguments, splice(arguments.text(), as_urls)))
}
