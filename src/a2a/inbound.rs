//! A document from a peer: every file part is checked, and replaced by what the agent should get.

mod brought;
mod parts;
mod polled;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::acquire::{Acquired, Acquirer};
use super::admission::Admission;
use super::chunks::{Chunks, Joined, Joiner, Sequel, WaitingArtifacts};
use super::wire::{Document, MAX_ID, Part};
use super::{PartWriter, Rejection, State, Webhooks, webhooks};
use crate::budget::Meter;
use crate::config::{Config, Deliver};
use crate::files::store::{Batch, Description, Output};
use crate::files::{Caller, Files};
use crate::forward::Rewritten;
use crate::json::{Node, Object};
use crate::refusal::Refusal;
pub use brought::Brought;
use parts::PartChecker;
pub use polled::PolledFiles;

#[derive(Clone)]
pub struct Inbound {
    pub files: Files,
    pub caller: Caller,
    pub state: Arc<State>,
    pub options: InboundOptions,
    /// Set only for a peer's answer. Each has its own, since two streams of one task bring the same chunks.
    pub waiting: Option<Arc<WaitingArtifacts>>,
    /// For a request to the relay.
    pub admission: Option<Arc<Admission>>,
}

#[derive(Clone)]
pub struct InboundOptions {
    pub deliver: Deliver,
    pub writer: PartWriter,
    pub failures: Failures,
    pub webhooks: Webhooks,
    /// Keeps one peer's chunks and downloads apart from another's.
    pub sender: Arc<str>,
    /// Whether a top-level object with a `url` is a part. Between agents it is a card or a webhook.
    pub may_be_part: bool,
    pub chunks: Chunks,
    /// Whether a download that fails in a way that may pass is tried again.
    pub retries: bool,
    /// Whether a file that goes inline is stored too.
    pub stores_all: bool,
    /// Whether a file with no name is given one.
    pub names_files: bool,
    pub reads_local_urls: bool,
}

/// What becomes of a part that the peer got wrong.
#[derive(Clone, Copy, PartialEq)]
pub enum Failures {
    RefuseDocument,
    BecomeData,
    BecomeText,
}

pub struct Ingested {
    pub document: Output,
    /// Those that were stored.
    pub files: Vec<Description>,
    pub rejections: Vec<Rejection>,
    /// Artifacts that were held back, and have to reach the agent before this document does.
    pub earlier: Vec<Output>,
    pub brought: Brought,
    /// For a request to the relay that can be sent again with links.
    pub inlined: Downloads,
    change: Change,
}

/// The files of url parts, by their JSON pointers.
#[derive(Default)]
pub struct Downloads(HashMap<String, Acquired>);

enum Change {
    None,
    Rewritten,
    /// It was a chunk, and the document is `null`.
    Withheld,
}

impl InboundOptions {
    /// For an agent that knows nothing of fetchgate.
    pub(super) fn relayed(config: &Config, sender: &str) -> Self {
        Self {
            deliver: config.a2a.deliver,
            writer: PartWriter::relayed(config),
            failures: Failures::RefuseDocument,
            webhooks: Webhooks::Ignored,
            sender: sender.into(),
            may_be_part: false,
            chunks: Chunks::ByProtocol,
            retries: true,
            stores_all: false,
            names_files: true,
            reads_local_urls: false,
        }
    }
}

impl Inbound {
    /// If it is refused or abandoned, nothing that it brought stays.
    pub async fn rewrite(&self, body: Bytes, sequel: Sequel) -> Result<Ingested, Rejection> {
        self.clone().rewrite_with(body, sequel, Downloads::default()).await
    }

    /// A request once more, with local links to the files that went inline the first time.
    pub async fn relink(&self, body: Bytes, downloads: Downloads) -> Result<Ingested, Rejection> {
        let options = InboundOptions { webhooks: Webhooks::Ignored, ..self.options.clone() };
        Self { options, ..self.clone() }.rewrite_with(body, Sequel::None, downloads).await
    }

    fn rewrite_with(
        self,
        body: Bytes,
        sequel: Sequel,
        downloads: Downloads,
    ) -> BoxFuture<'static, Result<Ingested, Rejection>> {
        let (pool, size) = (self.files.budget().pool.clone(), body.len());
        let work = async move {
            let (batch, mut meter) = (self.files.batch(&self.caller)?, self.files.meter());
            let document = self.read(Document::parse_strictly(&body, &mut meter)?, &mut meter)?;
            let context_id = document.context_id.map(|id| id.prefix(MAX_ID));
            let in_context = |rejection| Rejection { context_id: context_id.clone(), ..rejection };
            let ingested = self.ingest((&body, document), sequel, downloads, &batch, meter).await;
            let mut ingested = batch.settle(ingested).await.map_err(in_context)?;
            ingested.brought.keep_on_drop();
            ingested.rejections = ingested.rejections.into_iter().map(in_context).collect();
            Ok(ingested)
        };
        async move { pool.offload_if_large(size, work).await }.boxed()
    }

    fn read<'a>(&self, root: Node<'a>, meter: &mut Meter) -> Result<Document<'a>, Refusal> {
        let max_parts = Document::max_parts(&self.files.config().limits);
        match self.options.may_be_part {
            true => Document::read(root, max_parts, meter),
            false => Document::read_message(root, max_parts, meter),
        }
    }

    async fn ingest(
        &self,
        (body, document): (&Bytes, Document<'_>),
        sequel: Sequel,
        downloads: Downloads,
        batch: &Batch,
        mut meter: Meter,
    ) -> Result<Ingested, Rejection> {
        let Self { files, caller, state, options, admission, .. } = self;
        let (config, acquirer) = (files.config(), self.acquirer());
        let joiner = self.joiner(&acquirer, sequel);
        let (mut brought, mut earlier, mut rejections) =
            (Brought::new(files, state), Vec::new(), Vec::new());
        // This recurses only once, since an event that ends an artifact has nothing due before it.
        for closing in joiner.due_before(&document) {
            let closed = self
                .clone()
                .rewrite_with(closing.into(), Sequel::End, Downloads::default())
                .await?;
            rejections.extend(closed.rejections);
            earlier.push(closed.document);
            brought.add(closed.brought);
        }
        let Joined { text, files: joined, pieces, is_withholding } =
            joiner.join(&document, &mut brought.chunks, &mut meter).await?;
        let rewritten = text.map(Bytes::from);
        let (body, document) = match &rewritten {
            Some(body) => (body, self.read(Node::parse(body)?, &mut meter)?),
            None => (body, document),
        };
        acquirer.allowance.check_count(document.parts.len())?;
        let parts: Vec<_> =
            document.parts.iter().filter(|part| !part.is_passed(&config.a2a)).collect();
        let webhooks = options.webhooks.find(document.root, &mut meter)?;

        let causes_work = is_withholding
            || !webhooks.is_empty()
            || parts.iter().any(|part| part.is_remote() || options.deliver != Deliver::Inline);
        if let Some(admission) = admission.as_ref().filter(|_| causes_work) {
            admission.require().await?;
        }
        let mut vetted = Vec::new();
        for webhook in &webhooks {
            vetted.push(webhooks::vet(files, caller, webhook).await?);
        }
        let can_relink = admission.is_some() && downloads.0.is_empty() && rewritten.is_none();
        let checker = PartChecker::new(self, &acquirer, batch);
        let outcomes = checker.check_all(&parts, joined, downloads.0).await?;

        let (mut edits, mut stored, mut inlined) = (Vec::new(), Vec::new(), Downloads::default());
        for (part, outcome) in parts.into_iter().zip(outcomes) {
            let (new, bytes) = match outcome {
                Ok((mut file, deliver)) => {
                    let pointer = &part.pointer;
                    stored
                        .extend(file.record().map(|it| it.describe(&config.listen, Some(pointer))));
                    if can_relink && deliver == Deliver::Inline && part.is_remote() {
                        inlined.0.insert(pointer.clone(), file.share());
                    }
                    file.sent = file.sent.or(pieces.contains(pointer).then_some(0));
                    options.writer.delivered(part, file, deliver, config)
                }
                Err(rejection) => {
                    let new = self.failure(part, &rejection);
                    rejections.push(rejection);
                    (new, None)
                }
            };
            let new = Output::object(&new, body, bytes, &mut meter)?;
            edits.push((part.node.range_in(document.root), new));
        }
        let change = match (&rewritten, edits.is_empty()) {
            (None, true) => Change::None,
            _ if document.root.is_null() => Change::Withheld,
            _ => Change::Rewritten,
        };
        let document =
            Output::spliced(&body.slice_ref(document.root.text().as_bytes()), edits, meter);
        let document = document.within(config.limits.json_body)?;
        for webhook in vetted {
            let endpoint = admission.as_ref().map(|admission| &admission.call.endpoint);
            brought.webhooks.extend(state.grants(files).register(webhook, endpoint).await?);
        }
        brought.records.extend(batch.records());
        Ok(Ingested { document, files: stored, rejections, earlier, brought, inlined, change })
    }

    /// A peer's answer may come long after its request, and the next poll's may name the same files.
    fn is_answer(&self) -> bool {
        self.waiting.is_some()
    }

    fn acquirer(&self) -> Acquirer {
        let mut acquirer = Acquirer::new(&self.files, &self.caller);
        acquirer.reads_local_urls = self.options.reads_local_urls;
        acquirer.retries = self.options.retries;
        acquirer.agent = self.admission.as_ref().map(|admission| admission.agent.clone());
        acquirer
    }

    fn joiner<'a>(&'a self, acquirer: &'a Acquirer, sequel: Sequel) -> Joiner<'a> {
        Joiner {
            config: self.files.config(),
            spool: &acquirer.spool,
            waiting: self.waiting.as_deref().unwrap_or(&self.state.waiting),
            is_answer: self.is_answer(),
            client: self.caller.client(),
            sender: &self.options.sender,
            checks: acquirer.checks(),
            chunks: self.options.chunks,
            sequel,
            takes_pieces: self.options.deliver == Deliver::Inline,
        }
    }

    fn failure(&self, part: &Part, rejection: &Rejection) -> Object<'static> {
        match self.options.failures {
            Failures::BecomeData => part.dialect.data_part(&rejection.to_data()),
            _ => part.dialect.failure_part(rejection),
        }
    }
}

impl Downloads {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Ingested {
    /// Leaves `document` empty.
    pub fn take_rewritten(&mut self) -> Rewritten {
        match self.change {
            Change::None => Rewritten::Same,
            Change::Rewritten => Rewritten::New(std::mem::take(&mut self.document)),
            Change::Withheld => Rewritten::Withheld,
        }
    }
}
