//! Text with files inside it as base64, which are read only as the text is sent.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::{Record, Store};
use crate::budget::{Claim, Meter, Share};
use crate::files::Held;
use crate::json::{Encoder, Object, Spliced, splice_with};
use crate::net::Blocks;
use crate::policy::Size;
use crate::refusal::{Code, Refusal};

#[derive(Default)]
pub struct Output {
    pieces: Vec<Piece>,
    /// For the pieces, and the text in them that is not the source's.
    memory: Vec<Claim>,
}

enum Piece {
    Text(Bytes),
    File(Inline),
}

/// A file that is written as base64.
pub struct Inline {
    source: Source,
    /// Whether it is written as the base64 of its base64.
    is_twice: bool,
}

enum Source {
    Stored(Arc<Record>),
    /// From an offset on.
    Held(Box<Held>, u64),
    Short(Bytes),
    /// With its size. The lock is never taken: it lets the output be shared between threads.
    Stream(Mutex<Blocks>, u64),
}

impl Output {
    /// `source` with each range replaced. What lies between them is shared, not copied.
    pub fn spliced(source: &Bytes, edits: Vec<(Range<usize>, Self)>, meter: Meter) -> Self {
        let start = Self { pieces: Vec::new(), memory: meter.into_claim().into_iter().collect() };
        splice_with(source.len(), edits).into_iter().fold(start, |output, stretch| match stretch {
            Spliced::Kept(range) => output.text(source.slice(range)),
            Spliced::New(replacement) => output.then(replacement),
        })
    }

    /// `object`, with `file` in its placeholder. What it keeps of `source` is shared if it is long.
    pub fn object(
        object: &Object,
        source: &Bytes,
        mut file: Option<Inline>,
        meter: &mut Meter,
    ) -> Result<Self, Refusal> {
        let (mut pieces, mut copied) = (Vec::new(), String::new());
        object.write(&mut |text| {
            let piece = match file.take_if(|_| text == Object::PLACEHOLDER) {
                Some(file) => Piece::File(file),
                _ if text.len() >= WORTH_SHARING
                    && source.as_ptr_range().contains(&text.as_ptr()) =>
                {
                    Piece::Text(source.slice_ref(text.as_bytes()))
                }
                _ => return meter.allocate(text.len()).map(|()| copied.push_str(text)),
            };
            pieces.extend([Piece::Text(std::mem::take(&mut copied).into()), piece]);
            Ok(())
        })?;
        Ok(Self { pieces, memory: Vec::new() }.text(copied))
    }

    pub fn text(mut self, text: impl Into<Bytes>) -> Self {
        self.pieces.push(Piece::Text(text.into()));
        self
    }

    pub fn file(mut self, file: Inline) -> Self {
        self.pieces.push(Piece::File(file));
        self
    }

    pub fn then(mut self, other: Self) -> Self {
        self.pieces.extend(other.pieces);
        self.memory.extend(other.memory);
        self
    }

    /// Keeps `claim` until it has been sent.
    pub fn holding(mut self, claim: Claim) -> Self {
        self.memory.push(claim);
        self
    }

    /// Without so many bytes of the text that it starts with, and of the text that it ends with.
    pub(in crate::files) fn trimmed(mut self, start: usize, end: usize) -> Self {
        if let Some(Piece::Text(text)) = self.pieces.first_mut() {
            *text = text.slice(start.min(text.len())..);
        }
        if let Some(Piece::Text(text)) = self.pieces.last_mut() {
            text.truncate(text.len().saturating_sub(end));
        }
        self
    }

    /// With a file in place of each marker in its text. `find` gives the first, and its range.
    pub(in crate::files) fn with_files(
        mut self,
        mut find: impl FnMut(&[u8]) -> Option<(Range<usize>, Inline)>,
    ) -> Self {
        for piece in std::mem::take(&mut self.pieces) {
            let Piece::Text(mut text) = piece else {
                self.pieces.push(piece);
                continue;
            };
            while let Some((marker, file)) = find(&text) {
                self = self.text(text.slice(..marker.start)).file(file);
                text = text.slice(marker.end..);
            }
            self = self.text(text);
        }
        self
    }

    pub fn len(&self) -> u64 {
        self.pieces.iter().map(Piece::len).sum()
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
        let (store, memory) = (store.clone(), self.memory);
        let open = move |piece| {
            let (store, _memory) = (store.clone(), &memory);
            async move {
                match piece {
                    // Copies, so that a client who stops reading keeps one block and not the source.
                    Piece::Text(text) => {
                        let starts = (0..text.len()).step_by(BLOCK);
                        let copy = move |at| {
                            Ok(Bytes::copy_from_slice(&text[at..text.len().min(at + BLOCK)]))
                        };
                        Ok(stream::iter(starts.map(copy)).boxed())
                    }
                    Piece::File(file) => file.encode(&store).await,
                }
            }
        };
        stream::iter(self.pieces).then(open).try_flatten().boxed()
    }

    /// All of it in memory, once `memory` has room for the files.
    pub async fn load(
        self,
        store: &Store,
        memory: &Share,
        deadline: Instant,
    ) -> Result<Vec<Bytes>, Refusal> {
        let files = self.pieces.iter().filter(|piece| matches!(piece, Piece::File(_)));
        let claim = match files.map(Piece::len).sum::<u64>() {
            0 => None,
            size => Some(memory.wait(size as usize, deadline).await?),
        };
        let mut loaded = Vec::new();
        for piece in self.pieces {
            match piece {
                Piece::Text(text) => loaded.push(text),
                Piece::File(file) => {
                    loaded.extend(file.encode(store).await?.try_collect::<Vec<_>>().await?)
                }
            }
        }
        // Empty pieces carry the claims, which last as long as the list does.
        loaded.extend(self.memory.into_iter().chain(claim).map(|claim| claim.attach([])));
        Ok(loaded)
    }
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        Self::default().text(text)
    }
}

impl Piece {
    fn len(&self) -> u64 {
        let encoded = |size: u64| size.div_ceil(3) * 4;
        match self {
            Self::Text(text) => text.len() as u64,
            Self::File(file) if file.is_twice => encoded(encoded(file.size())),
            Self::File(file) => encoded(file.size()),
        }
    }
}

impl Inline {
    pub fn stored(record: Arc<Record>, is_twice: bool) -> Self {
        Self { source: Source::Stored(record), is_twice }
    }

    pub fn held(bytes: Held, is_twice: bool) -> Self {
        Self { source: Source::Held(bytes.into(), 0), is_twice }
    }

    pub fn short(bytes: impl Into<Bytes>, is_twice: bool) -> Self {
        Self { source: Source::Short(bytes.into()), is_twice }
    }

    pub fn streamed(bytes: Blocks, size: u64) -> Self {
        Self { source: Source::Stream(bytes.into(), size), is_twice: false }
    }

    /// What follows the first `sent` bytes.
    pub fn rest(bytes: Held, sent: u64) -> Self {
        Self { source: Source::Held(bytes.into(), sent), is_twice: false }
    }

    fn size(&self) -> u64 {
        match &self.source {
            Source::Stored(record) => record.size,
            Source::Held(bytes, start) => bytes.len().saturating_sub(*start),
            Source::Short(bytes) => bytes.len() as u64,
            Source::Stream(_, size) => *size,
        }
    }

    async fn encode(self, store: &Store) -> Result<Blocks, Refusal> {
        let (size, mut at, mut encoder) = (self.size(), 0, Encoder::new(self.is_twice));
        let encode = move |block: Bytes| {
            at += block.len() as u64;
            Bytes::from(encoder.push(&block, at == size))
        };
        let bytes = match self.source {
            Source::Stored(record) => store.read(&record, 0..size).await?,
            Source::Held(bytes, start) => bytes.into_blocks_from(start),
            Source::Short(bytes) => stream::iter([Ok(bytes)]).boxed(),
            Source::Stream(bytes, _) => bytes.into_inner().unwrap_or_else(PoisonError::into_inner),
        };
        Ok(bytes.map_ok(encode).boxed())
    }
}

const WORTH_SHARING: usize = 4096;
const BLOCK: usize = 64 << 10;
