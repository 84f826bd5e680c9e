//! Finds base64 inside a longer text: Markdown, MIME, JSON Lines, or an error that quotes a call.

use std::ops::Range;

use super::Place;
use super::likeness::{self, LONGER_THAN_ANY_TOKEN, Likeness};
use super::position::{end_of, ends_data_url_header, position_of};
use super::written::{Written, character};
use crate::files::store::Position;
use crate::json::{DataUrlHeader, is_symbol};
use crate::policy::{Label, Size};

#[derive(Clone, Copy, Default)]
struct Line {
    start: usize,
    end: usize,
    /// In symbols, with any padding.
    width: usize,
    is_padded: bool,
}

/// Lines of base64 of one width, and the shorter line after them. That last line may be the end of
/// the base64, or the next word of the text.
struct Paragraph {
    full: Range<usize>,
    symbols: usize,
    last: Option<Line>,
}

/// Whether a string, still escaped, is worth unescaping to look inside.
pub fn may_hold_file(written: &str) -> bool {
    let mut words = written.as_bytes().split(|&byte| !is_symbol(byte) && byte != b'\\');
    words.any(|word| word.len() >= LONG_WORD)
}

/// In order. The time it takes is linear in the text.
pub fn files_in(text: &str, min_size: Size) -> impl Iterator<Item = Place> {
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let (first, length) = character(&text.as_bytes()[at..])?;
            if !is_symbol(first) {
                at += length;
                continue;
            }
            let Paragraph { full, symbols, last } = Paragraph::read(text, at);
            at = full.end;
            let with_last = last.map(|last| (full.start..last.end, symbols + last.width));
            let found = with_last
                .into_iter()
                .chain([(full, symbols)])
                .filter(|&(_, symbols)| symbols as u64 >= min_size.0.max(LONG_WORD as u64))
                .find_map(|(range, _)| judge(range, text, min_size));
            if let Some(found) = found {
                at = found.range.end;
                return Some(found);
            }
        }
    })
}

fn judge(range: Range<usize>, text: &str, min_size: Size) -> Option<Place> {
    let (content, before) = (Written(&text[range.clone()]), end_of(&text[..range.start], HEADERS));
    let position = position_of(range.clone(), text);
    let stated = if position == Position::DataUrl {
        Some(data_url_label(before))
    } else {
        mime_label(before)
    };
    let key = before.trim_end_matches(['"', '\\', ':', '=', ' ', '\'']);
    let likeness = likeness::judge(content, stated.is_some(), key, min_size)?;
    // Keys, certificates and signed URLs hold base64 too, but not this much.
    let is_file = likeness == Likeness::Recognised
        || matches!(position, Position::JsonString { .. })
        || range.len() >= LONGER_THAN_ANY_TOKEN;
    is_file.then(|| Place::new(range, likeness, stated.unwrap_or(Label::NONE)))
}

fn data_url_label(before: &str) -> Label {
    let header = before.rfind("data:").and_then(|at| DataUrlHeader::parse_base64(&before[at..]));
    Label::parse(&header.map(|header| header.stated_type().replace('\\', "")).unwrap_or_default())
}

/// If `before` ends with the headers of a MIME part in base64 (RFC 2045).
fn mime_label(before: &str) -> Option<Label> {
    let before = before.to_ascii_lowercase().replace('\r', "");
    let headers = before.strip_suffix("\n\n")?.rsplit("\n\n").next()?;
    let value = |name: &str| headers.lines().find_map(|line| line.strip_prefix(name));
    value("content-transfer-encoding:").filter(|encoding| encoding.trim() == "base64")?;
    Some(Label::parse(value("content-type:").unwrap_or_default()))
}

impl Paragraph {
    fn read(text: &str, start: usize) -> Self {
        let (first, before) = (Line::read(text.as_bytes(), start), &text[..start]);
        // If a data URL's header was wrapped with the base64, the first line is shorter than the
        // rest.
        let mut width = (!ends_data_url_header(before)).then_some(first.width);
        let mut paragraph = Self { full: start..first.end, symbols: first.width, last: None };
        let mut line = first;
        while !(line.is_padded && paragraph.symbols.is_multiple_of(4))
            && let Some(next) = Line::after(line, text.as_bytes())
        {
            let width = *width.get_or_insert(first.width.max(next.width));
            if next.width != width {
                let is_wrapped = line.start != start || width <= WIDEST_LINE || next.is_padded;
                paragraph.last = (next.width < width && is_wrapped).then_some(next);
                break;
            }
            (paragraph.full.end, line) = (next.end, next);
            paragraph.symbols += next.width;
        }
        paragraph
    }
}

impl Line {
    fn read(text: &[u8], start: usize) -> Self {
        let mut line = Self { start, end: start, ..Self::default() };
        while let Some((byte, length)) = character(&text[line.end..])
            && (byte == b'=' || (is_symbol(byte) && !line.is_padded))
        {
            line.is_padded = byte == b'=';
            line.width += 1;
            line.end += length;
        }
        line
    }

    /// The line after one line break and any indentation.
    fn after(line: Self, text: &[u8]) -> Option<Self> {
        let (mut at, mut breaks) = (line.end, 0);
        while let Some((byte @ (b'\r' | b'\n' | b' ' | b'\t'), length)) = character(&text[at..]) {
            breaks += usize::from(byte == b'\n');
            at += length;
        }
        (breaks == 1).then(|| Self::read(text, at)).filter(|next| next.width > 0)
    }
}

/// Longer than any word of prose.
const LONG_WORD: usize = 42;
/// Base64 on a longer line was not wrapped.
const WIDEST_LINE: usize = 1000;
const HEADERS: usize = 1024;
