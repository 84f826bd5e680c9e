//! Files at rest, in a folder or a bucket that several processes may share.
//! `docs/store.md` gives the format.

mod backend;
mod batch;
mod chunks;
mod digest_cache;
mod id;
mod links;
mod notes;
mod output;
mod quota;
mod read;
mod record;
mod serving;
mod shared;
mod sighting;
mod signer;
mod skipped;
mod spelling;
mod surroundings;
mod sweep;
#[cfg(test)]
mod tests;
mod upload;

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use tokio::sync::OnceCell;

use crate::budget::{Budget, Peer};
use crate::config::{self, Config};
use crate::files::Verified;
use crate::net::{Blocks, Roots};
use crate::refusal::{Code, Refusal};
use backend::Backend;
pub use batch::Batch;
use digest_cache::DigestCache;
pub use id::FileId;
pub use links::{Grant, Links};
pub use notes::{Note, NoteKey};
pub use output::{Inline, Output};
use quota::{Limit, Quota};
use read::BlobReader;
pub use record::{Description, Record};
pub use serving::Serving;
pub use shared::SharedFile;
pub use sighting::Sighting;
pub use signer::Signer;
pub use spelling::{Position, Spelling};
pub use surroundings::Surroundings;
use upload::UploadsUnderWay;

#[derive(Clone)]
pub struct Store {
    backend: Arc<Backend>,
    quota: Arc<Quota>,
    digests: Arc<DigestCache>,
    settings: Arc<config::Store>,
    link_key: Arc<OnceCell<Vec<u8>>>,
    uploads: Arc<UploadsUnderWay>,
}

/// The owner and the expiry of a new file.
#[derive(Clone)]
pub struct StoreOptions {
    pub owner: Option<String>,
    pub expires_at: Timestamp,
    pub retention: Duration,
    /// In whose share of the quota it counts, if not in the agent's part.
    peer: Option<Peer>,
}

impl Store {
    /// Touches nothing yet: the proxy works while the store is down.
    pub fn new(config: &Config, roots: &Roots, budget: &Budget) -> io::Result<Arc<Self>> {
        Ok(Self::on(Backend::new(config, roots, budget)?, config))
    }

    fn on(backend: Backend, config: &Config) -> Arc<Self> {
        let backend = Arc::new(backend);
        let limit = Limit { size: config.store.quota, is_divided: config.listen.faces_peers() };
        Arc::new(Self {
            quota: Quota::new(limit, backend.clone()),
            backend,
            digests: Arc::default(),
            settings: config.store.clone().into(),
            link_key: Arc::default(),
            uploads: Arc::default(),
        })
    }

    /// The same store, with its reads and writes paid for from `budget`.
    pub fn with_budget(&self, budget: &Budget) -> Arc<Self> {
        Arc::new(Self { backend: self.backend.with_budget(budget).into(), ..self.clone() })
    }

    /// `retention` is what the caller asked for, if anything.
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
        Ok(self.options_for(owner, retention))
    }

    fn options_for(&self, owner: Option<&str>, retention: Duration) -> StoreOptions {
        // Rounded up, because a link states its expiry in whole seconds.
        let end = Timestamp::now().as_duration().unsigned_abs() + retention;
        let expires_at =
            Timestamp::from_second(end.as_secs_f64().ceil() as i64).unwrap_or(Timestamp::MAX);
        let peer = self.backend.budget.peer();
        StoreOptions { owner: owner.map(str::to_owned), expires_at, retention, peer }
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
        let reservation = self.quota.reserve(&record.blob, record.size).await?;
        self.sweep_if_short_lived().await;
        self.backend.put_blob(&record.blob, file.into_content()).await?;
        let created = self.backend.create_json(&record::path(record.id), record).await;
        match created {
            Ok(true) => reservation.commit(Some(record.expires_at)),
            Ok(false) => self.backend.delete(&record.blob).await?,
            Err(_) if self.backend.is_local() => _ = self.undo(record).await,
            // A bucket may still act on a request that timed out, so the blob has to stay.
            Err(_) => {}
        }
        created
    }

    /// Cleans up after a failure to write the record. A record may be there all the same: either
    /// ours, which is removed, or that of a racing upload to the same link, which must stay.
    async fn undo(&self, record: &Record) -> Result<(), Refusal> {
        let path = record::path(record.id);
        let written: Option<Record> = self.backend.get_json(&path).await?;
        if written.is_some_and(|written| written.blob == record.blob) {
            self.backend.delete(&path).await?;
        }
        self.backend.delete(&record.blob).await
    }

    /// An unexpired file of `owner`'s. Another client's file is `not_found`, like an unknown id.
    pub async fn find(&self, id: FileId, owner: Option<&str>) -> Result<Record, Refusal> {
        let record = self.find_for_anyone(id).await?;
        if record.owner.as_deref() == owner { Ok(record) } else { Err(not_found()) }
    }

    /// For a caller who holds a signed link.
    pub async fn find_for_anyone(&self, id: FileId) -> Result<Record, Refusal> {
        let record: Option<Record> = self.backend.get_json(&record::path(id)).await?;
        record.filter(|record| record.expires_at > Timestamp::now()).ok_or_else(not_found)
    }

    /// Keeps a file that has been used for another `retention`. Its record is written again only once
    /// a tenth of that has passed.
    pub async fn renew(&self, record: &mut Record) -> Result<(), Refusal> {
        self.renew_for(self.settings.retention, record).await
    }

    async fn renew_for(&self, retention: Duration, record: &mut Record) -> Result<(), Refusal> {
        if record.expires_at.duration_since(Timestamp::now()).unsigned_abs()
            >= retention.mul_f64(0.9)
        {
            return Ok(());
        }
        let expires_at = self.options_for(None, retention).expires_at;
        let renewed = Record { expires_at, ..record.clone() };
        self.backend.put_json(&record::path(record.id), &renewed).await.map(|()| *record = renewed)
    }

    /// The bytes in `range`, checked against the record's SHA-256.
    ///
    /// If the blob is damaged, either this fails or the stream does before its end. Only a large
    /// file that is read whole releases blocks before the verdict, and never its last one.
    pub async fn read(&self, record: &Record, range: Range<u64>) -> Result<Blocks, Refusal> {
        let range = range.start.min(record.size)..range.end.min(record.size);
        let (reader, is_whole) =
            (BlobReader::new(&self.backend, record), range == (0..record.size));
        if range.is_empty() && !is_whole {
            Ok(stream::empty().boxed())
        } else if reader.is_small() {
            reader.read_small(range).await
        } else if is_whole {
            reader.read_whole().await
        } else {
            reader.read_range(range, self.digests.get(&reader).await?).await
        }
    }

    pub async fn delete(&self, record: &Record) -> Result<(), Refusal> {
        if let Some(id) = record.spelling.as_ref().and_then(Spelling::original)
            && let Some(original) = self.backend.get_json(&record::path(id)).await?
        {
            self.delete_one(&original).await?;
        }
        self.delete_one(record).await
    }

    async fn delete_one(&self, record: &Record) -> Result<(), Refusal> {
        self.backend.delete(&record::path(record.id)).await?;
        self.backend.delete(&record.blob).await?;
        self.quota.release(&record.blob, record.size);
        Ok(())
    }
}

pub fn not_found() -> Refusal {
    Refusal::new(Code::NotFound, "there is no such file, or it has expired")
}

/// Runs `work` as a task of its own, so that it finishes even if its caller hangs up. A write that
/// stopped halfway would leave a blob that takes up quota and that nobody can delete.
fn detach<T: Send + 'static>(
    work: impl Future<Output = Result<T, Refusal>> + Send + 'static,
) -> impl Future<Output = Result<T, Refusal>> {
    let task = tokio::spawn(work);
    async { task.await.map_err(|_| Refusal::new(Code::StoreUnavailable, "the store was stopped"))? }
}
