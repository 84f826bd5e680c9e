//! The `fetch` action: hands a checked file to a client of the proxy.

use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE};
use http::{Response, StatusCode, Version};

use super::Proxy;
use crate::fetch::{FetchRequest, Fetcher, Release};
use crate::http::{Payload, Reply, headers};
use crate::observe::Audit;
use crate::policy::Decision;
use crate::refusal::Refusal;

impl Proxy {
    pub(super) async fn deliver(
        &self,
        request: FetchRequest<'_>,
        version: Version,
        decision: Decision,
        fetcher: &Fetcher,
        audit: &Audit,
    ) -> Result<Reply, Refusal> {
        let wants_close = headers::has_word(&request.headers, &CONNECTION, "close");
        let timeout = decision.rule.settings.timeout;
        let (mut answer, download) = fetcher.open(request, decision, audit).await?.into_parts();
        let Some(download) = download else {
            return Ok(Response::from_parts(answer, Payload::EMPTY));
        };

        // Where the end of the connection also ends the body, a cut passes for a success.
        let has_length = download.length().is_some();
        let may_stream = || {
            version != Version::HTTP_10
                && (has_length || !(wants_close || self.server.draining.is_cancelled()))
        };
        let payload = match download.release(audit.started().into(), may_stream).await? {
            Release::Whole(_) if answer.status == StatusCode::NO_CONTENT => Payload::EMPTY,
            Release::Whole(file) => file.into_payload(&mut answer.headers, timeout),
            Release::Stream(stream) => {
                answer.headers.insert(CONTENT_TYPE, stream.content_type.to_header());
                answer.headers.extend(stream.length.map(|length| (CONTENT_LENGTH, length.into())));
                Payload::until(stream.blocks, stream.deadline.0, stream.deadline.1)
            }
        };
        Ok(Response::from_parts(answer, payload))
    }
}
