//! Runs the checks on a file's bytes as they come. Fetched, inline and uploaded files all pass
//! through here.

use sha2::{Digest as _, Sha256};

use super::Checks;
use super::checks::size_mismatch;
use crate::policy::{
    Container, Digest, Directory, Evidence, Expectation, Label, MediaType, SNIFF_LEN,
};
use crate::refusal::Refusal;

/// What a file turned out to be.
#[derive(Clone, Debug)]
pub struct Facts {
    pub size: u64,
    pub sha256: Digest,
    /// The effective type, with the label's charset.
    pub content_type: Label,
}

pub struct Inspector {
    checks: Checks,
    hasher: Sha256,
    size: u64,
    head: Vec<u8>,
    content_type: Option<Label>,
    /// Set while the type has to wait for the file's directory.
    awaited: Option<Container>,
}

impl Facts {
    /// What a receiver should check the file against.
    pub fn expectation(&self) -> Expectation {
        let media_type = Some(self.content_type.media_type.clone());
        Expectation { sha256: Some(self.sha256), size: Some(self.size), media_type }
    }
}

impl Inspector {
    pub fn new(checks: Checks) -> Self {
        Self {
            checks,
            hasher: Sha256::new(),
            size: 0,
            head: Vec::new(),
            content_type: None,
            awaited: None,
        }
    }

    /// For bytes that cannot be told by their start, and whose type no check asks about.
    pub fn trusting_label(checks: Checks) -> Self {
        if let Some(audit) = &checks.audit {
            audit.media_type(&checks.label.media_type);
        }
        Self { content_type: Some(checks.label.clone()), ..Self::new(checks) }
    }

    pub fn checks(&self) -> &Checks {
        &self.checks
    }

    /// Known once enough of the file has been fed.
    pub fn content_type(&self) -> Option<&Label> {
        self.content_type.as_ref()
    }

    pub fn feed(&mut self, block: &[u8]) -> Result<(), Refusal> {
        self.size += block.len() as u64;
        self.checks.within_limit(self.size, false)?;
        if let Some(expected) = self.checks.expect.size.filter(|&expected| self.size > expected) {
            return Err(size_mismatch(expected, "more"));
        }
        self.hasher.update(block);
        if self.content_type.is_none() && self.head.len() < SNIFF_LEN {
            self.head.extend_from_slice(&block[..block.len().min(SNIFF_LEN - self.head.len())]);
            if self.head.len() == SNIFF_LEN {
                self.judge_head()?;
            }
        }
        Ok(())
    }

    /// Once the last block has been fed: the container whose directory would decide the verdict.
    pub(super) fn awaited(&mut self) -> Result<Option<Container>, Refusal> {
        if self.content_type.is_none() && self.awaited.is_none() {
            self.judge_head()?;
        }
        Ok(self.awaited)
    }

    /// The verdict, once the last block has been fed. A container is told by its start alone.
    pub fn finish(&mut self) -> Result<Facts, Refusal> {
        self.finish_with(None)
    }

    pub(super) fn finish_with(&mut self, directory: Option<&Directory>) -> Result<Facts, Refusal> {
        let content_type = match self.content_type.take() {
            Some(content_type) => content_type,
            None => self.settle(self.effective_type(directory))?,
        };
        let sha256 = Digest::from(std::mem::take(&mut self.hasher));
        if let Some(audit) = self.checks.download_audit() {
            audit.sha256(sha256);
        }
        self.checks.length(self.size)?;
        self.checks.digest(sha256)?;
        Ok(Facts { size: self.size, sha256, content_type })
    }

    fn judge_head(&mut self) -> Result<(), Refusal> {
        let (media_type, checks) = (self.effective_type(None), &self.checks);
        self.awaited = Container::of(&self.head).filter(|container| {
            let bare = container.media_type();
            match checks.wants(&media_type) {
                _ if self.names_by_entries() => true,
                _ if media_type == bare && checks.wants(&bare) => false,
                true => !checks.wants(&bare) || container.is_unusual_for(&media_type),
                false => checks.asks_for(*container),
            }
        });
        if self.awaited.is_none() {
            self.content_type = Some(self.settle(media_type)?);
        }
        Ok(())
    }

    fn effective_type(&self, directory: Option<&Directory>) -> MediaType {
        let Checks { label, expect, .. } = &self.checks;
        let evidence =
            Evidence { label, expected: expect.media_type.as_ref(), head: &self.head, directory };
        let bare = Container::of(&self.head).filter(|_| self.names_by_entries());
        let bare = bare.map(Container::media_type);
        evidence.effective_type(|it| self.checks.wants(it) && Some(it) != bare.as_ref())
    }

    /// A tool's file is held whole anyway, and the next tool goes by its type. So if it has no label,
    /// it gets the type that its entries show.
    fn names_by_entries(&self) -> bool {
        !self.checks.applies_types && self.checks.label.media_type.is_generic()
    }

    fn settle(&mut self, media_type: MediaType) -> Result<Label, Refusal> {
        self.head = Vec::new();
        if let Some(audit) = self.checks.download_audit() {
            audit.media_type(&media_type);
        }
        self.checks.media_type(&media_type)?;
        Ok(Label { media_type, charset: self.checks.label.charset.clone() })
    }
}
