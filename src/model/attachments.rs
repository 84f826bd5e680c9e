//! Judges each file and server that a request names, and gets the bytes that have to take a file's place.

use http::Method;

use super::history::Remembered;
use super::places::Form;
use super::reader::Found;
use crate::config::Deliver;
use crate::files::download::FetchRequest;
use crate::files::store::{FileId, Record, Sighting, not_found};
use crate::files::{Allowance, Caller, Checks, Files, Verified};
use crate::json::{DataUrl, DataUrlHeader, Node};
use crate::policy::{Action, Decision, Expectation, Mode, Origin, Permit, Purpose, Target};
use crate::refusal::{Code, Refusal};

pub struct Attachments<'a> {
    pub files: &'a Files,
    pub caller: &'a Caller,
    pub provider: &'a Origin,
    pub allowance: Allowance,
}

pub struct Attachment {
    pub bytes: Content,
    pub filename: Option<String>,
}

pub enum Content {
    Stored(Record),
    /// The store could not take it.
    Held(Verified),
}

/// What a file's string is.
pub enum Reference {
    /// Bytes, or the name of something at the provider.
    None,
    Handle(FileId),
    Url(Target),
}

impl Attachments<'_> {
    /// What a file's string names. The string may be long, so call this on the pool.
    pub fn reference(&self, found: &Found) -> Result<Reference, Refusal> {
        let start = found.value.prefix(MAX_HANDLE_URL);
        let header = DataUrlHeader::parse_base64(&start).map_or(0, |header| header.text.len());
        let is_text = found.holder.value.get("type").is_some_and(|kind| kind.is("text"));
        if let Some(handle) = Sighting::alone(&start[header..]).filter(|_| !is_text) {
            return handle.id.map(Reference::Handle).ok_or_else(not_found);
        }
        if found.form == Form::Base64 || DataUrl::is_scheme_of(found.value) {
            return Ok(Reference::None);
        }
        // Some servers take bare base64 here, and Gemini the name of an upload.
        let could_be_url =
            found.value.pieces().any(|it| memchr::memchr2(b':', b'.', it.as_bytes()).is_some());
        let scheme = start.split_once(':').map(|it| it.0.to_ascii_lowercase()).unwrap_or_default();
        if !could_be_url || self.files.config().a2a.pass_schemes.contains(&scheme) {
            return Ok(Reference::None);
        }
        let url = parse_url(found.value).map_err(|refusal| match refusal.code {
            Code::SchemeNotAllowed => refusal.hint(
                "To let the provider read such URLs unchecked, add the scheme to pass_schemes under [a2a].",
            ),
            _ => refusal,
        })?;
        let is_upload = url.origin == *self.provider && url.path().contains("/files/");
        Ok(if is_upload { Reference::None } else { Reference::Url(url) })
    }

    /// `None` if the string passes as it is.
    pub async fn judge(
        &self,
        found: &Found<'_>,
        reference: Reference,
    ) -> Result<Option<Attachment>, Refusal> {
        let (config, store) = (self.files.config(), &self.files.store);
        let record = match reference {
            Reference::None => return Ok(None),
            Reference::Handle(id) => store.find(id, self.caller.client()).await?,
            Reference::Url(url) => {
                let local = Record::id_in(&url, &config.listen).and_then(FileId::parse);
                match (
                    local.or_else(|| Record::id_on_loopback(&url)),
                    self.files.find_linked(&url).await?,
                ) {
                    (Some(id), _) => store.find(id, self.caller.client()).await?,
                    (_, Some((record, None))) => record,
                    (_, Some(_)) => {
                        return Err(Refusal::new(
                            Code::InvalidLink,
                            "the link needs its caller's credentials",
                        )
                        .hint("Send it to the agent as a url part."));
                    }
                    (None, None) => return self.remote(found, url).await,
                }
            }
        };
        Ok(Some(self.used(record).await))
    }

    /// A server has to be one that the agent could call, or download from.
    pub async fn judge_server(&self, url: Target) -> Result<(), Refusal> {
        let (policy, client) = (&self.files.config().policy, self.caller.client());
        let mut call = (Method::POST, policy.decide(&url, &Method::POST, client, Purpose::Service));
        if matches!(call.1.rule.settings.action, Action::Fetch | Action::Browse) {
            call = (Method::GET, policy.decide(&url, &Method::GET, client, Purpose::PeerFile));
        }
        // Its path may be its secret.
        self.vet(call, &url.origin.root()).await
    }

    /// Refuses a prompt into which a framework has put a deferred file's bytes as text.
    pub async fn check_decoded(&self, id: FileId) -> Result<(), Refusal> {
        let deliver = self.files.config().a2a.deliver;
        match self.files.store.find(id, self.caller.client()).await {
            Ok(record) if deliver.for_type(&record.media_type) == Deliver::Deferred => {
                let message = format!(
                    "the prompt holds the handle of a deferred {}, and not the file",
                    record.media_type
                );
                Err(Refusal::new(Code::InvalidRequest, message).hint(
                    "The agent opens such a file's bytes itself. Set deliver = \"inline\" under [a2a].",
                ))
            }
            _ => Ok(()),
        }
    }

    async fn remote(&self, found: &Found<'_>, url: Target) -> Result<Option<Attachment>, Refusal> {
        let policy = &self.files.config().policy;
        let decision = policy.decide(&url, &Method::GET, self.caller.client(), Purpose::PeerFile);
        let rule = decision.rule.clone();
        let is_reported = rule.settings.mode == Mode::Report;
        if !rule.settings.needs_whole_file()
            || decision.verdict.is_err()
            || (is_reported && found.answer.is_some())
        {
            return self.vet((Method::GET, decision), &url).await.map(|()| None);
        }
        // An earlier turn has to stay as the model saw it, though its URL has expired or changed.
        let remembered = Remembered::new(self.files, self.caller, found, &url);
        if let Some(record) = remembered.recall().await {
            let audit = self.caller.audit.part(Method::GET);
            audit.target(&url);
            audit.file(record.sha256, &record.media_type);
            let checks = Checks { origin: Some(url.origin), ..Checks::new(rule, None) };
            let checked = decision
                .enforce(&audit)
                .and_then(|_| checks.digest_is_stated(&Method::GET))
                .and_then(|()| checks.facts(&record.facts()));
            audit.end(checked.as_ref().copied());
            checked?;
            return Ok(Some(self.used(record).await));
        }
        let downloaded = self.download(url, (!is_reported).then_some(remembered)).await;
        if is_reported { Ok(None) } else { downloaded.map(Some) }
    }

    async fn download(
        &self,
        url: Target,
        remembered: Option<Remembered<'_>>,
    ) -> Result<Attachment, Refusal> {
        let Self { files, caller, allowance, .. } = self;
        let (in_url, mut reserved) = (url.filename(), allowance.reserve());
        let request = FetchRequest {
            client: caller.client(),
            ..FetchRequest::get(url, Expectation::default())
        };
        let progress =
            |size: u64, length: Option<u64>| reserved.grow_to(size.max(length.unwrap_or_default()));
        let new = files.fetcher.download(request, caller.audit.part(Method::GET), progress).await?;
        drop(reserved);
        allowance.count_bytes(new.file.facts().size)?;
        let filename = new.filename.or(in_url).filter(|name| name.len() <= Record::MAX_FILENAME);
        if let Some(remembered) = remembered {
            let keep = async {
                let record = files.put_once(caller, new.file.share(), filename.clone()).await?;
                remembered.keep(&record).await.map(|()| record)
            };
            match keep.await {
                Ok(record) => return Ok(self.used(record).await),
                Err(refusal) => caller.audit.warn(&refusal),
            }
        }
        Ok(Attachment { bytes: Content::Held(new.file), filename })
    }

    async fn used(&self, mut record: Record) -> Attachment {
        if let Err(refusal) = self.files.store.renew(&mut record).await {
            self.caller.audit.warn(&refusal);
        }
        Attachment { filename: record.filename.clone(), bytes: Content::Stored(record) }
    }

    /// Does all that comes before a connection, with an audit line of its own.
    async fn vet(
        &self,
        (method, decision): (Method, Decision),
        shown: &Target,
    ) -> Result<(), Refusal> {
        let audit = self.caller.audit.part(method);
        audit.target(shown);
        let lookup = async |permit: Permit| {
            let addresses =
                self.files.fetcher.upstream.addresses(permit.rule(), permit.origin(), false);
            addresses.await.map(|all| audit.address(all.first().copied()))
        };
        let is_reported = decision.rule.settings.mode == Mode::Report;
        let mut vetted = async { lookup(decision.enforce(&audit)?).await }.await;
        // We open no connection here, so report mode can waive any check.
        if is_reported && let Err(refusal) = std::mem::replace(&mut vetted, Ok(())) {
            audit.waived(refusal);
        }
        audit.end(vetted.as_ref().copied());
        vetted
    }
}

pub fn parse_url(url: Node) -> Result<Target, Refusal> {
    let url = url.prefix(Target::READ_LIMIT);
    // Parsers disagree on where the host ends, and the provider's may find another than we do.
    if url.contains(|c: char| c == '\\' || c.is_control()) {
        return Err(Refusal::new(
            Code::InvalidUrl,
            "a URL holds a backslash or a control character",
        ));
    }
    Target::parse(&url)
}

const MAX_HANDLE_URL: usize = 512;
