//! The `fetch` action: hands a checked file to a client of the proxy.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, ETAG, LAST_MODIFIED};
use http::response::Parts;
use http::{Response, StatusCode, Version};
use hyper::body::Frame;

use super::splice::IdleTimer;
use super::{Exchange, Proxy};
use crate::fetch::{Download, FetchRequest, Fetcher, Release, Stream, Treatment, clean_for_part};
use crate::http::{Payload, Reply, WantedRange, describe_part, headers};
use crate::policy::Expectation;
use crate::refusal::Refusal;

impl Proxy {
    pub(super) async fn deliver(
        &self,
        head: http::request::Parts,
        expect: Expectation,
        exchange: Exchange<'_>,
        fetcher: &Fetcher,
    ) -> Result<Reply, Refusal> {
        let Exchange { target, client, decision, audit, .. } = &exchange;
        let wants_close = headers::has_word(&head.headers, &CONNECTION, "close");
        let timeout = decision.rule.settings.timeout;
        let request = FetchRequest {
            client: *client,
            ..FetchRequest::proxied(head.method, target.clone(), head.headers, expect)
        };
        let wanted =
            WantedRange::of(&request.headers).filter(|_| request.needs_whole_file(&decision.rule));
        let (mut answer, download) =
            fetcher.open(request, decision.clone(), audit).await?.into_parts();
        let Some(download) = download else {
            return Ok(Response::from_parts(answer, Payload::EMPTY));
        };
        if let Some(wanted) = wanted.filter(|_| answer.status == StatusCode::OK) {
            return Box::pin(part_of_whole(answer, download, wanted, timeout)).await;
        }

        // Where the end of the connection also ends the body, a cut passes for a success.
        let (has_length, treatment) = (download.length().is_some(), download.treatment());
        let may_stream = || {
            head.version != Version::HTTP_10
                && (has_length || !(wants_close || self.server.draining.is_cancelled()))
        };
        let payload = match download.release(audit.started().into(), may_stream).await? {
            Release::Whole(_) if answer.status == StatusCode::NO_CONTENT => Payload::EMPTY,
            Release::Whole(file) if treatment == Treatment::File => {
                file.into_payload(&mut answer.headers, timeout)
            }
            Release::Whole(bytes) => {
                answer.headers.insert(CONTENT_LENGTH, bytes.facts().size.into());
                bytes.into_content().into_payload(timeout)
            }
            Release::Stream(stream) => {
                if treatment == Treatment::File {
                    answer.headers.insert(CONTENT_TYPE, stream.content_type.to_header());
                }
                answer.headers.extend(stream.length.map(|length| (CONTENT_LENGTH, length.into())));
                match treatment {
                    Treatment::Subscription => self.subscription(stream, &exchange),
                    _ => Payload::until(stream.blocks, stream.deadline.0, stream.deadline.1),
                }
            }
        };
        Ok(Response::from_parts(answer, payload))
    }

    /// Like an `api` stream, it lasts until it falls silent or a reload withdraws its rule.
    fn subscription(&self, stream: Stream, exchange: &Exchange) -> Payload {
        let idle = IdleTimer::new();
        // After a redirect, the address is not one that the first origin's rule has a say in.
        let stop = Box::pin(self.stream_end(exchange, &idle, None));
        let frames = stream.blocks.inspect_ok(move |_| idle.reset()).map_ok(Frame::data);
        Payload::Stream { frames: frames.boxed(), stop }
    }
}

/// Answers a range from a file that has passed its checks as a whole.
async fn part_of_whole(
    mut answer: Parts,
    download: Box<Download>,
    wanted: WantedRange,
    timeout: Duration,
) -> Result<Reply, Refusal> {
    let file = download.whole(|_| Ok(())).await?;
    let validators = [ETAG, LAST_MODIFIED].map(|name| answer.headers.get(name));
    let size = file.facts().size;
    let Some(range) = wanted.within(size, validators.into_iter().flatten())? else {
        let payload = file.into_payload(&mut answer.headers, timeout);
        return Ok(Response::from_parts(answer, payload));
    };
    file.describe(&mut answer.headers);
    clean_for_part(&mut answer.headers);
    let blocks = file.into_content().into_range(range.clone());
    let mut reply = Response::from_parts(answer, Payload::within(blocks, timeout));
    describe_part(&mut reply, &range, size);
    Ok(reply)
}
