//! Decides what a handle becomes.

use super::reference::{Standing, Suffix};
use super::wanted::Wanted;
use super::{Reference, Written};
use crate::files::store::{FileId, Position, Record, Spelling};
use crate::json::escape;
use crate::refusal::{Code, Refusal};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// The handle stays.
    Mention,
    /// The very characters that it replaced: a stored text, or else standard base64.
    Original(Option<FileId>),
    Base64,
    DataUrl,
    Text(FileId, TextForm),
    Path,
    Link,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TextForm {
    /// The bytes to leave off its start and its end.
    head: usize,
    tail: usize,
    /// Whether to undo the escapes of the place where it came from.
    is_moved: bool,
    /// How many JSON strings inside the argument it goes into.
    depth: u32,
}

impl Form {
    /// `docs/handles.md` has this as a table.
    pub fn of(reference: &Reference, record: &Record) -> Result<Self, Refusal> {
        use Standing::{Argument, DataUrl, Gap, JsonString, Prose, Unclear};

        let Reference { suffix, standing, .. } = *reference;
        let depth = if let JsonString { depth } | Gap { depth } = standing { depth } else { 0 };
        let text = TextForm { depth, ..TextForm::default() };
        let may_be_text = record.media_type.is_text() || record.media_type.is_generic();
        match (suffix, standing, &record.spelling) {
            (.., Some(spelling)) if reference.is_where_it_was(spelling) => {
                Ok(Self::Original(spelling.original()))
            }
            (Some(Suffix::Base64), ..) | (None, DataUrl | Argument(Wanted::Base64), _) => {
                Ok(Self::Base64)
            }
            (Some(Suffix::Path), ..) | (None, Argument(Wanted::Path), _) => Ok(Self::Path),
            (Some(Suffix::Url), ..) => Ok(Self::Link),
            (None, Argument(Wanted::Url), _) => Ok(Self::DataUrl),
            (Some(Suffix::Text), Argument(_) | JsonString { .. }, _)
            | (None, Argument(Wanted::Text), _) => {
                may_be_text.then_some(Self::Text(record.id, text)).ok_or_else(|| not_text(record))
            }
            (Some(Suffix::Text), ..) => Err(refuse(
                "#text is inside a longer string, where the text's own quotes could break out",
                "Make the handle and #text a whole argument or JSON string, or use #base64 or #path.",
            )),
            (None, Gap { .. }, &Some(Spelling::Text { head, tail })) => {
                Ok(Self::Text(record.id, TextForm { head, tail, ..text }))
            }
            (None, Argument(_) | JsonString { .. }, Some(Spelling::Text { .. })) => {
                Ok(Self::Text(record.id, text))
            }
            (None, Argument(Wanted::UnsaidBesidePath), _) => Err(refuse(
                "the tool does not say whether it wants this file as text or as base64",
                format!("{CHOOSE} {TO_DISK}"),
            )),
            (
                None,
                Argument(Wanted::Unsaid) | JsonString { .. },
                &Some(Spelling::Base64 { is_recognised: false, original: Some(token), .. }),
            ) => Ok(Self::Text(token, TextForm { is_moved: true, ..text })),
            (None, Argument(Wanted::Unsaid) | JsonString { .. }, _) => Ok(Self::Base64),
            (None, Unclear | Gap { .. }, _) => Err(refuse(
                "a handle is in quotes or inside a word, where it could be meant as its file or not",
                format!("{CHOOSE} To mention it, put it in a sentence, with no quotes."),
            )),
            (None, Prose, _) => Ok(Self::Mention),
        }
    }
}

impl Reference {
    fn is_where_it_was(&self, spelling: &Spelling) -> bool {
        let (Spelling::Base64 { position, places, .. }, Some(here)) =
            (spelling, &self.surroundings)
        else {
            return false;
        };
        match places {
            // What looks like a suffix may have been there all along, as a URL's fragment.
            Some(places) if self.suffix.is_some() => places.contains(here),
            Some(places) => places.iter().any(|place| place.matches(here)),
            // A record that lists no places is matched by the kind of place alone.
            None => {
                let kind = match self.standing {
                    Standing::DataUrl => Position::DataUrl,
                    Standing::JsonString { depth } => Position::JsonString { depth },
                    _ => Position::Elsewhere,
                };
                self.suffix.is_none() && *position == kind
            }
        }
    }
}

impl TextForm {
    /// The stored characters as the document has to write them. `check` sees each size on the way.
    pub fn write<E>(
        self,
        stored: &str,
        mut check: impl FnMut(usize) -> Result<(), E>,
    ) -> Result<String, E> {
        let kept = stored.get(self.head..stored.len().saturating_sub(self.tail));
        let mut text = std::borrow::Cow::from(kept.unwrap_or_default());
        if self.is_moved {
            text = Written(&text)
                .unescaped()
                .map(|run| String::from_utf8_lossy(&run).into_owned())
                .collect();
        }
        for _ in 0..=self.depth {
            check(text.len() + text.bytes().map(escape_cost).sum::<usize>())?;
            text = escape(&text).into();
        }
        Ok(text.into_owned())
    }
}

pub fn not_text(record: &Record) -> Refusal {
    refuse(
        format!("text is wanted here, and the file ({}) is not text in UTF-8", record.media_type),
        format!("If the tool decodes base64, add #base64 to the handle. {TO_DISK}"),
    )
}

/// A model reads this refusal, so the hint is one that a model can follow.
fn refuse(message: impl Into<String>, hint: impl Into<String>) -> Refusal {
    Refusal::new(Code::InvalidRequest, message).hint(hint)
}

/// At most this much is added by escaping a byte.
fn escape_cost(byte: u8) -> usize {
    match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 1,
        ..b' ' => 5,
        _ => 0,
    }
}

const CHOOSE: &str = "Add #base64, #text, #path or #url to the handle, to say what the tool gets.";
const TO_DISK: &str = "To put a binary file on disk, use save_handle, or add #path to the handle \
    and give it to a tool that moves or copies files.";
