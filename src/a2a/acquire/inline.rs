//! Decodes inline base64 into one file, from a single part or from many chunks.

use futures_util::TryStreamExt;
use sha2::{Digest as _, Sha256};

use crate::a2a::wire::Dialect;
use crate::files::{Checks, Held, Spool, Verified};
use crate::json::{Base64, Decoder, Node};
use crate::policy::{Digest, Expectation, SNIFF_LEN, Size};
use crate::refusal::{Code, Refusal};

pub struct InlineFile {
    bytes: Held,
    /// The Python SDK encodes `fileWithBytes` twice. So in that dialect the decoded bytes are
    /// decoded again, for as long as they are valid base64. [`Self::finish`] chooses between the
    /// two results.
    decoded_twice: Option<DecodedTwice>,
    largest_chunk: u64,
    /// `None` where only `max_size` applies.
    max_inline: Option<Size>,
}

struct DecodedTwice {
    bytes: Held,
    hasher: Sha256,
    head: Vec<u8>,
    largest_chunk: u64,
}

impl InlineFile {
    pub fn new(dialect: Dialect, max_inline: Option<Size>, spool: &Spool) -> Self {
        let decoded_twice = (dialect == Dialect::V03Rest).then(|| DecodedTwice {
            bytes: spool.hold(),
            hasher: Sha256::new(),
            head: Vec::new(),
            largest_chunk: 0,
        });
        Self { bytes: spool.hold(), decoded_twice, largest_chunk: 0, max_inline }
    }

    /// For bytes that have been decoded once already.
    pub async fn of(bytes: Held, dialect: Dialect, spool: &Spool) -> Result<Self, Refusal> {
        let (mut blocks, mut again) = (bytes.blocks(), Decoder::default());
        let mut file = Self { bytes, ..Self::new(dialect, None, spool) };
        while file.decoded_twice.is_some()
            && let Some(block) = blocks.try_next().await?
        {
            file.push_decoded_twice(again.push(&block)).await?;
        }
        file.push_decoded_twice(again.finish()).await.map(|()| file)
    }

    pub fn bytes(&self) -> &Held {
        &self.bytes
    }

    pub async fn push(&mut self, string: Node<'_>, checks: &Checks) -> Result<(), Refusal> {
        if string.prefix(5).eq_ignore_ascii_case("data:") {
            return Err(Refusal::new(
                Code::InvalidBase64,
                "the inline bytes are a data URL, not base64",
            )
            .hint("Put a data URL in the part's url, or send only what follows its comma."));
        }
        let base64 = Base64::new(string);
        let size = base64.size();
        self.largest_chunk = self.largest_chunk.max(size);
        // The smallest size that this chunk can have once decoded, and the size before it.
        let (least, before) = match &self.decoded_twice {
            Some(inner) => ((size / 4 * 3).saturating_sub(2), inner.bytes.len()),
            None => (size, self.bytes.len()),
        };
        check_inline(least, self.max_inline)?;
        checks.within_limit(before + least, false)?;

        let mut again = Decoder::default();
        for block in base64.blocks() {
            let block = block?;
            self.bytes.push(&block).await?;
            if self.decoded_twice.is_some() {
                self.push_decoded_twice(again.push(&block)).await?;
            }
        }
        self.push_decoded_twice(again.finish()).await?;
        if let Some(inner) = &mut self.decoded_twice {
            inner.largest_chunk = inner.largest_chunk.max(inner.bytes.len() - before);
        }
        Ok(())
    }

    /// Gets ready to wait for the next chunk, and returns the memory that it still takes.
    pub async fn park(&mut self) -> Result<usize, Refusal> {
        let decoded_twice = match &mut self.decoded_twice {
            Some(inner) => inner.bytes.park().await? + inner.head.capacity(),
            None => 0,
        };
        Ok(self.bytes.park().await? + decoded_twice)
    }

    async fn push_decoded_twice(&mut self, block: Result<Vec<u8>, Refusal>) -> Result<(), Refusal> {
        let (Some(inner), Ok(block)) = (&mut self.decoded_twice, block) else {
            self.decoded_twice = None;
            return Ok(());
        };
        inner.hasher.update(&block);
        inner.head.extend(block.iter().take(SNIFF_LEN - inner.head.len()));
        inner.bytes.push(&block).await
    }

    /// Whether the bytes so far are the whole file, as far as `expect` can tell.
    pub async fn is_complete(&self, expect: &Expectation) -> Result<bool, Refusal> {
        if expect.proves_length()
            && self.decoded_twice.as_ref().is_some_and(|inner| inner.is_proved_by(expect))
        {
            return Ok(true);
        }
        let Some(sha256) = expect.sha256 else { return Ok(expect.size == Some(self.bytes.len())) };
        if expect.size.is_some_and(|size| size != self.bytes.len()) {
            return Ok(false);
        }
        let (mut hasher, mut blocks) = (Sha256::new(), self.bytes.blocks());
        while let Some(block) = blocks.try_next().await? {
            hasher.update(&block);
        }
        Ok(Digest::from(hasher) == sha256)
    }

    /// Whether the bytes may have been encoded twice, and `expect` cannot tell.
    pub fn is_ambiguous(&self, expect: &Expectation) -> bool {
        let is_open = |inner: &DecodedTwice| inner.bytes.len() > 0 && !inner.is_proved_by(expect);
        !expect.proves_length() && self.decoded_twice.as_ref().is_some_and(is_open)
    }

    /// The file, and whether it had been encoded twice.
    pub async fn finish(self, checks: Checks) -> Result<(Verified, bool), Refusal> {
        let (bytes, largest_chunk, is_twice) =
            match self.decoded_twice.filter(|inner| inner.is_proved_by(&checks.expect)) {
                Some(inner) => (inner.bytes, inner.largest_chunk, true),
                None => (self.bytes, self.largest_chunk, false),
            };
        check_inline(largest_chunk, self.max_inline)?;
        Ok((Verified::check(bytes, checks).await?, is_twice))
    }
}

impl DecodedTwice {
    /// Whether these bytes are the declared file. A file may really be base64 text, so they have to
    /// match the digest, or failing that the size, or failing that the type.
    fn is_proved_by(&self, expect: &Expectation) -> bool {
        match (expect.sha256, expect.size, &expect.media_type) {
            _ if self.bytes.len() == 0 => false,
            (Some(sha256), ..) => sha256 == Digest::from(self.hasher.clone()),
            (None, Some(size), _) => size == self.bytes.len(),
            (None, None, media_type) => {
                media_type.as_ref().is_some_and(|declared| declared.is_proved_by(&self.head))
            }
        }
    }
}

pub fn check_inline(size: u64, max_inline: Option<Size>) -> Result<(), Refusal> {
    let Some(limit) = max_inline.filter(|limit| size > limit.0) else { return Ok(()) };
    let hint = format!(
        "Send it by URL or in chunks, or set max_inline = \"{}\" under [a2a].",
        Size(size).with_headroom()
    );
    Err(Refusal::new(
        Code::InlineTooLarge,
        format!("the inline bytes are over the limit of {limit}"),
    )
    .hint(hint))
}
