//! Finds the files in a JSON document, and writes the document without them.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;

use super::nested::lift;
use super::{Reference, likeness};
use crate::budget::Meter;
use crate::json::{Base64, DataUrlHeader, Edit, Node, Object, Step, quote, splice};
use crate::policy::{Label, Size};
use crate::refusal::Refusal;

/// Where the files are, in the order that [`Scan::files`] and [`Scan::rewrite`] both follow.
pub struct Scan(Vec<Find>);

enum Find {
    File(Place),
    /// A string whose text is itself JSON with files in it.
    Nested {
        string: Range<usize>,
        text: String,
        /// The JSON in `text`, without the space around it.
        value: Range<usize>,
        scan: Scan,
    },
}

struct Place {
    string: Range<usize>,
    /// What precedes the base64 in a data URL.
    header: String,
    label: Label,
    block: Option<Block>,
}

/// An MCP content block. It has to become text: a client would show a handle as a broken picture.
struct Block {
    range: Range<usize>,
    /// A prompt's message holds one block, where a tool's result holds a list.
    is_in_list: bool,
    uri: Option<String>,
}

pub struct Found<'a> {
    pub content: Base64<'a>,
    pub label: Label,
}

/// What takes a file's place.
pub struct Swap {
    pub text: String,
    /// For a second text block. With none, a content block keeps its shape.
    pub caption: Option<String>,
}

struct Finder<'a> {
    meter: &'a mut Meter,
    min_size: Size,
    /// Typed files below `min_size`, whose untyped copies have to go too.
    small: HashSet<String>,
}

impl Scan {
    pub fn new(root: Node, min_size: Size, meter: &mut Meter) -> Result<Self, Refusal> {
        Finder { meter, min_size, small: HashSet::new() }.scan(root, 0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn files<'a>(&'a self, root: Node<'a>) -> Vec<Found<'a>> {
        let files = self.0.iter().flat_map(|find| match find {
            Find::File(place) => {
                let content =
                    Base64 { string: root.at(place.string.clone()), skip: place.header.len() };
                vec![Found { content, label: place.label.clone() }]
            }
            Find::Nested { text, value, scan, .. } => {
                scan.files(Node::trusted(&text[value.clone()]))
            }
        });
        files.collect()
    }

    /// `swaps` has an entry for each of [`Self::files`]. `None` if nothing changes.
    pub fn rewrite(&self, root: Node, swaps: Vec<Option<Swap>>) -> Option<String> {
        let edits = self.edits(root, &mut swaps.into_iter());
        (!edits.is_empty()).then(|| splice(root.text(), edits))
    }

    /// In order, and none inside another.
    pub fn edits(&self, root: Node, swaps: &mut impl Iterator<Item = Option<Swap>>) -> Vec<Edit> {
        let mut edits: Vec<Edit> = Vec::new();
        for find in &self.0 {
            match find {
                Find::File(place) => edits.extend(swaps.next().flatten().map(|it| place.edit(it))),
                Find::Nested { string, text, value, scan } => {
                    let inner = scan.edits(Node::trusted(&text[value.clone()]), swaps);
                    edits.extend(lift(inner, value.start, root.at(string.clone()), root));
                }
            }
        }
        edits.sort_by_key(|(range, _)| range.start);
        edits.dedup_by(|(later, _), (earlier, _)| later.start < earlier.end);
        edits
    }
}

impl Place {
    fn edit(&self, swap: Swap) -> Edit {
        let (Some(block), Some(mut caption)) = (&self.block, swap.caption) else {
            return (self.string.clone(), quote(&format!("{}{}", self.header, swap.text)));
        };
        caption.extend(block.uri.iter().map(|uri| format!(" It is the resource {uri}")));
        let text_block = |text: &str| {
            Object::default().with_str("type", "text").with_str("text", text).to_string()
        };
        let texts = [swap.text, caption];
        let blocks: Vec<_> = texts
            .iter()
            .take(if block.is_in_list { 2 } else { 1 })
            .map(|text| text_block(text))
            .collect();
        (block.range.clone(), blocks.join(","))
    }
}

impl Finder<'_> {
    fn scan(&mut self, root: Node, nesting: usize) -> Result<Scan, Refusal> {
        let mut places = self.typed(root, nesting > 0)?;
        let typed: HashSet<usize> = places.iter().map(|place| place.string.start).collect();
        let mut nested = Vec::new();
        root.try_walk(&mut |path, node| {
            self.meter.consume(node.text().len())?;
            if !node.is_string()
                || node.text().len() < SHORTEST
                || typed.contains(&node.range_in(root).start)
                || is_opaque(path)
            {
                return Ok(());
            }
            let (string, start) = (node.range_in(root), node.prefix(HEADER));
            if start.trim_start().starts_with(['{', '[']) {
                nested.extend(self.nested(node, string, nesting + 1)?);
            } else if let Some(place) = self.untyped(node, &start, path, string) {
                self.meter.count_edit()?;
                places.push(place);
            }
            Ok::<_, Refusal>(())
        })?;
        Ok(Scan(places.into_iter().map(Find::File).chain(nested).collect()))
    }

    /// Looks inside a string that may be JSON itself. Reading it means copying it.
    fn nested(
        &mut self,
        node: Node,
        string: Range<usize>,
        nesting: usize,
    ) -> Result<Option<Find>, Refusal> {
        if nesting > MAX_NESTING {
            return Ok(None);
        }
        self.meter.allocate(string.len())?;
        let mut text = String::with_capacity(string.len());
        text.extend(node.pieces());
        if let Ok(inner) = Node::parse(text.as_bytes()) {
            let (scan, value) = (self.scan(inner, nesting)?, inner.range_in(Node::trusted(&text)));
            if !scan.is_empty() {
                return Ok(Some(Find::Nested { string, text, value, scan }));
            }
        }
        self.meter.free(string.len());
        Ok(None)
    }

    /// Image, audio and blob members, which are files whatever their size.
    fn typed(&mut self, root: Node, is_nested: bool) -> Result<Vec<Place>, Refusal> {
        let mut places: Vec<Place> = Vec::new();
        // The depths of the open objects that have a member worth a second look.
        let mut marked: Vec<usize> = Vec::new();
        root.try_walk(&mut |path, node| {
            self.meter.consume(node.text().len())?;
            if marked.pop_if(|depth| *depth == path.len()).is_some() && !is_opaque(path) {
                let is_protocol =
                    !is_nested && !path.iter().any(|step| step.is("structuredContent"));
                if let Some(place) = Self::typed_member(root, node, path, is_protocol) {
                    // An embedded resource is found twice: by itself, and then as its block.
                    if places.pop_if(|last| last.string == place.string).is_none() {
                        self.note_typed(root, &place)?;
                    }
                    places.push(place);
                }
            }
            let is_of_interest = path.last().is_some_and(|step| match node.is_string() {
                true => step.is("data") || step.is("blob"),
                false => step.is("resource"),
            });
            if is_of_interest && marked.last() != Some(&(path.len() - 1)) {
                marked.push(path.len() - 1);
            }
            Ok::<_, Refusal>(())
        })?;
        Ok(places)
    }

    fn note_typed(&mut self, root: Node, place: &Place) -> Result<(), Refusal> {
        let string = root.at(place.string.clone());
        if (Base64 { string, skip: place.header.len() }).size() < self.min_size.0 {
            self.meter.allocate(string.text().len())?;
            self.small.extend(string.as_str().map(Cow::into_owned));
        }
        self.meter.count_edit()
    }

    fn typed_member(root: Node, object: Node, path: &[Step], is_protocol: bool) -> Option<Place> {
        let kind = object.get("type").map(|kind| kind.prefix(16));
        let (holder, key) = match kind.as_deref() {
            Some("image" | "audio") => (object, "data"),
            Some("resource") => (object.get("resource")?, "blob"),
            _ => (object.get("uri").map(|_| object)?, "blob"),
        };
        let string =
            holder.get(key).filter(|string| string.is_string() && string.text().len() > 2)?;
        let in_list = match path {
            [.., key, Step::Item] if key.is("content") => Some(true),
            [.., key] if key.is("content") => Some(false),
            _ => None,
        };
        let block = in_list.filter(|_| is_protocol && kind.is_some()).map(|is_in_list| Block {
            range: object.range_in(root),
            is_in_list,
            uri: holder
                .get("uri")
                .map(|uri| uri.prefix(HEADER))
                .filter(|uri| DataUrlHeader::parse(uri).is_none()),
        });
        let start = string.prefix(HEADER);
        let header =
            DataUrlHeader::parse_base64(&start).map_or("", |header| header.text).to_owned();
        let content = Base64 { string, skip: header.len() };
        // Elsewhere these names may be a coincidence. In a block, bad base64 is for the caller to refuse.
        if Reference::text_of(string).is_some()
            || (block.is_none() && !content.blocks().all(|block| block.is_ok()))
        {
            return None;
        }
        let label =
            holder.get("mimeType").map_or(Label::NONE, |label| Label::parse(&label.prefix(HEADER)));
        Some(Place { string: string.range_in(root), header, label, block })
    }

    fn untyped(
        &self,
        node: Node,
        start: &str,
        path: &[Step],
        string: Range<usize>,
    ) -> Option<Place> {
        let data_url = DataUrlHeader::parse_base64(start);
        let header = data_url.as_ref().map_or("", |header| header.text);
        let key = path.iter().rev().find_map(|step| match step {
            Step::Key(key) => Some(key.prefix(HEADER)),
            Step::Item => None,
        });
        let is_copy = || {
            !self.small.is_empty()
                && node.text().len() as u64 / 4 < self.min_size.0 + 2
                && node.as_str().is_some_and(|text| self.small.contains(&*text))
        };
        let content = Base64 { string: node, skip: header.len() };
        let is_file = Reference::parse(start).is_none()
            && (is_copy() || likeness::is_file(content, &key.unwrap_or_default(), self.min_size));
        let label = Label::parse(data_url.as_ref().map_or("", DataUrlHeader::stated_type));
        is_file.then(|| Place { string, header: header.to_owned(), label, block: None })
    }
}

/// What the protocol says a client must hand back or act on exactly as it came.
fn is_opaque(path: &[Step]) -> bool {
    let mut members =
        path.iter().skip_while(|step| matches!(step, Step::Item) || step.is("result"));
    members.next().is_some_and(|step| {
        ["_meta", "requestState", "inputRequests", "id"].iter().any(|name| step.is(name))
    })
}

/// A shorter string is not worth a handle, which has 40 characters.
const SHORTEST: usize = 42;
const HEADER: usize = 256;
const MAX_NESTING: usize = 3;
