//! One message's bytes, gathered within a limit.

use std::io;

use bytes::Bytes;
use memchr::{memchr, memchr2_iter};
use tokio::io::{AsyncBufRead, AsyncBufReadExt};

use super::Skeleton;
use crate::budget::offload_if_large;
use crate::json::Node;
use crate::policy::Size;

pub enum Frame {
    Whole(Vec<u8>),
    /// Only its outline was kept.
    TooLarge(Skeleton),
}

/// What is known of a message that cannot be relayed.
pub struct Broken {
    pub skeleton: Skeleton,
    /// Completes "the message …".
    pub why: String,
}

impl Default for Frame {
    fn default() -> Self {
        Self::Whole(Vec::new())
    }
}

impl Frame {
    pub fn push(&mut self, bytes: &[u8], limit: Size) {
        match self {
            Self::Whole(held) if (held.len() + bytes.len()) as u64 <= limit.0 => {
                held.extend_from_slice(bytes)
            }
            Self::Whole(held) => {
                *self = Self::TooLarge(Skeleton::of(held));
                self.push(bytes, limit);
            }
            Self::TooLarge(skeleton) => skeleton.feed(bytes),
        }
    }

    pub fn is_blank(&self) -> bool {
        matches!(self, Self::Whole(held) if held.trim_ascii().is_empty())
    }

    /// The message, on one line.
    pub fn parse(self, limit: Size) -> Result<Bytes, Broken> {
        let mut bytes = match self {
            Self::Whole(bytes) => bytes,
            Self::TooLarge(skeleton) => {
                let why = format!("is over the limit of {limit} (json_body under [limits])");
                return Err(Broken { skeleton, why });
            }
        };
        let parsed = offload_if_large(bytes.len(), || {
            Node::parse(&bytes).ok().filter(|root| root.is_object() || root.is_array())
        });
        let Some(root) = parsed else {
            let why = format!("is not JSON-RPC: {}", excerpt(&bytes));
            return Err(Broken { skeleton: Skeleton::of(&bytes), why });
        };
        let start = root.text().as_ptr().addr() - bytes.as_ptr().addr();
        let range = start..start + root.text().len();
        // In valid JSON a line break is only ever white space.
        if memchr2_iter(b'\r', b'\n', &bytes[range.clone()]).next().is_some() {
            bytes
                .iter_mut()
                .filter(|byte| matches!(byte, b'\r' | b'\n'))
                .for_each(|byte| *byte = b' ');
        }
        Ok(Bytes::from(bytes).slice(range))
    }
}

/// The next line that is not blank.
pub async fn read_line(
    input: &mut (impl AsyncBufRead + Unpin),
    limit: Size,
) -> io::Result<Option<Frame>> {
    let mut frame = Frame::default();
    loop {
        let block = input.fill_buf().await?;
        let (length, line_end) = (block.len(), memchr(b'\n', block));
        frame.push(&block[..line_end.unwrap_or(length)], limit);
        input.consume(line_end.map_or(length, |at| at + 1));
        match (length, line_end) {
            (0, _) => return Ok(Some(frame).filter(|frame| !frame.is_blank())),
            (_, Some(_)) if frame.is_blank() => frame = Frame::default(),
            (_, Some(_)) => return Ok(Some(frame)),
            (_, None) => {}
        }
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
            let mut frame = Frame::default();
            message.chunks(size).for_each(|piece| frame.push(piece, Size(20)));
            let skeleton = frame.parse(Size(20)).err().map(|broken| broken.skeleton);
            assert_eq!(skeleton.as_ref().and_then(Skeleton::id), Some(r#""a,\"b""#));
        }
    }
}
