//! Gets the file that a part stands for: from its own bytes, from the store, or from the network.

mod data_url;
mod inline;

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::Method;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::Agent;
use super::wire::{Content, Declared, Dialect, Part, invalid};
use crate::config::Deliver;
use crate::files::download::{Downloaded, FetchRequest, Validator};
use crate::files::store::{FileId, Links, Record, not_found};
use crate::files::{Allowance, Caller, Checks, Facts, Files, Intake, Spool, TakenFiles, Verified};
use crate::json::{DataUrl, Node};
use crate::policy::{Expectation, Size, Target};
use crate::refusal::{Code, Refusal};
use data_url::decode_data_url;
pub use inline::InlineFile;

/// For the parts of one document.
#[derive(Clone)]
pub struct Acquirer {
    files: Files,
    caller: Caller,
    pub spool: Spool,
    pub allowance: Allowance,
    /// `None` where only `max_size` applies.
    max_inline: Option<Size>,
    /// A local URL has no signature, so a peer must not be able to use one.
    pub reads_local_urls: bool,
    /// False for the agent's own files, whose declared type is not checked either.
    applies_policy: bool,
    /// Whether a download that fails in a way that may pass is tried again.
    pub retries: bool,
    /// Asked about a link that needs the caller's credentials.
    pub agent: Option<Agent>,
    /// The files that were taken out of the document as it arrived.
    pub taken: TakenFiles,
}

pub struct Acquired {
    pub file: File,
    pub filename: Option<String>,
    /// Of a download, if its origin gave one.
    pub validator: Option<Validator>,
    pub was_encoded_twice: bool,
    /// The decoded bytes are valid base64 again, and no digest or size says which is the file.
    pub may_be_encoded_twice: bool,
    /// For what goes on as a piece, and not as a whole file: how many of its bytes have gone already.
    pub sent: Option<u64>,
}

pub enum File {
    New(Verified),
    /// It is in the store already, belongs to the caller, and is as the part declares it.
    Stored(Record),
}

/// The bytes of one part that a peer sent, and its filename. Nothing is stored.
pub async fn fetch_part(
    files: &Files,
    caller: &Caller,
    body: Bytes,
) -> Result<(Verified, Option<String>), Refusal> {
    let (acquirer, size) =
        (Acquirer { reads_local_urls: true, ..Acquirer::new(files, caller) }, body.len());
    let fetch = async move {
        let part = Part::read(Node::parse(&body)?, String::new).ok_or_else(|| {
            invalid("the body is not a file part")
                .hint("Send one file part; {\"url\": \"https://…\"} is the smallest.")
        })?;
        acquirer.verified(&part).await.map_err(|refusal| part.blame(refusal))
    };
    files.budget().pool.offload_if_large(size, fetch).await
}

impl Acquirer {
    /// As for a peer's parts.
    pub fn new(files: &Files, caller: &Caller) -> Self {
        Self {
            files: files.clone(),
            caller: caller.clone(),
            spool: files.spool(caller),
            allowance: Allowance::new(&files.config().limits),
            max_inline: Some(files.config().a2a.max_inline),
            reads_local_urls: false,
            applies_policy: true,
            retries: false,
            agent: None,
            taken: TakenFiles::default(),
        }
    }

    /// For the parts that the agent wrote.
    pub fn for_own(files: &Files, caller: &Caller, applies_policy: bool) -> Self {
        Self {
            max_inline: None,
            reads_local_urls: true,
            applies_policy,
            ..Self::new(files, caller)
        }
    }

    /// `copy` is an earlier download of the part's URL. It stands if the origin says that it is current.
    pub async fn acquire(
        &self,
        part: &Part<'_>,
        copy: Option<(Record, Validator)>,
    ) -> Result<Acquired, Refusal> {
        let (content, declared) = (part.content.clone()?, self.declared(part)?);
        let checks = self.checks_for(&declared);
        match content {
            Content::Inline(marker) if let Some(taken) = self.taken.get(marker) => {
                let file = InlineFile::of(taken.bytes.share(), part.dialect, &self.spool).await?;
                self.decoded(file, declared).await
            }
            Content::Inline(bytes) => {
                let mut file = InlineFile::new(part.dialect, self.max_inline, &self.spool);
                file.push(bytes, &checks).await?;
                self.decoded(file, declared).await
            }
            Content::Url(url) if DataUrl::is_scheme_of(url) => {
                let file = decode_data_url(url, checks, self.max_inline, &self.spool).await?;
                Ok(Acquired::new(File::New(file), declared.filename))
            }
            Content::Url(url) => {
                let target =
                    Target::parse(&url.prefix(Target::READ_LIMIT)).map_err(naming_pass_schemes)?;
                match self.find_own(&target).await? {
                    Some(record) => self.stored(record, declared).await,
                    None => self.downloaded(target, declared, copy).await,
                }
            }
        }
    }

    /// The file in one of the agent's parts: inline, a handle, or a URL of ours. `None` for any
    /// other URL, which stays as it is.
    pub async fn acquire_own(&self, part: &Part<'_>) -> Result<Option<Acquired>, Refusal> {
        let (string, url) = (part.content.clone()?.string(), url_of(part));
        let start = string.prefix(64);
        let twice =
            (part.dialect == Dialect::V03Rest).then(|| STANDARD.decode(&start).ok()).flatten();
        let twice = twice.and_then(|once| FileId::from_handle(str::from_utf8(&once).ok()?));
        let handle = FileId::from_handle(&start).or(twice);
        // A task may hold a URL from an earlier `run`, which listened on another port.
        if let Some(id) = handle.or_else(|| Record::id_on_loopback(url.as_ref()?)) {
            let mut record = self.files.store.find(id, self.caller.client()).await?;
            // In a history it stands for an inline file, which would not expire.
            if handle.is_some() && self.files.config().a2a.deliver == Deliver::Deferred {
                _ = self.files.store.renew(&mut record).await;
            }
            let file = self.stored(record, self.declared(part)?).await?;
            return Ok(Some(Acquired { was_encoded_twice: twice.is_some(), ..file }));
        }
        let config = self.files.config();
        let is_ours =
            |url| Record::id_in(&url, &config.listen).is_some() || Links::is_ours(config, &url);
        if part.inline().is_some() || DataUrl::is_scheme_of(string) || url.is_some_and(is_ours) {
            return self.acquire(part, None).await.map(Some);
        }
        Ok(None)
    }

    pub fn declared(&self, part: &Part) -> Result<Declared, Refusal> {
        let mut declared = part.declared(&self.files.config().a2a)?;
        // Over 0.3 REST the type is always kept, since it can show that the bytes were encoded twice.
        if !self.applies_policy && part.dialect != Dialect::V03Rest {
            declared.expect.media_type = None;
        }
        Ok(declared)
    }

    pub async fn decoded(&self, file: InlineFile, declared: Declared) -> Result<Acquired, Refusal> {
        let may_be_encoded_twice = file.is_ambiguous(&declared.expect);
        let (file, was_encoded_twice) = file.finish(self.checks_for(&declared)).await?;
        let acquired = Acquired::new(File::New(file), declared.filename);
        Ok(Acquired { was_encoded_twice, may_be_encoded_twice, ..acquired })
    }

    /// The checks on a file that comes from no host.
    pub fn checks(&self) -> Checks {
        match self.applies_policy {
            true => self.files.checks(&self.caller),
            false => Checks::of_caller(Expectation::default()),
        }
    }

    fn checks_for(&self, declared: &Declared) -> Checks {
        Checks { label: declared.label.clone(), expect: declared.expect.clone(), ..self.checks() }
    }

    async fn verified(&self, part: &Part<'_>) -> Result<(Verified, Option<String>), Refusal> {
        let Acquired { file, filename, .. } = self.acquire(part, None).await?;
        match file {
            File::New(file) => Ok((file, filename)),
            File::Stored(record) => {
                let checks = Checks { expect: record.expectation(), ..self.checks() };
                Ok((self.read_stored(&record, checks).await?, filename))
            }
        }
    }

    /// Uses a stored file. Its bytes are read and checked again if it is another client's, or if
    /// its record alone does not pass the checks.
    async fn stored(&self, record: Record, declared: Declared) -> Result<Acquired, Refusal> {
        let checks = self.checks_for(&declared);
        if record.owner == self.caller.client && checks.facts(&record.facts()).is_ok() {
            return Ok(Acquired::stored(record, declared));
        }
        let file = self.read_stored(&record, checks).await?;
        Ok(Acquired::new(File::New(file), declared.filename.or(record.filename)))
    }

    /// The stored file that one of our own URLs names. `None` for any other URL.
    async fn find_own(&self, url: &Target) -> Result<Option<Record>, Refusal> {
        let config = self.files.config();
        if let Some(id) = Record::id_in(url, &config.listen).filter(|_| self.reads_local_urls) {
            let id = FileId::parse(id).ok_or_else(not_found)?;
            return self.files.store.find(id, self.caller.client()).await.map(Some);
        }
        let Some((record, condition)) = self.files.find_linked(url).await? else { return Ok(None) };
        if let Some(condition) = &condition {
            Box::pin(Agent::check(self.agent.as_ref(), condition)).await?;
        }
        Ok(Some(record))
    }

    async fn read_stored(&self, record: &Record, checks: Checks) -> Result<Verified, Refusal> {
        let checks = Checks { label: record.facts().content_type, ..checks };
        checks.length(record.size)?;
        let content = self.files.store.read(record, 0..record.size).await?;
        Intake::new(checks, &self.spool).take_all(content).await
    }

    async fn downloaded(
        &self,
        target: Target,
        declared: Declared,
        copy: Option<(Record, Validator)>,
    ) -> Result<Acquired, Refusal> {
        let (copy, known) = copy.unzip();
        // In a task of its own, so that it goes on whatever the rest of the document waits for.
        let download = self.clone().download(target, declared.expect.clone(), known);
        let download = AbortOnDropHandle::new(tokio::spawn(download.in_current_span())).await;
        let stopped = || Refusal::new(Code::Overloaded, "the download was stopped");
        let Some(Downloaded { file, filename, validator }) = download.map_err(|_| stopped())??
        else {
            return Ok(Acquired::stored(copy.ok_or_else(stopped)?, declared));
        };
        let filename = filename.filter(|name| name.len() <= Record::MAX_FILENAME);
        Ok(Acquired { validator, ..Acquired::new(File::New(file), declared.filename.or(filename)) })
    }

    async fn download(
        self,
        target: Target,
        expect: Expectation,
        known: Option<Validator>,
    ) -> Result<Option<Downloaded>, Refusal> {
        let mut pauses = RETRY_PAUSES.into_iter().filter(|_| self.retries);
        loop {
            match self.download_once(target.clone(), expect.clone(), known.clone()).await {
                // After a timeout, there is no time left for another.
                Err(refusal) if self.retries && may_pass(&refusal) => match pauses.next() {
                    Some(pause) if refusal.code != Code::Timeout => sleep(pause).await,
                    _ => return Err(refusal.retryable(true)),
                },
                outcome => return outcome,
            }
        }
    }

    async fn download_once(
        &self,
        target: Target,
        expect: Expectation,
        known: Option<Validator>,
    ) -> Result<Option<Downloaded>, Refusal> {
        let Self { files, caller, allowance, .. } = self;
        let request = FetchRequest {
            client: caller.client(),
            accept: caller.accept.clone(),
            authorization: caller.authorization.clone(),
            known,
            ..FetchRequest::get(target, expect)
        };
        let mut reserved = allowance.reserve();
        let progress =
            |size: u64, length: Option<u64>| reserved.grow_to(size.max(length.unwrap_or_default()));
        files.fetcher.download_if_changed(request, caller.audit.part(Method::GET), progress).await
    }
}

impl Acquired {
    fn new(file: File, filename: Option<String>) -> Self {
        Self {
            file,
            filename,
            validator: None,
            was_encoded_twice: false,
            may_be_encoded_twice: false,
            sent: None,
        }
    }

    pub fn stored(record: Record, declared: Declared) -> Self {
        let filename = declared.filename.or_else(|| record.filename.clone());
        Self::new(File::Stored(record), filename)
    }

    /// The same file, to be used a second time.
    pub fn share(&self) -> Self {
        let file = match &self.file {
            File::New(file) => File::New(file.share()),
            File::Stored(record) => File::Stored(record.clone()),
        };
        Self::new(file, self.filename.clone())
    }

    pub fn facts(&self) -> Facts {
        match &self.file {
            File::New(file) => file.facts().clone(),
            File::Stored(record) => record.facts(),
        }
    }

    pub fn record(&self) -> Option<&Record> {
        match &self.file {
            File::New(_) => None,
            File::Stored(record) => Some(record),
        }
    }

    /// Gives it a filename, if it has none.
    pub fn name_after(&mut self, part: &Part) {
        let media_type = self.facts().content_type.media_type;
        self.filename.get_or_insert_with(|| part.fallback_filename(&media_type));
    }
}

fn may_pass(refusal: &Refusal) -> bool {
    refusal.code.is_failure() && (refusal.retryable || refusal.is_cut)
}

fn naming_pass_schemes(refusal: Refusal) -> Refusal {
    match refusal.code {
        Code::SchemeNotAllowed => refusal
            .hint("Use an https URL. To let such URLs pass unchecked, add the scheme to pass_schemes under [a2a]."),
        _ => refusal,
    }
}

/// `None` unless the part has an http or https URL.
pub fn url_of(part: &Part) -> Option<Target> {
    let Ok(Content::Url(url)) = part.content else { return None };
    Target::parse(&url.prefix(Target::READ_LIMIT)).ok()
}

const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];
