//! The stream under hyper. It shows whether hyper has anything left to write, and takes back what
//! hyper has read but not used.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::http::Io;

pub struct Transport<S> {
    io: S,
    unread: Bytes,
    writes: Arc<Writes>,
}

#[derive(Default)]
pub struct Writes {
    has_written: AtomicBool,
    /// hyper flushes the stream only when its own buffer is empty.
    is_unflushed: AtomicBool,
}

impl<S: Io> Transport<S> {
    pub fn new(io: S) -> Self {
        Self { io, unread: Bytes::new(), writes: Arc::default() }
    }

    /// What was put back is less than a request's head, so none is left once a request has come.
    pub fn into_inner(self) -> S {
        self.io
    }

    pub fn writes(&self) -> Arc<Writes> {
        self.writes.clone()
    }

    pub fn unread(&mut self, bytes: &[u8]) {
        self.unread = [bytes, &self.unread].concat().into();
    }

    /// Ready when there are new bytes, or the stream has ended or failed.
    pub fn poll_readable(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        Pin::new(&mut self.io).poll_fill_buf(cx).map(drop)
    }

    fn for_writing(&mut self) -> Pin<&mut S> {
        self.writes.has_written.store(true, Relaxed);
        self.writes.is_unflushed.store(true, Relaxed);
        Pin::new(&mut self.io)
    }
}

impl Writes {
    /// Whether a write has been tried since the last call.
    pub fn take_has_written(&self) -> bool {
        self.has_written.swap(false, Relaxed)
    }

    pub fn is_flushed(&self) -> bool {
        !self.is_unflushed.load(Relaxed)
    }
}

impl<S: Io> AsyncRead for Transport<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            return Pin::new(&mut self.io).poll_read(cx, buf);
        }
        let count = self.unread.len().min(buf.remaining());
        buf.put_slice(&self.unread.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl<S: Io> AsyncWrite for Transport<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.for_writing().poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.io.make_room(bufs.iter().map(|buf| buf.len()).sum());
        self.for_writing().poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.io).poll_flush(cx))?;
        self.io.free_room();
        self.writes.is_unflushed.store(false, Relaxed);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.for_writing().poll_shutdown(cx)
    }
}
