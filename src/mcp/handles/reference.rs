//! Finds the handles in a JSON document, and says where each stands.

use std::ops::Range;

use super::expand::unknown_handle;
use super::nested::range_mapper;
use super::position::ends_data_url_header;
use super::shorten::{gap_around, is_in_damaged_note};
use super::wanted::{self, Wanted};
use crate::budget::Meter;
use crate::files::store::{FileId, Sighting, Surroundings};
use crate::json::{DataUrlHeader, Node};
use crate::refusal::{Code, Refusal};

pub struct Reference {
    pub id: FileId,
    pub suffix: Option<Suffix>,
    pub standing: Standing,
    /// `None` if the string has nothing else, or only a data URL's header.
    pub surroundings: Option<Surroundings>,
    /// Of the handle itself, as the document writes it.
    pub handle: Range<usize>,
    /// With what goes when it is replaced: its suffix, the blanks around an argument, or its note.
    pub range: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Suffix {
    Base64,
    Text,
    Path,
    Url,
}

/// A `depth` counts the JSON strings around it, inside the argument.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Argument(Wanted),
    DataUrl,
    JsonString {
        depth: u32,
    },
    /// In the note that stands for the middle of a long text.
    Gap {
        depth: u32,
    },
    /// In quotes, or in a string that is a single word such as a path. A file may be meant.
    Unclear,
    Prose,
}

/// It also takes JSON as it is written, since no encoder escapes a letter.
pub fn may_hold_handle(text: &str) -> bool {
    Sighting::all_in(text).next().is_some()
}

/// The handle that is all of `text`, but for a data URL's header, a suffix and blanks.
pub fn alone_in(text: &str) -> Option<FileId> {
    let header = DataUrlHeader::parse_base64(Some(text).filter(|text| text.len() <= LONGEST)?);
    let written = text[header.map_or(0, |header| header.text.len())..].trim();
    let (handle, rest) = written.split_at_checked(FileId::HANDLE_LEN)?;
    FileId::from_handle(handle).filter(|_| Suffix::at(rest).map_or(0, |it| it.1) == rest.len())
}

impl Reference {
    /// In order. `tool` is the definition of the tool whose arguments `root` is.
    pub fn all_in(root: Node, tool: Option<Node>, meter: &mut Meter) -> Result<Vec<Self>, Refusal> {
        let mut references: Vec<Self> = Vec::new();
        // Each argument of which nothing is said, and where it starts. The walk reaches an object
        // after all that is in it.
        let mut unsaid: Vec<(usize, usize)> = Vec::new();
        root.try_walk(&mut |path, node| {
            let is_inside = |&(_, at): &(usize, usize)| at > node.range_in(root).start;
            if unsaid.last().is_some_and(is_inside) && wanted::has_path(node) {
                while let Some((index, _)) = unsaid.pop_if(|last| is_inside(last)) {
                    references[index].standing = Standing::Argument(Wanted::UnsaidBesidePath);
                }
            }
            if may_hold_handle(node.content()) {
                meter.allocate(node.text().len())?;
                let (text, mut to_root) =
                    (node.as_str().unwrap_or_default(), range_mapper(node, root));
                for found in Self::in_text(&text, || Wanted::at(path, tool), meter)? {
                    if found.standing == Standing::Argument(Wanted::Unsaid) {
                        unsaid.push((references.len(), node.range_in(root).start));
                    }
                    let before = to_root(found.range.start..found.handle.start);
                    let after = to_root(found.handle.end..found.range.end);
                    let (handle, range) = (before.end..after.start, before.start..after.end);
                    references.push(Self { handle, range, ..found });
                }
                meter.free(node.text().len());
            }
            meter.consume(node.text().len())
        })?;
        Ok(references)
    }

    fn in_text(
        text: &str,
        wanted: impl Fn() -> Wanted,
        meter: &mut Meter,
    ) -> Result<Vec<Self>, Refusal> {
        let (in_json, is_alone) = (alone_in_json(text, 1, meter)?, alone_in(text).is_some());
        let mut references: Vec<Self> = Vec::new();
        for Sighting { range: handle, id } in Sighting::all_in(text) {
            let id = id.ok_or_else(|| unknown_handle(&text[handle.clone()]))?;
            let suffix = Suffix::at(&text[handle.end..]);
            let written = handle.start..handle.end + suffix.map_or(0, |(_, length)| length);
            let before = &text[..written.start];
            let (standing, range) = if is_alone {
                match DataUrlHeader::parse_base64(before) {
                    None => (Standing::Argument(wanted()), 0..text.len()),
                    Some(header) if header.stated_type().is_empty() && suffix.is_none() => {
                        (Standing::Argument(Wanted::Url), 0..text.len())
                    }
                    Some(header) => (Standing::DataUrl, header.text.len()..text.len()),
                }
            } else if let Some((depth, gap)) = gap_around(written.clone(), text) {
                (Standing::Gap { depth }, gap)
            } else if is_in_damaged_note(written.clone(), text) {
                return Err(damaged_note());
            } else if let Ok(at) = in_json.binary_search_by_key(&written.start, |&(at, _)| at) {
                (Standing::JsonString { depth: in_json[at].1 }, written.clone())
            } else {
                (Standing::in_text(written.clone(), text), written.clone())
            };
            let suffix = suffix.map(|(suffix, _)| suffix);
            if standing == Standing::Prose && suffix.is_none() && id.has_checksum() {
                continue;
            }
            meter.count_edit()?;
            // Two notes may share the line break between them.
            let range =
                range.start.max(references.last().map_or(0, |last| last.range.end))..range.end;
            let surroundings = (!is_alone || text.trim() != text)
                .then(|| Surroundings::of((before, false), (&text[handle.end..], false)));
            references.push(Self { id, suffix, standing, surroundings, handle, range });
        }
        Ok(references)
    }
}

impl Suffix {
    /// The one that `text` starts with, and its length.
    fn at(text: &str) -> Option<(Self, usize)> {
        let name = text.strip_prefix('#')?.split(|c: char| !c.is_ascii_alphanumeric()).next()?;
        let all = [
            ("base64", Self::Base64),
            ("text", Self::Text),
            ("path", Self::Path),
            ("url", Self::Url),
        ];
        let (_, suffix) = all.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?;
        Some((suffix, 1 + name.len()))
    }
}

impl Standing {
    fn in_text(written: Range<usize>, text: &str) -> Self {
        let (before, after) = (&text[..written.start], &text[written.end..]);
        let is_quoted =
            before.ends_with(QUOTES) && after.trim_start_matches('\\').starts_with(QUOTES);
        // Some scripts have no blanks between their words.
        let is_word = text.len() <= LONGEST
            && (text.trim().bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
                || before.chars().chain(after.chars()).count() == 1);
        match ends_data_url_header(before) {
            true => Self::DataUrl,
            false if is_quoted || is_word => Self::Unclear,
            false => Self::Prose,
        }
    }
}

/// If `text` is JSON or JSON Lines: where a handle is a whole string of it, or of JSON in one of
/// its strings, and at what depth. In order.
fn alone_in_json(text: &str, depth: u32, meter: &mut Meter) -> Result<Vec<(usize, u32)>, Refusal> {
    let parse = |json| {
        Some(json)
            .filter(|json: &&str| json.trim_start().starts_with(['{', '[']))
            .and_then(|json| Node::parse(json.as_bytes()).ok())
    };
    let (whole, mut found) = (parse(text), Vec::new());
    let lines = text.lines().take_while(|_| whole.is_none()).filter_map(parse);
    for document in whole.into_iter().chain(lines) {
        document.try_walk(&mut |_, string| {
            if may_hold_handle(string.content()) {
                meter.allocate(string.text().len())?;
                let inner = string.as_str().unwrap_or_default();
                let inside = match alone_in(&inner) {
                    Some(_) => vec![(0, depth)],
                    None if depth < MAX_DEPTH => alone_in_json(&inner, depth + 1, meter)?,
                    None => Vec::new(),
                };
                let mut to_text = range_mapper(string, Node::trusted(text));
                found.extend(inside.into_iter().map(|(at, depth)| (to_text(at..at).start, depth)));
                meter.free(string.text().len());
            }
            meter.consume(string.text().len())
        })?;
    }
    Ok(found)
}

fn damaged_note() -> Refusal {
    let message = "the note that stands for the middle of a long text was changed, so the middle would be lost";
    Refusal::new(Code::InvalidRequest, message)
        .hint("Keep the note exactly as it was given, or remove all of it.")
}

const LONGEST: usize = 1024;
const MAX_DEPTH: u32 = 4;
const QUOTES: [char; 7] = ['"', '\'', '`', '“', '”', '‘', '’'];
