//! Base64 inside a JSON string, decoded and encoded a block at a time.
//!
//! Either alphabet, padded or not, with line breaks. Anything else is an error, since lenient
//! decoders turn it into a different file without a word.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::{
    STANDARD, STANDARD_NO_PAD, STANDARD_PAD_INDIFFERENT, URL_SAFE_NO_PAD, URL_SAFE_PAD_INDIFFERENT,
};
use memchr::{memchr2, memchr2_iter, memchr3_iter};

use super::Node;
use crate::refusal::{Code, Refusal};

#[derive(Clone, Copy, Debug)]
pub struct Base64<'a> {
    pub string: Node<'a>,
    /// The length of a `data:` header to pass over.
    pub skip: usize,
}

#[derive(Clone, Default)]
pub struct Decoder {
    pending: Vec<u8>,
    is_standard: bool,
    is_url_safe: bool,
}

pub struct Encoder {
    /// Only the last block may be padded, so up to two bytes carry over to the next.
    carried: Vec<u8>,
    again: Option<Box<Self>>,
}

impl<'a> Base64<'a> {
    pub fn new(string: Node<'a>) -> Self {
        Self { string, skip: 0 }
    }

    pub fn size(self) -> u64 {
        decoded_size(self.runs())
    }

    pub fn blocks(self) -> impl Iterator<Item = Result<Vec<u8>, Refusal>> {
        decode(self.runs())
    }

    /// The encoded text, in runs of at most a block.
    pub fn runs(self) -> impl Iterator<Item = Cow<'a, [u8]>> {
        let mut skip = self.skip;
        self.string.pieces().flat_map(move |piece| {
            let from = skip.min(piece.len());
            skip -= from;
            let (long, short) = match piece {
                Cow::Borrowed(run) => (&run.as_bytes()[from..], None),
                Cow::Owned(escaped) => {
                    (&[][..], Some(Cow::Owned(escaped.as_bytes()[from..].to_vec())))
                }
            };
            long.chunks(BLOCK).map(Cow::Borrowed).chain(short)
        })
    }
}

/// Found without decoding.
pub fn decoded_size<'a>(runs: impl Iterator<Item = Cow<'a, [u8]>>) -> u64 {
    let symbols = runs.map(|run| run.len() - memchr3_iter(b'\r', b'\n', b'=', &run).count());
    symbols.sum::<usize>() as u64 * 3 / 4
}

/// The bytes, in blocks. They end at the first error.
pub fn decode<'a>(
    mut runs: impl Iterator<Item = Cow<'a, [u8]>>,
) -> impl Iterator<Item = Result<Vec<u8>, Refusal>> {
    let mut decoder = Some(Decoder::default());
    std::iter::from_fn(move || {
        let block = loop {
            let Some(run) = runs.next() else { break decoder.take()?.finish() };
            match decoder.as_mut()?.push(&run) {
                Ok(block) if block.is_empty() => {}
                block => break block,
            }
        };
        Some(block.inspect_err(|_| decoder = None))
    })
}

/// In either alphabet.
pub fn is_symbol(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'-' | b'_')
}

impl Decoder {
    /// Returns whatever is ready, which is often nothing.
    pub fn push(&mut self, text: &[u8]) -> Result<Vec<u8>, Refusal> {
        self.is_standard |= memchr2(b'+', b'/', text).is_some();
        self.is_url_safe |= memchr2(b'-', b'_', text).is_some();
        if self.is_standard && self.is_url_safe {
            return Err(invalid("it mixes the standard and URL-safe alphabets"));
        }
        let mut from = 0;
        for line_end in memchr2_iter(b'\r', b'\n', text).chain([text.len()]) {
            self.pending.extend_from_slice(&text[from..line_end]);
            from = line_end + 1;
        }
        if self.pending.len() < BLOCK {
            return Ok(Vec::new());
        }
        // The last group waits, since only the very last may be padded.
        let ready = (self.pending.len() - 1) / 4 * 4;
        let engine = if self.is_url_safe { &URL_SAFE_NO_PAD } else { &STANDARD_NO_PAD };
        let block = engine.decode(&self.pending[..ready]).map_err(refuse)?;
        self.pending.drain(..ready);
        Ok(block)
    }

    /// The text that it has been given and has not decoded yet.
    pub fn pending(&self) -> &[u8] {
        &self.pending
    }

    pub fn finish(self) -> Result<Vec<u8>, Refusal> {
        let engine =
            if self.is_url_safe { &URL_SAFE_PAD_INDIFFERENT } else { &STANDARD_PAD_INDIFFERENT };
        engine.decode(&self.pending).map_err(refuse)
    }
}

impl Encoder {
    /// With `is_twice`, it gives the base64 of the base64.
    pub fn new(is_twice: bool) -> Self {
        Self { carried: Vec::new(), again: is_twice.then(|| Box::new(Self::new(false))) }
    }

    /// After the last block of one string, it is ready for the next string.
    pub fn push(&mut self, block: &[u8], is_last: bool) -> String {
        let mut bytes = [&self.carried, block].concat();
        self.carried = bytes.split_off(if is_last { bytes.len() } else { bytes.len() / 3 * 3 });
        let text = STANDARD.encode(bytes);
        self.again.as_mut().map(|again| again.push(text.as_bytes(), is_last)).unwrap_or(text)
    }
}

fn refuse(error: base64::DecodeError) -> Refusal {
    invalid(match error {
        base64::DecodeError::InvalidByte(_, b'=') | base64::DecodeError::InvalidPadding => {
            "it has padding before its end, as two strings joined would"
        }
        base64::DecodeError::InvalidByte(..) => "it holds a character outside the alphabet",
        _ => "it is cut short",
    })
}

fn invalid(why: &str) -> Refusal {
    Refusal::new(Code::InvalidBase64, format!("the inline bytes are not base64: {why}"))
}

const BLOCK: usize = 64 << 10;
