//! Changes to a document's text that leave every other byte alone. Each way to add has a way to
//! remove that is its exact inverse.

use std::ops::Range;

use super::document::{Document, Member, Node, Syntax};
use crate::json::{Edit, quote, splice};

pub struct Editor<'a> {
    text: &'a str,
    syntax: Syntax,
    /// The ranges are those of the unchanged text, and do not overlap.
    edits: Vec<Edit>,
}

impl<'a> Editor<'a> {
    pub fn new(document: &Document<'a>) -> Self {
        Self { text: document.text, syntax: document.syntax, edits: Vec::new() }
    }

    pub fn finish(self) -> String {
        splice(self.text, self.edits)
    }

    pub fn replace(&mut self, node: &Node, new: impl Into<String>) {
        self.edits.push((node.span.clone(), new.into()));
    }

    pub fn remove(&mut self, range: Range<usize>) {
        self.edits.push((range, String::new()));
    }

    /// `items` are those of `list`.
    pub fn add_first_items(&mut self, list: &Node, items: &[Node], new: &[String]) {
        match items.first() {
            Some(first) => self.add_items_before(first, new),
            None => self.insert(list.span.start + 1, new.join(", ")),
        }
    }

    pub fn add_items_before(&mut self, item: &Node, new: &[String]) {
        let separator = self.separator_before(item.span.start);
        self.insert(item.span.start, new.join(&separator) + &separator);
    }

    /// What `add_first_items` added, if it added `count` items.
    pub fn span_of_first_items(&self, items: &[Node], count: usize) -> Range<usize> {
        let start = items.first().map_or(0, |first| first.span.start);
        let end = items.last().map_or(0, |last| last.span.end);
        let end_of_all = self.comma_after(end).map_or(end, |comma| comma + 1);
        start..items.get(count).map_or(end_of_all, |next| next.span.start)
    }

    /// Adds a member to `table`: after `sibling`, or as its only one.
    pub fn add_member(&mut self, table: &Node, sibling: Option<&Member>, name: &str, value: &str) {
        let new = self.member(name, value);
        match sibling {
            Some(sibling) if self.has_braces(table) => {
                self.insert(sibling.node.span.end, self.separator_before(sibling.start) + &new);
            }
            Some(sibling) => {
                // The indentation, and the first parts of a dotted key.
                let lead = &self.text[self.line_start(sibling.start)..sibling.start];
                let line = [self.line_break(), lead, &new].concat();
                self.insert(self.line_end(sibling.node.span.end), line);
            }
            None => {
                let inside = &self.text[table.span.start + 1..];
                let space = &inside[..inside.len() - inside.trim_start().len()];
                let new = if space.contains('\n') { format!("{space}  {new}") } else { new };
                self.insert(table.span.start + 1, new);
            }
        }
    }

    pub fn remove_member(&mut self, table: &Node, member: &Member) {
        let (start, end) = (member.start, member.node.span.end);
        if !self.has_braces(table) {
            return self.remove(self.before_break(self.line_start(start))..end);
        }
        let previous = table.members().iter().rfind(|other| other.start < start);
        let comma_before = previous.and_then(|previous| self.comma_after(previous.node.span.end));
        let gap = comma_before.unwrap_or(table.span.start) + 1..start;
        // After a comment, the line break has to stay.
        self.remove(if self.text[gap.clone()].trim().is_empty() { gap.start } else { start }..end);
        if let Some(comma) = comma_before.or(self.comma_after(end)) {
            self.remove(comma..comma + 1);
        }
    }

    /// Adds a TOML table with a header, after a blank line at the end of the text.
    pub fn add_section(&mut self, header: &str, members: &[String]) {
        let line_break = self.line_break();
        let section = format!("{line_break}{line_break}[{header}]{line_break}");
        self.insert(self.before_break(self.text.len()), section + &members.join(line_break));
    }

    pub fn remove_section(&mut self, table: &Node) {
        let Range { start, end } = self.span_of_table(table);
        self.remove(self.before_break(self.before_break(start))..end);
    }

    pub fn span_of_table(&self, table: &Node) -> Range<usize> {
        let ends = table.members().iter().map(|member| member.node.span.end);
        table.span.start..ends.fold(table.span.end, usize::max)
    }

    pub fn member(&self, name: &str, value: &str) -> String {
        match self.syntax {
            Syntax::Json => format!("{}: {value}", quote(name)),
            Syntax::Toml => format!("{name} = {value}"),
        }
    }

    pub fn source(&self, span: &Range<usize>) -> &'a str {
        &self.text[span.clone()]
    }

    pub fn has_braces(&self, table: &Node) -> bool {
        self.source(&table.span).starts_with('{')
    }

    pub fn has_header(&self, table: &Node) -> bool {
        self.source(&table.span).starts_with('[')
    }

    fn insert(&mut self, at: usize, new: String) {
        self.edits.push((at..at, new));
    }

    /// A comma, and then a new line if what starts at `at` has a line of its own.
    fn separator_before(&self, at: usize) -> String {
        let space = &self.text[self.text[..at].trim_end().len()..at];
        format!(",{}", if space.contains('\n') { space } else { " " })
    }

    /// The comma that comes next, after any comments.
    fn comma_after(&self, at: usize) -> Option<usize> {
        let mut rest = &self.text[at..];
        loop {
            rest = rest.trim_start();
            (_, rest) = match rest.as_bytes() {
                [b',', ..] => return Some(self.text.len() - rest.len()),
                [b'/', b'*', ..] => rest[2..].split_once("*/")?,
                [b'/' | b'#', ..] => rest.split_once('\n')?,
                _ => return None,
            };
        }
    }

    fn line_start(&self, at: usize) -> usize {
        let line = self.text[..at].rsplit(['\n', '\u{feff}']).next().unwrap_or_default();
        at - line.len()
    }

    fn line_end(&self, at: usize) -> usize {
        self.text[at..].find(['\r', '\n']).map_or(self.text.len(), |length| at + length)
    }

    /// Steps back over one line break, if there is one.
    fn before_break(&self, at: usize) -> usize {
        let before = &self.text[..at];
        before.strip_suffix("\r\n").or(before.strip_suffix('\n')).unwrap_or(before).len()
    }

    fn line_break(&self) -> &'static str {
        if self.text.contains("\r\n") { "\r\n" } else { "\n" }
    }
}
