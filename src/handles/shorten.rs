//! What is left of a long text: its start, its end, and a note with its size and its handle.

use std::ops::Range;

use super::position::end_of;
use crate::policy::Size;
use crate::store::Spelling;

/// A lower `max_text` acts as this, since what replaces a text has to be shorter.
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
        format!("{head}{OPENING}{}{BEFORE_HANDLE}{handle}{CLOSING}{tail}", text.len())
    }
}

/// The whole note, if the handle at `range` stands in one.
pub fn gap_around(range: Range<usize>, text: &str) -> Option<Range<usize>> {
    let before = text[..range.start].strip_suffix(BEFORE_HANDLE)?;
    let before = before.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix(OPENING)?;
    text[range.end..].starts_with(CLOSING).then(|| before.len()..range.end + CLOSING.len())
}

const OPENING: &str = "\n[... fetchgate left out the middle of these ";
const BEFORE_HANDLE: &str =
    " bytes. To give a tool the whole text, pass this handle in its place: ";
const CLOSING: &str = " ...]\n";
const MOST_SHOWN: usize = 1200;
