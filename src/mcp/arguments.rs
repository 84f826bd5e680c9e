//! Puts files back into the arguments of tool calls.

use bytes::Bytes;

use super::schema::{self, Tools};
use super::{Relay, batch, root};
use crate::budget::{Category, Holder};
use crate::handles::Reference;
use crate::json::{Edit, Node, Spliced, quote, splice, splice_with};
use crate::refusal::Refusal;

/// The message in pieces, with each handle in a tool's arguments replaced by its file.
pub async fn expand(message: &Bytes, relay: &Relay) -> Result<Vec<Bytes>, Refusal> {
    let (root, mut edits) = (root(message), Vec::new());
    for request in batch(root) {
        let Some((arguments, as_urls)) = with_handles(request, &relay.tools) else { continue };
        let text = arguments.text();
        let marked = if as_urls.is_empty() {
            message.slice_ref(text.as_bytes())
        } else {
            let mut copy = relay.budget.memory(Category::Edits, Holder::NONE).claim();
            copy.try_grow(text.len())?;
            copy.attach(splice(text, as_urls))
        };
        edits.push((arguments.range_in(root), relay.gateway.expand(marked).await?));
    }
    let pieces = splice_with(message.len(), edits).into_iter().flat_map(|stretch| match stretch {
        Spliced::Kept(range) => vec![message.slice(range)],
        Spliced::New(pieces) => pieces,
    });
    Ok(pieces.collect())
}

/// A tool call's arguments, if they hold a handle. Also the edits that make a handle a data URL
/// wherever the tool takes a URL.
fn with_handles<'a>(request: Node<'a>, tools: &Tools) -> Option<(Node<'a>, Vec<Edit>)> {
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
    has_handle.then_some((arguments, as_urls))
}
