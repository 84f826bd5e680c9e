//! The operations that every door offers: fetch, ingest, publish, stow, expand, put and read.
//!
//! They take a caller and know no transport. A door turns its protocol into calls on an
//! [`Operation`]. A command goes through a [`GatewayClient`], which runs them here or at a daemon.

mod acquire;
mod client;
mod document;
mod expand;
mod files;
mod ingest;
mod publish;
mod remote;
mod stow;
mod uploads;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use http::HeaderValue;
use tokio::time::Instant;

use crate::a2a::PartialArtifacts;
use crate::budget::Budget;
use crate::config::Config;
use crate::fetch::Fetcher;
use crate::file::{Checks, Spool};
use crate::observe::Audit;
use crate::policy::TypeSet;
use crate::refusal::Refusal;
use crate::store::{Batch, Store, StoreOptions};
pub use client::GatewayClient;
pub use files::NewFile;
pub use ingest::{IngestOptions, Ingested};
pub use remote::Remote;
use uploads::UploadsInProgress;

#[derive(Clone)]
pub struct Gateway {
    pub fetcher: Arc<Fetcher>,
    store: Arc<Store>,
    partial: Arc<PartialArtifacts>,
    uploads: Arc<UploadsInProgress>,
}

/// Who asks for an operation, and with what options.
#[derive(Clone, Default)]
pub struct Caller {
    /// The `[[client]]` whose rules and files apply. `None` is the anonymous one.
    pub client: Option<String>,
    /// How long to keep new files, if not for the store's default.
    pub retention: Option<Duration>,
    /// Narrows the policy's `types`, as an Agent Card's input modes do.
    pub accept: Option<TypeSet>,
    /// Whether `fileWithBytes` is written as the Python SDKs read it.
    pub encode_twice: bool,
    /// Sent to origins whose rule says `forward_authorization`.
    pub authorization: Option<HeaderValue>,
}

/// One caller's request, under the config that was in force when it came.
#[derive(Clone)]
pub struct Operation {
    gateway: Gateway,
    caller: Caller,
    audit: Audit,
    /// For the files that it stores.
    options: StoreOptions,
    /// The size of the files that it has brought in, and of those on their way.
    files_size: Arc<AtomicU64>,
}

impl Gateway {
    pub fn new(fetcher: Fetcher, store: Arc<Store>) -> Self {
        Self { fetcher: fetcher.into(), store, partial: Arc::default(), uploads: Arc::default() }
    }

    /// The same store and unfinished work, under a new config.
    pub fn reconfigured(&self, fetcher: Fetcher) -> Self {
        Self { fetcher: fetcher.into(), ..self.clone() }
    }

    /// Starts removing the files and partial artifacts that expire.
    pub fn start_sweeping(&self) {
        tokio::spawn(self.store.clone().sweep_forever());
        let partial = self.partial.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                partial.forget_expired();
            }
        });
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.fetcher.config
    }

    pub fn begin(&self, caller: Caller, audit: Audit) -> Result<Operation, Refusal> {
        let options = self.store.options(caller.client.as_deref(), caller.retention)?;
        Ok(Operation { gateway: self.clone(), caller, audit, options, files_size: Arc::default() })
    }
}

impl Operation {
    /// The checks on a file that comes from no host.
    fn checks(&self) -> Checks {
        let rule = self.config().policy.fallback().clone();
        Checks { accept: self.caller.accept.clone(), ..Checks::new(rule, Some(self.audit.clone())) }
    }

    fn batch(&self) -> Batch {
        Batch::new(self.store(), self.options.clone())
    }

    fn client(&self) -> Option<&str> {
        self.caller.client.as_deref()
    }

    fn config(&self) -> &Config {
        self.gateway.config()
    }

    fn budget(&self) -> &Budget {
        &self.spool().budget
    }

    /// For whatever the request has to wait for.
    fn deadline(&self) -> Instant {
        Instant::from_std(self.audit.started()) + self.config().timeout()
    }

    fn spool(&self) -> &Spool {
        &self.gateway.fetcher.spool
    }

    fn store(&self) -> &Arc<Store> {
        &self.gateway.store
    }
}
