//! The pipeline that every download takes, whichever door it came through:
//!
//! match rule → resolve → vet → dial → check head → check body → release

mod decode;
mod download;
mod headers;
mod received;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;

use http::header::{AUTHORIZATION, LOCATION, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use http_body_util::BodyExt;
use jiff::Timestamp;
use tokio::time::{Instant, timeout, timeout_at};
use tracing::debug;

use crate::config::Config;
use crate::file::{Checks, Spool};
use crate::observe::Audit;
use crate::policy::{
    Decision, Expectation, Label, Origin, Purpose, Rule, Scheme, Target, TypeSet, explain_failure,
};
use crate::refusal::{Code, Refusal};
use crate::upstream::{OriginBody, Outgoing, Roots, Upstream, timed_out};
#[cfg(any(test, fuzzing))]
pub use decode::{Coding, decode};
pub use download::{Download, Release};

/// One config, and the means to fetch under it.
pub struct Fetcher {
    pub config: Arc<Config>,
    pub upstream: Upstream,
    pub spool: Spool,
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
}

impl FetchRequest<'_> {
    pub fn get(target: Target, expect: Expectation) -> Self {
        Self {
            target,
            method: Method::GET,
            headers: HeaderMap::new(),
            expect,
            client: None,
            accept: None,
            authorization: None,
        }
    }

    /// Refuses what can be refused without a connection, and gives the checks for the rest.
    pub fn admit(&mut self, rule: &Arc<Rule>, audit: Option<Audit>) -> Result<Checks, Refusal> {
        let checks = Checks {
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
        Ok(Self { upstream: Upstream::new(&config, roots, &spool.budget)?, config, spool })
    }

    /// Starts on a URL that a peer chose.
    pub async fn start(
        &self,
        request: FetchRequest<'_>,
        audit: &Audit,
    ) -> Result<Download, Refusal> {
        audit.target(&request.target);
        let decision = self.config.policy.decide(
            &request.target,
            &request.method,
            request.client,
            Purpose::PeerFile,
        );
        audit.decided(&decision)?;
        let response = self.open(request, decision, audit).await?;
        audit.status(response.status());
        let no_file = || Refusal::new(Code::UpstreamProtocol, "the origin answered without a file");
        response.into_body().ok_or_else(no_file)
    }

    /// Follows `request` to a response whose head has passed. HEAD and 304 have no body.
    pub async fn open(
        &self,
        mut request: FetchRequest<'_>,
        decision: Decision,
        audit: &Audit,
    ) -> Result<Response<Option<Download>>, Refusal> {
        let rule = decision.rule.clone();
        let mut checks = request.admit(&rule, Some(audit.clone()))?;
        headers::prepare_for_file(&mut request.headers, !checks.expect.is_empty());

        let deadline = Instant::from_std(audit.started()) + rule.settings.timeout;
        let origin = request.target.origin.clone();
        let follow = self.follow(&mut request, decision, &origin, &checks, audit);
        let response =
            timeout_at(deadline, follow).await.map_err(|_| too_slow(&rule, &origin))??;

        let (mut head, body) = response.into_parts();
        checks.label = Label::from_headers(&head.headers);
        let download = if head.status == StatusCode::NOT_MODIFIED {
            headers::clean_for_file(&mut head.headers);
            None
        } else if request.method == Method::HEAD {
            download::check_head(&mut head.headers, &checks)?;
            None
        } else {
            let download = Download::new(&head, body, checks, origin, &self.spool, deadline)?;
            headers::clean_for_file(&mut head.headers);
            Some(download)
        };
        let mut response = Response::new(download);
        (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers);
        Ok(response)
    }

    /// Each hop is matched, resolved and vetted afresh. The first one's rule fixes the limits.
    async fn follow(
        &self,
        request: &mut FetchRequest<'_>,
        mut decision: Decision,
        first: &Origin,
        checks: &Checks,
        audit: &Audit,
    ) -> Result<Response<OriginBody>, Refusal> {
        let mut hops = 0;
        loop {
            let response = self.ask(request, &decision, (&checks.rule, first), audit).await?;
            let host = &request.target.origin.host;
            let location = match response.status().as_u16() {
                200..=205 | 207..=299 => return Ok(response),
                // With an expectation no condition was sent, and there would be nothing to check.
                304 if checks.expect.is_empty() => return Ok(response),
                301..=303 | 307 | 308 => response.headers().get(LOCATION),
                400.. => return Err(Box::pin(failure(response, request, &decision.rule)).await),
                _ => None,
            };
            let Some(location) = location else {
                let message = format!(
                    "{host} answered with status {}, not with a whole file",
                    response.status().as_u16()
                );
                return Err(Refusal::new(Code::UpstreamProtocol, message));
            };
            hops += 1;
            let next = redirect(&request.target, location, hops, checks)?;
            debug!(from = %request.target.origin, to = %next.origin, "following a redirect");
            if next.origin != request.target.origin {
                headers::cross_origins(&mut request.headers);
                request.authorization = None;
            }
            decision = self.config.policy.decide(
                &next,
                &request.method,
                request.client,
                Purpose::PeerFile,
            );
            if let Some(waived) = decision.verdict.clone()? {
                audit.waived(waived);
            }
            let (rule, origin) = (decision.rule.clone(), Some(next.origin.clone()));
            Checks { rule, origin, ..checks.clone() }.digest_is_stated(&request.method)?;
            request.target = next;
        }
    }

    async fn ask(
        &self,
        request: &FetchRequest<'_>,
        decision: &Decision,
        first: (&Rule, &Origin),
        audit: &Audit,
    ) -> Result<Response<OriginBody>, Refusal> {
        let origin = &request.target.origin;
        let destination = self.upstream.resolve_hop(&decision.rule, origin, first).await?;
        let may_forward = decision.rule.forward_authorization && origin.scheme == Scheme::Https;
        let forwarded = request
            .authorization
            .as_ref()
            .filter(|_| may_forward)
            .map(|value| (&AUTHORIZATION, value));
        let credential =
            decision.credential(origin).map(|credential| (&credential.header, &credential.value));
        let mut headers = std::borrow::Cow::Borrowed(&request.headers);
        for (name, value) in credential.into_iter().chain(forwarded) {
            headers.to_mut().insert(name, value.clone());
        }

        let outgoing = Outgoing {
            method: &request.method,
            target: &request.target,
            headers: &headers,
            body: None,
            timeout: Some(first.0.settings.read_timeout),
            is_bulk: true,
        };
        self.upstream.send(&destination, outgoing, audit).await
    }
}

/// Where redirect number `hops` leads, if it may be followed.
fn redirect(
    from: &Target,
    location: &HeaderValue,
    hops: u16,
    checks: &Checks,
) -> Result<Target, Refusal> {
    let host = &from.origin.host;
    let refuse = |to: &dyn std::fmt::Display| {
        Refusal::new(Code::RedirectRefused, format!("{host} redirected to {to}"))
    };
    let next = from.join(location.as_bytes());
    let next = next
        .map_err(|why| refuse(&format_args!("a URL that cannot be followed: {}", why.message)))?;
    if (from.origin.scheme, next.origin.scheme) == (Scheme::Https, Scheme::Http) {
        return Err(refuse(&next.origin).hint("No setting lets https lead to http."));
    }
    let allowed = u16::from(checks.rule.settings.max_redirects);
    if hops > allowed {
        let remedy = checks.remedy(&format!("max_redirects = {}", (allowed + 3).min(255)));
        let refusal = refuse(&next.origin.authority()).hint(format!("To follow it, {remedy}."));
        if hops > MAX_REPORTED_REDIRECTS {
            return Err(refusal);
        }
        checks.refuse_or_report(refusal)?;
    }
    Ok(next)
}

/// The refusal for an origin's 4xx or 5xx.
async fn failure(
    response: Response<OriginBody>,
    request: &FetchRequest<'_>,
    rule: &Rule,
) -> Refusal {
    let (head, mut body) = response.into_parts();
    let mut page = Vec::new();
    let read = async {
        while let Some(Ok(frame)) = body.frame().await {
            page.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            if page.len() >= ERROR_PAGE {
                break;
            }
        }
    };
    // The page only refines the message, so it is not worth a long wait.
    _ = timeout(ERROR_PAGE_WAIT.min(rule.settings.read_timeout), read).await;

    let mut refusal = explain_failure(&request.target, head.status, &page, Timestamp::now());
    for name in [RETRY_AFTER, WWW_AUTHENTICATE] {
        for value in head.headers.get_all(&name) {
            refusal = refusal.header(name.clone(), value.clone());
        }
    }
    if request.authorization.is_some()
        && !rule.forward_authorization
        && matches!(refusal.status.as_u16(), 401 | 403)
    {
        let remedy = rule.remedy(&request.target.origin, "forward_authorization = true");
        refusal =
            refusal.hint(format!("Fetchgate-Authorization was not sent on. To send it, {remedy}."));
    }
    refusal
}

fn too_slow(rule: &Rule, origin: &Origin) -> Refusal {
    timed_out(rule, origin, "did not deliver the file within", "timeout", rule.settings.timeout)
}

const MAX_REPORTED_REDIRECTS: u16 = 10;
const ERROR_PAGE: usize = 4096;
const ERROR_PAGE_WAIT: std::time::Duration = std::time::Duration::from_secs(1);
