//! Watches the frames that an HTTP/2 origin sends (RFC 9113, section 4.1), for two things that h2
//! queues and that flow control does not bound. hyper has a hook for neither.
//!
//! Interim responses are limited. Tiny DATA frames are charged: each takes about 256 bytes in the
//! queue, so a window that is full of them costs many times its size.
//!
//! It also notes how many streams the origin allows, since hyper queues any more without a word.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::interim::{MAX_INTERIM, too_many};
use crate::budget::Claim;

/// What has been seen on one connection.
#[derive(Default)]
pub struct Seen {
    /// Tiny DATA frames that no body has taken yet.
    backlog: AtomicUsize,
    /// Zero until the origin's first SETTINGS.
    max_streams: AtomicUsize,
}

/// A connection that fails once its origin passes a limit.
pub struct FrameGuard<S> {
    stream: S,
    frames: FrameCounter,
    memory: Claim,
}

#[derive(Default)]
struct FrameCounter {
    header: [u8; 9],
    header_length: usize,
    payload_left: usize,
    seen: Arc<Seen>,
    /// The latest six bytes of a SETTINGS frame: an identifier and its value.
    setting: [u8; 6],
    /// The last value that the origin stated.
    max_streams: Option<u32>,
    /// HEADERS frames, by stream id.
    counts: BTreeMap<u32, u8>,
}

impl<S> FrameGuard<S> {
    pub fn new(stream: S, seen: Arc<Seen>, memory: Claim) -> Self {
        Self { stream, frames: FrameCounter { seen, ..FrameCounter::default() }, memory }
    }
}

impl Seen {
    pub fn max_streams(&self) -> usize {
        self.max_streams.load(Ordering::Relaxed)
    }

    /// Call this for each DATA frame that a body takes.
    pub fn take(&self, length: usize) {
        if (1..FRAME_COST).contains(&length) {
            _ = self
                .backlog
                .try_update(Ordering::Relaxed, Ordering::Relaxed, |count| count.checked_sub(1));
        }
    }
}

impl FrameCounter {
    fn feed(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        loop {
            let skipped = self.payload_left.min(bytes.len());
            if self.header_length == 0 && self.header[3] == SETTINGS {
                self.read_settings(&bytes[..skipped]);
            }
            self.payload_left -= skipped;
            let Some((&byte, rest)) = bytes[skipped..].split_first() else { return Ok(()) };
            (self.header[self.header_length], bytes) = (byte, rest);
            self.header_length = (self.header_length + 1) % self.header.len();
            if self.header_length == 0 {
                self.begin_frame()?;
            }
        }
    }

    /// `payload` is the next of the bytes that are left of the frame.
    fn read_settings(&mut self, payload: &[u8]) {
        for (read, &byte) in (1..).zip(payload) {
            self.setting.rotate_left(1);
            self.setting[5] = byte;
            if let (0, [0, MAX_CONCURRENT_STREAMS, value @ ..]) =
                ((self.payload_left - read) % 6, self.setting)
            {
                self.max_streams = Some(u32::from_be_bytes(value));
            }
        }
        if payload.len() == self.payload_left {
            let limit = self.max_streams.map_or(usize::MAX, |limit| limit as usize);
            self.seen.max_streams.store(limit, Ordering::Relaxed);
        }
    }

    fn begin_frame(&mut self) -> io::Result<()> {
        let [high, middle, low, kind, flags, id @ ..] = self.header;
        self.payload_left = u32::from_be_bytes([0, high, middle, low]) as usize;
        let id = u32::from_be_bytes(id) & !RESERVED_BIT;
        // Padding can make a frame with one byte of data look 256 bytes longer.
        let tiny = 1..FRAME_COST + if flags & PADDED != 0 { 256 } else { 0 };
        if kind == DATA && tiny.contains(&self.payload_left) {
            self.seen.backlog.fetch_add(1, Ordering::Relaxed);
        }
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

impl<S: AsyncRead + Unpin> AsyncRead for FrameGuard<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        self.frames.feed(&buf.filled()[before..])?;
        let queued =
            self.frames.seen.backlog.load(Ordering::Relaxed).saturating_sub(UNCHARGED_FRAMES);
        let is_charged = self.memory.try_resize(queued * FRAME_COST);
        let no_room = || io::Error::other("it sent more tiny frames than there is memory to queue");
        Poll::Ready(is_charged.then_some(()).ok_or_else(no_room))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for FrameGuard<S> {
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

/// h2's own estimate of a queued frame's overhead. Any frame that is shorter is tiny.
const FRAME_COST: usize = 256;
/// What the cost of a transfer covers.
const UNCHARGED_FRAMES: usize = 128;
/// Far more than the streams that one connection has open.
const MAX_COUNTED: usize = 256;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const MAX_CONCURRENT_STREAMS: u8 = 3;
const END_STREAM: u8 = 1;
const PADDED: u8 = 8;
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
    fn the_limit_on_streams_is_read_however_the_bytes_are_cut() {
        let settings = frame(SETTINGS, 0, &[0, 4, 0, 3, 0, 0, 0, 3, 0, 0, 1, 2, 0, 1, 0, 0, 0, 9]);
        let bytes =
            [settings, frame(DATA, 1, &[0, 3, 0, 0, 0, 1]), frame(SETTINGS, 0, &[])].concat();
        for size in 1..=bytes.len() {
            let mut frames = FrameCounter::default();
            bytes.chunks(size).for_each(|bytes| frames.feed(bytes).unwrap());
            assert_eq!(frames.seen.max_streams(), 258);
        }
    }

    #[test]
    fn streams_that_never_end_are_forgotten() {
        let mut frames = FrameCounter::default();
        (1..1000).for_each(|id| frames.feed(&frame(HEADERS, id, b"")).unwrap());
        assert_eq!(frames.counts.len(), MAX_COUNTED);
    }
}
