//! One HTTP connection to an origin, in either version.

use std::error::Error;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use h2::Reason;
use http::header::{CONTENT_LENGTH, COOKIE, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue, Request, Response, Uri};
use http_body_util::{BodyExt, Empty};
use hyper::body::{Body, Incoming};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tracing::debug;

use super::frames::{Backlog, FrameGuard, OpenRequest};
use super::replay::Replay;
use super::{Outgoing, RequestBody, interim};
use crate::budget::Claim;
use crate::policy::Origin;
use crate::refusal::root_cause;
use crate::sync::lock;

/// Which HTTP a request can be sent in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HttpVersion {
    Any,
    /// For downloads. HTTP/2 costs twice the CPU time for a large file, and a window that we can
    /// afford is too small for a long link. It is used only with an origin that takes nothing else.
    Http1First,
    /// For an upgrade, or an origin that takes no other.
    Http1,
    /// For gRPC without TLS, where there is no ALPN to settle it.
    Http2,
}

/// What a request needs of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Protocol {
    pub version: HttpVersion,
    /// Each stream's, if the origin chooses HTTP/2.
    pub window: u32,
    /// The silence after which an HTTP/2 origin is pinged. It then has twice as long to answer.
    /// A NAT that has forgotten a connection tells neither end.
    pub ping_after: Duration,
}

pub enum Connection {
    Http1(http1::SendRequest<RequestBody>),
    Http2(http2::SendRequest<RequestBody>, Streams),
}

/// What the requests on one HTTP/2 connection have in common.
#[derive(Clone)]
pub struct Streams {
    backlog: Backlog,
    /// How many the origin allows at once. hyper queues any more without a word.
    limit: Arc<dyn Fn() -> usize + Send + Sync>,
}

pub struct SendError {
    pub cause: Box<dyn Error + Send + Sync>,
    /// Whether the origin is known not to have acted on the request.
    pub is_unprocessed: bool,
}

impl SendError {
    /// Whether the origin takes this request only over HTTP/1.1, as IIS does for NTLM.
    pub fn asks_for_http1(&self) -> bool {
        self.cause.downcast_ref().and_then(from_origin).and_then(h2::Error::reason)
            == Some(Reason::HTTP_1_1_REQUIRED)
    }
}

impl Connection {
    /// `memory` grows with what an HTTP/2 origin makes us queue.
    pub async fn start<S>(
        stream: S,
        is_h2: bool,
        protocol: Protocol,
        memory: Claim,
    ) -> hyper::Result<Self>
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        if is_h2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            // The connection's window covers every stream's, so that one stalled reader stalls no other.
            builder.initial_stream_window_size(protocol.window);
            builder.initial_connection_window_size(protocol.window * MAX_STREAMS as u32);
            builder.max_header_list_size(64 << 10);
            builder.initial_max_send_streams(NOT_YET_STATED);
            builder
                .timer(TokioTimer::new())
                .keep_alive_interval(protocol.ping_after)
                .keep_alive_timeout(protocol.ping_after * 2);
            let backlog = Backlog::new(memory);
            let guarded = FrameGuard::new(stream, backlog.clone());
            let (sender, connection) = builder.handshake(TokioIo::new(guarded)).await?;
            // Only the connection knows the limit, so the task that drives it has to share it.
            let connection = Arc::new(Mutex::new(connection));
            let shared = Arc::downgrade(&connection);
            let limit =
                move || shared.upgrade().map_or(0, |it| lock(&it).current_max_send_streams());
            tokio::spawn(drive(poll_fn(move |cx| lock(&connection).poll_unpin(cx))));
            Ok(Self::Http2(sender, Streams { backlog, limit: Arc::new(limit) }))
        } else {
            let (sender, connection) = http1::Builder::new()
                .max_buf_size(MAX_BUFFER)
                // As curl does. The client gets a head that we write, so it sees none of these.
                .allow_obsolete_multiline_headers_in_responses(true)
                .allow_spaces_after_header_name_in_responses(true)
                .ignore_invalid_headers_in_responses(true)
                .max_headers(MAX_HEADERS)
                .handshake(TokioIo::new(stream))
                .await?;
            tokio::spawn(drive(connection.with_upgrades()));
            Ok(Self::Http1(sender))
        }
    }

    pub async fn send(
        &mut self,
        origin: &Origin,
        outgoing: &Outgoing<'_>,
        body: Option<&Replay>,
    ) -> Result<Response<Incoming>, SendError> {
        // Only HTTP/2 has a way to disown a request that it has begun to receive.
        let body = body.map(|body| body.attempt(matches!(self, Self::Http2(..))));
        let mut request = self
            .request(origin, outgoing, body)
            .map_err(|error| SendError { cause: error.into(), is_unprocessed: false })?;
        let answer = match self {
            Self::Http1(sender) => {
                let flood = interim::flood_in_http1(&mut request);
                tokio::select! {
                    biased;
                    cause = flood => return Err(SendError { cause: cause.into(), is_unprocessed: false }),
                    answer = sender.try_send_request(request) => answer,
                }
            }
            Self::Http2(sender, _) => Box::pin(sender.try_send_request(request)).await,
        };
        answer.map_err(|mut error| {
            let (is_unsent, error) = (error.take_message().is_some(), error.into_error());
            SendError { is_unprocessed: is_unsent || is_disowned(&error), cause: error.into() }
        })
    }

    /// Another handle on an HTTP/2 connection.
    pub fn share(&self) -> Option<Self> {
        match self {
            Self::Http2(sender, streams) => Some(Self::Http2(sender.clone(), streams.clone())),
            Self::Http1(_) => None,
        }
    }

    /// Whether it may be shared with one more request.
    pub fn has_room(&self) -> bool {
        let Self::Http2(_, Streams { backlog, limit }) = self else { return false };
        let limit = limit();
        limit != NOT_YET_STATED && backlog.open_requests() < limit.min(MAX_STREAMS)
    }

    /// `None` for HTTP/1.
    pub fn open_request(&self) -> Option<OpenRequest> {
        let Self::Http2(_, streams) = self else { return None };
        Some(streams.backlog.open_request())
    }

    pub fn is_closed(&self) -> bool {
        match self {
            Self::Http1(sender) => sender.is_closed(),
            Self::Http2(sender, _) => sender.is_closed(),
        }
    }

    fn request(
        &self,
        origin: &Origin,
        outgoing: &Outgoing<'_>,
        body: Option<RequestBody>,
    ) -> http::Result<Request<RequestBody>> {
        let (authority, path) = (origin.authority().to_string(), outgoing.path.clone());
        let empty = || Empty::new().map_err(|never| match never {}).boxed_unsync();
        let mut request = Request::new(body.unwrap_or_else(empty));
        *request.method_mut() = outgoing.method.clone();
        *request.headers_mut() = outgoing.headers.clone();
        *request.uri_mut() = match self {
            Self::Http1(_) => {
                request.headers_mut().entry(HOST).or_insert(HeaderValue::try_from(authority)?);
                join_cookies(request.headers_mut())?;
                // Without this, hyper takes a GET of unknown length to have no body.
                let has_length = request.headers().contains_key(CONTENT_LENGTH);
                if !has_length && request.body().size_hint().exact().is_none() {
                    request
                        .headers_mut()
                        .insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
                }
                Uri::from(path)
            }
            Self::Http2(..) => Uri::builder()
                .scheme(origin.scheme.as_str())
                .authority(authority)
                .path_and_query(path)
                .build()?,
        };
        Ok(request)
    }
}

async fn drive(connection: impl Future<Output = hyper::Result<()>>) {
    if let Err(error) = connection.await {
        debug!(%error, cause = root_cause(&error), "a connection to an origin failed");
    }
}

/// RFC 9113, section 8.7. h2 reports a GOAWAY only to the streams above the last one that it names.
fn is_disowned(error: &hyper::Error) -> bool {
    from_origin(error).is_some_and(|error| {
        error.is_go_away()
            || matches!(error.reason(), Some(Reason::REFUSED_STREAM | Reason::HTTP_1_1_REQUIRED))
    })
}

fn from_origin(error: &hyper::Error) -> Option<&h2::Error> {
    error.source()?.downcast_ref::<h2::Error>().filter(|error| error.is_remote())
}

/// HTTP/2 clients split `Cookie`, and HTTP/1 allows only one (RFC 9113, section 8.2.3).
fn join_cookies(headers: &mut HeaderMap) -> http::Result<()> {
    let crumbs: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if crumbs.len() > 1 {
        let joined = HeaderValue::try_from(crumbs.join(&b"; "[..]))?;
        headers.insert(COOKIE, joined);
    }
    Ok(())
}

/// Bounds an origin's response head, and the blocks that a body arrives in.
const MAX_BUFFER: usize = 128 << 10;
pub const LARGE_WINDOW: u32 = 1 << 20;
/// The least that HTTP/2 starts with.
pub const SMALL_WINDOW: u32 = 65_535;
/// On one connection, unless the origin allows fewer.
const MAX_STREAMS: usize = 64;
/// The limit on streams until the origin's first SETTINGS, which cannot give this value.
const NOT_YET_STATED: usize = usize::MAX - 1;
const MAX_HEADERS: usize = 500;
