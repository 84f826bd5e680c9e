//! Follows a request through its redirects, to the answer that ends them.

use std::borrow::Cow;

use http::header::{AUTHORIZATION, LOCATION};
use http::{HeaderValue, Response};
use tracing::debug;

use super::cookies::Jar;
use super::{FetchRequest, Fetcher, failure, headers};
use crate::files::Checks;
use crate::net::{OriginBody, Outgoing};
use crate::observe::Audit;
use crate::policy::{Opening, Permit, Purpose, Scheme, Target};
use crate::refusal::{Code, Refusal};

/// What stays the same from hop to hop.
#[derive(Clone, Copy)]
pub(super) struct Chain<'a> {
    pub first: &'a Permit,
    /// Under the first hop's rule, which fixes the limits.
    pub checks: &'a Checks,
    pub audit: &'a Audit,
}

impl Fetcher {
    /// Each hop is matched, resolved and vetted afresh.
    pub(super) async fn follow(
        &self,
        request: &mut FetchRequest<'_>,
        chain: Chain<'_>,
    ) -> Result<Response<OriginBody>, Refusal> {
        let (mut permit, mut hops, mut jar) = (Cow::Borrowed(chain.first), 0, None::<Box<Jar>>);
        loop {
            let mut response = self.ask(request, &permit, jar.as_deref(), chain).await?;
            let status = response.status().as_u16();
            let is_redirect = matches!(status, 301..=303 | 307 | 308);
            let location = response.headers().get(LOCATION).filter(|_| is_redirect).cloned();
            let Some(location) = location else {
                if let Some(jar) = jar {
                    jar.hand_over(&request.target, response.headers_mut());
                }
                return match status {
                    200..=299 => Ok(response),
                    // An expectation needs bytes to check, unless we have them already.
                    304 if chain.checks.expect.is_empty() || request.condition().is_some() => {
                        Ok(response)
                    }
                    400.. => {
                        Err(Box::pin(failure::refuse(response, request, permit.rule(), chain))
                            .await)
                    }
                    _ => Err(failure::no_whole_file(
                        &request.target.origin,
                        response.status(),
                        chain,
                    )),
                };
            };
            let new = || Jar::new(request.target.clone(), &mut request.headers).into();
            jar.get_or_insert_with(new).keep(&request.target, response.headers());
            hops += 1;
            let next = next_hop(&request.target, &location, hops, chain)?;
            debug!(from = %request.target.origin, to = %next.origin, "following a redirect");
            chain.audit.redirected(&next.origin);
            if next.origin != request.target.origin {
                headers::cross_origins(&mut request.headers);
                request.authorization = None;
            }
            let policy = &self.config.policy;
            let decision = policy.decide(&next, &request.method, request.client, Purpose::PeerFile);
            permit = Cow::Owned(decision.enforce(chain.audit)?);
            let (rule, origin) = (permit.rule().clone(), Some(next.origin.clone()));
            Checks { rule, origin, ..chain.checks.clone() }.digest_is_stated(&request.method)?;
            request.target = next;
        }
    }

    async fn ask(
        &self,
        request: &FetchRequest<'_>,
        permit: &Permit,
        jar: Option<&Jar>,
        chain: Chain<'_>,
    ) -> Result<Response<OriginBody>, Refusal> {
        let destination = self.upstream.resolve_hop(permit, chain.first).await?;
        let may_forward =
            permit.rule().forward_authorization && permit.origin().scheme == Scheme::Https;
        let forwarded = request
            .authorization
            .as_ref()
            .filter(|_| may_forward)
            .map(|value| (&AUTHORIZATION, value));
        let credential =
            permit.credential().map(|credential| (&credential.header, &credential.value));
        let mut headers = Cow::Borrowed(&request.headers);
        if let Some(jar) = jar {
            jar.send(&request.target, headers.to_mut());
        }
        for (name, value) in credential.into_iter().chain(forwarded).chain(request.condition()) {
            headers.to_mut().insert(name, value.clone());
        }

        let outgoing = Outgoing {
            method: &request.method,
            path: &request.target.path_and_query,
            headers: &headers,
            client: request.client,
            // A hop that the caller did not name is the origin's choice.
            purpose: if jar.is_some() { Purpose::PeerFile } else { chain.checks.purpose },
            timeout: Some(chain.first.rule().settings.read_timeout),
            is_bulk: true,
        };
        self.upstream.send(&destination, outgoing, None, chain.audit).await
    }
}

/// Where redirect number `hops` leads, if it may be followed.
fn next_hop(
    from: &Target,
    location: &HeaderValue,
    hops: u16,
    chain: Chain,
) -> Result<Target, Refusal> {
    let refuse = |to: &str| {
        Refusal::new(Code::RedirectRefused, format!("{} redirected to {to}", from.origin.host))
    };
    let next = from.join(location.as_bytes());
    let next =
        next.map_err(|why| refuse(&format!("a URL that cannot be followed: {}", why.message)))?;
    if (from.origin.scheme, next.origin.scheme) == (Scheme::Https, Scheme::Http) {
        return Err(refuse(&next.origin.to_string()).hint("fetchgate never follows https to http."));
    }
    let allowed = u16::from(chain.checks.rule.settings.max_redirects);
    if hops <= allowed {
        return Ok(next);
    }
    let refusal = refuse(&match &next.origin {
        to if *to == from.origin => "another of its own URLs".to_owned(),
        to if to.host == from.origin.host => to.to_string(),
        to => to.authority().to_string(),
    });
    let setting = format!("max_redirects = {}", (allowed + 3).min(255));
    let refusal = match chain.checks.browse_remedy().filter(|_| allowed == 0) {
        // A program that is not told of a redirect resolves relative URLs against the wrong one.
        Some(remedy) => refusal
            .hint(format!(
                "To let the program follow it, {remedy}. For a plain file, {setting} will do, \
             but the program then does not learn where the file came from."
            ))
            .lifted_by(Opening::for_browsing(&chain.checks.rule, chain.first.origin())),
        None => refusal.hint(format!("To follow it, {}.", chain.checks.remedy(&setting))),
    };
    if hops > MAX_REPORTED_REDIRECTS {
        return Err(refusal);
    }
    chain.checks.refuse_or_report(refusal).map(|()| next)
}

const MAX_REPORTED_REDIRECTS: u16 = 10;
