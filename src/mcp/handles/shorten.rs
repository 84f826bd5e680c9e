//! What is left of a long text: its start, its end, and a note with its size and its handle.

use std::ops::Range;

use super::position::end_of;
use crate::files::store::Spelling;
use crate::policy::Size;

/// The lowest `max_text` that takes effect, since the note that replaces a text has to be shorter
/// than the text.
pub const SHORTEST_LIMIT: Size = Size(512);

pub struct Shortened<'a> {
    text: &'a str,
    head: &'a str,
    tail: &'a str,
}

impl<'a> Shortened<'a> {
    /// `text` is longer than `max_text`.
    pub fn new(text: &'a str, max_text: Size) -> Self {
        let shown = (max_text.max(SHORTEST_LIMIT).0 as usize / 2).min(MOST_SHOWN);
        Self {
            text,
            head: &text[..text.floor_char_boundary(shown * 2 / 3)],
            tail: end_of(text, shown / 3),
        }
    }

    pub fn spelling(&self) -> Spelling {
        Spelling::Text { head: self.head.len(), tail: self.tail.len() }
    }

    pub fn with_handle(&self, handle: &str) -> String {
        let Self { text, head, tail } = self;
        format!("{head}\n{OPENING}{}{BEFORE_HANDLE}{handle}{CLOSING}\n{tail}", text.len())
    }
}

/// The depth and range of the note, if the handle at `range` is in one. The line breaks around it
/// show whether the text has been put into JSON since, or given other line ends.
pub fn gap_around(range: Range<usize>, text: &str) -> Option<(u32, Range<usize>)> {
    let before = text[..range.start].strip_suffix(BEFORE_HANDLE)?;
    let before = before.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix(OPENING)?;
    let after = text[range.end..].strip_prefix(CLOSING)?;
    let escape = &after[..after.bytes().take(64).take_while(|byte| *byte == b'\\').count()];
    let depth = escape.len().checked_ilog2().map_or(0, |power| power + 1);
    let escaped = [(format!("{escape}r{escape}n"), depth), (format!("{escape}n"), depth)];
    let breaks = [("\r\n".to_owned(), 0), ("\n".to_owned(), 0)].into_iter();
    let mut breaks = breaks.chain(escaped.into_iter().filter(|_| depth > 0));
    let (line_break, depth) =
        breaks.find(|(it, _)| after.starts_with(it)).unwrap_or(("\n".into(), 0));
    let start = before.strip_suffix(&line_break).unwrap_or(before).len();
    let end = text.len() - after.strip_prefix(&line_break).unwrap_or(after).len();
    Some((depth, start..end))
}

/// For a handle that stands in no whole note: whether part of one is left.
pub fn is_in_damaged_note(range: Range<usize>, text: &str) -> bool {
    let before = end_of(&text[..range.start], 2 * (OPENING.len() + BEFORE_HANDLE.len()));
    before.contains(OPENING) && !before.contains(CLOSING) || before.ends_with(BEFORE_HANDLE)
}

const OPENING: &str = "[... fetchgate left out the middle of these ";
const BEFORE_HANDLE: &str =
    " bytes. To give a tool the whole text, pass this handle in its place: ";
const CLOSING: &str = " ...]";
const MOST_SHOWN: usize = 1200;
