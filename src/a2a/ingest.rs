//! A document from a peer: every file part is checked, stored, and replaced by a url part.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::acquire::Acquired;
use super::assembly::Assembly;
use super::document::Document;
use super::join::{Joined, Streams};
use super::part::{Part, stamped};
use super::{Desk, Dialect};
use crate::budget::offload_if_large;
use crate::config::HumanDuration;
use crate::json::{Node, Object};
use crate::refusal::{Code, Refusal};
use crate::store::{Batch, Description, Output};

#[derive(Clone, Copy)]
pub struct Options {
    /// A part that the peer got wrong becomes a data part, and the rest go on.
    pub partial: bool,
    /// Each artifact's raw parts are one file.
    pub join: bool,
}

pub struct Ingested {
    pub document: Output,
    pub files: Vec<Description>,
    pub rejections: Vec<Rejection>,
}

/// A refusal, and the dialect to tell the peer in if it is the peer's to mend.
pub struct Rejection {
    pub refusal: Refusal,
    pub dialect: Option<Dialect>,
}

impl Desk<'_> {
    pub async fn ingest(
        &self,
        body: &Bytes,
        streams: &Streams,
        options: Options,
    ) -> Result<Ingested, Rejection> {
        let mut batch = Batch::new(self.store, self.terms.clone());
        let ingested = async {
            let document =
                read(body, MAX_CHUNKS.max(self.fetcher.config.limits.files_per_document))?;
            match self.join(&document, streams, options.join).await? {
                joined @ Joined { text: None, .. } => {
                    self.replace_parts(body, &document, joined, options, &mut batch).await
                }
                Joined { text: Some(text), files } => {
                    let body = Bytes::from(text);
                    self.replace_parts(
                        &body,
                        &read(&body, usize::MAX)?,
                        Joined { text: None, files },
                        options,
                        &mut batch,
                    )
                    .await
                }
            }
        };
        let ingested = ingested.await;
        batch.settle(ingested).await
    }

    async fn replace_parts(
        &self,
        body: &Bytes,
        document: &Document<'_>,
        mut joined: Joined,
        options: Options,
        batch: &mut Batch,
    ) -> Result<Ingested, Rejection> {
        let config = &self.fetcher.config;
        document.check_count(config.limits.files_per_document)?;
        let deadline =
            Instant::from_std(self.audit.started()) + config.policy.fallback().settings.timeout;
        let mut jobs = Vec::new();
        for part in &document.parts {
            jobs.push(self.acquire_by(deadline, part, joined.files.remove(&part.pointer)));
        }
        let mut acquired = stream::iter(jobs).buffered(CONCURRENT_FETCHES);

        let (mut edits, mut files, mut rejections) = (Vec::new(), Vec::new(), Vec::new());
        for part in &document.parts {
            let record = match acquired.next().await {
                Some(Ok(file)) => file.keep(batch).await,
                Some(Err(refusal)) => Err(refusal),
                None => break,
            };
            let replacement = match record.map_err(|refusal| Rejection::of(part, refusal)) {
                Ok(record) => {
                    files.push(record.describe(&config.listen, Some(&part.pointer)));
                    let metadata = stamped(part.metadata(), &record.expectation(), &config.a2a);
                    part.with_url(&record.url(&config.listen), &record, metadata)
                }
                Err(rejection) if options.partial && rejection.dialect.is_some() => {
                    let data = rejection.to_data();
                    rejections.push(rejection);
                    part.dialect.data_part(&data).to_string()
                }
                Err(rejection) => return Err(rejection),
            };
            edits.push((part.node.range_in(document.root), replacement.into()));
        }
        let document = Output::spliced(&body.slice_ref(document.root.text().as_bytes()), edits);
        Ok(Ingested { document: document.within(config.limits.json_body)?, files, rejections })
    }

    async fn acquire_by(
        &self,
        deadline: Instant,
        part: &Part<'_>,
        joined: Option<Result<Assembly, Refusal>>,
    ) -> Result<Acquired, Refusal> {
        let config = &self.fetcher.config;
        let acquire = async {
            match joined {
                Some(assembly) => self.assembled(assembly?, part.declared(&config.a2a)?).await,
                None => self.acquire(part, Some(config.a2a.max_inline)).await,
            }
        };
        let late = |_| {
            let limit = HumanDuration(config.policy.fallback().settings.timeout);
            Refusal::new(
                Code::Timeout,
                format!("the document's files did not all arrive within {limit}"),
            )
            .hint("Try again, or raise timeout under [policy].")
        };
        Box::pin(timeout_at(deadline, acquire)).await.map_err(late)?.map_err(|refusal| {
            let may_be_chunk = refusal.code == Code::TypeMismatch
                && part.inline().is_some()
                && part.pointer.contains("/artifact");
            if may_be_chunk {
                refusal.hint("If the artifact's parts are chunks of one file, pass ?join=true.")
            } else {
                refusal
            }
        })
    }
}

pub fn read(body: &[u8], max_parts: usize) -> Result<Document<'_>, Refusal> {
    offload_if_large(body.len(), || {
        let root = Node::parse(body)?;
        if !root.is_object() && !root.is_array() && !root.is_null() {
            return Err(Refusal::new(Code::InvalidRequest, "an A2A document is a JSON object"));
        }
        Document::read(root, max_parts)
    })
}

impl Rejection {
    fn of(part: &Part, refusal: Refusal) -> Self {
        let is_ours =
            matches!(refusal.code, Code::Overloaded | Code::StoreFull | Code::StoreUnavailable);
        Self { refusal: part.blame(refusal), dialect: (!is_ours).then_some(part.dialect) }
    }

    /// One input-required status that names every file. It holds no hint: those are the operator's.
    pub fn task_status(rejections: &[Self], message_id: &str) -> Option<Object<'static>> {
        let dialect = rejections.first()?.dialect?;
        let sentence = |Self { refusal, .. }: &Self| {
            let name = refusal
                .filename
                .as_ref()
                .map_or("A file".to_owned(), |name| format!("The file {name:?}"));
            format!("{name} was not accepted ({}): {}.", refusal.code.as_str(), refusal.message)
        };
        Some(dialect.input_required(
            message_id,
            &rejections.iter().map(sentence).collect::<Vec<_>>().join("\n"),
        ))
    }

    fn to_data(&self) -> Object<'static> {
        let error = Object::default()
            .with_str("code", self.refusal.code.as_str())
            .with_str("message", &self.refusal.message);
        Object::default().with("error", error.with_some("filename", self.refusal.filename.as_ref()))
    }
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, dialect: None }
    }
}

const CONCURRENT_FETCHES: usize = 8;
/// Chunks in one document, before they are joined and count as one file.
const MAX_CHUNKS: usize = 10_000;
