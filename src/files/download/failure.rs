//! The refusals for answers that are not the file that was asked for.

use std::time::Duration;

use http::{Response, StatusCode};
use http_body_util::BodyExt;
use jiff::Timestamp;
use tokio::time::timeout;

use super::redirect::Chain;
use super::{FetchRequest, headers};
use crate::net::OriginBody;
use crate::policy::{Opening, Origin, Rule, explain_failure};
use crate::refusal::{Code, Refusal};

/// For an origin's 4xx or 5xx. `rule` is that of the hop that gave it.
pub(super) async fn refuse(
    response: Response<OriginBody>,
    request: &FetchRequest<'_>,
    rule: &Rule,
    chain: Chain<'_>,
) -> Refusal {
    let (mut head, mut body) = response.into_parts();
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

    headers::clean_for_error(&mut head.headers, request.is_proxied);
    let refusal = explain_failure(&request.target, head.status, &page, Timestamp::now());
    let refusal = refusal.headers(head.headers);
    let is_denial = matches!(refusal.status.as_u16(), 401 | 403);
    if is_denial && request.authorization.is_some() && !rule.forward_authorization {
        let remedy = rule.remedy(&request.target.origin, "forward_authorization = true");
        return refusal
            .hint(format!("The caller's authorization was not sent on. To send it, {remedy}."));
    }
    if is_denial && request.is_range_withheld {
        return refusal.hint(
            "A check needs the whole file, so the range was not sent on. \
             If the request's signature covers its range, ask for the whole file.",
        );
    }
    match chain.checks.browse_remedy().filter(|_| refusal.code == Code::UpstreamStatus) {
        Some(remedy) => refusal.hint(format!(
            "The origin refused, not fetchgate. To give the program the origin's own error page, {remedy}."
        )),
        None => refusal,
    }
}

pub(super) fn no_whole_file(origin: &Origin, status: StatusCode, chain: Chain) -> Refusal {
    let message =
        format!("{} answered with status {}, not with a whole file", origin.host, status.as_u16());
    Refusal::new(Code::UpstreamProtocol, message).hint(match chain.checks.browse_remedy() {
        Some(remedy) => format!("To pass such an answer to the program, {remedy}."),
        None => "Use a URL that gives the whole file.".to_owned(),
    })
}

/// For a caller that counts on the bytes as they are stored, where `fetch` would decode them.
pub(super) fn encoded(origin: &Origin, chain: Chain) -> Refusal {
    let message = format!(
        "{} sent the file with a Content-Encoding, and this request is for its bytes as stored",
        origin.host
    );
    let (rule, first) = (&chain.checks.rule, chain.first.origin());
    let hint = format!("To pass them undecoded, {}.", rule.passthrough_remedy(first));
    let refusal = Refusal::new(Code::EncodingRefused, message).hint(hint);
    match rule.settings.needs_whole_file() {
        true => refusal,
        false => refusal.lifted_by(Opening::for_browsing(rule, first)),
    }
}

const ERROR_PAGE: usize = 4096;
const ERROR_PAGE_WAIT: Duration = Duration::from_secs(1);
