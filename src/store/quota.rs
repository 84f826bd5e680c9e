//! How full the store is, and the sweep that removes expired files while counting the rest.
//!
//! Other processes write too, and only a listing shows their files. A small store is listed
//! before nearly every write. A large one is listed rarely, so that a write's cost stays flat.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use jiff::Timestamp;

use super::backend::Backend;
use super::record::{self, BLOBS, Record};
use crate::policy::Size;
use crate::refusal::{Code, Refusal};
use crate::sync::lock;

pub struct Quota {
    limit: Size,
    usage: Mutex<Usage>,
    sweeping: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Usage {
    listed: u64,
    /// Our own blobs that the last listing did not count, and whether each is finished.
    unlisted: HashMap<String, (u64, bool)>,
    unlisted_size: u64,
    last_sweep: Option<Sweep>,
    /// The earliest expiry that we know of.
    next_expiry: Option<i64>,
}

#[derive(Clone, Copy)]
struct Sweep {
    ended: Instant,
    cost: Duration,
}

/// Room for one file, given back on drop unless it is kept.
pub struct Reservation<'a> {
    quota: &'a Quota,
    record: Option<&'a Record>,
}

impl Quota {
    pub fn new(limit: Size) -> Self {
        Self { limit, usage: Mutex::default(), sweeping: tokio::sync::Mutex::default() }
    }

    pub async fn reserve<'a>(
        &'a self,
        backend: &Backend,
        record: &'a Record,
    ) -> Result<Reservation<'a>, Refusal> {
        let size = self.charge(record.size);
        let (last_sweep, fits) = {
            let usage = lock(&self.usage);
            (usage.last_sweep, usage.has_room(size, self.limit))
        };
        let needs_count = last_sweep.is_none_or(|sweep| match sweep.cost < CHEAP {
            true => !fits || sweep.is_older_than(RARELY),
            false => !fits && sweep.is_older_than(4),
        });
        if needs_count {
            self.sweep(backend).await?;
        }
        let mut usage = lock(&self.usage);
        if !usage.has_room(size, self.limit) {
            return Err(Refusal::new(
                Code::StoreFull,
                format!("the store has no room for {} more bytes", record.size),
            )
            .hint(format!(
                "Delete files, shorten retention, or raise quota under [store] above {}.",
                self.limit
            )));
        }
        usage.unlisted.insert(record.blob.clone(), (size, false));
        usage.unlisted_size += size;
        Ok(Reservation { quota: self, record: Some(record) })
    }

    pub fn release(&self, record: &Record) {
        let mut usage = lock(&self.usage);
        match usage.unlisted.remove(&record.blob) {
            Some((size, _)) => usage.unlisted_size -= size,
            // If another process stored it, it may never have been counted. So count again.
            None if usage.last_sweep.is_some_and(|sweep| sweep.cost < CHEAP) => {
                usage.last_sweep = None
            }
            None => usage.listed = usage.listed.saturating_sub(self.charge(record.size)),
        }
    }

    pub fn is_sweep_due(&self) -> bool {
        let usage = lock(&self.usage);
        let has_expired = usage.next_expiry.is_some_and(|at| at <= Timestamp::now().as_second());
        let has_work = |sweep: Sweep| {
            has_expired || !usage.unlisted.is_empty() || sweep.ended.elapsed() > LOOK_AROUND
        };
        usage.last_sweep.is_none_or(|sweep| sweep.is_older_than(RARELY) && has_work(sweep))
    }

    pub async fn sweep(&self, backend: &Backend) -> Result<(), Refusal> {
        let asked = Instant::now();
        let _alone = self.sweeping.lock().await;
        {
            let Usage { listed, unlisted, unlisted_size, last_sweep, next_expiry } =
                &mut *lock(&self.usage);
            if last_sweep.is_some_and(|sweep| sweep.ended > asked) {
                return Ok(());
            }
            // The listing will show what is finished by now.
            for (_, (size, _)) in unlisted.extract_if(|_, (_, is_finished)| *is_finished) {
                (*listed, *unlisted_size) = (*listed + size, *unlisted_size - size);
            }
            unlisted.shrink_to_fit();
            *next_expiry = None;
        }
        let started = Instant::now();
        let counted = self.count_and_expire(backend).await;
        let mut usage = lock(&self.usage);
        // Also after a failure, so that those who waited for this sweep do not each try again.
        usage.last_sweep = Some(Sweep {
            ended: Instant::now(),
            cost: counted.as_ref().map_or(CHEAP / 2, |_| started.elapsed()),
        });
        usage.listed = counted?;
        Ok(())
    }

    /// Even an empty file takes a block of the disk, so the quota bounds their number too.
    /// A tiny quota still has room for about a thousand.
    fn charge(&self, size: u64) -> u64 {
        size.max((self.limit.0 / 1024).clamp(1, 4096))
    }

    async fn count_and_expire(&self, backend: &Backend) -> Result<u64, Refusal> {
        let (now, mut total) = (Timestamp::now().as_second(), 0);
        let mut blobs = backend.list(BLOBS).await?;
        while let Some((path, size)) = blobs.try_next().await? {
            let Some((expires_at, id)) = record::parse_blob(&path) else { continue };
            if expires_at <= now {
                backend.delete(&record::path(id)).await?;
                backend.delete(&path).await?;
            } else {
                let mut usage = lock(&self.usage);
                usage.expect_expiry(expires_at);
                total += if usage.unlisted.contains_key(&path) { 0 } else { self.charge(size) };
            }
        }
        Ok(total)
    }
}

impl Usage {
    fn has_room(&self, size: u64, limit: Size) -> bool {
        self.listed + self.unlisted_size + size <= limit.0
    }

    fn expect_expiry(&mut self, at: i64) {
        self.next_expiry = Some(self.next_expiry.map_or(at, |next| next.min(at)));
    }
}

impl Sweep {
    fn is_older_than(self, times_its_cost: u32) -> bool {
        self.ended.elapsed() > self.cost * times_its_cost
    }
}

impl Reservation<'_> {
    pub fn keep(mut self) {
        let mut usage = lock(&self.quota.usage);
        if let Some(record) = self.record.take() {
            usage
                .unlisted
                .entry(record.blob.clone())
                .and_modify(|(_, is_finished)| *is_finished = true);
            usage.expect_expiry(record.expires_at.as_second());
        }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.record.inspect(|record| self.quota.release(record));
    }
}

/// A listing this quick is done while a write waits.
const CHEAP: Duration = Duration::from_millis(20);
/// Listings take at most one part in this many of the time.
const RARELY: u32 = 30;
/// How often an idle process looks for what others stored.
const LOOK_AROUND: Duration = Duration::from_mins(1);
