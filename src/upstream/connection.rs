//! One HTTP connection to an origin, in either version.

use std::error::Error;
use std::sync::Arc;

use http::header::{COOKIE, HOST};
use http::{HeaderMap, HeaderValue, Request, Response, Uri};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tracing::debug;

use super::frames::{Backlog, FrameGuard};
use super::{Outgoing, RequestBody, interim};
use crate::budget::Claim;
use crate::refusal::root_cause;

/// Which HTTP a request can be sent in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HttpVersion {
    Any,
    /// For an upgrade.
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
}

pub enum Connection {
    Http1(http1::SendRequest<RequestBody>),
    /// The `Arc` counts the requests that share the connection.
    Http2(http2::SendRequest<RequestBody>, Arc<Users>),
}

/// What the requests on one HTTP/2 connection have in common.
#[derive(Default)]
pub struct Users {
    pub backlog: Arc<Backlog>,
}

pub struct SendError {
    pub cause: Box<dyn Error + Send + Sync>,
    /// Nothing was written, and the body is back in the `Outgoing`.
    pub is_unsent: bool,
}

impl Connection {
    /// `memory` grows with what an HTTP/2 origin makes us queue.
    pub async fn start<S>(stream: S, is_h2: bool, window: u32, memory: Claim) -> hyper::Result<Self>
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        if is_h2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            // The connection's window covers every stream's, so that one stalled reader stalls no other.
            builder.initial_stream_window_size(window);
            builder.initial_connection_window_size(window * MAX_STREAMS as u32);
            builder.max_header_list_size(64 << 10);
            let users = Arc::new(Users::default());
            let guarded = FrameGuard::new(stream, users.backlog.clone(), memory);
            let (sender, connection) = builder.handshake(TokioIo::new(guarded)).await?;
            tokio::spawn(drive(connection));
            Ok(Self::Http2(sender, users))
        } else {
            let (sender, connection) = http1::Builder::new()
                .max_buf_size(MAX_BUFFER)
                .handshake(TokioIo::new(stream))
                .await?;
            tokio::spawn(drive(connection.with_upgrades()));
            Ok(Self::Http1(sender))
        }
    }

    pub async fn send(
        &mut self,
        outgoing: &mut Outgoing<'_>,
    ) -> Result<Response<Incoming>, SendError> {
        let had_body = outgoing.body.is_some();
        let mut request = self
            .request(outgoing)
            .map_err(|error| SendError { cause: error.into(), is_unsent: false })?;
        let answer = match self {
            Self::Http1(sender) => {
                let flood = interim::flood_in_http1(&mut request);
                tokio::select! {
                    biased;
                    cause = flood => return Err(SendError { cause: cause.into(), is_unsent: false }),
                    answer = sender.try_send_request(request) => answer,
                }
            }
            Self::Http2(sender, _) => Box::pin(sender.try_send_request(request)).await,
        };
        answer.map_err(|mut error| {
            let unsent = error.take_message();
            let is_unsent = unsent.is_some();
            outgoing.body = unsent.filter(|_| had_body).map(Request::into_body);
            SendError { cause: error.into_error().into(), is_unsent }
        })
    }

    /// Another handle on an HTTP/2 connection that has room for one more request.
    pub fn share(&self) -> Option<Self> {
        match self {
            Self::Http2(sender, users) if Arc::strong_count(users) <= MAX_STREAMS => {
                Some(Self::Http2(sender.clone(), users.clone()))
            }
            _ => None,
        }
    }

    pub fn is_closed(&self) -> bool {
        match self {
            Self::Http1(sender) => sender.is_closed(),
            Self::Http2(sender, _) => sender.is_closed(),
        }
    }

    fn request(&self, outgoing: &mut Outgoing<'_>) -> http::Result<Request<RequestBody>> {
        let (origin, path) = (&outgoing.target.origin, outgoing.target.path_and_query.clone());
        let authority = origin.authority().to_string();
        let empty = || Empty::new().map_err(|never| match never {}).boxed_unsync();
        let mut request = Request::new(outgoing.body.take().unwrap_or_else(empty));
        *request.method_mut() = outgoing.method.clone();
        *request.headers_mut() = outgoing.headers.clone();
        *request.uri_mut() = match self {
            Self::Http1(_) => {
                request.headers_mut().insert(HOST, HeaderValue::try_from(authority)?);
                join_cookies(request.headers_mut())?;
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
/// Below the 100 that origins allow, so that long streams never make a request queue.
const MAX_STREAMS: usize = 64;
