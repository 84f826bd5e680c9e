//! JSON, and the files inside it.

use std::collections::HashSet;

use base64::prelude::*;
use serde_json::Value;

use super::{assert_json, tree_of};
use crate::a2a::{Content, Document};
use crate::budget::Meter;
use crate::cli::redact::redact;
use crate::config::A2a;
use crate::files::store::FileId;
use crate::json::{Base64, DataUrl, DataUrlHeader, Node, Object, quote, splice};
use crate::mcp::handles::{Reference, Scan, Search};
use crate::policy::Size;

/// A JSON document: an A2A message, a tool's result or a line of a log.
pub fn documents(input: &[u8]) {
    // With `raw_value`, serde_json gives one key a meaning of its own.
    let tree = serde_json::from_slice::<Value>(input).ok();
    let tree = tree.filter(|_| !String::from_utf8_lossy(input).contains("RawValue"));
    let Ok(root) = Node::parse(input) else { return assert_eq!(tree, None) };
    if let Some(tree) = &tree {
        assert_eq!(&to_tree(root), tree);
        if root.is_object() {
            assert_eq!(&tree_of(&Object::like(root).to_string()).unwrap(), tree);
        }
    }

    let (mut walked, mut repeats_a_key) = (Vec::new(), false);
    root.walk(&mut |_, node| {
        walked.push(node.range_in(root));
        let mut keys = HashSet::new();
        repeats_a_key |= !node.entries().all(|(key, _)| keys.insert(key.as_str()));
        reads_alike_in_pieces(node);
    });
    assert!(descend(root).iter().map(|node| node.range_in(root)).eq(walked));

    files_are_swapped(root);
    let redacted = redact(root, MIN_FILE).unwrap();
    assert_json(&redacted);
    if let Ok(document) = Document::read(root, 64, &mut Meter::unlimited()) {
        parts_are_in_place(&document, tree.filter(|_| !repeats_a_key));
        parts_are_redacted(&document, &redacted);
    }
}

fn to_tree(node: Node) -> Value {
    match node.as_str() {
        Some(text) => text.into(),
        None if node.is_array() => node.items().map(to_tree).collect(),
        None if node.is_object() => {
            node.entries().map(|(key, to)| (key.as_str().unwrap(), to_tree(to))).collect()
        }
        None => tree_of(node.text()).unwrap(),
    }
}

/// Every value, children before their parent.
fn descend(node: Node) -> Vec<Node> {
    let children = node.items().chain(node.entries().map(|(_, value)| value));
    children.flat_map(descend).chain([node]).collect()
}

fn reads_alike_in_pieces(string: Node) {
    let Some(text) = string.as_str() else { return };
    for limit in [1, 4, 16] {
        assert_eq!(string.prefix(limit), text[..text.floor_char_boundary(limit)]);
    }
    let (content, symbols) = (Base64::new(string), text.replace(['\r', '\n'], ""));
    let ours = content.blocks().collect::<Result<Vec<_>, _>>().ok().map(|blocks| blocks.concat());
    let strict = [BASE64_STANDARD, BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE, BASE64_URL_SAFE_NO_PAD];
    // We also take padding that is one `=` short.
    let spellings = [symbols.clone(), symbols + "="];
    let usable = &spellings[..1 + usize::from(spellings[0].ends_with('='))];
    let theirs = strict.iter().find_map(|to| usable.iter().find_map(|text| to.decode(text).ok()));
    assert_eq!(ours, theirs);
    assert!(ours.is_none_or(|bytes| bytes.len() as u64 == content.size()));
}

fn files_are_swapped(root: Node) {
    let scan =
        |root| Scan::new(root, Search::for_files(MIN_FILE), &mut Meter::unlimited()).unwrap().files;
    let (files, handle) =
        (scan(root), FileId::parse(&format!("emb{}", "a".repeat(22))).unwrap().handle());
    assert!(files.is_sorted_by(|before, after| before.range.end <= after.range.start));
    let in_place = splice(
        root.text(),
        files.iter().map(|place| (place.range.clone(), handle.clone())).collect(),
    );
    let references =
        Reference::all_in(Node::parse(in_place.as_bytes()).unwrap(), None, &mut Meter::unlimited())
            .unwrap();
    assert!(references.len() >= files.len(), "a handle is not found in {in_place}");
    for block in files.iter().filter_map(|place| place.block.as_ref()) {
        assert_json(&splice(
            root.text(),
            Vec::from_iter(block.replaced(root, &handle, "a \"caption\"")),
        ));
        assert_json(&splice(
            root.text(),
            block.shown(root, &"a/b".parse().unwrap(), &handle, "a \"caption\""),
        ));
    }
}

fn parts_are_in_place(document: &Document, tree: Option<Value>) {
    let ranges: Vec<_> =
        document.parts.iter().map(|part| part.node.range_in(document.root)).collect();
    assert!(ranges.is_sorted_by(|before, after| before.end <= after.start));
    for artifact in &document.artifacts {
        let around = artifact.node.range_in(document.root);
        assert!(ranges[artifact.parts.clone()].iter().all(|part| around.contains(&part.start)));
    }
    let a2a = A2a::default();
    for part in &document.parts {
        if let Some(tree) = &tree {
            assert_eq!(tree.pointer(&part.pointer), Some(&to_tree(part.node)));
        }
        if let Err(refusal) = part.declared(&a2a) {
            assert_eq!(part.blame(refusal).pointer.as_ref(), Some(&part.pointer));
        }
        assert_json(&part.emptied(part.metadata()).to_string());
    }
}

fn parts_are_redacted(before: &Document, redacted: &str) {
    let after = Document::read(Node::trusted(redacted), 64, &mut Meter::unlimited()).unwrap();
    assert_eq!(after.parts.len(), before.parts.len());
    for content in after.parts.iter().flat_map(|part| Content::all_in(part.node)) {
        let text = content.string().as_str().unwrap();
        match content {
            Content::Inline(_) => assert!(text.starts_with('[') && text.ends_with(']'), "{text}"),
            Content::Url(_) => assert!(text.starts_with("data:") || !text.contains('?'), "{text}"),
        }
    }
}

/// A `data:` URL.
pub fn data_urls(input: &[u8]) {
    let url = String::from_utf8_lossy(input);
    let json = quote(&url);
    // The standard drops these before it reads escapes, and the library does so only afterwards.
    let unbroken = url.replace(['\t', '\n', '\r'], "");
    let (string, theirs) = (Node::trusted(&json), data_url::DataUrl::process(&unbroken).ok());
    let Some(ours) = DataUrl::parse(string) else {
        // We give up on a header that is longer than any real one.
        return assert!(theirs.is_none() || url.find(',').is_some_and(|comma| comma >= 4096));
    };
    let theirs = theirs.unwrap();
    assert!(DataUrl::is_scheme_of(string));
    assert_eq!(ours.media_type, theirs.mime_type().to_string());

    let bytes = ours.blocks().collect::<Result<Vec<_>, _>>().ok().map(|blocks| blocks.concat());
    match (bytes, theirs.decode_to_vec().ok().map(|(bytes, _)| bytes)) {
        (Some(ours), Some(theirs)) => assert_eq!(ours, theirs),
        // Base64 has its own rules here: either alphabet, but no stray bits in its last symbol.
        _ => assert!(DataUrlHeader::parse_base64(&url).is_some()),
    }
}

/// Small, so that short inputs hold files.
const MIN_FILE: Size = Size(32);
