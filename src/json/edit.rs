//! Writes JSON around pieces of a document that stay as they were.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::ops::Range;

use serde::Serialize;

use super::Node;

/// `text` as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

pub fn to_json(value: &impl Serialize) -> String {
    // This fails only for a map whose keys are not strings, and we write none.
    serde_json::to_string(value).unwrap_or_default()
}

/// `text` with each range replaced. An edit inside an earlier one is dropped.
pub fn splice(text: &str, mut edits: Vec<(Range<usize>, String)>) -> String {
    edits.sort_by_key(|(range, _)| range.start);
    let (mut spliced, mut at) = (String::new(), 0);
    for (range, replacement) in edits {
        if let Some(kept) = text.get(at..range.start) {
            spliced.extend([kept, &replacement]);
            at = range.end;
        }
    }
    spliced + &text[at..]
}

/// An object under construction, whose values are JSON text.
#[derive(Default)]
pub struct Object<'a> {
    /// Its members are copied as they are written, except those that were set or removed.
    base: Option<Node<'a>>,
    changes: Vec<(&'a str, Option<Cow<'a, str>>)>,
}

impl<'a> Object<'a> {
    pub fn like(base: impl Into<Option<Node<'a>>>) -> Self {
        Self { base: base.into(), changes: Vec::new() }
    }

    pub fn without(mut self, names: &[&'a str]) -> Self {
        self.changes.retain(|(name, _)| !names.contains(name));
        self.changes.extend(names.iter().map(|&name| (name, None)));
        self
    }

    /// `json` is written as it is: pass a string through [`quote`] first.
    pub fn with(self, name: &'a str, json: impl Display) -> Self {
        let mut object = self.without(&[name]);
        object.changes.push((name, Some(json.to_string().into())));
        object
    }

    pub fn with_str(self, name: &'a str, text: impl Display) -> Self {
        self.with(name, quote(&text.to_string()))
    }

    /// Sets a string, if there is one.
    pub fn with_some(self, name: &'a str, text: Option<impl Display>) -> Self {
        text.into_iter().fold(self, |object, text| object.with_str(name, text))
    }
}

impl Display for Object<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_kept = |key: &str| self.changes.iter().all(|(name, _)| *name != key);
        let kept = self.base.into_iter().flat_map(Node::members).filter(|(key, _)| is_kept(key));
        let set = self
            .changes
            .iter()
            .filter_map(|(name, json)| Some((Cow::Borrowed(*name), json.as_deref()?)));
        f.write_str("{")?;
        for (index, (name, json)) in
            kept.map(|(key, value)| (key, value.text())).chain(set).enumerate()
        {
            write!(f, "{}{}:{json}", if index == 0 { "" } else { "," }, quote(&name))?;
        }
        f.write_str("}")
    }
}
