//! What must hold for any input to the parsers we wrote: one function for each target in `fuzz/`.
//!
//! A target that needs several values takes them from the input's first lines.

#![allow(clippy::unwrap_used, reason = "a panic is how a target reports a finding")]

use std::collections::HashSet;
use std::time::Duration;

use base64::prelude::*;
use futures_util::FutureExt;
use http::{HeaderMap, HeaderValue, StatusCode};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::io::BufReader;
use url::Url;

use crate::a2a::{Content, Document};
use crate::budget::{Budget, Meter};
use crate::config::A2a;
use crate::handles::{Scan, Swap};
use crate::http::{EventReader, write_event};
use crate::json::{Base64, Node, Object, quote};
use crate::mcp::{Frame, Inbox, Skeleton};
use crate::policy::{
    Digest, Expectation, Host, HostPattern, Label, MediaType, SNIFF_LEN, Size, Target,
    effective_type, explain_failure, has_signature, is_signed,
};
use crate::redact::redact;
use crate::refusal::Code;
use crate::store::FileId;

/// A URL, two host patterns, then a `Location`.
pub fn urls(input: &[u8]) {
    let ([url, first, second], location) = lines(input);
    let patterns = first.parse::<HostPattern>().ok().zip(second.parse::<HostPattern>().ok());
    let Ok(target) = Target::parse(&url) else { return };
    is_safe_to_send(&target);
    has_the_origin_of(&target, Url::parse(&url));

    let (host, port) = (&target.origin.host, target.origin.port);
    let own = HostPattern::exactly(host.clone(), port);
    assert_eq!(format!("{host}:{port}").parse(), Ok(own.clone()));
    assert!(!format!("*.{host}").parse().is_ok_and(|below: HostPattern| below.matches(host, port)));
    if let Some((first, second)) = patterns {
        assert_eq!(first.matches(host, port), first.overlaps(&own));
        assert_eq!(first.overlaps(&second), second.overlaps(&first));
        let both_match = first.matches(host, port) && second.matches(host, port);
        assert!(!both_match || first.overlaps(&second));
    }

    let Ok(next) = target.join(location) else { return };
    is_safe_to_send(&next);
    // A browser drops control bytes and reads `\` as `/`, and so may leave where we stay.
    let is_plain = !location.iter().any(|&byte| byte == b'\\' || byte.is_ascii_control());
    if is_plain || next.origin != target.origin {
        let location = String::from_utf8_lossy(location);
        has_the_origin_of(&next, Url::parse(&whole(&target)).and_then(|url| url.join(&location)));
    }
}

fn is_safe_to_send(target: &Target) {
    let sent = target.path_and_query.as_str();
    assert!(sent.starts_with('/'));
    assert!(sent.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#'));
    assert!(target.origin.is_named_by(&target.origin.authority().to_string()));
    assert!(!target.to_string().contains('?'));
    assert_eq!(&Target::parse(&whole(target)).unwrap(), target);
}

fn has_the_origin_of(target: &Target, browser: Result<Url, url::ParseError>) {
    let Ok(browser) = browser else { return };
    let host = match browser.host().unwrap() {
        url::Host::Domain(name) => Host::Name(name.strip_suffix('.').unwrap_or(name).into()),
        url::Host::Ipv4(ip) => Host::Ip(ip.into()),
        url::Host::Ipv6(ip) => Host::Ip(ip.to_canonical()),
    };
    assert_eq!(target.origin.scheme.as_str(), browser.scheme());
    assert_eq!(target.origin.host, host);
    assert_eq!(Some(target.origin.port), browser.port_or_known_default());
}

fn whole(target: &Target) -> String {
    format!("{}{}", target.origin, target.path_and_query)
}

/// The value of a header that states a digest, a size or a type.
pub fn expectations(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    for digest in Digest::in_field(&text).chain([text.parse()]).flatten() {
        let in_base64 = [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD]
            .iter()
            .any(|engine| text.contains(&engine.encode(digest.as_bytes())));
        assert!(in_base64 || text.to_ascii_lowercase().contains(&digest.to_string()));
        assert_eq!(Digest::in_field(&digest.to_field()).collect::<Vec<_>>(), [Ok(digest)]);
    }
    if let Ok(size) = Expectation::parse_size(&text) {
        // Whatever the point and the exponent do, they add or drop only zeros.
        let digits = text.trim().split(['e', 'E']).next().unwrap().replace('.', "");
        assert_eq!(digits.trim_matches('0'), size.to_string().trim_matches('0'));
        assert_eq!(text.trim().parse(), Ok(size as f64));
    }

    let Ok(value) = HeaderValue::from_bytes(input) else { return };
    for name in ["fetchgate-sha256", "fetchgate-size", "fetchgate-type"] {
        let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.clone())]);
        let Ok(expectation) = Expectation::from_headers(&headers) else { continue };
        assert!(!expectation.is_empty(), "{name} was ignored");
        let stored = serde_json::to_string(&expectation).unwrap();
        assert_eq!(serde_json::from_str::<Expectation>(&stored).unwrap(), expectation);
    }
}

/// A status, a link's query, then the origin's error page.
pub fn expiry(input: &[u8]) {
    let ([status, query], page) = lines(input);
    let status = status.parse().unwrap_or(StatusCode::FORBIDDEN);
    let Ok(link) = Target::parse(&format!("https://files.test/?{query}")) else { return };
    let today = Timestamp::from_second(1_800_000_000).unwrap();
    let [early, now, late] = [Timestamp::MIN, today, Timestamp::MAX]
        .map(|now| explain_failure(&link, status, page, now));

    let has_expired = [&early, &now, &late].map(|refusal| refusal.code == Code::LinkExpired);
    assert!(has_expired.is_sorted(), "a link came back to life");
    assert!(has_expired[0] == has_expired[2] || is_signed(link.query()));
    assert!(!(has_expired[2] && late.retryable));
    assert!(now.status != 407 && now.status.as_u16() < 600);

    // Nothing of the query or the page is repeated but a time.
    let answered = format!("files.test answered with status {}", status.as_u16());
    match late.message.strip_prefix("the link to files.test expired") {
        Some("") => {}
        Some(when) => assert!(when.strip_prefix(" at ").unwrap().parse::<Timestamp>().is_ok()),
        None => assert_eq!(
            late.message.trim_end_matches("; the link is signed and may have expired"),
            answered
        ),
    }
}

/// A `Content-Type`, the type that the caller expects, then the file.
pub fn types(input: &[u8]) {
    let ([label, expected], file) = lines(input);
    let (label, expected) = (Label::parse(&label), expected.parse::<MediaType>().ok());
    assert_eq!(Label::parse(label.to_header().to_str().unwrap()).to_string(), label.to_string());

    let decide = |file| effective_type(&label.media_type, file, expected.as_ref());
    let found = decide(file);
    assert_eq!(found, decide(&file[..file.len().min(SNIFF_LEN)]));
    assert_eq!(Label::parse(found.as_str()).media_type, found);

    let is_one_of = |names: &[&str]| names.contains(&found.as_str());
    let is_signed = is_one_of(&["application/pdf", "application/zip", "image/jpeg", "image/png"]);
    let is_active = is_one_of(&["text/html", "application/xhtml+xml", "image/svg+xml"]);
    if has_signature(file) || is_signed || (is_active && found != label.media_type) {
        assert!(found.is_proved_by(file), "{found} was taken on trust");
    }
    let looks_like = |name: &str| name.parse::<MediaType>().unwrap().is_proved_by(file);
    if looks_like("text/html") || looks_like("image/svg+xml") {
        assert!(is_active || is_one_of(&["text/plain", "text/markdown"]), "markup as {found}");
    }
}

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
    let scan = Scan::new(root, MIN_FILE, &mut Meter::unlimited()).unwrap();
    let count = scan.files(root).len();
    let handle = FileId::parse(&"a".repeat(25)).unwrap().handle();
    assert_eq!(scan.rewrite(root, (0..count).map(|_| None).collect()), None);
    for caption in [None, Some("a \"caption\"".to_owned())] {
        let swap = || Some(Swap { text: handle.clone(), caption: caption.clone() });
        let swapped = scan.rewrite(root, (0..count).map(|_| swap()).collect());
        assert_eq!(swapped.is_some(), count > 0);
        let Some(swapped) = swapped else { continue };
        let swapped = Node::parse(swapped.as_bytes()).unwrap();
        assert!(
            Scan::new(swapped, MIN_FILE, &mut Meter::unlimited()).unwrap().is_empty(),
            "a file is left in {}",
            swapped.text()
        );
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
    let a2a = A2a { max_inline: MIN_FILE, sha256_key: "sha256".into(), size_key: "size".into() };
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

/// What an MCP server sends, read both as lines and as server-sent events.
pub fn framing(input: &[u8]) {
    for limit in [48, 16 << 10] {
        let framed = |line: &[u8]| {
            let frame = Frame::Whole(line.to_vec());
            let frame = if line.len() > limit { frame.drop_bytes(String::new()) } else { frame };
            Some(frame).filter(|frame| !frame.is_blank()).map(Seen::from)
        };
        let lines: Vec<_> = input.split(|&byte| byte == b'\n').filter_map(framed).collect();
        let inbox = Inbox::new("fuzz", Size(limit as u64), Duration::ZERO, &Budget::for_tests());
        for cut in [1, 2 + input.len() % 13] {
            let mut reader = BufReader::with_capacity(cut, input);
            let next = || inbox.read_line(&mut reader).now_or_never().unwrap().unwrap();
            assert_eq!(
                std::iter::from_fn(next).map(|line| Seen::from(line.frame)).collect::<Vec<_>>(),
                lines
            );
        }
    }
    for cut in [1, 2 + input.len() % 13] {
        assert_eq!(read_events(input, cut), read_events(input, usize::MAX));
    }
    let data: Vec<_> = input.iter().map(|&byte| if byte == b'\r' { b'\n' } else { byte }).collect();
    assert_eq!(read_events(&write_event(input), 7).0, [data]);

    let Ok(line) = Frame::Whole(input.to_vec()).parse() else { return };
    assert!(!line.contains(&b'\n') && !line.contains(&b'\r'));
    let (sent, line) = (Node::parse(input).unwrap(), str::from_utf8(&line).unwrap());
    assert_json(line);
    assert_eq!(tree_of(line), tree_of(sent.text()));
    outline_agrees(sent);
}

/// A frame, in a form that can be compared.
#[derive(Debug, PartialEq)]
enum Seen {
    Whole(Vec<u8>),
    Outline { id: Option<String>, is_request: bool },
}

impl From<Frame> for Seen {
    fn from(frame: Frame) -> Self {
        match frame {
            Frame::Whole(bytes) => Self::Whole(bytes),
            Frame::Dropped(broken) => Self::Outline {
                id: broken.skeleton.id().map(str::to_owned),
                is_request: broken.skeleton.is_request(),
            },
        }
    }
}

/// The events, and what a new connection would start from.
fn read_events(input: &[u8], cut: usize) -> (Vec<Vec<u8>>, String) {
    let mut events = EventReader::default();
    (events.messages(input.chunks(cut)), format!("{:?} {:?}", events.last_id, events.retry))
}

fn outline_agrees(message: Node) {
    // An outline keeps only the start of each member, white space included.
    let is_short =
        |(key, value): (_, Node)| (key != "id" && key != "method") || value.text().len() < 256;
    if message.is_object() && message.members().all(is_short) {
        let members = message
            .entries()
            .map(|(key, value)| format!("{}:{}", quote(&key.as_str().unwrap()), value.text()));
        let compact = format!("{{{}}}", members.collect::<Vec<_>>().join(","));
        let text = if message.text().len() < 256 { message.text() } else { &compact };
        let outline = Skeleton::of(text.as_bytes());
        assert_eq!(outline.id(), message.get("id").map(Node::text));
        assert_eq!(outline.is_request(), message.get("method").is_some());
        assert!(!outline.is_open());
    }
}

/// The first `N` lines, and the rest.
fn lines<const N: usize>(input: &[u8]) -> ([String; N], &[u8]) {
    let mut pieces = input.splitn(N + 1, |&byte| byte == b'\n');
    let mut next = || pieces.next().unwrap_or_default();
    (std::array::from_fn(|_| String::from_utf8_lossy(next()).into_owned()), next())
}

/// `None` also for valid JSON that no tree can hold, such as half a surrogate pair.
fn tree_of(text: &str) -> Option<Value> {
    serde_json::from_str(text).ok()
}

#[track_caller]
fn assert_json(text: &str) {
    assert!(serde_json::from_str::<IgnoredAny>(text).is_ok(), "not JSON: {text}");
}

/// Small, so that short inputs hold files.
const MIN_FILE: Size = Size(32);

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    #[test]
    fn every_target_holds_for_its_seeds() {
        let fuzz = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz");
        // Only `cargo package` writes this file, and it leaves `fuzz/` out.
        if fuzz.with_file_name("Cargo.toml.orig").exists() {
            return;
        }
        for (name, target) in [
            ("urls", super::urls as fn(&[u8])),
            ("expectations", super::expectations),
            ("expiry", super::expiry),
            ("types", super::types),
            ("documents", super::documents),
            ("framing", super::framing),
        ] {
            for seed in fs::read_dir(fuzz.join("seeds").join(name)).unwrap() {
                let seed = seed.unwrap().path();
                println!("{}", seed.display());
                target(&fs::read(seed).unwrap());
            }
        }
    }
}
