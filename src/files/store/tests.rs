//! A store for unit tests. Its bucket is in memory, and takes its time on tokio's paused clock.

mod races;
mod reads;

use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::memory::InMemory;
use object_store::throttle::{ThrottleConfig, ThrottledStore};
use object_store::{ObjectStore, ObjectStoreExt};
use tempfile::TempDir;

use super::*;
use crate::config::Source;
use crate::files::{Checks, Intake, Spool};
use crate::policy::{Expectation, Size};

pub struct Fixture {
    pub store: Arc<Store>,
    pub bucket: Arc<ThrottledStore<InMemory>>,
    /// The bucket's objects, without its delays.
    objects: InMemory,
    config: Config,
    budget: Budget,
    _folder: TempDir,
}

impl Fixture {
    pub fn with_quota(quota: u64) -> Self {
        let mut fixture = Self::on_disk();
        fixture.config.store.quota = Size(quota);
        fixture.store = fixture.other_process();
        fixture
    }

    pub fn new() -> Self {
        Self::with_quota(1 << 30)
    }

    /// With a real folder in place of the bucket.
    fn on_disk() -> Self {
        let folder = TempDir::new().unwrap();
        let source = Source { state_dir: Some(folder.path().to_owned()), ..Source::default() };
        let mut config = source.load().unwrap();
        config.limits.memory = Size::mib(16);
        let (budget, objects) = (Budget::new(&config.limits), InMemory::new());
        let bucket = Arc::new(ThrottledStore::new(objects.clone(), ThrottleConfig::default()));
        let store = Store::new(&config, &Roots::default(), &budget).unwrap();
        Self { store, bucket, objects, config, budget, _folder: folder }
    }

    /// Another store on the same bucket.
    pub fn other_process(&self) -> Arc<Store> {
        let backend = Backend::new(&self.config, &Roots::default(), &self.budget).unwrap();
        Store::on(backend.with_bucket(self.bucket.clone()), &self.config)
    }

    pub fn options(&self) -> StoreOptions {
        self.store.options(None, None).unwrap()
    }

    async fn file(&self, content: &[u8]) -> Verified {
        let spool = Spool::new(&self.config, &self.budget);
        let mut intake = Intake::new(Checks::of_caller(Expectation::default()), &spool);
        intake.push(content).await.unwrap();
        intake.finish().await.unwrap()
    }

    pub async fn put(&self, content: &[u8]) -> Result<Record, Code> {
        self.put_through(&self.store, content).await
    }

    pub async fn put_through(&self, store: &Store, content: &[u8]) -> Result<Record, Code> {
        let stored = store.put(self.file(content).await, None, &self.options()).await;
        stored.map_err(|refusal| refusal.code)
    }

    /// Writes an object behind the store's back.
    pub async fn plant(&self, path: &str, content: impl Into<Bytes>) {
        self.objects.put(&path.into(), content.into().into()).await.unwrap();
    }

    pub async fn count_in(&self, folder: &str) -> usize {
        self.objects.list(Some(&folder.into())).count().await
    }

    async fn read(&self, record: &Record, range: Range<u64>) -> Result<Vec<u8>, Code> {
        let read = async { self.store.read(record, range).await?.try_collect::<Vec<_>>().await };
        read.await.map(|blocks| blocks.concat()).map_err(|refusal| refusal.code)
    }
}

pub const SECOND: Duration = Duration::from_secs(1);
