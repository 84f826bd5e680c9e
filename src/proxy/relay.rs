//! The `api` action: any method, streamed both ways, with the rule's credential.

use futures_util::{StreamExt, TryStreamExt};
use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, HeaderMap, HeaderValue, TE, UPGRADE};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, BodyStream};
use hyper::body::Body;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::BufReader;
use tokio_util::sync::CancellationToken;
use tracing::debug;

use super::Proxy;
use super::caller::Caller;
use super::sending::Sending;
use super::splice::{IdleTimer, splice};
use crate::fetch::Fetcher;
use crate::http::{Payload, Reply, Upload, headers};
use crate::observe::Audit;
use crate::policy::{Action, Decision, Purpose, Target};
use crate::refusal::{Code, Refusal};
use crate::upstream::{Outgoing, broken};

impl Proxy {
    pub(super) async fn relay(
        &self,
        mut request: Request<Upload>,
        target: Target,
        caller: &Caller,
        decision: Decision,
        fetcher: &Fetcher,
        audit: Audit,
    ) -> Result<Reply, Refusal> {
        // Any other upgrade, such as h2c, would carry requests that no rule has seen.
        let is_websocket = headers::has_word(request.headers(), &UPGRADE, "websocket");
        let client_upgrade = is_websocket.then(|| hyper::upgrade::on(&mut request));
        let (mut head, upload) = request.into_parts();
        prepare(&mut head.headers, &upload, is_websocket);
        // TRACE would echo the credential to the caller.
        if let Some(credential) =
            decision.credential(&target.origin).filter(|_| head.method != Method::TRACE)
        {
            head.headers.insert(&credential.header, credential.value.clone());
        }

        let (idle, upload_cut) = (IdleTimer::new(), CancellationToken::new());
        let stop = |address| {
            let silence = idle.clone().expired(decision.rule.clone(), target.origin.clone());
            let (url, method) = (target.clone(), head.method.clone());
            let revoked =
                self.revocation(caller, &target.origin, address, move |policy, client| {
                    let decision = policy.decide(&url, &method, client, Purpose::Service);
                    (decision.action == Action::Api || decision.verdict.is_err())
                        .then_some(decision)
                });
            let (upload_cut, audit) = (upload_cut.clone(), audit.clone());
            async move {
                tokio::select! {
                    refusal = silence => refusal,
                    refusal = revoked => refusal,
                    () = upload_cut.cancelled() => {
                        audit.abandoned();
                        Refusal::new(Code::InvalidRequest, "the request's body is cut short")
                    }
                }
            }
        };
        let sending = (!upload.is_end_stream())
            .then(|| Sending::new(upload, idle.clone(), upload_cut.clone()));
        let (body, guard) = sending.map(|(body, guard)| (body.boxed_unsync(), guard)).unzip();
        let destination = fetcher.upstream.resolve(&decision.rule, &target.origin).await?;
        let outgoing = Outgoing {
            method: &head.method,
            target: &target,
            headers: &head.headers,
            body,
            timeout: None,
            is_bulk: false,
        };
        let mut response = tokio::select! {
            // A cut upload also fails the exchange, which would be taken for the origin's fault.
            biased;
            refusal = stop(None) => return Err(refusal),
            response = fetcher.upstream.send(&destination, outgoing, &audit) => response?,
        };
        idle.reset();

        let address = Some(response.body().address());
        if let Some(guard) = guard {
            guard.until(stop(address));
        }
        let stop = Box::pin(stop(address));
        let origin_upgrade = hyper::upgrade::on(&mut response);
        let (mut answer, body) = response.into_parts();
        strip(&mut answer.headers, &body);
        let payload = match (answer.status, client_upgrade) {
            (StatusCode::SWITCHING_PROTOCOLS, Some(client_upgrade)) => {
                ask_upgrade(&mut answer.headers);
                tokio::spawn(websocket(client_upgrade, origin_upgrade, stop, idle, audit));
                Payload::Handover
            }
            // The client asked for no upgrade, so it cannot take a 101. And it would read an
            // origin's 407 as fetchgate asking for a proxy password.
            (
                status @ (StatusCode::SWITCHING_PROTOCOLS
                | StatusCode::PROXY_AUTHENTICATION_REQUIRED),
                _,
            ) => {
                let message =
                    format!("{} answered with status {}", target.origin.host, status.as_u16());
                return Err(Refusal::new(Code::UpstreamStatus, message));
            }
            _ if body.is_end_stream() => Payload::EMPTY,
            _ => {
                let frames = TryStreamExt::map_err(BodyStream::new(body), move |error| {
                    broken(&target.origin, &error)
                });
                let frames = frames.map_ok(move |mut frame| {
                    idle.reset();
                    frame.trailers_mut().map(headers::strip_hop);
                    frame
                });
                Payload::Stream { frames: frames.boxed(), stop }
            }
        };
        let mut reply = Response::new(payload);
        (*reply.status_mut(), *reply.headers_mut()) = (answer.status, answer.headers);
        Ok(reply)
    }
}

fn prepare(headers: &mut HeaderMap, upload: &Upload, is_websocket: bool) {
    // gRPC servers insist on it.
    let takes_trailers = headers::has_word(headers, &TE, "trailers");
    strip(headers, upload);
    headers.remove(EXPECT);
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if is_websocket {
        ask_upgrade(headers);
    }
}

/// A `Content-Length` that did not frame this body must not frame it on the next hop.
fn strip(headers: &mut HeaderMap, body: &impl Body) {
    headers::strip_hop(headers);
    if body.size_hint().exact().is_none() {
        headers.remove(CONTENT_LENGTH);
    }
}

fn ask_upgrade(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

async fn websocket(
    client: OnUpgrade,
    origin: OnUpgrade,
    stop: impl Future<Output = Refusal>,
    idle: IdleTimer,
    audit: Audit,
) {
    let (client, origin) = match tokio::try_join!(client, origin) {
        Ok(both) => both,
        Err(error) => return debug!(%error, "a WebSocket failed to open"),
    };
    let [mut client, mut origin] =
        [client, origin].map(|upgraded| BufReader::new(TokioIo::new(upgraded)));
    tokio::select! {
        () = splice(&mut client, &mut origin, &idle, &audit) => audit.end(Ok(())),
        refusal = stop => audit.end(Err(&refusal)),
    }
}
