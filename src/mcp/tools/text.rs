//! A stored file as text, and bounded pieces of it. Models count characters, so these do too.

use std::fmt::Write;

use encoding_rs::{Encoding, UTF_8};
use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use super::worker::Job;
use super::wrong;
use crate::config::Config;
use crate::policy::{Label, Size};
use crate::refusal::Refusal;

pub const DEFAULT_PAGE: usize = 5000;

pub struct Text {
    pub content: String,
    /// Empty, or a sentence for the model with a space before it.
    pub warning: String,
}

/// Some characters of a text.
#[derive(Serialize, Deserialize)]
pub struct Window {
    pub start: usize,
    pub length: usize,
}

impl Text {
    /// A byte order mark counts before the label's charset, and that before a page's `<meta>`.
    pub fn decode(bytes: &[u8], label: &Label) -> Self {
        let encoding =
            match label.charset.as_ref().and_then(|name| Encoding::for_label(name.as_bytes())) {
                Some(labelled) => labelled,
                None if label.media_type.is_html() => fhp_encoding::detect(bytes),
                None => UTF_8,
            };
        let (content, encoding, has_errors) = encoding.decode(bytes);
        let warning = if has_errors {
            format!(" Some bytes are not valid {}, and are shown as U+FFFD.", encoding.name())
        } else {
            String::new()
        };
        Self { content: content.into_owned(), warning }
    }
}

/// The largest file to read as text, and the largest text to make of one. Making pages of a text
/// takes several copies of it.
pub fn longest(config: &Config) -> Size {
    Size(config.limits.memory.0 / 8)
}

impl Window {
    pub fn new(start: Option<usize>, length: Option<usize>) -> Self {
        Self {
            start: start.unwrap_or(0),
            length: length.unwrap_or(DEFAULT_PAGE).clamp(1, LONGEST_PAGE),
        }
    }

    /// A line that says which part it is, and that part. `parameter` is how to ask for the next.
    pub fn page<'a>(&self, text: &'a str, parameter: &str) -> Result<(String, &'a str), Refusal> {
        let (total, page) = (text.chars().count(), first(self.rest(text, parameter)?, self.length));
        let end = self.start + page.chars().count();
        let more = if end < total {
            format!(" For more, call again with {parameter}={end}.")
        } else {
            String::new()
        };
        Ok((format!("Characters {} to {end} of {total}.{more}", self.start), page))
    }

    /// The same for the matches of `pattern`: a line each, with its offset and what is around it.
    pub async fn search(
        self,
        text: &str,
        pattern: &str,
        config: &Config,
    ) -> Result<(String, String), Refusal> {
        compile(pattern).and(self.rest(text, "offset"))?;
        let search = Job::Search { pattern: pattern.to_owned(), window: self };
        let found = search.run(text.as_bytes(), config).await?;
        let (about, lines) = found.split_once('\n').unwrap_or_default();
        Ok((about.to_owned(), lines.to_owned()))
    }

    /// The search itself, which has no time limit. Its first line is about the rest.
    pub(super) fn matches(&self, text: &str, pattern: &str) -> Result<String, Refusal> {
        let pattern = compile(pattern)?;
        let (mut at, mut offset) = (text.len() - self.rest(text, "offset")?.len(), self.start);
        let (mut lines, mut count, mut used, mut from) = (String::new(), 0, 0, at);
        while let Some(found) = text.get(from..).and_then(|_| pattern.find_at(text, from)) {
            offset += text[at..found.start()].chars().count();
            at = found.start();
            let before = text[text.ceil_char_boundary(at.saturating_sub(CONTEXT))..at]
                .rsplit('\n')
                .next()
                .unwrap_or_default();
            let after = first(&text[found.end()..], CONTEXT).lines().next().unwrap_or_default();
            let line = format!("{before}{}{after}", first(found.as_str(), self.length));
            used += line.chars().count();
            if count == MOST_MATCHES || (count > 0 && used > self.length) {
                let more = format!("For more, call again with offset={offset}.");
                return Ok(format!("{count} matches, by offset. {more}\n{lines}"));
            }
            _ = writeln!(lines, "{offset}: {line}");
            count += 1;
            from = found.end().max(at + text[at..].chars().next().map_or(1, char::len_utf8));
        }
        Ok(format!("{count} matches, by offset.\n{lines}"))
    }

    fn rest<'a>(&self, text: &'a str, parameter: &str) -> Result<&'a str, Refusal> {
        let rest = &text[first(text, self.start).len()..];
        if rest.is_empty() && self.start > 0 {
            return Err(wrong(
                format!("the text has only {} characters", text.chars().count()),
                format!("Give a lower {parameter}."),
            ));
        }
        Ok(rest)
    }
}

fn compile(pattern: &str) -> Result<Regex, Refusal> {
    RegexBuilder::new(pattern).multi_line(true).crlf(true).build().map_err(|error| {
        let message = format!("the pattern is wrong: {:.300}", error.to_string());
        wrong(message, "Look-around and back references are not supported.")
    })
}

fn first(text: &str, characters: usize) -> &str {
    &text[..text.char_indices().nth(characters).map_or(text.len(), |(at, _)| at)]
}

const LONGEST_PAGE: usize = 1_000_000;
const MOST_MATCHES: usize = 100;
const CONTEXT: usize = 100;
