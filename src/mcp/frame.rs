//! One message's bytes, or its outline if they cannot be kept.

use bytes::Bytes;
use memchr::{memchr, memchr2, memmem};

use super::Outline;
use crate::budget::Buffer;
use crate::json::Node;

pub enum Frame {
    Whole(Buffer),
    Dropped(Broken),
}

/// What is known of a message that cannot be relayed.
pub struct Broken {
    pub outline: Outline,
    /// Completes "the message …".
    pub why: String,
    pub doubt: Doubt,
}

/// Whether a line was meant as a message.
pub enum Doubt {
    None,
    /// Other output comes first on the line. It may lack its line break, or be a log that quotes.
    AfterOutput,
    /// It was not. Clients pass over such lines.
    Stray,
}

impl Frame {
    pub fn push(&mut self, bytes: &[u8]) {
        match self {
            Self::Whole(held) => held.push(bytes),
            Self::Dropped(broken) => broken.outline.feed(bytes),
        }
    }

    /// The bytes that it holds.
    pub fn len(&self) -> usize {
        match self {
            Self::Whole(held) => held.len(),
            Self::Dropped(_) => 0,
        }
    }

    pub fn is_blank(&self) -> bool {
        matches!(self, Self::Whole(held) if held.trim_ascii().is_empty())
    }

    /// Keeps only the outline, from now on.
    pub fn drop_bytes(self, why: String) -> Self {
        match self {
            Self::Whole(held) => {
                Self::Dropped(Broken { outline: Outline::of(&held), why, doubt: Doubt::None })
            }
            dropped => dropped,
        }
    }

    /// The message, on one line.
    pub fn parse(self) -> Result<Bytes, Broken> {
        let mut bytes = match self {
            Self::Whole(bytes) => bytes,
            Self::Dropped(broken) => return Err(broken),
        };
        // A progress bar ends in a carriage return, after which a terminal shows only what follows.
        let shown = || memmem::rfind(&bytes, b"\r{").and_then(|at| Node::parse(&bytes[at..]).ok());
        let parsed = Node::parse(&bytes).or_else(|error| shown().ok_or(error));
        let Some(&root) = parsed.as_ref().ok().filter(|root| root.is_object() || root.is_array())
        else {
            let cause =
                parsed.err().map(|error| format!(" ({})", error.message)).unwrap_or_default();
            let why = format!("is not JSON-RPC{cause}: {}", excerpt(&bytes));
            let key = memmem::find(&bytes, b"\"jsonrpc\"");
            let start = key.and_then(|_| memmem::find(&bytes, b"{\"").or(memchr(b'{', &bytes)));
            let (doubt, start) = match start {
                None => (Doubt::Stray, 0),
                Some(_) if bytes.trim_ascii_start().starts_with(b"{") => (Doubt::None, 0),
                Some(start) => (Doubt::AfterOutput, start),
            };
            return Err(Broken { outline: Outline::of(&bytes[start..]), why, doubt });
        };
        let start = root.text().as_ptr().addr() - bytes.as_ptr().addr();
        let range = start..start + root.text().len();
        // In valid JSON a line break is only ever white space.
        if memchr2(b'\r', b'\n', &bytes[range.clone()]).is_some() {
            bytes
                .iter_mut()
                .filter(|byte| matches!(byte, b'\r' | b'\n'))
                .for_each(|byte| *byte = b' ');
        }
        Ok(Bytes::from_owner(bytes).slice(range))
    }
}

/// Enough of a line to find what printed it.
pub fn excerpt(line: &[u8]) -> String {
    let more = if line.len() > EXCERPT { "…" } else { "" };
    format!("{:?}{more}", String::from_utf8_lossy(&line[..line.len().min(EXCERPT)]))
}

const EXCERPT: usize = 120;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_over_the_limit_keeps_its_own_id_however_it_is_cut() {
        let message =
            br#"{"result":{"id":1,"text":"\"id\":2,}\\"},"id":"a,\"b","more":[{"id":3}]}"#;
        for size in 1..message.len() {
            let (held, rest) = message.split_at(size);
            let mut frame = Frame::Whole(held.into()).drop_bytes(String::new());
            rest.chunks(size).for_each(|piece| frame.push(piece));
            let outline = frame.parse().err().map(|broken| broken.outline);
            assert_eq!(outline.as_ref().and_then(Outline::id), Some(r#""a,\"b""#));
        }
    }
}
