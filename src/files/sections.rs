//! Reads a JSON document of any length, in memory that does not grow with it or with its files.
//!
//! A large file goes to the spool as it arrives, and leaves a marker in the text. A long document is
//! cut into sections, each of which is made a whole document with the brackets that it lacks.

mod taken;
#[cfg(test)]
mod tests;

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::store::Output;
use super::{Held, Spool};
use crate::budget::Claim;
use crate::json::{Mark, Places, Scanner};
use crate::policy::Size;
use crate::refusal::{Code, Refusal};
pub use taken::TakenFiles;
use taken::{Taken, Taking};

pub struct SectionReader {
    spool: Spool,
    scanner: Scanner,
    /// Of the document, if its length is known.
    remaining: Option<u64>,
    /// How long a section may wait for room.
    timeout: Duration,
    /// For a section, and for its text.
    full_at: [u64; 2],
    section: Unfinished,
    /// The string that is being read, if it may be a file.
    file: Option<Taking>,
}

struct Unfinished {
    text: Held,
    files: Vec<Taken>,
    marker: String,
    /// For the text and the files together.
    room: Claim,
    /// The bytes that have been read for it.
    size: u64,
    opening: usize,
}

pub struct Section {
    pub text: Bytes,
    pub files: TakenFiles,
    room: Claim,
    /// The lengths of what was added to make it whole.
    opening: usize,
    closing: usize,
}

impl SectionReader {
    pub(super) fn new(
        spool: Spool,
        places: Places,
        length: Option<u64>,
        timeout: Duration,
    ) -> Self {
        let (scanner, section) = (Scanner::new(places), Unfinished::new(&spool));
        let full_at = [spool.room().largest() / 8 * 3, spool.large_memory().largest() / 4];
        Self { spool, scanner, remaining: length, timeout, full_at, section, file: None }
    }

    /// Takes from the front of `block`: all of it, unless a section is ready first.
    pub async fn push(&mut self, block: &mut Bytes) -> Result<Option<Section>, Refusal> {
        while !block.is_empty() {
            let (length, mark) = self.scanner.scan(block);
            self.add(&block.split_to(length)).await?;
            match mark {
                Some(Mark::FileStart) => self.file = Some(Taking::new(&self.spool)),
                Some(Mark::FileEnd) => self.end_file(true).await?,
                Some(Mark::Cut { cut_at, filler })
                    if self.section.size >= cut_at || self.is_full() =>
                {
                    let section = self.end_section(&self.scanner.closing(filler)).await?;
                    let opening = self.scanner.opening(filler);
                    self.section.opening = opening.len();
                    self.section.text.push(opening.as_bytes()).await?;
                    return Ok(Some(section));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// The last section.
    pub async fn finish(&mut self) -> Result<Section, Refusal> {
        self.end_file(false).await?;
        self.end_section("").await
    }

    /// Whether one more item might not fit.
    fn is_full(&self) -> bool {
        let Unfinished { size, text, files, .. } = &self.section;
        let [on_disk, in_memory] = self.full_at;
        *size >= on_disk || text.len() >= in_memory || files.len() >= MAX_FILES
    }

    async fn add(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        self.make_room(bytes.len() as u64).await?;
        let Some(file) = &mut self.file else { return self.section.text.push(bytes).await };
        if file.push(bytes).await? { Ok(()) } else { self.end_file(false).await }
    }

    /// What is not decoded by now stays text. That is all of a short string.
    async fn end_file(&mut self, is_whole: bool) -> Result<(), Refusal> {
        let Some(file) = self.file.take() else { return Ok(()) };
        let (file, rest) = file.finish(is_whole).await?;
        let Unfinished { text, files, marker, .. } = &mut self.section;
        if file.bytes.len() > 0 {
            text.push(TakenFiles::marker(marker, files.len()).as_bytes()).await?;
            files.push(file);
        }
        text.push(&rest).await
    }

    async fn end_section(&mut self, closing: &str) -> Result<Section, Refusal> {
        let Unfinished { mut text, files, marker, mut room, opening, .. } =
            std::mem::replace(&mut self.section, Unfinished::new(&self.spool));
        text.push(closing.as_bytes()).await?;
        let text = text.load(&self.spool.large_memory(), Instant::now() + self.timeout).await?;
        let on_disk = files.iter().map(|file| file.bytes.len()).sum::<u64>() as usize;
        room.shrink(room.amount().saturating_sub(on_disk));
        let files = TakenFiles::new(marker, files);
        Ok(Section { text, files, room, opening, closing: closing.len() })
    }

    /// The answer waits, unread, until there is room. Readers that each waited for a little more
    /// would block one another, so it waits once, for enough to finish with.
    async fn make_room(&mut self, more: u64) -> Result<(), Refusal> {
        let Unfinished { room, size, .. } = &mut self.section;
        *size += more;
        self.remaining = self.remaining.map(|left| left.saturating_sub(more));
        let has = room.amount() as u64;
        if *size <= has.max(UNCHARGED) {
            return Ok(());
        }
        let largest = self.spool.room().largest();
        if *size > largest {
            let message = format!("one message of the answer is over {}", Size(largest));
            return Err(
                Refusal::new(Code::UpstreamProtocol, message).hint("Raise spool under [limits].")
            );
        }
        if has > 0 {
            room.force_grow((*size - has) as usize);
            return Ok(());
        }
        let wanted = self.remaining.map_or(RESERVATION, |left| RESERVATION.min(*size + left));
        room.grow(wanted.min(largest).max(*size) as usize, Instant::now() + self.timeout).await
    }
}

impl Unfinished {
    fn new(spool: &Spool) -> Self {
        Self {
            text: spool.hold_prepaid(),
            files: Vec::new(),
            marker: TakenFiles::new_marker(),
            room: spool.room().claim(),
            size: 0,
            opening: 0,
        }
    }
}

impl Section {
    pub fn is_last(&self) -> bool {
        self.closing == 0
    }

    /// Whether its text is the whole document, as that was written.
    pub fn is_plain(&self) -> bool {
        self.opening + self.closing == 0 && self.files.is_empty()
    }

    /// Its share of the document, with its files back in it. `rewritten` is made from its text.
    pub fn restore(self, rewritten: Option<Output>) -> Output {
        let Self { text, files, mut room, opening, closing } = self;
        let output = rewritten.unwrap_or_else(|| Output::default().text(text));
        let (output, on_disk) = files.put_back(output.trimmed(opening, closing));
        room.shrink(room.amount().saturating_sub(on_disk as usize));
        output.holding(room)
    }
}

/// The cost of the exchange covers this much.
const UNCHARGED: u64 = 64 << 10;
/// The agent's work is done, so its answer waits, unread, for this much room.
/// A section that needs more is charged for it without waiting.
const RESERVATION: u64 = 64 << 20;
/// Each has a descriptor.
const MAX_FILES: usize = 32;
