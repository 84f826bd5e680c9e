//! What a caller can do with whole files: put them in the store, read, link and delete them.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::Method;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::download::{Coding, Fetcher, decode};
use super::store::{Batch, FileId, Links, Output, Record, SharedFile, Signer, Store, StoreOptions};
use super::{Caller, Checks, DocumentReader, Facts, Intake, SectionReader, Spool, Verified};
use crate::budget::{Budget, Meter, Peer};
use crate::config::Config;
use crate::json::Places;
use crate::net::{Blocks, Roots, Upload};
use crate::policy::{Expectation, Label, Target};
use crate::refusal::{Code, Refusal};

/// The store, and the means to download, under one config.
#[derive(Clone)]
pub struct Files {
    pub fetcher: Arc<Fetcher>,
    pub store: Arc<Store>,
}

/// A file's bytes, not yet checked, and what its sender says about it.
pub struct FileStream {
    pub content: Blocks,
    /// Where it is known before the bytes are.
    pub length: Option<u64>,
    pub label: Label,
    pub expect: Expectation,
}

/// A signed link to a stored file.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    pub url: String,
    pub expires_at: Timestamp,
}

impl Files {
    /// The store is not opened until it is used.
    pub fn new(config: &Arc<Config>, roots: &Roots, budget: &Budget) -> io::Result<Self> {
        let fetcher = Fetcher::new(config.clone(), roots, Spool::new(config, budget))?;
        Ok(Self { fetcher: fetcher.into(), store: Store::new(config, roots, budget)? })
    }

    /// The same, with all that is done through it charged to `peer`.
    pub fn for_peer(&self, peer: Peer) -> Self {
        let budget = self.budget().for_peer(peer);
        Self {
            fetcher: self.fetcher.with_budget(&budget).into(),
            store: self.store.with_budget(&budget),
        }
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.fetcher.config
    }

    pub fn budget(&self) -> &Budget {
        &self.fetcher.spool.budget
    }

    /// For the work on one document.
    pub fn meter(&self) -> Meter {
        Meter::new(self.config(), self.budget())
    }

    pub fn spool(&self, caller: &Caller) -> Spool {
        self.fetcher.spool.for_holder(caller.holder)
    }

    /// The policy's checks on a file that comes from no host.
    pub fn checks(&self, caller: &Caller) -> Checks {
        let (rule, audit) = (self.config().policy.fallback().clone(), caller.audit.clone());
        Checks { accept: caller.accept.clone(), ..Checks::new(rule, Some(audit)) }
    }

    pub fn documents(&self, caller: &Caller) -> DocumentReader {
        DocumentReader::new(self.config(), self.spool(caller))
    }

    /// `length` is the document's, if that is known.
    pub fn sections(&self, caller: &Caller, places: Places, length: Option<u64>) -> SectionReader {
        SectionReader::new(self.spool(caller), places, length, self.config().timeout())
    }

    /// The body of the caller's request.
    pub async fn read_document(&self, caller: &Caller, body: Upload) -> Result<Bytes, Refusal> {
        let (reader, length) = (self.documents(caller), body.length());
        reader.read(body.into_blocks(self.config().default_settings()), length).await
    }

    /// A request's body without its `Content-Encoding`.
    pub async fn decode_document(
        &self,
        caller: &Caller,
        body: Bytes,
        codings: Vec<Coding>,
    ) -> Result<Bytes, Refusal> {
        let (reader, memory) = (self.documents(caller), self.spool(caller).large_memory());
        let (checks, deadline) =
            (Checks::of_caller(Expectation::default()), Instant::now() + self.config().timeout());
        let decoded = decode(stream::iter([Ok(body)]).boxed(), codings, checks, memory, deadline);
        self.budget()
            .pool
            .offload(caller.holder, async move { reader.read(decoded, None).await })
            .await
    }

    /// The stored file that a signed link of ours names, and any condition that the link states.
    /// `None` for any other URL.
    pub async fn find_linked(
        &self,
        url: &Target,
    ) -> Result<Option<(Record, Option<String>)>, Refusal> {
        if !Links::is_ours(self.config(), url) {
            return Ok(None);
        }
        let grant = self.links().await?.verify(&Method::GET, url.path(), url.query())?;
        Ok(Some((self.store.find_for_anyone(grant.id).await?, grant.condition)))
    }

    /// A rewritten document's bytes. The files in it are read from the store as they are sent.
    pub fn render(&self, output: Output) -> Blocks {
        output.into_blocks(&self.store)
    }

    /// The owner and expiry of a file that the caller stores now.
    pub fn store_options(&self, caller: &Caller) -> Result<StoreOptions, Refusal> {
        self.store.options(caller.client(), caller.retention)
    }

    pub fn batch(&self, caller: &Caller) -> Result<Batch, Refusal> {
        Ok(Batch::new(&self.store, self.store_options(caller)?))
    }

    pub async fn put(
        &self,
        caller: &Caller,
        file: FileStream,
        filename: Option<String>,
    ) -> Result<Record, Refusal> {
        let (filename, batch) = (Record::check_filename(filename)?, self.batch(caller)?);
        let stored = batch.put(self.receive(caller, file).await?, filename).await;
        batch.settle(stored).await
    }

    /// Stores the file unless it is stored already. A peer may poll a task many times, and get the
    /// same bytes each time.
    pub async fn put_once(
        &self,
        caller: &Caller,
        file: Verified,
        filename: Option<String>,
    ) -> Result<Record, Refusal> {
        let Facts { sha256, content_type, .. } = file.facts();
        let identity =
            ("bytes", sha256, &content_type.media_type, &content_type.charset, &filename);
        let shared = self.shared(caller, &identity).await?;
        self.store.put_shared(&shared, file, filename).await
    }

    /// The place of the caller's file that `identity` stands for.
    pub async fn shared(
        &self,
        caller: &Caller,
        identity: &impl Serialize,
    ) -> Result<SharedFile, Refusal> {
        let signer = Signer::new(self.config(), &self.store).await?;
        Ok(SharedFile::new(identity, &signer, &self.store_options(caller)?))
    }

    pub async fn links(&self) -> Result<Links, Refusal> {
        Links::new(self.config(), &self.store).await
    }

    pub async fn link(&self, caller: &Caller, id: FileId) -> Result<Link, Refusal> {
        let record = self.store.find(id, caller.client()).await?;
        Ok(Link { url: self.links().await?.to(&record, None), expires_at: record.expires_at })
    }

    /// For the `id` of an upload link that has been verified. The file has to be as it was offered,
    /// and also as the peer says it is.
    pub async fn upload(
        &self,
        caller: &Caller,
        id: FileId,
        mut file: FileStream,
    ) -> Result<Record, Refusal> {
        let _under_way = self.store.begin_upload(id)?;
        let slot = self.store.find_slot(id).await?;
        let stated = std::mem::replace(&mut file.expect, slot.expect.clone());
        let file = self.receive(caller, file).await?;
        Checks::of_caller(stated).facts(file.facts())?;
        self.store.clone().fill_slot(slot, file).await
    }

    /// A range of a file that has to meet `expect`.
    pub async fn read(
        &self,
        record: &Record,
        range: Range<u64>,
        expect: Expectation,
    ) -> Result<Blocks, Refusal> {
        let has_digest = expect.sha256.is_some();
        record.check(expect)?;
        // With an expected digest, no byte may go out before it matches. The store checks part of a
        // file before it releases any, but a whole file only as it streams.
        if has_digest && range == (0..record.size) {
            self.verify(record).await?;
        }
        self.store.read(record, range).await
    }

    /// Reads a file to its end. Damage that is found now gives a refusal, not a broken answer.
    pub async fn verify(&self, record: &Record) -> Result<(), Refusal> {
        let blocks = self.store.read(record, 0..record.size).await?;
        blocks.try_for_each(async |_| Ok(())).await
    }

    /// Also revokes an upload link of that id.
    pub async fn delete(&self, caller: &Caller, id: FileId) -> Result<(), Refusal> {
        let had_slot = self.store.revoke_slot(id, caller.client()).await?;
        match self.store.find(id, caller.client()).await {
            Ok(record) => self.store.delete(&record).await,
            Err(refusal) if had_slot && refusal.code == Code::NotFound => Ok(()),
            Err(refusal) => Err(refusal),
        }
    }

    /// A file from the caller, once it has passed the checks.
    pub async fn receive(&self, caller: &Caller, file: FileStream) -> Result<Verified, Refusal> {
        let checks = Checks { label: file.label, expect: file.expect, ..self.checks(caller) };
        if let Some(length) = file.length {
            checks.length(length)?;
        }
        let file = Intake::new(checks, &self.spool(caller)).take_all(file.content).await?;
        caller.audit.file(file.facts().sha256, &file.facts().content_type.media_type);
        Ok(file)
    }
}
