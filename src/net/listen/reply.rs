//! A handler's answer, and how it reaches the client and the audit log.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use http::Response;
use http::header::{CONTENT_LENGTH, HeaderName};
use hyper::body::{Frame, SizeHint};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::socket::Busy;
use super::unsent::Unsent;
use crate::budget::Claim;
use crate::config::HumanDuration;
use crate::net::Blocks;
use crate::observe::Audit;
use crate::refusal::{Code, ERROR_HEADER, Refusal};

pub type Reply = Response<Payload>;

pub enum Payload {
    Bytes(Bytes),
    Stream {
        frames: BoxStream<'static, Result<Frame<Bytes>, Refusal>>,
        /// Breaks the stream off when it resolves, whether or not the client is reading.
        stop: BoxFuture<'static, Refusal>,
    },
    /// The connection changes hands, and whoever takes it ends the audit.
    Handover,
}

impl Payload {
    pub const EMPTY: Self = Self::Bytes(Bytes::new());

    /// Blocks that are all at hand, which the client has `timeout` to read.
    pub fn within(blocks: Blocks, timeout: Duration) -> Self {
        let late = Refusal::new(
            Code::Timeout,
            format!("the client did not read the answer within {}", HumanDuration(timeout)),
        );
        Self::until(blocks, Instant::now() + timeout, late.hint("Read faster, or raise timeout."))
    }

    /// Blocks that have to be delivered by a deadline.
    pub fn until(blocks: Blocks, deadline: Instant, late: Refusal) -> Self {
        let stop = Box::pin(async move {
            sleep_until(deadline).await;
            late
        });
        Self::Stream { frames: blocks.map_ok(Frame::data).boxed(), stop }
    }
}

pub enum Body {
    Bytes(Option<Bytes>),
    /// `None` is the good end. A channel that closes without it breaks the response off.
    Stream(mpsc::Receiver<Option<Frame<Bytes>>>),
}

/// `memory` is the request's, and stays charged until hyper has written the last of the body.
pub(super) fn finish(
    answer: Result<Reply, Refusal>,
    audit: Audit,
    busy: Busy,
    mut memory: Claim,
) -> Response<Body> {
    let reply = answer.unwrap_or_else(|refusal| {
        audit.end(Err(&refusal));
        audit.with_offer(refusal).to_response(audit.id()).map(Payload::Bytes)
    });
    let (mut head, payload) = reply.into_parts();
    head.headers.insert(&REQUEST_ID, audit.id_header());
    audit.status(head.status);
    let body = match payload {
        Payload::Handover => Body::Bytes(None),
        Payload::Bytes(bytes) => {
            if !head.headers.contains_key(&ERROR_HEADER) {
                audit.delivered(bytes.len() as u64);
            }
            audit.end(Ok(()));
            memory.force_grow(bytes.len());
            Body::Bytes((!bytes.is_empty()).then(|| memory.attach(bytes)))
        }
        Payload::Stream { frames, stop } => {
            let length = head
                .headers
                .get(CONTENT_LENGTH)
                .and_then(|value| value.to_str().ok()?.parse().ok());
            let (sender, receiver) = mpsc::channel(1);
            let unsent = Unsent::new(memory);
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    refusal = stop => audit.end(Err(&refusal)),
                    () = pump(frames, length, &sender, &unsent, &busy, &audit) => {}
                    () = sender.closed() => {}
                }
                unsent.charge();
                drop(busy);
            });
            Body::Stream(receiver)
        }
    };
    Response::from_parts(head, body)
}

/// Runs in a task of its own, because hyper does not poll a body while the client is not reading.
async fn pump(
    mut frames: BoxStream<'static, Result<Frame<Bytes>, Refusal>>,
    mut remaining: Option<u64>,
    sender: &mpsc::Sender<Option<Frame<Bytes>>>,
    unsent: &Arc<Unsent>,
    busy: &Busy,
    audit: &Audit,
) {
    while let Some(frame) = frames.next().await {
        let frame = match frame {
            Ok(frame) => frame,
            Err(refusal) => {
                if refusal.is_without_reset {
                    busy.skip_reset();
                }
                return audit.end(Err(&refusal));
            }
        };
        let size = frame.data_ref().map_or(0, |data| data.len() as u64);
        if sender.send(Some(frame.map_data(|block| unsent.track(block)))).await.is_err() {
            return;
        }
        audit.delivered(size);
        remaining = remaining.map(|remaining| remaining.saturating_sub(size));
        // hyper lets go of a body once its length is written, which is no hang-up.
        if remaining == Some(0) {
            audit.end(Ok(()));
        }
    }
    audit.end(Ok(()));
    _ = sender.send(None).await;
}

/// A refusal as HTTP/1.1 on the wire, for a connection that hyper is not serving.
pub fn raw_response(refusal: &Refusal, audit: &Audit) -> Vec<u8> {
    audit.end(Err(refusal));
    let (head, body) = refusal.to_response(audit.id()).into_parts();
    let status = head.status;
    audit.status(status);
    let mut wire =
        format!("HTTP/1.1 {} {}\r\n", status.as_u16(), refusal.code.as_str()).into_bytes();
    for (name, value) in &head.headers {
        wire.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    let rest = format!(
        "{REQUEST_ID}: {}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
        audit.id(),
        body.len()
    );
    [&wire, rest.as_bytes(), &body].concat()
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = &'static str;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        Poll::Ready(match &mut *self {
            Self::Bytes(bytes) => bytes.take().map(Frame::data).map(Ok),
            Self::Stream(receiver) => {
                ready!(receiver.poll_recv(cx)).ok_or("the body was broken off").transpose()
            }
        })
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Bytes(None))
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Bytes(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Self::Stream(_) => SizeHint::default(),
        }
    }
}

static REQUEST_ID: HeaderName = HeaderName::from_static("fetchgate-request-id");
