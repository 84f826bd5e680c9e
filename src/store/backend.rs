//! Objects in a folder or a bucket, with their failures worded as refusals.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use object_store::aws::AmazonS3Builder;
use object_store::client::{HttpClient, HttpConnector};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{
    ClientOptions, GetOptions, GetResultPayload, MultipartUpload, ObjectStore, ObjectStoreExt,
    PutMode, PutPayload, RetryConfig,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::OnceCell;

use crate::budget::{Budget, Category, Holder};
use crate::config::Location;
use crate::file::{DiskFile, Held, private_folder};
use crate::http::Blocks;
use crate::observe::{cannot, notice};
use crate::refusal::{Code, Refusal};
use crate::upstream::{Roots, named_endpoint_client};

pub struct Backend {
    location: Location,
    budget: Budget,
    bucket: Option<Arc<dyn ObjectStore>>,
    /// Set once the store's format has been checked.
    opened: OnceCell<Arc<dyn ObjectStore>>,
}

#[derive(Serialize, Deserialize)]
struct Format {
    version: u32,
}

impl Backend {
    pub fn new(location: &Location, roots: &Roots, budget: &Budget) -> io::Result<Self> {
        let bucket = match location {
            Location::Folder(_) => None,
            Location::S3 { bucket, prefix } => {
                Some(s3(bucket, prefix, roots).map_err(|error| cannot("use", location, error))?)
            }
        };
        Ok(Self {
            location: location.clone(),
            budget: budget.clone(),
            bucket,
            opened: OnceCell::new(),
        })
    }

    pub fn is_local(&self) -> bool {
        self.bucket.is_none()
    }

    /// False for a folder that nothing was ever stored in.
    pub fn exists(&self) -> bool {
        !matches!(&self.location, Location::Folder(folder) if !folder.exists())
    }

    pub async fn get_json<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Refusal> {
        get_json(self.objects().await?, path).await.map_err(|error| self.refuse(&*error))
    }

    /// False if the object exists already.
    pub async fn create_json(&self, path: &str, value: &impl Serialize) -> Result<bool, Refusal> {
        create_json(self.objects().await?, path, value).await.map_err(|error| self.refuse(&*error))
    }

    pub async fn put_blob(&self, path: &str, content: Held) -> Result<(), Refusal> {
        let (objects, path) = (self.objects().await?, Path::from(path));
        let failed = |error| self.refuse(&error);
        let part_size = if self.is_local() { LOCAL_PART } else { S3_PART };
        let is_small = content.len() <= part_size as u64;
        let mut blocks = content.into_blocks().fuse();
        if is_small {
            return objects
                .put(&path, next_part(&mut blocks, usize::MAX).await?)
                .await
                .map(drop)
                .map_err(failed);
        }
        let mut unfinished = Unfinished(None);
        let upload = unfinished.0.insert(objects.put_multipart(&path).await.map_err(failed)?);
        // One part at a time, which bounds the memory.
        loop {
            match next_part(&mut blocks, part_size).await? {
                part if part.content_length() == 0 => break,
                part => upload.put_part(part).await.map_err(failed)?,
            }
        }
        upload.complete().await.map_err(failed)?;
        unfinished.0 = None;
        Ok(())
    }

    /// `size` is what the record says the whole blob has.
    pub async fn read_blob(
        &self,
        path: &str,
        size: u64,
        range: Range<u64>,
    ) -> Result<Option<Blocks>, Refusal> {
        if range.is_empty() {
            return Ok(Some(stream::empty().boxed()));
        }
        let options = GetOptions::new().with_range(Some(range.clone()));
        let found = match self.objects().await?.get_opts(&path.into(), options).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            found => found.map_err(|error| self.refuse(&error))?,
        };
        if found.meta.size != size {
            return Err(self.refuse(&io::Error::other(format!(
                "{path} is not the size that its record says"
            ))));
        }
        let location = self.location.clone();
        Ok(Some(match found.payload {
            // The library's own stream reads a file 8 KiB at a time.
            GetResultPayload::File(file, _) => DiskFile::new(file)
                .blocks(range, &self.budget.memory(Category::Buffer, Holder::of("store")))
                .map_err(move |error| refuse(&location, &error))
                .boxed(),
            GetResultPayload::Stream(blocks) => {
                blocks.map_err(move |error| refuse(&location, &error)).boxed()
            }
        }))
    }

    pub async fn delete(&self, path: &str) -> Result<(), Refusal> {
        match self.objects().await?.delete(&path.into()).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.refuse(&error)),
        }
    }

    /// The path and size of each object in `folder`.
    pub async fn list(
        &self,
        folder: &str,
    ) -> Result<BoxStream<'_, Result<(String, u64), Refusal>>, Refusal> {
        let listing = self.objects().await?.list(Some(&folder.into()));
        Ok(listing
            .map_ok(|object| (object.location.into(), object.size))
            .map_err(|error| self.refuse(&error))
            .boxed())
    }

    /// Removes the half-written files that a killed process left, which no listing shows.
    pub async fn sweep_staged(&self, folders: &[&str]) {
        let Location::Folder(root) = &self.location else { return };
        let folders: Vec<_> = folders.iter().map(|folder| root.join(folder)).collect();
        let is_abandoned = |entry: &std::fs::DirEntry| {
            let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            entry.file_name().as_encoded_bytes().contains(&b'#')
                && age().is_some_and(|age| age > ABANDONED)
        };
        let sweep = move || {
            let entries = folders.iter().flat_map(std::fs::read_dir).flatten().flatten();
            entries.filter(is_abandoned).for_each(|entry| _ = std::fs::remove_file(entry.path()));
        };
        _ = tokio::task::spawn_blocking(sweep).await;
    }

    async fn objects(&self) -> Result<&dyn ObjectStore, Refusal> {
        if let Some(objects) = self.opened.get() {
            return Ok(&**objects);
        }
        // Not under the cell's lock: while the store is down, each caller would wait for all before it.
        let objects = self.open().await.map_err(|error| self.refuse(&*error))?;
        Ok(&**self.opened.get_or_init(async || objects).await)
    }

    async fn open(&self) -> Result<Arc<dyn ObjectStore>, Cause> {
        let objects: Arc<dyn ObjectStore> = match (&self.bucket, &self.location) {
            (None, Location::Folder(folder)) => {
                private_folder(folder)?;
                Arc::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true))
            }
            (bucket, _) => bucket.clone().ok_or("it is not a folder")?,
        };
        match get_json(&*objects, FORMAT).await? {
            Some(Format { version: VERSION }) => {}
            Some(Format { version }) => {
                return Err(format!(
                    "its format is version {version}, and this fetchgate knows only {VERSION}"
                )
                .into());
            }
            None => _ = create_json(&*objects, FORMAT, &Format { version: VERSION }).await?,
        }
        Ok(objects)
    }

    fn refuse(&self, error: &(dyn Error + 'static)) -> Refusal {
        refuse(&self.location, error)
    }
}

/// Aborted on drop, also when the caller hangs up: a bucket keeps the parts, and no sweep sees them.
struct Unfinished(Option<Box<dyn MultipartUpload>>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let (Some(mut upload), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn(async move { upload.abort().await });
        }
    }
}

type Cause = Box<dyn Error + Send + Sync>;

async fn get_json<T: DeserializeOwned>(
    objects: &dyn ObjectStore,
    path: &str,
) -> Result<Option<T>, Cause> {
    match objects.get(&path.into()).await {
        Ok(found) => Ok(Some(
            serde_json::from_slice(&found.bytes().await?)
                .map_err(|error| format!("{path} is damaged: {error}"))?,
        )),
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

async fn create_json(
    objects: &dyn ObjectStore,
    path: &str,
    value: &impl Serialize,
) -> Result<bool, Cause> {
    let json = Bytes::from(serde_json::to_vec(value)?);
    match objects.put_opts(&path.into(), json.clone().into(), PutMode::Create.into()).await {
        Ok(_) => Ok(true),
        // A retry can meet the object that its own first try made.
        Err(object_store::Error::AlreadyExists { .. }) => {
            Ok(objects.get(&path.into()).await?.bytes().await? == json)
        }
        Err(error) => Err(error.into()),
    }
}

async fn next_part(blocks: &mut stream::Fuse<Blocks>, size: usize) -> Result<PutPayload, Refusal> {
    let (mut part, mut length) = (Vec::new(), 0);
    while length < size {
        let Some(block) = blocks.try_next().await? else { break };
        length += block.len();
        part.push(block);
    }
    Ok(part.into_iter().collect())
}

/// The cause names paths and endpoints, so it goes to the log and not to the caller.
fn refuse(location: &Location, error: &(dyn Error + 'static)) -> Refusal {
    notice(format_args!("the store at {location} failed: {error}"));
    let causes = std::iter::successors(Some(error), |&error| error.source());
    let mut kinds =
        causes.filter_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind);
    if kinds.any(|kind| matches!(kind, ErrorKind::StorageFull | ErrorKind::QuotaExceeded)) {
        return Refusal::new(Code::StoreFull, "the store's disk is full")
            .hint("Free space on it, or delete files.");
    }
    Refusal::new(Code::StoreUnavailable, "the store cannot be used now")
}

fn s3(bucket: &str, prefix: &str, roots: &Roots) -> Result<Arc<dyn ObjectStore>, Cause> {
    /// The library's own client would follow proxy variables, which may point at us.
    #[derive(Debug)]
    struct Connector(reqwest::Client);

    impl HttpConnector for Connector {
        fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
            Ok(HttpClient::new(self.0.clone()))
        }
    }

    // The default keeps a caller waiting for three minutes.
    let retry = RetryConfig {
        max_retries: 3,
        retry_timeout: Duration::from_secs(5),
        ..RetryConfig::default()
    };
    let connector = Connector(named_endpoint_client(roots, Some(Duration::from_secs(20)))?);
    let builder = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        .with_retry(retry)
        .with_http_connector(connector);
    Ok(Arc::new(PrefixStore::new(builder.build()?, prefix)))
}

const FORMAT: &str = "format.json";
const VERSION: u32 = 1;
const LOCAL_PART: usize = 512 << 10;
/// The least that S3 takes.
const S3_PART: usize = 5 << 20;
const ABANDONED: Duration = Duration::from_hours(1);
