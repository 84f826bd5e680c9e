//! Limits an origin's interim (1xx) responses. hyper takes any number, and h2 also queues them.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Context, Poll, ready};

use http::Request;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::Notify;

/// Resolves if `request` gets too many.
pub fn flood_in_http1<B>(request: &mut Request<B>) -> impl Future<Output = io::Error> + use<B> {
    let shared = Arc::new((AtomicU8::new(0), Notify::new()));
    let counter = shared.clone();
    hyper::ext::on_informational(request, move |_| {
        if counter.0.fetch_add(1, Ordering::Relaxed) == MAX_INTERIM {
            counter.1.notify_one();
        }
    });
    async move {
        shared.1.notified().await;
        too_many()
    }
}

/// An HTTP/2 connection that fails once a stream has had too many. hyper has no hook for them, so
/// this counts HEADERS frames as they are read (RFC 9113, section 4.1).
pub struct InterimGuard<S> {
    stream: S,
    frames: FrameCounter,
}

#[derive(Default)]
struct FrameCounter {
    header: [u8; 9],
    header_length: usize,
    payload_left: usize,
    /// By stream id.
    counts: BTreeMap<u32, u8>,
}

impl<S> InterimGuard<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, frames: FrameCounter::default() }
    }
}

impl FrameCounter {
    fn feed(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        loop {
            let skipped = self.payload_left.min(bytes.len());
            self.payload_left -= skipped;
            let Some((&byte, rest)) = bytes[skipped..].split_first() else { return Ok(()) };
            (self.header[self.header_length], bytes) = (byte, rest);
            self.header_length = (self.header_length + 1) % self.header.len();
            if self.header_length == 0 {
                self.begin_frame()?;
            }
        }
    }

    fn begin_frame(&mut self) -> io::Result<()> {
        let [high, middle, low, kind, flags, id @ ..] = self.header;
        self.payload_left = u32::from_be_bytes([0, high, middle, low]) as usize;
        let id = u32::from_be_bytes(id) & !RESERVED_BIT;
        if matches!(kind, DATA | HEADERS) && flags & END_STREAM != 0 {
            self.counts.remove(&id);
        } else if kind == HEADERS {
            // Streams that were reset never end, so the oldest counts have to go.
            if self.counts.len() == MAX_COUNTED && !self.counts.contains_key(&id) {
                self.counts.pop_first();
            }
            let count = self.counts.entry(id).or_default();
            *count = count.saturating_add(1);
            // One more is the final response.
            if *count > MAX_INTERIM + 1 {
                return Err(too_many());
            }
        }
        Ok(())
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for InterimGuard<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        Poll::Ready(self.frames.feed(&buf.filled()[before..]))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for InterimGuard<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

fn too_many() -> io::Error {
    io::Error::other(format!("it sent more than {MAX_INTERIM} interim responses"))
}

/// Real origins send one or two, and a slow one a `102 Processing` every twenty seconds or so.
const MAX_INTERIM: u8 = 32;
/// Far more than the streams that one connection has open.
const MAX_COUNTED: usize = 256;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const END_STREAM: u8 = 1;
const RESERVED_BIT: u32 = 1 << 31;

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, id: u32, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, 0], &id.to_be_bytes(), payload]
            .concat()
    }

    #[test]
    fn heads_are_counted_for_each_stream_however_the_bytes_are_cut() {
        let head = |id| frame(HEADERS, id, b"any");
        let round = [head(1), frame(DATA, 1, &head(1).repeat(40)), head(3)].concat();
        let allowed = round.repeat(usize::from(MAX_INTERIM) + 1);
        for size in [1, 5, 9, 13, allowed.len()] {
            let mut frames = FrameCounter::default();
            allowed.chunks(size).for_each(|bytes| frames.feed(bytes).unwrap());
            assert!(frames.feed(&head(5)).is_ok());
            assert!(frames.feed(&head(3 | RESERVED_BIT)).is_err());
        }
    }

    #[test]
    fn streams_that_never_end_are_forgotten() {
        let mut frames = FrameCounter::default();
        (1..1000).for_each(|id| frames.feed(&frame(HEADERS, id, b"")).unwrap());
        assert_eq!(frames.counts.len(), MAX_COUNTED);
    }
}
