//! Reads and edits JSON in place.
//!
//! A document is never turned into a tree. Values are slices of its text and edits are splices,
//! so what we do not touch passes byte for byte, and a 200 MiB string is never copied.

mod base64;
mod data_url;
mod edit;
mod keys;
mod scanner;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::convert::Infallible;
use std::ops::Range;

use memchr::{memchr, memchr2};
use serde::de::{DeserializeOwned, IgnoredAny};

pub use self::base64::{Base64, Decoder, Encoder, decode, decoded_size, is_symbol};
pub use self::data_url::{DataUrl, DataUrlHeader};
use crate::refusal::{Code, Refusal};
pub use edit::{Edit, Object, Spliced, escape, quote, removals, splice, splice_with, to_json};
pub use keys::{fold, is_like};
pub use scanner::{Level, Mark, Place, Places, Scanner};

/// The exact text of one valid JSON value.
#[derive(Clone, Copy, Debug)]
pub struct Node<'a>(&'a str);

/// One level of the way from the root to a value.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    Key(Node<'a>),
    Item,
}

impl<'a> Node<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Refusal> {
        let invalid = |why: String| {
            Refusal::new(Code::InvalidRequest, format!("the body is not JSON: {why}"))
        };
        let text = str::from_utf8(bytes).map_err(|_| invalid("it is not UTF-8".to_owned()))?;
        let text = text.trim_start_matches('\u{feff}');
        let value = text.trim_ascii();
        if value.starts_with(['{', '[']) && end_of_value(value.as_bytes(), 0).is_none() {
            return Err(invalid(format!("it is nested more than {MAX_DEPTH} deep")));
        }
        serde_json::from_str::<IgnoredAny>(text).map_err(|error| invalid(error.to_string()))?;
        Ok(Self(value))
    }

    /// For a copy of a node's own [`Self::text`].
    pub fn trusted(text: &'a str) -> Self {
        Self(text)
    }

    pub fn text(self) -> &'a str {
        self.0
    }

    /// Where this value lies in `whole`, which it was read from.
    pub fn range_in(self, whole: Node) -> Range<usize> {
        let start = self.0.as_ptr().addr() - whole.0.as_ptr().addr();
        start..start + self.0.len()
    }

    /// The value at a range that [`Self::range_in`] gave.
    pub fn at(self, range: Range<usize>) -> Self {
        Self(&self.0[range])
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    pub fn is_array(self) -> bool {
        self.0.starts_with('[')
    }

    pub fn is_string(self) -> bool {
        self.0.starts_with('"')
    }

    pub fn is_null(self) -> bool {
        self.0 == "null"
    }

    pub fn is_true(self) -> bool {
        self.0 == "true"
    }

    /// Each key, as a JSON string, and its value. Empty for anything but an object.
    pub fn entries(self) -> impl Iterator<Item = (Self, Self)> {
        let mut children = self.children('{');
        std::iter::from_fn(move || Some((children.next()?, children.next()?)))
    }

    /// The entries whose keys are short enough to be names that we know. Reading a longer key
    /// could mean copying most of the document.
    pub fn members(self) -> impl Iterator<Item = (Cow<'a, str>, Self)> {
        let short = self.entries().filter(|(key, _)| key.could_have_length(MAX_NAME));
        short.filter_map(|(key, value)| Some((key.as_str()?, value)))
    }

    /// Whether this is the string `text`. A much longer string is not read.
    pub fn is(self, text: &str) -> bool {
        self.could_have_length(text.len()) && self.as_str().is_some_and(|own| own == text)
    }

    /// An escape spends at most six characters on one byte.
    fn could_have_length(self, length: usize) -> bool {
        self.0.len() <= length * 6 + 2
    }

    /// Empty for anything but an array.
    pub fn items(self) -> impl Iterator<Item = Self> {
        self.children('[')
    }

    /// The last member of that name, as most parsers have it. `null` counts as absent.
    pub fn get(self, name: &str) -> Option<Self> {
        self.get_any(&[name])
    }

    pub fn get_any(self, names: &[&str]) -> Option<Self> {
        let is_named = |key: &Self| names.iter().any(|name| key.is(name));
        let named = self.entries().filter(|(key, value)| is_named(key) && !value.is_null());
        named.last().map(|(_, value)| value)
    }

    pub fn get_str(self, name: &str) -> Option<Cow<'a, str>> {
        self.get(name)?.as_str()
    }

    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let written = self.is_string().then(|| self.content())?;
        if !written.contains('\\') {
            return Some(written.into());
        }
        let mut text = String::with_capacity(written.len());
        text.extend(unescaped(written));
        Some(text.into())
    }

    /// What stands between a string's quotes, as it is written. Empty for anything but a string.
    pub fn content(self) -> &'a str {
        let inside = self.0.strip_prefix('"').unwrap_or_default();
        inside.strip_suffix('"').unwrap_or(inside)
    }

    /// Where a string's [`Self::content`] lies in `whole`.
    pub fn content_in(self, whole: Node) -> Range<usize> {
        let Range { start, end } = self.range_in(whole);
        start + 1..end - 1
    }

    /// The value that a JSON Pointer names (RFC 6901).
    pub fn pointer(self, pointer: &str) -> Option<Self> {
        let mut steps = pointer.split('/');
        steps.next().filter(|start| start.is_empty())?;
        steps.try_fold(self, |node, step| match node.is_array() {
            true => node.items().nth(step.parse().ok()?),
            false => {
                let name = step.replace("~1", "/").replace("~0", "~");
                node.entries().filter(|(key, _)| key.is(&name)).last().map(|(_, value)| value)
            }
        })
    }

    /// Up to `limit` bytes from the start of a string, without reading the rest.
    pub fn prefix(self, limit: usize) -> String {
        let start =
            Self(&self.0[..self.0.floor_char_boundary(limit.saturating_mul(6).saturating_add(2))]);
        let mut text: String = start.pieces().collect();
        text.truncate(text.floor_char_boundary(limit));
        text
    }

    /// A string's content, unescaped, in runs. Empty for anything but a string.
    pub fn pieces(self) -> impl Iterator<Item = Cow<'a, str>> {
        unescaped(self.content())
    }

    /// Visits every value with its path, children before their parent, in one pass over the text.
    pub fn walk(self, visit: &mut impl FnMut(&[Step<'a>], Self)) {
        let Ok(()) = self.try_walk(&mut |path, node| {
            visit(path, node);
            Ok::<_, Infallible>(())
        });
    }

    /// The same, until `visit` fails.
    pub fn try_walk<E>(
        self,
        visit: &mut impl FnMut(&[Step<'a>], Self) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut failure = None;
        self.walk_from(0, &mut Vec::new(), &mut |path, node| {
            visit(path, node).map_err(|error| failure = Some(error)).ok()
        });
        failure.map_or(Ok(()), Err)
    }

    fn walk_from(
        self,
        start: usize,
        path: &mut Vec<Step<'a>>,
        visit: &mut impl FnMut(&[Step<'a>], Self) -> Option<()>,
    ) -> Option<usize> {
        let bytes = self.0.as_bytes();
        let end = match bytes.get(start)? {
            open @ (b'{' | b'[') => {
                let mut at = next_token(bytes, start + 1);
                while !matches!(bytes.get(at)?, b'}' | b']') {
                    if *open == b'{' {
                        let end = end_of_value(bytes, at)?;
                        path.push(Step::Key(self.at(at..end)));
                        at = next_token(bytes, end);
                    } else {
                        path.push(Step::Item);
                    }
                    at = next_token(bytes, self.walk_from(at, path, visit)?);
                    path.pop();
                }
                at + 1
            }
            _ => end_of_value(bytes, start)?,
        };
        visit(path, self.at(start..end))?;
        Some(end)
    }

    /// An array's items, or an object's keys and values in turn.
    fn children(self, open: char) -> impl Iterator<Item = Self> {
        let inside = self.0.strip_prefix(open).map_or("", |rest| &rest[..rest.len() - 1]);
        let mut at = 0;
        std::iter::from_fn(move || {
            let start = next_token(inside.as_bytes(), at);
            at = end_of_value(inside.as_bytes(), start)?;
            Some(Self(&inside[start..at]))
        })
    }
}

impl Step<'_> {
    pub fn is(&self, name: &str) -> bool {
        matches!(self, Self::Key(key) if key.is(name))
    }
}

/// Some or all of a string's content, unescaped, in runs.
pub fn unescaped(mut rest: &str) -> impl Iterator<Item = Cow<'_, str>> {
    std::iter::from_fn(move || {
        let (piece, length) = match rest.as_bytes() {
            [] => return None,
            [b'\\', ..] => unescape(rest)?,
            bytes => {
                let length = memchr(b'\\', bytes).unwrap_or(bytes.len());
                (Cow::Borrowed(&rest[..length]), length)
            }
        };
        rest = rest.get(length..)?;
        Some(piece)
    })
}

/// A small request of our own design, as a typed value.
pub fn read_as<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    let invalid = |error| {
        Refusal::new(
            Code::InvalidRequest,
            format!("the body is not what this route takes: {error}"),
        )
    };
    serde_json::from_str(Node::parse(body)?.text()).map_err(invalid)
}

fn next_token(bytes: &[u8], from: usize) -> usize {
    let is_filler = |byte: &&u8| byte.is_ascii_whitespace() || matches!(byte, b',' | b':');
    from + bytes.iter().skip(from).take_while(is_filler).count()
}

/// `None` past the end, or past [`MAX_DEPTH`]. Text that is not JSON gives some position.
fn end_of_value(bytes: &[u8], start: usize) -> Option<usize> {
    if !matches!(bytes.get(start)?, b'"' | b'{' | b'[') {
        let is_scalar =
            |byte: &&u8| !byte.is_ascii_whitespace() && !matches!(byte, b',' | b'}' | b']');
        return Some(start + bytes[start..].iter().take_while(is_scalar).count());
    }
    let (mut at, mut depth) = (start, 0);
    while let Some(byte) = bytes.get(at) {
        at += 1;
        match byte {
            b'"' => at = end_of_string(bytes, at),
            b'{' | b'[' if depth == MAX_DEPTH => return None,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            break;
        }
    }
    Some(at)
}

fn end_of_string(bytes: &[u8], mut at: usize) -> usize {
    while let Some(offset) = bytes.get(at..).and_then(|rest| memchr2(b'"', b'\\', rest)) {
        if bytes[at + offset] == b'"' {
            return at + offset + 1;
        }
        at += offset + 2;
    }
    bytes.len()
}

/// The escape that `text` starts with, and its length.
fn unescape(text: &str) -> Option<(Cow<'_, str>, usize)> {
    let simple = match text.get(1..2)? {
        "b" => "\u{8}",
        "f" => "\u{c}",
        "n" => "\n",
        "r" => "\r",
        "t" => "\t",
        "u" => {
            let unit = |at: usize| {
                u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok()
            };
            let decoded =
                char::decode_utf16([Some(unit(0)?), unit(6)].into_iter().flatten()).next()?;
            let c = decoded.unwrap_or(char::REPLACEMENT_CHARACTER);
            return Some((c.to_string().into(), 6 * c.len_utf16()));
        }
        itself => itself,
    };
    Some((simple.into(), 2))
}

const MAX_DEPTH: usize = 128;
const MAX_NAME: usize = 1024;
