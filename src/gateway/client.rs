//! Decides, once for every command, whether its operations run here or at a daemon.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Method;

use super::{Caller, Gateway, NewFile, Operation, Remote};
use crate::json::to_json;
use crate::observe::{Audit, Observer};
use crate::policy::Expectation;
use crate::refusal::Refusal;
use crate::store::FileId;

pub enum GatewayClient {
    Local { gateway: Gateway, client: Option<String>, observer: Arc<Observer> },
    Daemon(Remote),
}

impl GatewayClient {
    /// The new file's record, as a line of JSON.
    pub async fn put(
        &self,
        file: NewFile,
        filename: Option<String>,
        retention: Option<Duration>,
    ) -> Result<Bytes, Refusal> {
        match self.begin(retention)? {
            Place::Here(operation) => {
                let record = operation.put(file, filename).await?;
                Ok((to_json(&record.describe(&operation.config().listen, None)) + "\n").into())
            }
            Place::Daemon(daemon) => daemon.put(file, filename, retention).await,
        }
    }

    /// A stored file, with the digest on its record as the expectation.
    pub async fn read(&self, id: FileId) -> Result<NewFile, Refusal> {
        match self.begin(None)? {
            Place::Here(operation) => {
                let record = operation.find(id).await?;
                Ok(NewFile {
                    content: operation
                        .read(&record, 0..record.size, Expectation::default())
                        .await?,
                    length: Some(record.size),
                    label: record.facts().content_type,
                    expect: Expectation { sha256: Some(record.sha256), ..Expectation::default() },
                })
            }
            Place::Daemon(daemon) => daemon.read(id).await,
        }
    }

    /// The message in pieces, with handles in place of its files.
    pub async fn stow(&self, message: Bytes) -> Result<Vec<Bytes>, Refusal> {
        match self.begin(None)? {
            Place::Here(operation) => operation.load(operation.stow(message).await?.0).await,
            Place::Daemon(daemon) => Ok(vec![daemon.stow(message).await?]),
        }
    }

    /// The arguments in pieces, with files in place of their handles. They are whole before any
    /// piece is sent on, since half a line cannot be taken back.
    pub async fn expand(&self, arguments: Bytes) -> Result<Vec<Bytes>, Refusal> {
        match self.begin(None)? {
            Place::Here(operation) => operation.load(operation.expand(arguments).await?.0).await,
            Place::Daemon(daemon) => Ok(vec![daemon.expand(arguments).await?]),
        }
    }

    fn begin(&self, retention: Option<Duration>) -> Result<Place<'_>, Refusal> {
        match self {
            Self::Local { gateway, client, observer } => {
                // A command reports its own result, and writes no audit line for the store.
                let audit = Audit::begin(observer, Method::POST);
                audit.skip();
                let caller = Caller { client: client.clone(), retention, ..Caller::default() };
                Ok(Place::Here(Box::new(gateway.begin(caller, audit)?)))
            }
            Self::Daemon(daemon) => Ok(Place::Daemon(daemon)),
        }
    }
}

enum Place<'a> {
    Here(Box<Operation>),
    Daemon(&'a Remote),
}
