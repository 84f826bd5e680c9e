//! Base64 as it is written in a text: in lines, indented, and escaped any number of times.

use std::borrow::Cow;

use memchr::{memchr2, memchr3};

use crate::json::{decode, decoded_size};
use crate::refusal::Refusal;

#[derive(Clone, Copy)]
pub struct Written<'a>(pub &'a str);

impl<'a> Written<'a> {
    pub fn size(self) -> u64 {
        decoded_size(self.runs())
    }

    pub fn blocks(self) -> impl Iterator<Item = Result<Vec<u8>, Refusal>> {
        decode(self.runs())
    }

    /// The first block, or nothing if that is not base64.
    pub fn start(self) -> Vec<u8> {
        self.blocks().next().and_then(Result::ok).unwrap_or_default()
    }

    pub fn is_valid(self) -> bool {
        self.blocks().all(|block| block.is_ok())
    }

    /// For valid base64: whether encoding its bytes gives these very characters.
    pub fn is_standard(self) -> bool {
        let text = self.0.as_bytes();
        text.len().is_multiple_of(4)
            && memchr3(b'-', b'_', b'\\', text).or_else(|| memchr2(b' ', b'\t', text)).is_none()
    }

    /// The symbols and line breaks, with no escapes and no indentation.
    pub fn runs(self) -> impl Iterator<Item = Cow<'a, [u8]>> {
        self.unescaped().filter(|run| !matches!(**run, [b' ' | b'\t']))
    }

    /// The text with no escapes. Each blank is a run of its own.
    pub fn unescaped(self) -> impl Iterator<Item = Cow<'a, [u8]>> {
        let mut rest = self.0.as_bytes();
        std::iter::from_fn(move || {
            let block = &rest[..rest.len().min(BLOCK)];
            let (run, length) = match memchr3(b'\\', b' ', b'\t', block).unwrap_or(block.len()) {
                0 => character(rest).map(|(byte, length)| (vec![byte].into(), length))?,
                length => (rest[..length].into(), length),
            };
            rest = &rest[length..];
            Some(run)
        })
    }
}

/// The character that `text` starts with, and its written length. An escape that base64 has no use
/// for reads as a backslash.
pub fn character(text: &[u8]) -> Option<(u8, usize)> {
    let first = *text.first()?;
    if first != b'\\' {
        return Some((first, 1));
    }
    let unit = |at: usize| {
        let digits = text.get(at..at + 5)?.strip_prefix(b"u")?;
        u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut at = 1;
    loop {
        match (text.get(at), unit(at)) {
            (Some(b'\\'), _) => at += 1,
            (_, Some(b'\\')) => at += 5,
            (_, Some(byte)) => return Some((byte, at + 5)),
            (Some(b'n'), _) => return Some((b'\n', at + 1)),
            (Some(b'r'), _) => return Some((b'\r', at + 1)),
            (Some(b't'), _) => return Some((b'\t', at + 1)),
            (Some(b'/'), _) => return Some((b'/', at + 1)),
            _ => return Some((b'\\', at)),
        }
    }
}

const BLOCK: usize = 64 << 10;
