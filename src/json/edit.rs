//! Writes JSON around pieces of a document that stay as they were.

use std::fmt::{self, Display};
use std::ops::Range;

use serde::Serialize;

use super::Node;

/// A range of a text, and what replaces it.
pub type Edit = (Range<usize>, String);

/// `text` as a JSON string.
pub fn quote(text: &str) -> String {
    to_json(&text)
}

/// The same, without the quotes.
pub fn escape(text: &str) -> String {
    let mut quoted = quote(text);
    quoted.pop();
    quoted.split_off(quoted.len().min(1))
}

pub fn to_json(value: &impl Serialize) -> String {
    // This fails only for a map whose keys are not strings, and we write none.
    serde_json::to_string(value).unwrap_or_default()
}

/// A stretch of a text that has been edited.
pub enum Spliced<T> {
    Kept(Range<usize>),
    New(T),
}

/// A text of `length` bytes with each range replaced, as stretches in order. An edit inside an
/// earlier one is dropped.
pub fn splice_with<T>(length: usize, mut edits: Vec<(Range<usize>, T)>) -> Vec<Spliced<T>> {
    edits.sort_by_key(|(range, _)| range.start);
    let (mut stretches, mut at) = (Vec::new(), 0);
    for (range, replacement) in edits {
        if range.start >= at {
            stretches.extend([Spliced::Kept(at..range.start), Spliced::New(replacement)]);
            at = range.end;
        }
    }
    stretches.push(Spliced::Kept(at..length));
    stretches
}

/// The same, as a new string.
pub fn splice(text: &str, edits: Vec<Edit>) -> String {
    let stretches = splice_with(text.len(), edits);
    let pieces = stretches.iter().map(|stretch| match stretch {
        Spliced::Kept(range) => &text[range.clone()],
        Spliced::New(replacement) => replacement,
    });
    pieces.collect::<Vec<_>>().concat()
}

/// What to cut so that a list or an object loses the `children` that are marked, and their commas.
pub fn removals(children: impl Iterator<Item = (Range<usize>, bool)>) -> Vec<Range<usize>> {
    let (mut children, mut cuts, mut kept_until) = (children.peekable(), Vec::new(), None);
    while let Some((child, is_removed)) = children.next() {
        let next = children.peek().map_or(child.end, |(next, _)| next.start);
        if is_removed {
            cuts.push(kept_until.map_or(child.start..next, |before| before..child.end));
        }
        kept_until = (kept_until.is_some() || !is_removed).then_some(child.end);
    }
    cuts
}

/// An object under construction, whose values are JSON text.
#[derive(Default)]
pub struct Object<'a> {
    /// Its members are copied as they are written, except those that were set or removed.
    base: Option<Node<'a>>,
    changes: Vec<(&'a str, Option<Value<'a>>)>,
}

enum Value<'a> {
    Json(String),
    Object(Object<'a>),
    Placeholder,
}

impl<'a> Object<'a> {
    /// Written where a file's base64 belongs. No JSON text holds a raw NUL.
    pub const PLACEHOLDER: &'static str = "\0";

    pub fn like(base: impl Into<Option<Node<'a>>>) -> Self {
        Self { base: base.into(), changes: Vec::new() }
    }

    pub fn base(&self) -> Option<Node<'a>> {
        self.base
    }

    pub fn without(mut self, names: &[&'a str]) -> Self {
        self.changes.retain(|(name, _)| !names.contains(name));
        self.changes.extend(names.iter().map(|&name| (name, None)));
        self
    }

    /// `json` is written as it is: pass a string through [`quote`] first.
    pub fn with(self, name: &'a str, json: impl Display) -> Self {
        self.set(name, Value::Json(json.to_string()))
    }

    /// Unlike [`Self::with`], this copies nothing of `object`'s base.
    pub fn with_object(self, name: &'a str, object: Self) -> Self {
        self.set(name, Value::Object(object))
    }

    /// Sets a string that holds only [`Self::PLACEHOLDER`].
    pub fn with_placeholder(self, name: &'a str) -> Self {
        self.set(name, Value::Placeholder)
    }

    pub fn with_str(self, name: &'a str, text: impl Display) -> Self {
        self.with(name, quote(&text.to_string()))
    }

    /// Sets a string, if there is one.
    pub fn with_some(self, name: &'a str, text: Option<impl Display>) -> Self {
        let Some(text) = text else { return self };
        self.with_str(name, text)
    }

    /// Writes it in pieces. Each run of members that stay is one slice of the base.
    pub fn write<E>(&self, out: &mut dyn FnMut(&str) -> Result<(), E>) -> Result<(), E> {
        let mut separators = [""].into_iter().chain(std::iter::repeat(","));
        out("{")?;
        for run in self.base.into_iter().flat_map(|base| self.kept_runs(base)) {
            separators.next().into_iter().chain([run]).try_for_each(&mut *out)?;
        }
        for (name, value) in &self.changes {
            let Some(value) = value else { continue };
            separators.next().into_iter().chain([&*quote(name), ":"]).try_for_each(&mut *out)?;
            match value {
                Value::Json(json) => out(json)?,
                Value::Object(object) => object.write(out)?,
                Value::Placeholder => {
                    ["\"", Self::PLACEHOLDER, "\""].into_iter().try_for_each(&mut *out)?
                }
            }
        }
        out("}")
    }

    fn kept_runs(&self, base: Node<'a>) -> impl Iterator<Item = &'a str> {
        let is_kept = |(key, _): &(Node, Node)| !self.changes.iter().any(|(name, _)| key.is(name));
        let mut entries = base.entries();
        std::iter::from_fn(move || {
            let first = entries.find(is_kept)?;
            let (_, last) = entries.by_ref().take_while(is_kept).last().unwrap_or(first);
            Some(&base.text()[first.0.range_in(base).start..last.range_in(base).end])
        })
    }

    fn set(self, name: &'a str, value: Value<'a>) -> Self {
        let mut object = self.without(&[name]);
        object.changes.push((name, Some(value)));
        object
    }
}

impl Display for Object<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(&mut |piece| f.write_str(piece))
    }
}
