//! Text with stored files inside it as base64, which are read only as the text is sent.

use std::ops::Range;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Record, Store};
use crate::http::Blocks;
use crate::policy::Size;
use crate::refusal::{Code, Refusal};

#[derive(Default)]
pub struct Output(Vec<Piece>);

enum Piece {
    Text(Bytes),
    Base64(Box<Record>),
    /// The base64 of the base64.
    Base64Twice(Box<Record>),
}

impl Output {
    /// `source` with each range replaced. What lies between them is shared, not copied.
    pub fn spliced(source: &Bytes, mut edits: Vec<(Range<usize>, Self)>) -> Self {
        edits.sort_by_key(|(range, _)| range.start);
        let (mut output, mut at) = (Self::default(), 0);
        for (range, replacement) in edits {
            output = output.text(source.slice(at..range.start)).then(replacement);
            at = range.end;
        }
        output.text(source.slice(at..))
    }

    pub fn text(mut self, text: impl Into<Bytes>) -> Self {
        self.0.push(Piece::Text(text.into()));
        self
    }

    pub fn base64(mut self, record: &Record, is_twice: bool) -> Self {
        let record = Box::new(record.clone());
        self.0.push(if is_twice { Piece::Base64Twice(record) } else { Piece::Base64(record) });
        self
    }

    pub fn then(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub fn len(&self) -> u64 {
        let encoded = |size: u64| size.div_ceil(3) * 4;
        let length = |piece: &Piece| match piece {
            Piece::Text(text) => text.len() as u64,
            Piece::Base64(record) => encoded(record.size),
            Piece::Base64Twice(record) => encoded(encoded(record.size)),
        };
        self.0.iter().map(length).sum()
    }

    pub fn within(self, json_body: Size) -> Result<Self, Refusal> {
        if self.len() > json_body.0 {
            let message =
                format!("the answer would be {} bytes, over the limit of {json_body}", self.len());
            return Err(Refusal::new(Code::RequestTooLarge, message));
        }
        Ok(self)
    }

    pub fn into_blocks(self, store: &Arc<Store>) -> Blocks {
        let store = store.clone();
        let open = move |piece| {
            let store = store.clone();
            async move {
                Ok::<_, Refusal>(match piece {
                    Piece::Text(text) => stream::iter([Ok(text)]).boxed(),
                    Piece::Base64(record) => encode(store.read(&record, 0..record.size).await?),
                    Piece::Base64Twice(record) => {
                        encode(encode(store.read(&record, 0..record.size).await?))
                    }
                })
            }
        };
        stream::iter(self.0)
            .then(open)
            .try_flatten()
            .try_filter(|block| std::future::ready(!block.is_empty()))
            .boxed()
    }
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        Self::default().text(text)
    }
}

fn encode(blocks: Blocks) -> Blocks {
    // Only the last block may be padded, so up to two bytes carry over to the next.
    let mut carried = Vec::new();
    let ended = blocks.map_ok(Some).chain(stream::iter([Ok(None)]));
    let encode = move |block: Option<Bytes>| {
        carried.extend_from_slice(block.as_deref().unwrap_or_default());
        let ready = if block.is_some() { carried.len() / 3 * 3 } else { carried.len() };
        Bytes::from(STANDARD.encode(carried.drain(..ready).as_slice()))
    };
    ended.map_ok(encode).boxed()
}
