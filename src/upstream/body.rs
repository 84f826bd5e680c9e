//! A response body, with the connection and the memory that it holds.

use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::pool::Lease;
use crate::budget::Claim;

/// Dropping it gives its connection back to the pool.
pub struct OriginBody {
    body: Incoming,
    lease: Lease,
    memory: Claim,
    _large_window: Option<Claim>,
}

impl OriginBody {
    pub(super) fn new(
        body: Incoming,
        lease: Lease,
        memory: Claim,
        large_window: Option<Claim>,
    ) -> Self {
        Self { body, lease, memory, _large_window: large_window }
    }

    pub fn address(&self) -> IpAddr {
        self.lease.address()
    }
}

impl Body for OriginBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        if let Poll::Ready(Some(Ok(frame))) = &polled {
            let length = frame.data_ref().map_or(0, Bytes::len);
            self.lease.backlog().inspect(|backlog| backlog.take(length));
            if length >= BULK_BLOCK {
                let missing = BULK_COST.saturating_sub(self.memory.amount());
                self.memory.force_grow(missing);
            }
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Takes what an HTTP/2 stream still has queued, so that its connection is no longer charged for it.
impl Drop for OriginBody {
    fn drop(&mut self) {
        let mut cx = Context::from_waker(Waker::noop());
        while self.lease.backlog().is_some()
            && matches!(Pin::new(&mut *self).poll_frame(&mut cx), Poll::Ready(Some(Ok(_))))
        {
        }
    }
}

/// A connection with TLS, and a few short messages on their way.
pub const QUIET_COST: usize = 128 << 10;
/// The same, with the small blocks that fill every queue on the way to a stalled reader.
pub const BULK_COST: usize = 256 << 10;
/// A block this large shows that a stream is not a quiet one after all.
const BULK_BLOCK: usize = 8 << 10;
