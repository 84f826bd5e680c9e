//! The one way to forward a request: for the `browse`, `api`, `a2a` and `model` actions, the A2A
//! listener and webhooks.
//!
//! It decides framing, lengths and streaming. What a protocol adds is a [`Filter`], and a body that
//! the filter does not ask for is streamed.

mod answer;
mod browse;
mod events;
mod filter;
mod sections;
mod sending;
mod websocket;

use std::net::IpAddr;

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::header::{CONTENT_LENGTH, EXPECT, HeaderMap, HeaderValue, TE};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, Version};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body, Frame};
use hyper::upgrade::OnUpgrade;

use crate::files::{Caller, Files};
use crate::net::{IdleTimer, Outgoing, Payload, Reply, Upload, headers};
use crate::policy::{Action, Permit, Purpose, Target};
use crate::refusal::{Code, Refusal};
use answer::{AnswerBody, Inflow};
pub use browse::Browse;
use filter::take_validators;
pub use filter::{Filter, Rewritten, Unfiltered, Want};
use sending::{Cut, Sending};
pub use websocket::is_websocket;

/// Where one request goes, and for whom.
pub struct Exchange<'a, E> {
    pub files: &'a Files,
    pub caller: &'a Caller,
    pub permit: &'a Permit,
    pub target: &'a Target,
    /// Decides which hints apply.
    pub purpose: Purpose,
    /// Makes a future that resolves when the exchange has to be broken off, such as after a long
    /// silence. It is given the origin's address once that is known.
    pub ending: E,
}

type Outflow = UnsyncBoxBody<Bytes, Refusal>;

impl<E, S> Exchange<'_, E>
where
    E: Fn(&IdleTimer, Option<IpAddr>) -> S + Sync,
    S: Future<Output = Refusal> + Send + 'static,
{
    pub async fn forward(
        &self,
        request: Request<Upload>,
        mut filter: impl Filter,
    ) -> Result<Reply, Refusal> {
        match self.exchange(request, &mut filter).await {
            Ok(answer) => Ok(answer.map(|body| body.into_payload(filter, self.files))),
            Err(refusal) => filter.refuse(refusal).await,
        }
    }

    async fn exchange(
        &self,
        mut request: Request<Upload>,
        filter: &mut impl Filter,
    ) -> Result<Response<AnswerBody>, Refusal> {
        // Nothing in a WebSocket would be checked.
        let is_upgrade = self.permit.action() == Action::Api && is_websocket(request.headers());
        let client_upgrade = is_upgrade.then(|| hyper::upgrade::on(&mut request));
        let (mut head, upload) = request.into_parts();
        let Prepared::Body(body) = self.prepare(&mut head, upload, filter).await? else {
            return Ok(Response::new(AnswerBody::Ready(Payload::EMPTY)));
        };
        if is_upgrade {
            websocket::ask_upgrade(&mut head.headers);
        }
        let refusal = match self.send(&head, body, client_upgrade, filter).await {
            Err(refusal) => refusal,
            answer => return answer,
        };
        let rewritten = filter.again(refusal).await?;
        let body = self.outflow(rewritten, Bytes::new(), &mut head.headers);
        Box::pin(self.send(&head, Some(body), None, filter)).await
    }

    async fn send(
        &self,
        head: &Parts,
        body: Option<Outflow>,
        client_upgrade: Option<OnUpgrade>,
        filter: &mut impl Filter,
    ) -> Result<Response<AnswerBody>, Refusal> {
        let Self { files, caller, permit, .. } = *self;
        let (idle, cut) = (IdleTimer::new(), Cut::default());
        let stop = |address| cut.or((self.ending)(&idle, address));
        let (body, guard) =
            body.map(|body| Sending::start(body, &idle, &cut, &caller.audit)).unzip();
        let outgoing = Outgoing {
            method: &head.method,
            path: &self.target.path_and_query,
            headers: &head.headers,
            client: caller.client(),
            purpose: self.purpose,
            timeout: None,
            is_bulk: false,
        };
        let upstream = &files.fetcher.upstream;
        let send = async {
            upstream.send(&upstream.resolve(permit).await?, outgoing, body, &caller.audit).await
        };
        let mut response = tokio::select! {
            // A cut upload also fails the exchange, which would be taken for the origin's fault.
            biased;
            refusal = stop(None) => return Err(refusal),
            response = send => response.map_err(|failure| filter.reword(failure))?,
        };
        idle.reset();

        let address = response.body().address();
        if let Some(guard) = guard {
            guard.until(stop(address));
        }
        let (stop, origin_upgrade) = (Box::pin(stop(address)), hyper::upgrade::on(&mut response));
        let (mut answer, body) = response.into_parts();
        strip(&mut answer.headers, &body);
        let body = match (answer.status, client_upgrade) {
            (StatusCode::SWITCHING_PROTOCOLS, Some(client_upgrade)) => {
                websocket::ask_upgrade(&mut answer.headers);
                let audit = caller.audit.clone();
                tokio::spawn(websocket::join(client_upgrade, origin_upgrade, stop, idle, audit));
                AnswerBody::Ready(Payload::Handover)
            }
            // The client asked for no upgrade, so it cannot take a 101. And it would read an
            // origin's 407 as fetchgate asking for a proxy password.
            (StatusCode::SWITCHING_PROTOCOLS | StatusCode::PROXY_AUTHENTICATION_REQUIRED, _) => {
                return Err(filter.reword(unfit_status(permit, answer.status)));
            }
            _ => {
                let passes_close =
                    permit.action() == Action::Browse && head.version == Version::HTTP_11;
                let inflow = Inflow { body, origin: permit.origin().clone(), idle, passes_close };
                AnswerBody::new(&mut answer, inflow, stop, filter, files, caller).await?
            }
        };
        let mut reply = Response::new(body);
        (*reply.status_mut(), *reply.headers_mut()) = (answer.status, answer.headers);
        Ok(reply)
    }

    /// Makes `head` the one that the origin gets, and true of the body that goes with it.
    async fn prepare(
        &self,
        head: &mut Parts,
        mut upload: Upload,
        filter: &mut impl Filter,
    ) -> Result<Prepared, Refusal> {
        // Some clients end a GET in a frame of its own, and some origins refuse a chunked one.
        let has_body =
            !upload.is_end_stream() && (!head.method.is_safe() || !upload.is_empty().await);
        // gRPC servers insist on it.
        let takes_trailers = headers::has_word(&head.headers, &TE, "trailers");
        strip(&mut head.headers, &upload);
        // The client is told to send as soon as its body is read.
        head.headers.remove(EXPECT);
        if takes_trailers {
            head.headers.insert(TE, HeaderValue::from_static("trailers"));
        }
        // TRACE would echo the credential to the caller.
        if let Some(credential) = self.permit.credential().filter(|_| head.method != Method::TRACE)
        {
            head.headers.insert(&credential.header, credential.value.clone());
        }
        if !filter.request(head) {
            let audit = self.caller.audit.clone();
            let upload = upload.map_err(move |_| {
                audit.abandoned();
                Refusal::new(Code::InvalidRequest, "the request's body is cut short")
            });
            return Ok(Prepared::Body(has_body.then(|| upload.boxed_unsync())));
        }
        let whole = self.files.read_document(self.caller, upload).await?;
        Ok(match filter.request_body(head, whole.clone()).await? {
            Rewritten::Withheld => Prepared::Withheld,
            Rewritten::Same if !has_body => Prepared::Body(None),
            rewritten => Prepared::Body(Some(self.outflow(rewritten, whole, &mut head.headers))),
        })
    }

    fn outflow(&self, rewritten: Rewritten, original: Bytes, headers: &mut HeaderMap) -> Outflow {
        let validators = take_validators(headers);
        let blocks = self.files.render(rewritten.describe(original, headers, validators));
        StreamBody::new(blocks.map_ok(Frame::data)).boxed_unsync()
    }
}

enum Prepared {
    Body(Option<Outflow>),
    /// The filter keeps the request from the origin, and the caller gets an empty answer.
    Withheld,
}

/// A `Content-Length` that did not frame this body must not frame it on the next hop.
fn strip(headers: &mut HeaderMap, body: &impl Body) {
    headers::strip_hop(headers);
    if body.size_hint().exact().is_none() {
        headers.remove(CONTENT_LENGTH);
    }
}

/// For an answer that cannot be passed on.
pub fn unfit_status(permit: &Permit, status: StatusCode) -> Refusal {
    let message = format!("{} answered with status {}", permit.origin().host, status.as_u16());
    Refusal::new(Code::UpstreamStatus, message)
}
