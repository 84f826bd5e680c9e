//! The characters on both sides of a place in a text, by which that place is known again.

use serde::{Deserialize, Serialize};

use super::FileId;
use crate::json::is_symbol;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Surroundings {
    before: Side,
    after: Side,
}

/// Read outwards, and without its blanks, since a model may indent a text anew.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Side {
    text: String,
    /// It starts on another line, or there is none.
    is_apart: bool,
    /// It ends at another file or handle, which differs between a text and what a model sees of it.
    meets_file: bool,
}

impl Surroundings {
    /// Each of `before` and `after` is a text, and whether another file lies beyond it.
    pub fn of(before: (&str, bool), after: (&str, bool)) -> Self {
        Self {
            before: Side::read(before.0.chars().rev(), before.1),
            after: Side::read(after.0.chars(), after.1),
        }
    }

    /// A side of `other` may be shorter or longer, as when an edit quotes a piece of the text or adds
    /// a line. Then what agrees has to be more than a sentence could have by chance.
    pub fn matches(&self, other: &Self) -> bool {
        let sides = self.before.agreement(&other.before).zip(self.after.agreement(&other.after));
        self == other || sides.is_some_and(|(before, after)| before + after >= ENOUGH)
    }
}

impl Side {
    fn read(outwards: impl Iterator<Item = char>, has_file_beyond: bool) -> Self {
        let near: String = outwards.take(REACH).collect();
        let mut words = near.as_bytes().windows(FileId::HANDLE_LEN);
        let file = words.position(|word| word.iter().all(|&byte| is_symbol(byte)));
        let near = &near[..file.unwrap_or(near.len())];
        let text: String = near.chars().filter(|c| !c.is_whitespace()).take(KEPT).collect();
        let blanks = &near[..near.len() - near.trim_start().len()];
        let meets_file = (file.is_some() || has_file_beyond) && text.chars().count() < KEPT;
        Self { is_apart: text.is_empty() || blanks.contains('\n'), text, meets_file }
    }

    /// In how many characters `other` agrees with it. `None` if they differ.
    fn agreement(&self, other: &Self) -> Option<usize> {
        let (ours, theirs) = (&self.text, &other.text);
        let agrees = match ours.is_empty() {
            true => other.is_apart,
            false => !theirs.is_empty() && (ours.starts_with(theirs) || theirs.starts_with(ours)),
        };
        agrees.then(|| ours.chars().zip(theirs.chars()).count())
    }
}

const REACH: usize = 200;
const KEPT: usize = 16;
const ENOUGH: usize = 8;
