//! Room for bytes that are waiting for a verdict: a little memory, then an unlinked file.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use memmap2::MmapMut;
use tokio::time::Instant;
use tracing::debug;

use super::directory::{self, Source};
use super::disk::{BLOCK, SMALL_BLOCK, blocking, drop_in_background};
use super::{DiskFile, private_folder};
use crate::budget::{Budget, Category, Claim, Holder, Share};
use crate::config::Config;
use crate::http::{Blocks, Payload};
use crate::policy::Container;
use crate::refusal::{Code, Refusal};

#[derive(Clone)]
pub struct Spool {
    folder: Arc<PathBuf>,
    pub budget: Budget,
    category: Category,
    /// Whom its bytes and buffers count against.
    holder: Holder,
}

pub struct Held {
    spool: Spool,
    /// For every byte, on disk or not.
    room: Claim,
    file: Option<Arc<DiskFile>>,
    written: u64,
    /// What follows the file's `written` bytes.
    tail: Vec<u8>,
    /// For a tail over [`SMALL_BLOCK`].
    memory: Claim,
}

/// What is held, for another thread to read.
struct Snapshot {
    file: Option<Arc<DiskFile>>,
    written: u64,
    tail: Vec<u8>,
}

/// Memory straight from the system, so that freeing it returns it at once.
struct Mapped(Option<(MmapMut, Claim)>);

impl Spool {
    pub fn new(config: &Config, budget: &Budget) -> Self {
        let folder = Arc::new(config.state_dir.join("spool"));
        Self { folder, budget: budget.clone(), category: Category::Held, holder: Holder::NONE }
    }

    /// The same spool, for what comes from one origin.
    pub fn for_holder(&self, holder: Holder) -> Self {
        Self { holder, ..self.clone() }
    }

    /// The half of the spool in which peers may leave things.
    pub fn parked(&self) -> Self {
        Self { category: Category::Parked, holder: Holder::of("parked"), ..self.clone() }
    }

    pub fn hold(&self) -> Held {
        let (room, memory) =
            (self.budget.spool(self.category, self.holder).claim(), self.buffers().claim());
        Held { spool: self.clone(), room, file: None, written: 0, tail: Vec::new(), memory }
    }

    /// A file with no name, which the system removes however this process ends.
    pub fn scratch_file(&self) -> io::Result<File> {
        private_folder(&self.folder)?;
        tempfile::tempfile_in(&*self.folder)
    }

    fn buffers(&self) -> Share {
        self.budget.memory(Category::Buffer, self.holder)
    }
}

impl Held {
    pub fn len(&self) -> u64 {
        self.written + self.tail.len() as u64
    }

    /// A full spool refuses at once. If those who hold part of it waited, none would finish.
    pub async fn push(&mut self, block: &[u8]) -> Result<(), Refusal> {
        self.room.try_grow(block.len())?;
        self.tail.extend_from_slice(block);
        let is_paid =
            self.tail.len() <= SMALL_BLOCK || self.memory.try_resize(self.tail.capacity());
        if !is_paid || self.tail.len() >= BLOCK {
            Box::pin(self.spill()).await?;
        }
        if !is_paid {
            self.shrink();
        }
        Ok(())
    }

    /// Gets ready to be left for a long time, and returns the memory that it still takes.
    pub async fn park(&mut self) -> Result<usize, Refusal> {
        if self.tail.len() > SMALL_BLOCK {
            self.spill().await?;
        }
        self.shrink();
        // A price on an open file keeps peers from using up the descriptors.
        Ok(self.tail.len() + if self.file.is_some() { SMALL_BLOCK } else { 0 })
    }

    /// The bytes as a body, which the client has `timeout` to read.
    pub fn into_payload(self, timeout: Duration) -> Payload {
        match self.into_bytes() {
            Ok(bytes) => Payload::Bytes(bytes),
            Err(on_disk) => Payload::within(on_disk.into_blocks(), timeout),
        }
    }

    /// The bytes, if they never left memory. They are then the caller's to charge for.
    pub fn into_bytes(self) -> Result<Bytes, Box<Self>> {
        match self.file {
            Some(_) => Err(Box::new(self)),
            // A boxed slice has no spare capacity, so its length is what it costs.
            None => Ok(self.tail.into_boxed_slice().into()),
        }
    }

    /// Brings all the bytes into memory, once `memory` has room for them.
    pub async fn load(self, memory: &Share, deadline: Instant) -> Result<Bytes, Refusal> {
        let claim = memory.wait(self.len() as usize, deadline).await?;
        let Some(file) = self.file.clone() else { return Ok(claim.attach(self.tail)) };
        let load = move || {
            let mut bytes = MmapMut::map_anon(self.len() as usize)?;
            let (on_disk, tail) = bytes.split_at_mut(self.written as usize);
            file.get()?.read_exact_at(on_disk, 0)?;
            tail.copy_from_slice(&self.tail);
            Ok(Bytes::from_owner(Mapped(Some((bytes, claim)))))
        };
        blocking(load).await.map_err(|error| no_disk(&error))
    }

    /// The names in its directory.
    pub(super) async fn entries(&self, container: Container) -> Result<Vec<String>, Refusal> {
        let (file, written, tail) = (self.file.clone(), self.written, self.tail.clone());
        let read = move || Ok(directory::entries(container, &Snapshot { file, written, tail }));
        blocking(read).await.map_err(|error| no_disk(&error))
    }

    /// Reads the bytes without giving them up.
    pub fn blocks(&self) -> Blocks {
        self.blocks_in(0..self.len(), Bytes::copy_from_slice(&self.tail))
    }

    pub fn into_blocks(self) -> Blocks {
        let all = 0..self.len();
        self.into_range(all)
    }

    /// `range` has to be within the bytes.
    pub fn into_range(mut self, range: Range<u64>) -> Blocks {
        let tail = std::mem::take(&mut self.tail);
        self.blocks_in(range, tail.into()).inspect(move |_| _ = &self).boxed()
    }

    fn blocks_in(&self, Range { start, end }: Range<u64>, tail: Bytes) -> Blocks {
        let in_tail = |at: u64| at.saturating_sub(self.written) as usize;
        let tail = tail.slice(in_tail(start)..in_tail(end));
        let in_file = start.min(self.written)..end.min(self.written);
        let on_disk = self.file.clone().map(|file| file.blocks(in_file, &self.spool.buffers()));
        let on_disk = stream::iter(on_disk).flatten().map_err(|error| no_disk(&error));
        on_disk.chain(stream::iter((!tail.is_empty()).then_some(Ok(tail)))).boxed()
    }

    async fn spill(&mut self) -> Result<(), Refusal> {
        let (spool, file, at) = (self.spool.clone(), self.file.clone(), self.written);
        let tail = std::mem::take(&mut self.tail);
        let write = move || {
            let file = file.map_or_else(|| spool.scratch_file().map(DiskFile::new), Ok)?;
            file.get()?.write_all_at(&tail, at)?;
            Ok((file, tail))
        };
        let (file, tail) = blocking(write).await.map_err(|error| no_disk(&error))?;
        self.written += tail.len() as u64;
        (self.file, self.tail) = (Some(file), tail);
        self.tail.clear();
        Ok(())
    }

    fn shrink(&mut self) {
        self.tail.shrink_to_fit();
        self.memory.try_resize(0);
    }
}

impl Source for Snapshot {
    fn len(&self) -> u64 {
        self.written + self.tail.len() as u64
    }

    fn read(&self, offset: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; self.written.saturating_sub(offset).min(length as u64) as usize];
        if !bytes.is_empty() {
            self.file.as_ref()?.get().ok()?.read_exact_at(&mut bytes, offset).ok()?;
        }
        let in_tail = usize::try_from(offset.saturating_sub(self.written)).ok()?;
        bytes.extend(self.tail.get(in_tail..)?.get(..length - bytes.len())?);
        Some(bytes)
    }
}

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |(bytes, _)| bytes)
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        drop_in_background(self.0.take());
    }
}

fn no_disk(error: &io::Error) -> Refusal {
    debug!(%error, "the spool failed");
    Refusal::new(Code::Overloaded, format!("cannot hold the file on disk: {}", error.kind()))
        .hint("Check that state_dir is writable and has free space, and the limit on open files.")
}
