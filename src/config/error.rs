//! Config errors that say where, and what was probably meant.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use toml::Spanned;

#[derive(Debug)]
pub struct ConfigError(pub(super) String);

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ConfigError {}

/// An error at a place in the file, or with no place if a flag caused it.
pub(super) struct Problem {
    pub span: Option<Range<usize>>,
    pub message: String,
}

impl Problem {
    pub fn at<T>(value: &Spanned<T>, message: impl Into<String>) -> Self {
        Self { span: Some(value.span()), message: message.into() }
    }

    pub fn unplaced(message: impl Into<String>) -> Self {
        Self { span: None, message: message.into() }
    }

    /// The line itself is not quoted: it may hold a secret that was written in by mistake.
    pub fn locate(self, path: &Path, text: &str) -> ConfigError {
        let Some(before) = self.span.and_then(|span| text.get(..span.start)) else {
            return ConfigError(self.message);
        };
        let before = before.trim_start_matches('\u{feff}');
        let line = before.split('\n').count();
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        ConfigError(format!("{}:{line}:{column}: {}", path.display(), self.message))
    }
}

impl From<toml::de::Error> for Problem {
    fn from(error: toml::de::Error) -> Self {
        let message = error.message();
        // Serde words it as "unknown field `a`, expected one of `b`, `c`".
        let mut names = message.split('`').skip(1).step_by(2);
        let message = match names.next().filter(|_| message.starts_with("unknown field")) {
            Some(key) => {
                format!("unknown key {key:?}; {}", suggest(key, &names.collect::<Vec<_>>()))
            }
            None => PLAIN_WORDS
                .iter()
                .fold(message.to_owned(), |message, (serde, plain)| message.replace(serde, plain)),
        };
        Self { span: error.span(), message }
    }
}

/// Names the nearest valid word, or all of them where none is near.
pub(super) fn suggest(given: &str, valid: &[&str]) -> String {
    let given = given.to_lowercase();
    let scored = valid.iter().map(|name| (strsim::jaro_winkler(&given, name), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, name)) if score > 0.8 => format!("did you mean {name:?}?"),
        Some(_) => format!("the choices here are {}", valid.join(", ")),
        None => "none is defined".to_owned(),
    }
}

/// Serde names Rust's types, where an operator needs to be shown what to write.
const PLAIN_WORDS: [(&str, &str); 10] = [
    (
        "map, expected a sequence",
        "a table where a list belongs; write [[rule]] and [[client]] with two brackets",
    ),
    ("expected a sequence", "expected a list in [brackets]"),
    ("expected a boolean", "expected true or false, with no quotes"),
    ("expected u8", "expected a number from 0 to 255"),
    ("expected a nonzero u16", "expected a port from 1 to 65535"),
    ("expected a nonzero u32", "expected a number above zero"),
    ("expected a nonzero usize", "expected a number above zero"),
    ("expected usize", "expected a number"),
    ("invalid type: ", "found "),
    ("invalid value: ", "found "),
];
