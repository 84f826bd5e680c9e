//! The pipeline that every download takes, whichever way it was asked for:
//!
//! match rule → resolve → vet → dial → check head → check body → release

mod body;
mod choose;
mod cookies;
mod decode;
mod extent;
mod failure;
mod headers;
mod ranges;
mod received;
mod redirect;
#[cfg(test)]
mod tests;
mod validator;

use std::io;
use std::sync::Arc;

use http::header::ACCEPT;
use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};
use tokio::time::{Instant, timeout_at};

use crate::budget::Budget;
use crate::config::Config;
use crate::files::{Checks, Spool, Verified};
use crate::net::headers::{EVENT_STREAM, asks_for_events};
use crate::net::{Roots, Upstream, WantedRange, filename_in, timed_out};
use crate::observe::Audit;
use crate::policy::{Expectation, Label, Origin, Permit, Purpose, Rule, Target, TypeSet};
use crate::refusal::{Code, Refusal};
pub use body::{Download, Release, Stream, Treatment};
pub use decode::{Coding, codings, decode};
use extent::Extent;
pub use extent::check_extent;
use ranges::RecentFiles;
use redirect::Chain;
pub use validator::Validator;

/// One config, and the means to fetch under it.
pub struct Fetcher {
    pub config: Arc<Config>,
    pub upstream: Upstream,
    pub spool: Spool,
    recent: RecentFiles,
}

/// A request for a file.
pub struct FetchRequest<'a> {
    pub target: Target,
    /// GET or HEAD.
    pub method: Method,
    pub headers: HeaderMap,
    pub expect: Expectation,
    pub client: Option<&'a str>,
    /// Narrows the rule's `types`.
    pub accept: Option<TypeSet>,
    /// The caller's own `Authorization`, for rules that say `forward_authorization`.
    pub authorization: Option<HeaderValue>,
    /// Whether it came to the proxy, whose clients take the answer for the origin's own.
    pub is_proxied: bool,
    /// Whether the caller asked for a range, and the origin is asked for the whole file.
    pub is_range_withheld: bool,
    /// Of a copy that the caller has. The origin may then answer 304.
    pub known: Option<Validator>,
}

pub struct Downloaded {
    pub file: Verified,
    /// As the origin names it.
    pub filename: Option<String>,
    pub validator: Option<Validator>,
}

impl FetchRequest<'_> {
    pub fn get(target: Target, expect: Expectation) -> Self {
        // Some origins answer 406 without it.
        let headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("*/*"))]);
        Self { is_proxied: false, ..Self::proxied(Method::GET, target, headers, expect) }
    }

    pub fn proxied(
        method: Method,
        target: Target,
        headers: HeaderMap,
        expect: Expectation,
    ) -> Self {
        Self {
            target,
            method,
            headers,
            expect,
            client: None,
            accept: None,
            authorization: None,
            is_proxied: true,
            is_range_withheld: false,
            known: None,
        }
    }

    /// Whether some check has to see the file from its first byte to its last.
    pub fn needs_whole_file(&self, rule: &Rule) -> bool {
        !self.is_own() || rule.settings.needs_whole_file()
    }

    /// Whether it is the agent's own traffic, and not known to be a peer's URL.
    fn is_own(&self) -> bool {
        self.is_proxied && self.expect.is_empty()
    }

    /// The header that asks the present target whether the caller's copy is current.
    fn condition(&self) -> Option<(&HeaderName, &HeaderValue)> {
        self.known.as_ref()?.condition(&self.target, &self.headers)
    }

    /// Refuses what can be refused without a connection, and gives the checks for the rest.
    pub fn admit(&mut self, rule: &Arc<Rule>, audit: Option<Audit>) -> Result<Checks, Refusal> {
        let checks = Checks {
            purpose: if self.is_own() { Purpose::Service } else { Purpose::PeerFile },
            origin: Some(self.target.origin.clone()),
            expect: std::mem::take(&mut self.expect),
            accept: self.accept.take(),
            ..Checks::new(rule.clone(), audit)
        };
        checks.before_fetching(&self.method).map(|()| checks)
    }
}

impl Fetcher {
    pub fn new(config: Arc<Config>, roots: &Roots, spool: Spool) -> io::Result<Self> {
        let upstream = Upstream::new(&config, roots, &spool.budget)?;
        Ok(Self { upstream, config, spool, recent: RecentFiles::default() })
    }

    /// The same connections and lookups, paid for from `budget`.
    pub(super) fn with_budget(&self, budget: &Budget) -> Self {
        Self {
            config: self.config.clone(),
            upstream: self.upstream.with_budget(budget),
            spool: self.spool.with_budget(budget),
            recent: RecentFiles::default(),
        }
    }

    /// A whole download of a URL that a peer chose. It is a request of its own, and so ends `audit`.
    /// `progress` is told the bytes so far, and the length if that is known.
    pub async fn download(
        &self,
        request: FetchRequest<'_>,
        audit: Audit,
        progress: impl FnMut(u64, Option<u64>) -> Result<(), Refusal>,
    ) -> Result<Downloaded, Refusal> {
        self.download_if_changed(request, audit, progress).await?.ok_or_else(no_file)
    }

    /// The same, but `None` if the origin says that the `known` copy is current.
    pub async fn download_if_changed(
        &self,
        mut request: FetchRequest<'_>,
        audit: Audit,
        mut progress: impl FnMut(u64, Option<u64>) -> Result<(), Refusal>,
    ) -> Result<Option<Downloaded>, Refusal> {
        audit.client(request.client);
        audit.target(&request.target);
        let download = async {
            let FetchRequest { target, method, client, .. } = &request;
            let decision = self.config.policy.decide(target, method, *client, Purpose::PeerFile);
            let permit = decision.enforce(&audit)?;
            let (head, download) = self.open(&mut request, &permit, &audit).await?.into_parts();
            audit.status(head.status);
            let Some(download) = download else {
                return request.condition().map(|_| None).ok_or_else(no_file);
            };
            let length = download.length();
            progress(0, length)?;
            Ok(Some(Downloaded {
                file: download.whole(|size| progress(size, length)).await?,
                filename: filename_in(&head.headers),
                validator: Validator::of(&request.target, &head.headers),
            }))
        };
        let downloaded = download.await;
        let size = |new: &Option<Downloaded>| new.as_ref().map_or(0, |new| new.file.facts().size);
        audit.end_download(downloaded.as_ref().map(size));
        downloaded
    }

    /// Follows `request` to a response whose head has passed, and leaves it at the last hop.
    /// HEAD and 304 have no body.
    pub async fn open(
        &self,
        request: &mut FetchRequest<'_>,
        permit: &Permit,
        audit: &Audit,
    ) -> Result<Response<Option<Box<Download>>>, Refusal> {
        let (rule, origin) = (permit.rule(), permit.origin());
        let asked = Asked {
            needs_whole_file: request.needs_whole_file(rule),
            has_range: WantedRange::of(&request.headers).is_some(),
            wants_stored_bytes: request.is_own() && headers::is_from_s3_client(&request.headers),
            wants_events: asks_for_events(&request.headers),
        };
        let mut checks = request.admit(rule, Some(audit.clone()))?;
        request.is_range_withheld = asked.has_range && asked.needs_whole_file;
        headers::prepare_for_file(
            &mut request.headers,
            !checks.expect.is_empty(),
            asked.needs_whole_file,
        );

        let deadline = Instant::from_std(audit.started()) + rule.settings.timeout;
        let chain = Chain { first: permit, checks: &checks, audit };
        let arrive = async {
            let (head, mut body) = self.follow(request, chain).await?.into_parts();
            let last = &request.target.origin;
            let extent = check_extent(&head, &mut body, last, &checks).await?;
            let label = Label::from_headers(&head.headers);
            let treatment = asked.treatment(&head, &label, extent, last, chain)?;
            Ok::<_, Refusal>((treatment, label, head, body))
        };
        let (treatment, label, mut head, body) =
            timeout_at(deadline, arrive).await.map_err(|_| too_slow(rule, origin))??;

        checks.label = label;
        let download = if head.status == StatusCode::NOT_MODIFIED {
            headers::clean_for_file(&mut head.headers, false);
            None
        } else if request.method == Method::HEAD {
            body::check_head(&mut head, treatment, &checks)?;
            None
        } else {
            Some(Download::new(
                &mut head,
                body,
                treatment,
                checks,
                origin.clone(),
                &self.spool,
                deadline,
            )?)
        };
        let mut response = Response::new(download);
        (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers);
        Ok(response)
    }
}

/// What a request says about the answer that its caller can use.
struct Asked {
    needs_whole_file: bool,
    has_range: bool,
    wants_stored_bytes: bool,
    wants_events: bool,
}

impl Asked {
    /// `origin` gave the answer.
    fn treatment(
        &self,
        head: &Parts,
        label: &Label,
        extent: Extent,
        origin: &Origin,
        chain: Chain,
    ) -> Result<Treatment, Refusal> {
        let is_range_sent = self.has_range && !self.needs_whole_file;
        if extent == Extent::Part && !is_range_sent {
            return Err(failure::no_whole_file(origin, head.status, chain));
        }
        let is_range =
            is_range_sent && (extent == Extent::Part || head.status == StatusCode::PARTIAL_CONTENT);
        if (is_range || self.wants_stored_bytes) && decode::is_encoded(head) {
            // Passing them on would get round the limit on their decoded size.
            return chain
                .checks
                .refuse_or_report(failure::encoded(origin, chain))
                .map(|()| Treatment::AsSent);
        }
        let has_events = label.media_type.as_str() == EVENT_STREAM;
        Ok(match is_range {
            true => Treatment::AsSent,
            false if self.needs_whole_file || !has_events => Treatment::File,
            false if self.wants_events => Treatment::Subscription,
            false => Treatment::Events,
        })
    }
}

fn no_file() -> Refusal {
    Refusal::new(Code::UpstreamProtocol, "the origin answered without a file")
}

fn too_slow(rule: &Rule, origin: &Origin) -> Refusal {
    timed_out(rule, origin, "did not deliver the file within", "timeout", rule.settings.timeout)
}
