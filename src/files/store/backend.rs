//! Objects in a folder or a bucket, with their failures worded as refusals.

mod blob;
mod failure;
mod folder;
mod json;
mod s3;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutPayload};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::skipped::Skipped;
use crate::budget::{Budget, Claim, Holder};
use crate::config::{Config, Location};
use crate::net::Roots;
use crate::observe::cannot;
use crate::refusal::Refusal;
use failure::{Cause, describe, is_unanswered};

#[derive(Clone)]
pub struct Backend {
    pub location: Location,
    pub skipped: Skipped,
    pub budget: Budget,
    /// How long a read or a write waits for memory.
    timeout: Duration,
    bucket: Option<Arc<dyn ObjectStore>>,
    /// Set once the store's format has been checked.
    opened: Arc<OnceCell<Arc<dyn ObjectStore>>>,
}

/// One object in a listing.
pub struct Entry {
    pub path: String,
    pub size: u64,
}

#[derive(Serialize, Deserialize)]
struct Format {
    version: u32,
}

impl Backend {
    pub fn new(config: &Config, roots: &Roots, budget: &Budget) -> io::Result<Self> {
        let location = &config.store.location;
        let skipped = Skipped::new(location);
        let bucket = match location {
            Location::Folder(_) => None,
            Location::S3 { bucket, prefix } => Some(
                s3::client(bucket, prefix, roots, &skipped)
                    .map_err(|error| cannot("use", location, error))?,
            ),
        };
        Ok(Self {
            location: location.clone(),
            skipped,
            budget: budget.clone(),
            timeout: config.timeout(),
            bucket,
            opened: Arc::default(),
        })
    }

    /// The same backend, with `bucket` in place of its folder.
    #[cfg(test)]
    pub fn with_bucket(self, bucket: Arc<dyn ObjectStore>) -> Self {
        let location = Location::S3 { bucket: "test".to_owned(), prefix: String::new() };
        Self { location, bucket: Some(bucket), ..self }
    }

    pub fn with_budget(&self, budget: &Budget) -> Self {
        Self { budget: budget.clone(), ..self.clone() }
    }

    pub fn is_local(&self) -> bool {
        self.bucket.is_none()
    }

    /// False for a folder that nothing was ever stored in.
    pub async fn exists(&self) -> bool {
        match &self.location {
            Location::Folder(root) => tokio::fs::try_exists(root).await.unwrap_or(false),
            Location::S3 { .. } => true,
        }
    }

    /// Waits for the memory that a read or a write cannot do without.
    pub async fn claim(&self, holder: Holder, amount: usize) -> Result<Claim, Refusal> {
        let deadline = Instant::now() + self.timeout;
        self.budget.memory(holder).wait(amount, deadline).await
    }

    pub async fn get_json<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Refusal> {
        json::get(&**self.objects().await?, path).await.map_err(|error| self.refuse(&*error))
    }

    /// For a sweep: an object that cannot be read is reported once, and treated as absent.
    pub async fn get_json_or_skip<T: DeserializeOwned>(&self, path: &str) -> Option<T> {
        let found = json::get(&**self.objects().await.ok()?, path).await;
        found.inspect_err(|error| self.skipped.report(path, describe(&**error))).ok()?
    }

    /// For a sweep: whether the object says what `holds`. One that is missing or damaged does not. One
    /// that cannot be read might, and is reported once.
    pub async fn might_say<T: DeserializeOwned>(
        &self,
        path: &str,
        holds: impl FnOnce(T) -> bool,
    ) -> Result<bool, Refusal> {
        let error = match json::get(&**self.objects().await?, path).await {
            Ok(found) => return Ok(found.is_some_and(holds)),
            Err(error) => error,
        };
        match error.downcast_ref() {
            Some(failure) if is_unanswered(failure) => Err(self.refuse(failure)),
            Some(_) => {
                self.skipped.report(path, describe(&*error));
                Ok(true)
            }
            None => Ok(false),
        }
    }

    /// False if the object exists already.
    pub async fn create_json(&self, path: &str, value: &impl Serialize) -> Result<bool, Refusal> {
        let created = json::create(&**self.objects().await?, path, value).await;
        created.map_err(|error| self.refuse(&*error))
    }

    /// In place of any object that is there.
    pub async fn put_json(&self, path: &str, value: &impl Serialize) -> Result<(), Refusal> {
        let put = json::put(&**self.objects().await?, path, value).await;
        put.map_err(|error| self.refuse(&*error))
    }

    pub async fn put_empty(&self, path: &str) -> Result<(), Refusal> {
        let put = self.objects().await?.put(&path.into(), PutPayload::new()).await;
        put.map(drop).map_err(|error| self.refuse(&error))
    }

    pub async fn delete(&self, path: &str) -> Result<(), Refusal> {
        let deleted = self.objects().await?.delete(&path.into()).await;
        ignore_not_found(deleted).map_err(|error| self.refuse(&*error))
    }

    /// For a sweep: whether each object is gone. One that stays is reported once.
    pub async fn delete_or_skip(&self, paths: Vec<String>) -> Result<Vec<bool>, Refusal> {
        let keys: Vec<_> = paths.iter().map(|path| Ok(Path::from(&**path))).collect();
        // With no answer from the bucket, each of the other objects would fail as slowly.
        let judge = |deleted: object_store::Result<Path>| match deleted {
            Err(error) if is_unanswered(&error) => Err(self.refuse(&error)),
            deleted => Ok(ignore_not_found(deleted.map(drop))),
        };
        let deletions = self.objects().await?.delete_stream(stream::iter(keys).boxed());
        let results: Vec<_> = deletions.map(judge).try_collect().await?;
        let is_gone = |(path, result): (&String, Result<(), Cause>)| {
            let why = |error: &Cause| format!("it cannot be deleted: {}", describe(&**error));
            result.inspect_err(|error| self.skipped.report(path, why(error))).is_ok()
        };
        Ok(paths.iter().zip(results).map(is_gone).collect())
    }

    /// The objects in `folder`, of which only a page is in memory at a time.
    pub async fn list(
        &self,
        folder: &'static str,
    ) -> Result<BoxStream<'_, Result<Entry, Refusal>>, Refusal> {
        let objects = self.objects().await?;
        Ok(match &self.location {
            Location::Folder(root) => folder::list(root, folder, self.skipped.clone())
                .map_err(|error| self.refuse(&error))
                .boxed(),
            Location::S3 { .. } => objects
                .list(Some(&folder.into()))
                .map_ok(|object| Entry { path: object.location.into(), size: object.size })
                .map_err(|error| self.refuse(&error))
                .boxed(),
        })
    }

    /// Removes the half-written files that a killed process left, which no listing shows.
    pub async fn remove_abandoned(&self, folders: &[&str]) {
        if let Location::Folder(root) = &self.location {
            folder::remove_abandoned(root, folders).await;
        }
    }

    async fn objects(&self) -> Result<&Arc<dyn ObjectStore>, Refusal> {
        if let Some(objects) = self.opened.get() {
            return Ok(objects);
        }
        // Outside the cell's lock. Under it, while the store is down, each caller would wait for
        // every earlier caller's attempt to time out.
        let objects = self.open().await.map_err(|error| self.refuse(&*error))?;
        Ok(self.opened.get_or_init(async || objects).await)
    }

    async fn open(&self) -> Result<Arc<dyn ObjectStore>, Cause> {
        let objects = match &self.location {
            Location::Folder(root) => folder::open(root).await?,
            Location::S3 { .. } => self.bucket.clone().ok_or("it has no client")?,
        };
        match json::get(&*objects, FORMAT).await? {
            Some(Format { version: VERSION }) => {}
            Some(Format { version }) => {
                return Err(format!(
                    "its format is version {version}, and this fetchgate knows only {VERSION}"
                )
                .into());
            }
            None => _ = json::create(&*objects, FORMAT, &Format { version: VERSION }).await?,
        }
        Ok(objects)
    }

    fn refuse(&self, error: &(dyn std::error::Error + 'static)) -> Refusal {
        failure::refuse(&self.location, None, error)
    }
}

fn ignore_not_found(deleted: object_store::Result<()>) -> Result<(), Cause> {
    match deleted {
        Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

const FORMAT: &str = "format.json";
const VERSION: u32 = 1;
