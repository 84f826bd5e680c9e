//! Checks the parts of one document, several at a time, and stores the files that have to be kept.

use std::collections::HashMap;
use std::sync::Mutex;

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::polled::Polled;
use super::{Failures, Inbound};
use crate::a2a::acquire::{Acquired, Acquirer, File, url_of};
use crate::a2a::chunks::JoinedFile;
use crate::a2a::rejection::{Fault, Rejection};
use crate::a2a::wire::{Part, invalid};
use crate::config::{Deliver, HumanDuration};
use crate::files::store::Batch;
use crate::policy::Label;
use crate::refusal::{Code, Refusal};
use crate::sync::lock;

pub struct PartChecker<'a> {
    inbound: &'a Inbound,
    acquirer: &'a Acquirer,
    batch: &'a Batch,
    /// When a part that starts now must have arrived.
    deadline: Mutex<Instant>,
    /// Cancelled once the document is refused.
    refused: CancellationToken,
}

/// A part's file, where that does not have to be acquired.
enum Ready {
    Joined(Box<JoinedFile>),
    /// For an agent that found it too large inline.
    Downloaded(Box<Acquired>),
}

impl<'a> PartChecker<'a> {
    pub fn new(inbound: &'a Inbound, acquirer: &'a Acquirer, batch: &'a Batch) -> Self {
        let start = if inbound.is_answer() {
            Instant::now()
        } else {
            inbound.caller.audit.started().into()
        };
        let deadline = Mutex::new(start + inbound.files.config().timeout());
        Self { inbound, acquirer, batch, deadline, refused: CancellationToken::new() }
    }

    /// For each part, its checked file and how that is to be delivered, or why it has none.
    pub async fn check_all(
        &self,
        parts: &[&Part<'_>],
        mut joined: HashMap<String, JoinedFile>,
        mut downloaded: HashMap<String, Acquired>,
    ) -> Result<Vec<Result<(Acquired, Deliver), Rejection>>, Rejection> {
        let mut jobs = Vec::new();
        for &part in parts {
            let ready = joined.remove(&part.pointer).map(Box::new).map(Ready::Joined);
            let ready = ready
                .or_else(|| downloaded.remove(&part.pointer).map(Box::new).map(Ready::Downloaded));
            jobs.push(async move {
                self.check(part, ready).await.map_err(|refusal| Rejection::of(part, refusal))
            });
        }
        // No part took this file. Going on would report success without it.
        if !joined.is_empty() {
            return Err(invalid("a joined file has no place in its document").into());
        }
        let is_all_or_nothing = self.inbound.options.failures == Failures::RefuseDocument;
        let (mut jobs, mut outcomes) =
            (stream::iter(jobs).buffered(CONCURRENT_FETCHES), Vec::new());
        while let Some(outcome) = jobs.next().await {
            match outcome {
                Err(rejection) if is_all_or_nothing || rejection.fault == Fault::Elsewhere => {
                    // Writes that have begun are finished, so that the batch can remove them too.
                    self.refused.cancel();
                    while jobs.next().await.is_some() {}
                    return Err(rejection);
                }
                outcome => outcomes.push(outcome),
            }
        }
        Ok(outcomes)
    }

    async fn check(
        &self,
        part: &Part<'_>,
        ready: Option<Ready>,
    ) -> Result<(Acquired, Deliver), Refusal> {
        let deadline = *lock(&self.deadline);
        let polled = match url_of(part).filter(|_| self.inbound.is_answer()) {
            Some(url) => Some(Polled::new(self.inbound, url, self.acquirer.declared(part)?)),
            None => None,
        };
        let is_too_large = matches!(ready, Some(Ready::Downloaded(_)));
        let deliver = if is_too_large { Deliver::Link } else { self.inbound.options.deliver };
        let acquire = async {
            match (ready, &polled) {
                (Some(Ready::Downloaded(file)), _) => Ok(*file),
                (Some(Ready::Joined(joined)), _) => self.whole(part, *joined).await,
                (None, Some(polled)) => polled.acquire(self.acquirer, part).await,
                (None, None) => self.acquirer.acquire(part, None).await,
            }
        };
        let file = self.refused.run_until_cancelled(Box::pin(timeout_at(deadline, acquire))).await;
        let file =
            file.ok_or_else(|| invalid("another part was refused"))?.map_err(|_| self.late())??;

        let deliver = deliver.for_type(&file.facts().content_type.media_type);
        let storing_since = Instant::now();
        let file = self.keep(part, file, deliver, polled).await;
        // A slow store is not the peer's fault, so the parts that start later get that time back.
        *lock(&self.deadline) += storing_since.elapsed();
        Ok((file?, deliver))
    }

    async fn whole(&self, part: &Part<'_>, joined: JoinedFile) -> Result<Acquired, Refusal> {
        let (file, mut declared) = (joined.file?, self.acquirer.declared(part)?);
        // The part is a later piece's if the first has been sent on, and need not repeat the type.
        if let Some(media_type) =
            joined.first.and_then(|it| it.media_type).filter(|_| joined.sent.is_some())
        {
            (declared.label, declared.expect.media_type) =
                (Label::parse(media_type.as_str()), Some(media_type));
        }
        Ok(Acquired { sent: joined.sent, ..self.acquirer.decoded(file, declared).await? })
    }

    /// Stores the file, unless its bytes go to the agent now and will not be needed again.
    async fn keep(
        &self,
        part: &Part<'_>,
        mut file: Acquired,
        deliver: Deliver,
        polled: Option<Polled<'_>>,
    ) -> Result<Acquired, Refusal> {
        let Inbound { files, caller, options, .. } = self.inbound;
        if options.names_files && file.sent.is_none() {
            file.name_after(part);
        }
        let File::New(new) = file.file else { return Ok(file) };
        self.acquirer.allowance.count_bytes(new.facts().size)?;
        let (filename, validator) = (file.filename.clone(), file.validator.take());
        let record = match polled.filter(|polled| polled.has_digest() || validator.is_some()) {
            Some(polled) => polled.keep(new, filename, validator).await?,
            None if deliver == Deliver::Inline && !options.stores_all => {
                return Ok(Acquired { file: File::New(new), ..file });
            }
            None if self.inbound.is_answer() => files.put_once(caller, new, filename).await?,
            None => self.batch.put(new, filename).await?,
        };
        Ok(Acquired { file: File::Stored(record), ..file })
    }

    fn late(&self) -> Refusal {
        let limit = HumanDuration(self.inbound.files.config().timeout());
        Refusal::new(
            Code::Timeout,
            format!("the document's files did not all arrive within {limit}"),
        )
        .hint("Try again, or raise timeout under [policy].")
    }
}

const CONCURRENT_FETCHES: usize = 8;
