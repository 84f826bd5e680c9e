//! The checks on a file: size, type and digest.

use std::sync::Arc;

use http::Method;

use super::Facts;
use crate::observe::Audit;
use crate::policy::{
    Container, Digest, Expectation, Label, MediaType, Mode, Origin, Purpose, Rule, Settings, Size,
    TypeSet,
};
use crate::refusal::{Code, Refusal};

/// The rule and the expectation that one file has to meet.
#[derive(Clone)]
pub struct Checks {
    pub rule: Arc<Rule>,
    /// Where the file comes from, if from a host.
    pub origin: Option<Origin>,
    pub label: Label,
    pub expect: Expectation,
    pub accept: Option<TypeSet>,
    /// False for a tool's own result, which is only passing through the store.
    pub applies_types: bool,
    /// Decides which hints apply.
    pub purpose: Purpose,
    /// Told of what report mode lets through.
    pub audit: Option<Audit>,
}

impl Checks {
    pub fn new(rule: Arc<Rule>, audit: Option<Audit>) -> Self {
        Self {
            rule,
            origin: None,
            label: Label::NONE,
            expect: Expectation::default(),
            accept: None,
            applies_types: true,
            purpose: Purpose::PeerFile,
            audit,
        }
    }

    /// The caller's expectation alone, for a file that the policy has already let in.
    pub fn of_caller(expect: Expectation) -> Self {
        let settings = Settings { max_size: Size(u64::MAX), ..Settings::default() };
        Self { expect, ..Self::new(Arc::new(Rule::new(None, settings)), None) }
    }

    /// What can be refused without a connection.
    pub fn before_fetching(&self, method: &Method) -> Result<(), Refusal> {
        if self.expect.sha256.is_some() && *method == Method::HEAD {
            let message = "a HEAD has no body to check a digest against";
            return Err(Refusal::new(Code::InvalidRequest, message));
        }
        self.digest_is_stated(method)?;
        self.expect.size.map_or(Ok(()), |size| self.within_limit(size, true))
    }

    /// `require_digest`, which each hop of a redirect may set.
    pub fn digest_is_stated(&self, method: &Method) -> Result<(), Refusal> {
        let is_due = self.rule.settings.require_digest && *method != Method::HEAD;
        if !is_due || self.expect.sha256.is_some() {
            return Ok(());
        }
        let hint = format!(
            "Give its SHA-256 in Fetchgate-Sha256, the part's metadata or --sha256, or {}.",
            self.remedy("require_digest = false")
        );
        self.refuse_or_report(
            Refusal::new(Code::DigestRequired, "the file's SHA-256 was not stated").hint(hint),
        )
    }

    /// Checks a length that is known before the bytes are.
    pub fn length(&self, length: u64) -> Result<(), Refusal> {
        self.within_limit(length, true)?;
        match self.expect.size {
            Some(expected) if expected != length => {
                Err(size_mismatch(expected, &length.to_string()))
            }
            _ => Ok(()),
        }
    }

    pub fn within_limit(&self, size: u64, is_whole: bool) -> Result<(), Refusal> {
        let limit = self.rule.max_size();
        if is_whole && let Some(audit) = self.download_audit() {
            audit.file_size(size);
        }
        if size <= limit.0 {
            return Ok(());
        }
        let remedy = self.remedy(&format!("max_size = \"{}\"", Size(size).with_headroom()));
        let (message, hint) = match is_whole {
            true => (
                format!("the file is {size} bytes, over the limit of {limit}"),
                format!("To allow it, {remedy}."),
            ),
            false => (
                format!("the file is over the limit of {limit}"),
                format!("To allow more, {remedy}."),
            ),
        };
        self.refuse_or_report(Refusal::new(Code::TooLarge, message).hint(hint))
    }

    /// The caller's expectation comes before the policy.
    pub fn media_type(&self, actual: &MediaType) -> Result<(), Refusal> {
        if let Some(expected) =
            self.expect.media_type.as_ref().filter(|expected| !expected.is_met_by(actual))
        {
            return Err(Refusal::new(
                Code::TypeMismatch,
                format!("the file is {actual}, not the declared {expected}"),
            ));
        }
        let not_allowed = || {
            Refusal::new(
                Code::TypeNotAllowed,
                format!("the file is {actual}, which is not accepted"),
            )
        };
        let types = &self.rule.settings.types;
        if self.applies_types && !types.contains(actual) {
            let remedy = self.remedy(&format!("types = {}", types.with(actual)));
            self.refuse_or_report(not_allowed().hint(format!("To allow it, {remedy}.")))?;
        }
        if self.accept.as_ref().is_some_and(|accept| !accept.contains(actual)) {
            return Err(not_allowed().hint(format!("To allow it, add {actual} to ?accept=.")));
        }
        Ok(())
    }

    /// Whether [`Self::media_type`] would accept it.
    pub(super) fn wants(&self, media_type: &MediaType) -> bool {
        self.expect.media_type.as_ref().is_none_or(|expected| expected.is_met_by(media_type))
            && self.type_sets().all(|types| types.contains(media_type))
    }

    /// Whether one of the types that are asked for can be in such a container.
    pub(super) fn asks_for(&self, container: Container) -> bool {
        let mut named = self.type_sets().flat_map(TypeSet::iter).chain(&self.expect.media_type);
        named.any(|media_type| container.can_hold(media_type.as_str()))
    }

    fn type_sets(&self) -> impl Iterator<Item = &TypeSet> {
        self.applies_types.then_some(&self.rule.settings.types).into_iter().chain(&self.accept)
    }

    /// Checks a file whose facts are on record.
    pub fn facts(&self, facts: &Facts) -> Result<(), Refusal> {
        self.length(facts.size)?;
        self.media_type(&facts.content_type.media_type)?;
        self.digest(facts.sha256)
    }

    pub(super) fn digest(&self, actual: Digest) -> Result<(), Refusal> {
        match self.expect.sha256 {
            // The real digest would tell a peer about a file that it may not read.
            Some(expected) if expected != actual => Err(Refusal::new(
                Code::DigestMismatch,
                format!("the file's SHA-256 is not the declared {expected}"),
            )),
            _ => Ok(()),
        }
    }

    /// The audit line, if it is that of this file's own download.
    pub(super) fn download_audit(&self) -> Option<&Audit> {
        self.audit.as_ref().filter(|_| self.origin.is_some())
    }

    /// Refuses, unless the rule only reports.
    pub fn refuse_or_report(&self, refusal: Refusal) -> Result<(), Refusal> {
        match (self.rule.settings.mode, &self.audit) {
            (Mode::Enforce, _) => return Err(refusal),
            (Mode::Report, Some(audit)) => audit.waived(refusal),
            (Mode::Report, None) => {}
        }
        Ok(())
    }

    /// How to let the program see the origin's answer as it is. `None` if `browse` would not help,
    /// since it would act as `fetch` here.
    pub fn browse_remedy(&self) -> Option<String> {
        let would_help = self.purpose == Purpose::Service && !self.rule.settings.needs_whole_file();
        self.origin
            .as_ref()
            .filter(|_| would_help)
            .map(|origin| self.rule.passthrough_remedy(origin))
    }

    pub fn remedy(&self, setting: &str) -> String {
        match &self.origin {
            Some(origin) => self.rule.remedy(origin, setting),
            None => format!("set {setting} under [policy]"),
        }
    }
}

pub(super) fn size_mismatch(expected: u64, actual: &str) -> Refusal {
    Refusal::new(
        Code::SizeMismatch,
        format!("the file was declared as {expected} bytes, but has {actual}"),
    )
}
