//! A document from a peer: every file part is checked, stored, and replaced by a url part.

use std::collections::HashMap;
use std::sync::Mutex;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::Operation;
use super::acquire::Acquired;
use crate::a2a::{Assembly, Document, Joined, Joiner, Part, Rejection, invalid, stamped};
use crate::budget::Meter;
use crate::config::HumanDuration;
use crate::refusal::{Code, Refusal};
use crate::store::{Batch, Description, Output, Record};
use crate::sync::lock;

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

/// A part's stored file, or why it has none.
type Outcome = Result<Record, Rejection>;

/// What the parts of one document share while they are stored.
struct Progress<'a> {
    batch: &'a Batch,
    /// When a part that starts now must have arrived.
    deadline: Mutex<Instant>,
    /// Cancelled once the document is refused.
    refused: CancellationToken,
}

impl Operation {
    pub async fn ingest(&self, body: Bytes, options: IngestOptions) -> Result<Ingested, Rejection> {
        self.work_on(body, async move |this, body| {
            let batch = this.batch();
            let ingested = this.ingest_into(&body, options, &batch).await;
            batch.settle(ingested).await
        })
        .await
    }

    async fn ingest_into(
        &self,
        body: &Bytes,
        options: IngestOptions,
        batch: &Batch,
    ) -> Result<Ingested, Rejection> {
        let (config, mut meter) = (self.config(), self.meter());
        // Chunks count as one file once they are joined, so until then there may be more.
        let max_chunks = Meter::MAX_EDITS.max(config.limits.files_per_document);
        let document = Document::parse(body, max_chunks, &mut meter)?;
        let joiner = Joiner {
            config,
            spool: self.spool(),
            partial: &self.gateway.partial,
            client: self.client(),
            checks: self.checks(),
        };
        let Joined { text, files } = joiner.join(&document, options.join, &mut meter).await?;
        let rewritten = text.map(Bytes::from);
        let (body, document) = match &rewritten {
            Some(body) => (body, Document::parse(body, max_chunks, &mut meter)?),
            None => (body, document),
        };
        self.check_count(document.parts.len())?;
        let outcomes = self.store_parts(&document, files, options, batch).await?;
        Ok(self.replace_parts(body, &document, outcomes, meter)?)
    }

    /// One outcome for each part. Only with `partial` can any be a rejection.
    async fn store_parts(
        &self,
        document: &Document<'_>,
        mut joined: HashMap<String, Result<Assembly, Refusal>>,
        options: IngestOptions,
        batch: &Batch,
    ) -> Result<Vec<Outcome>, Rejection> {
        let progress = Progress {
            batch,
            deadline: Mutex::new(self.deadline()),
            refused: CancellationToken::new(),
        };
        let mut jobs = Vec::new();
        for part in &document.parts {
            jobs.push(self.store_part(part, joined.remove(&part.pointer), &progress));
        }
        // Going on would answer with success, and without that file.
        if !joined.is_empty() {
            return Err(invalid("a joined file has no place in its document").into());
        }
        let (mut jobs, mut outcomes) =
            (stream::iter(jobs).buffered(CONCURRENT_FETCHES), Vec::new());
        while let Some(outcome) = jobs.next().await {
            match outcome {
                Err(rejection) if !options.partial || rejection.dialect.is_none() => {
                    // Writes that have begun are finished, so that the batch can remove them too.
                    progress.refused.cancel();
                    while jobs.next().await.is_some() {}
                    return Err(rejection);
                }
                outcome => outcomes.push(outcome),
            }
        }
        Ok(outcomes)
    }

    async fn store_part(
        &self,
        part: &Part<'_>,
        joined: Option<Result<Assembly, Refusal>>,
        progress: &Progress<'_>,
    ) -> Outcome {
        let Progress { batch, deadline, refused } = progress;
        let (until, reject) = (*lock(deadline), |refusal| Rejection::of(part, refusal));
        let file = refused.run_until_cancelled(self.acquire_by(until, part, joined)).await;
        let file =
            file.unwrap_or_else(|| Err(invalid("another part was refused"))).map_err(reject)?;
        let storing_since = Instant::now();
        let record = file.keep(self, batch).await;
        // A slow store is not the peer's fault, so the parts that start later get that time back.
        *lock(deadline) += storing_since.elapsed();
        record.map_err(reject)
    }

    fn replace_parts(
        &self,
        body: &Bytes,
        document: &Document<'_>,
        outcomes: Vec<Outcome>,
        mut meter: Meter,
    ) -> Result<Ingested, Refusal> {
        let config = self.config();
        let (mut edits, mut files, mut rejections) = (Vec::new(), Vec::new(), Vec::new());
        for (part, outcome) in document.parts.iter().zip(outcomes) {
            let replacement = match outcome {
                Ok(record) => {
                    files.push(record.describe(&config.listen, Some(&part.pointer)));
                    let metadata = stamped(part.metadata(), &record.expectation(), &config.a2a);
                    part.with_url(&record.url(&config.listen), &record, metadata)
                }
                Err(rejection) => {
                    let data = part.dialect.data_part(&rejection.to_data());
                    rejections.push(rejection);
                    data
                }
            };
            edits.push((
                part.node.range_in(document.root),
                Output::object(&replacement, body, None, &mut meter)?,
            ));
        }
        let document =
            Output::spliced(&body.slice_ref(document.root.text().as_bytes()), edits, meter);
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
            let limit = HumanDuration(config.timeout());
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
