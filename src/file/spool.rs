//! Room for bytes that are waiting for a verdict: a little memory, then an unlinked file.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use prometheus_client::metrics::gauge::Gauge;

use crate::config::Config;
use crate::http::Blocks;
use crate::policy::Size;
use crate::refusal::{Code, Refusal};

#[derive(Clone)]
pub struct Spool(Arc<Room>);

struct Room {
    folder: PathBuf,
    limit: Size,
    /// Shared with the spools of earlier configs, whose bytes still count.
    used: Gauge,
}

/// A share of the spool's limit, given back on drop.
pub struct Claim {
    spool: Spool,
    bytes: i64,
}

pub struct Held {
    claim: Claim,
    file: Option<Arc<File>>,
    written: u64,
    /// What follows the file's `written` bytes.
    tail: Vec<u8>,
}

impl Spool {
    pub fn new(config: &Config, used: Gauge) -> Self {
        Self(Arc::new(Room {
            folder: config.state_dir.join("spool"),
            limit: config.limits.spool,
            used,
        }))
    }

    pub fn claim(&self) -> Claim {
        Claim { spool: self.clone(), bytes: 0 }
    }

    pub fn hold(&self) -> Held {
        Held { claim: self.claim(), file: None, written: 0, tail: Vec::new() }
    }

    /// A file with no name, which the system removes however this process ends.
    pub fn scratch_file(&self) -> io::Result<File> {
        private_folder(&self.0.folder)?;
        tempfile::tempfile_in(&self.0.folder)
    }
}

impl Claim {
    pub fn grow(&mut self, bytes: usize) -> Result<(), Refusal> {
        let Room { limit, used, .. } = &*self.spool.0;
        let bytes = bytes as i64;
        if (used.inc_by(bytes) + bytes) as u64 > limit.0 {
            used.dec_by(bytes);
            let refusal = Refusal::new(Code::Overloaded, "there is no room to hold this now");
            return Err(refusal
                .hint(format!("Try again shortly, or raise spool under [limits] above {limit}.")));
        }
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.spool.0.used.dec_by(self.bytes);
    }
}

impl Held {
    pub fn len(&self) -> u64 {
        self.written + self.tail.len() as u64
    }

    pub async fn push(&mut self, block: &[u8]) -> Result<(), Refusal> {
        self.claim.grow(block.len())?;
        self.tail.extend_from_slice(block);
        if self.tail.len() >= BLOCK {
            Box::pin(self.spill()).await?;
        }
        Ok(())
    }

    async fn spill(&mut self) -> Result<(), Refusal> {
        let (spool, file, at) = (self.claim.spool.clone(), self.file.clone(), self.written);
        let tail = std::mem::take(&mut self.tail);
        let (file, tail) = on_disk(move || {
            let file = file.map_or_else(|| spool.scratch_file().map(Arc::new), Ok)?;
            file.write_all_at(&tail, at).map(|()| (file, tail))
        })
        .await?;
        self.written += tail.len() as u64;
        (self.file, self.tail) = (Some(file), tail);
        self.tail.clear();
        Ok(())
    }

    /// The bytes, if they never left memory.
    pub fn into_bytes(self) -> Result<Bytes, Self> {
        if self.file.is_some() { Err(self) } else { Ok(self.tail.into()) }
    }

    /// Reads the bytes without giving them up.
    pub fn blocks(&self) -> Blocks {
        let tail = Bytes::copy_from_slice(&self.tail);
        let (file, written) = (self.file.clone(), self.written);
        let on_disk = file.map(|file| read_blocks(file, 0..written));
        let on_disk = stream::iter(on_disk).flatten().map_err(|error| no_disk(&error));
        on_disk.chain(stream::iter((!tail.is_empty()).then_some(Ok(tail)))).boxed()
    }

    pub fn into_blocks(self) -> Blocks {
        let (blocks, claim) = (self.blocks(), self.claim);
        blocks.inspect(move |_| _ = &claim).boxed()
    }
}

/// A range of a file, read off the event loop.
pub fn read_blocks(
    file: Arc<File>,
    range: std::ops::Range<u64>,
) -> BoxStream<'static, io::Result<Bytes>> {
    let end = range.end;
    let read = move |at: u64| {
        let file = file.clone();
        let mut block = vec![0; (end - at).min(BLOCK as u64) as usize];
        async move {
            tokio::task::spawn_blocking(move || {
                file.read_exact_at(&mut block, at).map(|()| block.into())
            })
            .await?
        }
    };
    stream::iter(range.step_by(BLOCK)).then(read).boxed()
}

/// Makes a folder that only its owner may enter. The folders above it stay open.
pub fn private_folder(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Refusal> {
    let done = tokio::task::spawn_blocking(work).await;
    done.unwrap_or_else(|error| Err(error.into())).map_err(|error| no_disk(&error))
}

fn no_disk(error: &io::Error) -> Refusal {
    Refusal::new(Code::Overloaded, format!("cannot hold the file on disk: {}", error.kind()))
        .hint("Check that state_dir is writable and has free space, and the limit on open files.")
}

/// Large enough to make a trip to the disk thread worth it, and small enough for many at once.
const BLOCK: usize = 256 << 10;
