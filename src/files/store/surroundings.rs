//! The characters on both sides of a place in a text, by which that place is known again.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::FileId;
use crate::json::is_symbol;

/// Each side is read outwards, and without its blanks, since a model may indent a text anew.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Surroundings {
    before: String,
    after: String,
}

impl Surroundings {
    pub fn of(range: Range<usize>, text: &str) -> Self {
        Self {
            before: side(text[..range.start].chars().rev()),
            after: side(text[range.end..].chars()),
        }
    }

    /// A side may be shorter or longer, as when an edit quotes a piece of the text or adds to its
    /// end. Then what agrees has to be more than any sentence could have by chance.
    pub fn matches(&self, other: &Self) -> bool {
        let common = |ours: &str, theirs: &str| {
            (ours.starts_with(theirs) || theirs.starts_with(ours))
                .then(|| ours.chars().zip(theirs.chars()).count())
        };
        let sides = common(&self.before, &other.before).zip(common(&self.after, &other.after));
        self == other || sides.is_some_and(|(before, after)| before + after >= ENOUGH)
    }
}

/// It ends at the next file or handle, which differs between the text and what a model sees of it.
fn side(outwards: impl Iterator<Item = char>) -> String {
    let near: String = outwards.take(REACH).collect();
    let mut words = near.as_bytes().windows(FileId::HANDLE_LEN);
    let end = words.position(|word| word.iter().all(|&byte| is_symbol(byte)));
    near[..end.unwrap_or(near.len())].chars().filter(|c| !c.is_whitespace()).take(KEPT).collect()
}

const REACH: usize = 200;
const KEPT: usize = 16;
const ENOUGH: usize = 8;
