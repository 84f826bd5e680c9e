//! Files at rest, in a folder or a bucket that several processes may share.
//! `docs/store.md` gives the format.

mod backend;
mod batch;
mod id;
mod links;
mod output;
mod quota;
mod record;
mod upload;

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::OnceCell;

use crate::budget::Budget;
use crate::config::{self, Config};
use crate::file::Verified;
use crate::http::Blocks;
use crate::refusal::{Code, Refusal};
use crate::upstream::Roots;
use backend::Backend;
pub use batch::Batch;
pub use id::FileId;
pub use links::{Grant, Links};
pub use output::{InlineFile, Output};
use quota::Quota;
pub use record::{Description, Record};

pub struct Store {
    backend: Backend,
    quota: Quota,
    settings: config::Store,
    link_key: OnceCell<Vec<u8>>,
}

/// Whose a new file is, and how long it stays.
#[derive(Clone)]
pub struct StoreOptions {
    pub owner: Option<String>,
    pub expires_at: Timestamp,
}

impl Store {
    /// Touches nothing yet: the proxy works while the store is down.
    pub fn new(config: &Config, roots: &Roots, budget: &Budget) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            backend: Backend::new(&config.store.location, roots, budget)?,
            quota: Quota::new(config.store.quota),
            settings: config.store.clone(),
            link_key: OnceCell::new(),
        }))
    }

    /// `retention` is the caller's wish, if any.
    pub fn options(
        &self,
        owner: Option<&str>,
        retention: Option<Duration>,
    ) -> Result<StoreOptions, Refusal> {
        let (retention, limit) =
            (retention.unwrap_or(self.settings.retention), self.settings.max_retention);
        if retention.is_zero() || retention > limit {
            let message = format!(
                "retention must be above zero and at most {}",
                config::HumanDuration(limit)
            );
            return Err(Refusal::new(Code::InvalidRequest, message)
                .hint("Ask for less, or raise max_retention under [store]."));
        }
        // Links count in whole seconds.
        let end = Timestamp::now().as_duration().unsigned_abs() + retention;
        let expires_at =
            Timestamp::from_second(end.as_secs_f64().ceil() as i64).unwrap_or(Timestamp::MAX);
        Ok(StoreOptions { owner: owner.map(str::to_owned), expires_at })
    }

    /// Returns once the file is durable.
    pub async fn put(
        &self,
        file: Verified,
        filename: Option<String>,
        options: &StoreOptions,
    ) -> Result<Record, Refusal> {
        let record = Record::new(FileId::random(), file.facts(), filename, options);
        self.write(&record, file).await?;
        Ok(record)
    }

    /// The bytes go first, and the record makes them visible. A crash between the two leaves a
    /// blob that nobody can reach, which is swept when it expires. False if the id is taken.
    async fn write(&self, record: &Record, file: Verified) -> Result<bool, Refusal> {
        let reservation = self.quota.reserve(&self.backend, record).await?;
        self.backend.put_blob(&record.blob, file.into_content()).await?;
        let created = self.backend.create_json(&record::path(record.id), record).await;
        match created {
            Ok(true) => reservation.keep(),
            Ok(false) => self.backend.delete(&record.blob).await?,
            Err(_) if self.backend.is_local() => _ = self.undo(record).await,
            Err(_) => {}
        }
        created
    }

    /// The record may have been written despite an error, or be that of a racing upload.
    async fn undo(&self, record: &Record) -> Result<(), Refusal> {
        let path = record::path(record.id);
        let written: Option<Record> = self.backend.get_json(&path).await?;
        if written.is_some_and(|written| written.blob == record.blob) {
            self.backend.delete(&path).await?;
        }
        self.backend.delete(&record.blob).await
    }

    /// A live file of `owner`'s. Another client's is as unknown as one that never was.
    pub async fn find(&self, id: FileId, owner: Option<&str>) -> Result<Record, Refusal> {
        let record = self.find_for_anyone(id).await?;
        if record.owner.as_deref() == owner { Ok(record) } else { Err(not_found()) }
    }

    /// For a caller who holds a signed link.
    pub async fn find_for_anyone(&self, id: FileId) -> Result<Record, Refusal> {
        let record: Option<Record> = self.backend.get_json(&record::path(id)).await?;
        record.filter(|record| record.expires_at > Timestamp::now()).ok_or_else(not_found)
    }

    pub async fn read(&self, record: &Record, range: Range<u64>) -> Result<Blocks, Refusal> {
        self.backend.read_blob(&record.blob, record.size, range).await?.ok_or_else(not_found)
    }

    pub async fn delete(&self, record: &Record) -> Result<(), Refusal> {
        self.backend.delete(&record::path(record.id)).await?;
        self.backend.delete(&record.blob).await?;
        self.quota.release(record);
        Ok(())
    }

    /// Removes expired files for as long as it is polled.
    pub async fn sweep_forever(self: Arc<Self>) {
        // The backend logs the cause of a failure, and the next turn tries again.
        for turn in 0u64.. {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if self.quota.is_sweep_due()
                && self.backend.exists()
                && self.quota.sweep(&self.backend).await.is_err()
            {
                tokio::time::sleep(Duration::from_secs(30)).await;
            }
            if turn.is_multiple_of(600) && self.backend.exists() {
                _ = self.sweep_leftovers().await;
            }
        }
    }
}

pub fn not_found() -> Refusal {
    Refusal::new(Code::NotFound, "there is no such file, or it has expired")
}

/// Finishes `write` even if its caller hangs up. Stopped halfway, it would leave a blob that takes
/// up quota and that nobody can delete.
async fn to_the_end<T: Send + 'static>(
    write: impl Future<Output = Result<T, Refusal>> + Send + 'static,
) -> Result<T, Refusal> {
    let stopped = |_| Refusal::new(Code::StoreUnavailable, "the write was stopped");
    tokio::spawn(write).await.map_err(stopped)?
}
