//! A document from a peer: every file part is checked, stored, and replaced by a url part.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::Operation;
use super::acquire::Acquired;
use crate::a2a::{Assembly, Document, Joined, Joiner, Part, Rejection, stamped};
use crate::config::HumanDuration;
use crate::refusal::{Code, Refusal};
use crate::store::{Batch, Description, Output};

#[derive(Clone, Copy)]
pub struct IngestOptions {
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

impl Operation {
    pub async fn ingest(
        &self,
        body: &Bytes,
        options: IngestOptions,
    ) -> Result<Ingested, Rejection> {
        let batch = self.batch();
        let ingested = async {
            let document =
                Document::parse(body, MAX_CHUNKS.max(self.config().limits.files_per_document))?;
            let joiner = Joiner {
                config: self.config(),
                spool: self.spool(),
                partial: &self.gateway.partial,
                client: self.client(),
                checks: self.checks(),
            };
            match joiner.join(&document, options.join).await? {
                joined @ Joined { text: None, .. } => {
                    self.replace_parts(body, &document, joined, options, &batch).await
                }
                Joined { text: Some(text), files } => {
                    let body = Bytes::from(text);
                    self.replace_parts(
                        &body,
                        &Document::parse(&body, usize::MAX)?,
                        Joined { text: None, files },
                        options,
                        &batch,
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
        options: IngestOptions,
        batch: &Batch,
    ) -> Result<Ingested, Rejection> {
        let config = self.config();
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
        let config = self.config();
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

const CONCURRENT_FETCHES: usize = 8;
/// Chunks in one document, before they are joined and count as one file.
const MAX_CHUNKS: usize = 10_000;
