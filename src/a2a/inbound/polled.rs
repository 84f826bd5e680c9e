//! Spares an agent that polls a task from downloading the same file for every answer.
//!
//! A copy stands only if the part's digest is the copy's, or the origin says that it has not changed.

use std::collections::HashMap;
use std::sync::Mutex;

use http::Method;

use super::Inbound;
use crate::a2a::acquire::{Acquired, Acquirer};
use crate::a2a::wire::{Declared, Part};
use crate::files::download::Validator;
use crate::files::store::{Record, SharedFile};
use crate::files::{Checks, Verified};
use crate::json::to_json;
use crate::policy::{Digest, Purpose, Target};
use crate::refusal::Refusal;
use crate::sync::lock;

/// The last version of each file that came with no digest.
#[derive(Default)]
pub struct PolledFiles(Mutex<HashMap<Digest, (Digest, Validator)>>);

/// One url part.
pub struct Polled<'a> {
    inbound: &'a Inbound,
    url: Target,
    declared: Declared,
}

impl<'a> Polled<'a> {
    pub fn new(inbound: &'a Inbound, url: Target, declared: Declared) -> Self {
        Self { inbound, url, declared }
    }

    pub fn has_digest(&self) -> bool {
        self.declared.expect.sha256.is_some()
    }

    pub async fn acquire(&self, acquirer: &Acquirer, part: &Part<'_>) -> Result<Acquired, Refusal> {
        if let Some(sha256) = self.declared.expect.sha256 {
            return match self.find(sha256).await? {
                Some(record) => Ok(Acquired::stored(record, self.declared.clone())),
                None => acquirer.acquire(part, None).await,
            };
        }
        let last = lock(&self.inbound.state.polled.0).get(&self.key()).cloned();
        let copy = match last {
            Some((sha256, validator)) => self.find(sha256).await?.map(|record| (record, validator)),
            None => None,
        };
        acquirer.acquire(part, copy).await
    }

    pub async fn keep(
        &self,
        file: Verified,
        filename: Option<String>,
        validator: Option<Validator>,
    ) -> Result<Record, Refusal> {
        let place = self.place(file.facts().sha256).await?;
        let record = self.inbound.files.store.put_shared(&place, file, filename).await?;
        if let Some(validator) = validator.filter(|_| !self.has_digest()) {
            let mut all = lock(&self.inbound.state.polled.0);
            if all.len() >= MAX_FILES {
                all.clear();
            }
            all.insert(self.key(), (record.sha256, validator));
        }
        Ok(record)
    }

    /// The stored copy, which has to pass under the present policy.
    async fn find(&self, sha256: Digest) -> Result<Option<Record>, Refusal> {
        let Inbound { files, caller, .. } = self.inbound;
        let Some(record) = files.store.find_shared(&self.place(sha256).await?).await? else {
            return Ok(None);
        };
        let policy = &files.config().policy;
        let decision = policy.decide(&self.url, &Method::GET, caller.client(), Purpose::PeerFile);
        decision.verdict?;
        let origin = Some(self.url.origin.clone());
        Checks { origin, ..Checks::new(decision.rule, None) }.facts(&record.facts())?;
        Ok(Some(record))
    }

    async fn place(&self, sha256: Digest) -> Result<SharedFile, Refusal> {
        self.inbound.files.shared(&self.inbound.caller, &("download", self.key(), sha256)).await
    }

    /// A URL may be signed anew for each answer, so with a digest it does not count.
    fn key(&self) -> Digest {
        let Inbound { caller, options, .. } = self.inbound;
        let url = (!self.has_digest()).then(|| (self.url.to_string(), self.url.query()));
        // What one token has fetched must not be given to the holder of another.
        let token = caller.authorization.as_ref().map(|value| value.as_bytes());
        let identity = (&caller.client, &*options.sender, &self.declared.expect, url, token);
        Digest::of(to_json(&identity).as_bytes())
    }
}

/// Beyond this the validators are forgotten, and each file is downloaded once more.
const MAX_FILES: usize = 4096;
