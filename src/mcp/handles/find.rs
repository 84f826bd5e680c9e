//! Finds the files and the long texts in a JSON document.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;

use super::block::{Block, Typed, filename_in};
use super::likeness::{self, Likeness};
use super::nested::range_mapper;
use super::position::position_of;
use super::{Document, SHORTEST_LIMIT, Written, alone_in, inside};
use crate::budget::Meter;
use crate::files::store::{Position, Surroundings};
use crate::json::{DataUrlHeader, Node, Step, unescaped};
use crate::policy::{Label, Size, has_signature};
use crate::refusal::{Code, Refusal};

/// What to look for.
#[derive(Clone, Copy)]
pub struct Search {
    /// The smallest base64 that is taken for a file where nothing says that it is one.
    pub min_size: Size,
    /// With more files than this, those that are only guessed are left out.
    pub max_files: usize,
    pub max_text: Option<Size>,
    /// Whether a string in `structuredContent` can be too long.
    pub shortens_structured: bool,
    /// Whether to pass over what is for the client, and not for the model.
    pub spares_client_data: bool,
    /// Whether `structuredContent` is such data.
    pub is_for_app: bool,
    pub document: Option<Document>,
}

pub struct Scan {
    /// In order.
    pub files: Vec<Place>,
    /// The strings that are too long even without their files.
    pub texts: Vec<Range<usize>>,
}

pub struct Place {
    /// Of the base64 alone, as the document writes it.
    pub range: Range<usize>,
    pub position: Position,
    /// `None` for a whole string.
    pub surroundings: Option<Surroundings>,
    pub label: Label,
    pub filename: Option<String>,
    pub is_recognised: bool,
    /// It is inside a longer text. If it cannot be stored, it may be left there so that the call
    /// does not fail.
    pub is_in_text: bool,
    pub block: Option<Block>,
}

struct Finder<'a> {
    search: Search,
    meter: &'a mut Meter,
    /// Typed files below `min_size`, whose untyped copies have to go too.
    small: HashSet<String>,
    texts: Vec<Range<usize>>,
    guessed: usize,
    in_text: usize,
}

impl Search {
    /// Every file from that size up, wherever it is.
    pub fn for_files(min_size: Size) -> Self {
        Self {
            min_size,
            max_files: usize::MAX,
            max_text: None,
            shortens_structured: false,
            spares_client_data: false,
            is_for_app: false,
            document: None,
        }
    }
}

impl Scan {
    pub fn new(root: Node, search: Search, meter: &mut Meter) -> Result<Self, Refusal> {
        let mut finder = Finder {
            search,
            meter,
            small: HashSet::new(),
            texts: Vec::new(),
            guessed: 0,
            in_text: 0,
        };
        let mut files = finder.scan(root, 0)?;
        if files.len() > search.max_files {
            files.retain(|place| place.is_recognised);
        }
        Ok(Self { files, texts: finder.texts })
    }
}

impl Place {
    pub(super) fn new(range: Range<usize>, likeness: Likeness, label: Label) -> Self {
        let is_recognised = likeness == Likeness::Recognised;
        Self {
            range,
            position: Position::Whole,
            surroundings: None,
            label,
            filename: None,
            is_recognised,
            is_in_text: false,
            block: None,
        }
    }

    /// Whether to leave it where it is after it could not be stored. A value in JSON inside a text
    /// may be a whole attachment, so it stays only if the document has too many files or bytes.
    pub fn may_stay_after(&self, refusal: &Refusal) -> bool {
        let is_value = matches!(self.position, Position::JsonString { .. });
        self.is_in_text && (!is_value || refusal.code == Code::RequestTooLarge)
    }

    pub fn content<'a>(&self, root: Node<'a>) -> Written<'a> {
        Written(&root.text()[self.range.clone()])
    }
}

impl Finder<'_> {
    fn scan(&mut self, root: Node, nesting: usize) -> Result<Vec<Place>, Refusal> {
        let (mut places, apps) = self.typed(root, nesting > 0)?;
        let typed: HashSet<usize> = places.iter().map(|place| place.range.end).collect();
        // The last file that was a member's whole value, and the depth of its object.
        let mut member: Option<(usize, usize)> = None;
        root.try_walk(&mut |path, node| {
            self.meter.consume(node.text().len())?;
            if let Some((index, _)) = member.take_if(|(_, depth)| *depth == path.len()) {
                places[index].filename = filename_in(node);
            }
            if node.content().len() <= SHORTEST
                || typed.contains(&node.content_in(root).end)
                || is_within(&apps, node.range_in(root).start)
                || self.is_spared(path)
            {
                return Ok(());
            }
            let found = match self.whole(node, root, path) {
                Some(_) if self.is_in_parsed_document(path) => Vec::new(),
                Some(place) => {
                    let admitted = self.admit(place)?;
                    if let (Some(_), [parent @ .., Step::Key(_)]) = (&admitted, path) {
                        member = Some((places.len(), parent.len()));
                    }
                    Vec::from_iter(admitted)
                }
                None => self.inside(node, root, nesting)?,
            };
            if nesting == 0 && self.is_too_long(node, path, &found) {
                self.meter.count_edit()?;
                self.texts.push(node.range_in(root));
            }
            places.extend(found);
            Ok::<_, Refusal>(())
        })?;
        places.sort_by_key(|place| place.range.start);
        Ok(places)
    }

    /// The image, audio and blob members, and the ranges of MCP Apps pages. Those are left alone,
    /// since the client reads them itself.
    fn typed(
        &mut self,
        root: Node,
        is_nested: bool,
    ) -> Result<(Vec<Place>, Vec<Range<usize>>), Refusal> {
        let (mut places, mut apps): (Vec<Place>, Vec<Range<usize>>) = Default::default();
        // The depths of the enclosing objects that have a `data`, `blob`, `uri` or `resource`
        // member. The walk reaches an object after its members.
        let mut marked: Vec<usize> = Vec::new();
        root.try_walk(&mut |path, node| {
            self.meter.consume(node.text().len())?;
            if marked.pop_if(|depth| *depth == path.len()).is_some() && !self.is_spared(path) {
                let is_protocol = !is_nested && !is_structured(path);
                if is_protocol && self.search.spares_client_data && is_app(node) {
                    self.meter.count_edit()?;
                    let range = node.range_in(root);
                    while apps.pop_if(|inner| inner.start > range.start).is_some() {}
                    apps.push(range);
                } else if let Some(place) = Typed::read(root, node, path, is_protocol)
                    .and_then(|it| typed_place(it, root, is_protocol))
                {
                    // An embedded resource is found twice: by itself, and then as its block.
                    if places.pop_if(|last| last.range == place.range).is_none() {
                        self.note_typed(place.content(root))?;
                    }
                    places.push(place);
                }
            }
            let is_of_interest = path.last().is_some_and(|step| match node.is_string() {
                true => step.is("data") || step.is("blob") || step.is("uri"),
                false => step.is("resource"),
            });
            if is_of_interest && marked.last() != Some(&(path.len() - 1)) {
                marked.push(path.len() - 1);
            }
            Ok::<_, Refusal>(())
        })?;
        Ok((places, apps))
    }

    fn note_typed(&mut self, content: Written) -> Result<(), Refusal> {
        if content.size() < self.search.min_size.0 {
            self.meter.allocate(content.0.len())?;
            self.small.insert(unescaped(content.0).collect());
        }
        self.meter.count_edit()
    }

    /// A string that is all one file, with or without a data URL's header.
    fn whole(&self, string: Node, root: Node, path: &[Step]) -> Option<Place> {
        let (mut range, stated) = after_header(string, root)?;
        let key = path.iter().rev().find_map(|step| match step {
            Step::Key(key) => Some(key.prefix(HEADER)),
            Step::Item => None,
        });
        let (key, written) = (key.unwrap_or_default(), &root.text()[range.clone()]);
        let is_copy = !self.small.is_empty()
            && written.len() as u64 / 4 < self.search.min_size.0 + 2
            && self.small.contains(&unescaped(written).collect::<String>());
        let likeness = match is_copy {
            true => Likeness::Recognised,
            false if written.contains(' ') => return None,
            false => {
                likeness::judge(Written(written), stated.is_some(), &key, self.search.min_size)?
            }
        };
        // A tool may return a text file that holds base64. Its last line break stays in the text,
        // so that the handle in it can be told from one that is passed on by itself.
        let is_text =
            key == "text" || (is_structured(path) && ["content", "result"].contains(&&*key));
        let last_break = ["\\r\\n", "\\n"]
            .into_iter()
            .find(|end| is_text && written.ends_with(end) && !written.contains("\\\\"));
        range.end -= last_break.map_or(0, str::len);
        let position = match (last_break, &stated) {
            (None, _) => Position::Whole,
            (Some(_), Some(_)) => Position::DataUrl,
            (Some(_), None) => Position::Elsewhere,
        };
        let header: String =
            unescaped(&root.text()[string.content_in(root).start..range.start]).collect();
        let surroundings = last_break.map(|_| Surroundings::of((&header, false), ("", false)));
        let place = Place::new(range, likeness, stated.unwrap_or(Label::NONE));
        Some(Place { position, surroundings, ..place })
    }

    /// The files in a string's text, which may be JSON itself. Reading it means copying it.
    fn inside(&mut self, string: Node, root: Node, nesting: usize) -> Result<Vec<Place>, Refusal> {
        let written = string.content();
        let may_be_json =
            nesting < MAX_NESTING && string.prefix(HEADER).trim_start().starts_with(['{', '[']);
        let document = self.search.document;
        let may_hold_file =
            || Size(written.len() as u64) >= self.search.min_size && inside::may_hold_file(written);
        let is_searched = match document {
            Some(_) => may_be_json && nesting == 0,
            None => may_be_json || may_hold_file(),
        };
        if !is_searched {
            return Ok(Vec::new());
        }
        let copied = if written.contains('\\') { written.len() } else { 0 };
        self.meter.allocate(copied)?;
        let text: Cow<str> = string.as_str().unwrap_or_default();
        let (mut places, offset) = match may_be_json.then(|| Node::parse(text.as_bytes())) {
            Some(Ok(json)) => {
                let mut places = self.scan(json, nesting + 1)?;
                places.retain(|it| {
                    document.is_none_or(|named| named.is_wrapper(&text, it.content(json)))
                });
                (places, json.range_in(Node::trusted(&text)).start)
            }
            _ if document.is_some() => (Vec::new(), 0),
            _ => (self.in_text(&text)?, 0),
        };
        let ranges: Vec<_> =
            places.iter().map(|it| offset + it.range.start..offset + it.range.end).collect();
        let mut to_root = range_mapper(string, root);
        for (nth, (place, range)) in places.iter_mut().zip(&ranges).enumerate() {
            // The files on either side will be handles when a model sees this one.
            let (previous, next) = (nth.checked_sub(1).map(|it| &ranges[it]), ranges.get(nth + 1));
            let before = &text[previous.map_or(0, |it| it.end)..range.start];
            let after = &text[range.end..next.map_or(text.len(), |it| it.start)];
            place.surroundings =
                Some(Surroundings::of((before, previous.is_some()), (after, next.is_some())));
            (place.position, place.range) =
                (position_of(range.clone(), &text), to_root(range.clone()));
            place.is_in_text = true;
        }
        self.meter.free(copied);
        Ok(places)
    }

    fn in_text(&mut self, text: &str) -> Result<Vec<Place>, Refusal> {
        let mut places = Vec::new();
        for place in inside::files_in(text, self.search.min_size) {
            self.meter.consume(place.range.len())?;
            places.extend(self.admit(Place { is_in_text: true, ..place })?);
        }
        Ok(places)
    }

    /// Counts a place, or drops it if it is over the limit and may stay in the document.
    fn admit(&mut self, place: Place) -> Result<Option<Place>, Refusal> {
        self.guessed += usize::from(!place.is_recognised);
        self.in_text += usize::from(place.is_recognised && place.is_in_text);
        let is_surplus = match place.is_recognised {
            false => self.guessed - 1 > self.search.max_files,
            true => place.is_in_text && self.in_text > self.search.max_files.saturating_mul(COPIES),
        };
        if is_surplus { Ok(None) } else { self.meter.count_edit().map(|()| Some(place)) }
    }

    fn is_too_long(&self, string: Node, path: &[Step], files: &[Place]) -> bool {
        let Some(limit) = self.search.max_text.map(|limit| limit.max(SHORTEST_LIMIT)) else {
            return false;
        };
        let is_text = match is_structured(path) {
            true => self.search.shortens_structured,
            false => path.last().is_some_and(|key| key.is("text") || key.is("message")),
        };
        let recognised = files.iter().filter(|place| place.is_recognised || files.len() == 1);
        let size = string.pieces().map(|piece| piece.len()).sum::<usize>();
        is_text
            && Size(size.saturating_sub(recognised.map(|place| place.range.len()).sum()) as u64)
                > limit
    }

    /// A server may give a JSON document as a structure, and not as a text.
    fn is_in_parsed_document(&self, path: &[Step]) -> bool {
        let depth = path.iter().skip_while(|step| !step.is("structuredContent")).count();
        self.search.document.is_some_and(Document::is_json) && depth > WRAPPER_DEPTH
    }

    /// What the protocol says a client must hand back, display or act on exactly as it came.
    fn is_spared(&self, path: &[Step]) -> bool {
        let is_envelope =
            |step: &&Step| matches!(step, Step::Item) || step.is("result") || step.is("params");
        let is_for_client =
            |step: &Step| ["requestState", "inputRequests", "id"].iter().any(|name| step.is(name));
        let mut protocol = path.iter().take_while(|step| !step.is("structuredContent"));
        self.search.spares_client_data
            && (path.iter().find(|step| !is_envelope(step)).is_some_and(is_for_client)
                || protocol.any(|step| step.is("_meta") || step.is("icons"))
                || (self.search.is_for_app && is_structured(path)))
    }
}

fn typed_place(
    Typed { string, label, filename, block }: Typed,
    root: Node,
    is_protocol: bool,
) -> Option<Place> {
    let (range, _) = after_header(string, root)?;
    let is_stated = is_protocol || label.is_some();
    let place = Place::new(range, Likeness::Recognised, label.unwrap_or(Label::NONE));
    let content = place.content(root);
    // In a server's own data, these names may be a coincidence: git has blobs too.
    let is_signed =
        || content.blocks().next().is_some_and(|it| it.is_ok_and(|it| has_signature(&it)));
    let is_file =
        || !string.text().contains(' ') && (is_stated || is_signed()) && content.is_valid();
    (block.is_some() || is_file()).then_some(Place { block, filename, ..place })
}

/// Where a string's base64 would be, and the label if it is a data URL. `None` for a handle.
fn after_header(string: Node, root: Node) -> Option<(Range<usize>, Option<Label>)> {
    let start = string.prefix(HEADER);
    let header = DataUrlHeader::parse_base64(&start);
    let skip = header.as_ref().map_or(0, |header| header.text.len());
    let range = range_mapper(string, root)(skip..skip).start..string.content_in(root).end;
    let label = header.map(|header| Label::parse(header.stated_type()));
    alone_in(&start).is_none().then_some((range, label))
}

fn is_app(object: Node) -> bool {
    let uri = object.get("resource").unwrap_or(object).get("uri");
    uri.is_some_and(|uri| uri.prefix(5) == "ui://")
}

/// `ranges` are in order, and do not overlap.
pub fn is_within(ranges: &[Range<usize>], at: usize) -> bool {
    ranges
        .get(ranges.partition_point(|range| range.end <= at))
        .is_some_and(|range| range.contains(&at))
}

fn is_structured(path: &[Step]) -> bool {
    path.iter().any(|step| step.is("structuredContent"))
}

/// A string is not worth a handle unless it is longer than one.
const SHORTEST: usize = 39;
const HEADER: usize = 256;
/// As of `structuredContent.file.data`.
const WRAPPER_DEPTH: usize = 3;
const MAX_NESTING: usize = 3;
/// A result often holds each file in its text and again in `structuredContent`.
const COPIES: usize = 2;
