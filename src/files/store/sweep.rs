//! Removes what has expired or was abandoned. No object that resists it stops a sweep.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use tokio::time::sleep;

use super::backend::Entry;
use super::notes::NOTES;
use super::quota::Totals;
use super::record::{self, BLOBS, RECORDS};
use super::upload::{Slot, UPLOADS, is_slot};
use super::{FileId, Record, Store};
use crate::refusal::Refusal;

impl Store {
    /// Counts and sweeps the store for as long as it is polled.
    pub async fn sweep_forever(self: Arc<Self>) {
        self.quota.set_long_lived();
        // The backend logs the cause of a failure, and a later turn tries again.
        let files = async {
            loop {
                sleep(TICK).await;
                if self.sweep_files().await.is_err() {
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        };
        let leftovers = async {
            sleep(TICK).await;
            loop {
                _ = self.sweep_leftovers().await;
                sleep(LEFTOVERS_INTERVAL).await;
            }
        };
        tokio::join!(files, leftovers);
    }

    /// A command such as `put` has no background sweep, so its write removes one batch.
    pub(super) async fn sweep_if_short_lived(&self) {
        if !self.quota.is_long_lived() && self.quota.take_found_expired() {
            _ = self.remove_expired(BATCH).await;
        }
    }

    async fn sweep_files(&self) -> Result<(), Refusal> {
        if self.quota.is_count_due() && self.backend.exists().await {
            self.quota.count().await?;
        }
        if self.quota.take_found_expired() {
            self.remove_expired(usize::MAX).await?;
        }
        Ok(())
    }

    async fn remove_expired(&self, at_most: usize) -> Result<(), Refusal> {
        let now = Timestamp::now().as_second();
        let expired = self.backend.list(BLOBS).await?.try_filter_map(|blob| {
            let parsed = record::parse_blob(&blob.path).filter(|name| name.expiry <= now);
            std::future::ready(Ok(parsed.map(|name| (name.id, blob))))
        });
        let (mut batches, mut remaining) =
            (expired.take(at_most).try_chunks(BATCH), Totals::default());
        while let Some(batch) = batches.try_next().await.map_err(|failed| failed.1)? {
            for blob in self.remove_files(batch).await? {
                remaining.add(&blob.path, self.quota.charge(blob.size));
            }
        }
        self.quota.set_overdue(remaining);
        Ok(())
    }

    /// Returns the blobs that remain. A blob stays while its record does, because a later sweep
    /// finds the record only through the blob's name.
    async fn remove_files(&self, files: Vec<(FileId, Entry)>) -> Result<Vec<Entry>, Refusal> {
        for (id, _) in files.iter().filter(|(_, blob)| blob.size == 0) {
            self.sweep_note(*id).await?;
        }
        let checks: Vec<_> = files.iter().map(|(id, _)| self.is_renewed(*id)).collect();
        let are_renewed = stream::iter(checks).buffered(READS_AT_ONCE).try_collect().await?;
        let (renewed, files) = partition(files, are_renewed);
        let (records, blobs): (Vec<_>, Vec<_>) =
            files.into_iter().map(|(id, blob)| (record::path(id), blob)).unzip();
        let (blobs, mut remaining) = partition(blobs, self.backend.delete_or_skip(records).await?);
        let paths = blobs.iter().map(|blob| blob.path.clone()).collect();
        remaining.extend(partition(blobs, self.backend.delete_or_skip(paths).await?).1);
        remaining.extend(renewed.into_iter().map(|(_, blob)| blob));
        Ok(remaining)
    }

    /// A blob keeps the name with its first expiry.
    async fn is_renewed(&self, id: FileId) -> Result<bool, Refusal> {
        let is_live = |Record { expires_at, .. }| {
            let expiry = Some(expires_at).filter(|&at| at > Timestamp::now());
            expiry.inspect(|&at| self.quota.count_again_at(at)).is_some()
        };
        self.backend.might_say(&record::path(id), is_live).await
    }

    /// Removes expired upload slots, and half-written files.
    async fn sweep_leftovers(&self) -> Result<(), Refusal> {
        if !self.backend.exists().await {
            return Ok(());
        }
        let mut slots = self.backend.list(UPLOADS).await?;
        self.backend.remove_abandoned(&[BLOBS, NOTES, RECORDS, UPLOADS]).await;
        while let Some(Entry { path, .. }) = slots.try_next().await? {
            if is_slot(&path)
                && let Some(Slot { expires_at, .. }) = self.backend.get_json_or_skip(&path).await
                && expires_at <= Timestamp::now()
                && self.backend.delete_or_skip(vec![path.clone()]).await? == [true]
            {
                self.quota.release(&path, 0);
            }
        }
        Ok(())
    }
}

/// The items whose flag is true, and the others.
fn partition<T>(items: Vec<T>, flags: Vec<bool>) -> (Vec<T>, Vec<T>) {
    let mut flags = flags.into_iter();
    items.into_iter().partition(|_| flags.next() == Some(true))
}

/// One page of S3's listing.
const BATCH: usize = 1000;
const READS_AT_ONCE: usize = 20;
const TICK: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);
const LEFTOVERS_INTERVAL: Duration = Duration::from_mins(10);
