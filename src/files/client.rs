//! Decides, once for every command, whether its files are kept by this process or by a daemon.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Method;

use super::store::{FileId, Record, Serving};
use super::{Caller, FileStream, Files, Link, Remote, Verified};
use crate::json::to_json;
use crate::observe::{Audit, Observer};
use crate::policy::Expectation;
use crate::refusal::Refusal;

#[derive(Clone)]
pub enum StoreClient {
    Local(LocalStore),
    Daemon(Remote),
}

#[derive(Clone)]
pub struct LocalStore {
    pub files: Files,
    pub client: Option<String>,
    pub observer: Arc<Observer>,
}

impl StoreClient {
    /// The store as a caller of the API sees it.
    pub fn of(files: &Files, caller: &Caller) -> Self {
        let (client, observer) = (caller.client.clone(), caller.audit.observer().clone());
        Self::Local(LocalStore { files: files.clone(), client, observer })
    }

    /// A daemon sweeps its own store.
    pub fn start_sweeping(&self) {
        if let Self::Local(local) = self {
            tokio::spawn(local.files.store.clone().sweep_forever());
        }
    }

    /// The new file's record, as a line of JSON.
    pub async fn put(
        &self,
        file: FileStream,
        filename: Option<String>,
        retention: Option<Duration>,
    ) -> Result<Bytes, Refusal> {
        match self {
            Self::Local(local) => {
                let caller = Caller { retention, ..local.caller() };
                let record = local.files.put(&caller, file, filename).await?;
                Ok((to_json(&record.describe(&local.files.config().listen, None)) + "\n").into())
            }
            Self::Daemon(daemon) => daemon.put(file, filename, retention, false).await,
        }
    }

    pub async fn find(&self, id: FileId) -> Result<Record, Refusal> {
        match self {
            Self::Local(local) => local.files.store.find(id, local.client.as_deref()).await,
            Self::Daemon(daemon) => daemon.find(id).await,
        }
    }

    /// A stored file, with the digest on its record as the expectation.
    pub async fn read(&self, id: FileId) -> Result<FileStream, Refusal> {
        match self {
            Self::Local(LocalStore { files, client, .. }) => {
                let record = files.store.find(id, client.as_deref()).await?;
                Ok(FileStream {
                    content: files.store.read(&record, 0..record.size).await?,
                    length: Some(record.size),
                    label: record.facts().content_type,
                    expect: Expectation { sha256: Some(record.sha256), ..Expectation::default() },
                })
            }
            Self::Daemon(daemon) => daemon.read(id).await,
        }
    }

    /// Stores a file that has passed its own rule's checks, unless it is stored already.
    pub async fn keep(&self, file: Verified, filename: Option<String>) -> Result<FileId, Refusal> {
        let filename = filename.filter(|name| name.len() <= Record::MAX_FILENAME);
        match self {
            Self::Local(local) => {
                Ok(local.files.put_once(&local.caller(), file, filename).await?.id)
            }
            Self::Daemon(daemon) => daemon.keep(file, filename).await,
        }
    }

    /// A link that is known to be served.
    pub async fn link(&self, id: FileId) -> Result<Link, Refusal> {
        match self {
            Self::Local(local) => {
                let link = local.files.link(&local.caller(), id).await?;
                Serving::check(local.files.config()).map(|()| link)
            }
            Self::Daemon(daemon) => daemon.link(id).await,
        }
    }
}

impl LocalStore {
    /// A command reports its own result, so the call itself gets no audit line.
    pub fn caller(&self) -> Caller {
        let audit = Audit::begin(&self.observer, Method::POST);
        audit.skip();
        Caller::new(self.client.as_deref(), &audit)
    }
}
