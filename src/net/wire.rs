//! A TCP stream that reads in blocks, and owns no buffer while it is idle.
//!
//! rustls asks its socket for 4 KiB at a time, which would cost a system call for each. A buffer
//! for every connection would cost more memory than all the rest of it. So a connection has
//! one only for as long as it has unread bytes.
//!
//! Every buffer between here and the other side's socket grows to the size of these blocks. So
//! they are small until the connection proves busy and the budget has room for large ones.

use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::io::poll_read_buf;

use crate::budget::{Claim, Share, Turn};

pub struct Wire {
    stream: TcpStream,
    ahead: Vec<u8>,
    consumed: usize,
    buffers: Share,
    /// Pays for large blocks, for as long as the connection lives.
    large_blocks: Option<Claim>,
    was_block_full: bool,
    /// What the next read waits for, after a full block.
    turn: Option<Turn>,
    last_turn: Option<Instant>,
    writes: Writes,
}

/// What becomes of a write after the other end has closed.
#[derive(Clone, Copy, PartialEq)]
enum Writes {
    Fail,
    AreDropped,
    /// A write has met the reset, and so the socket will not report it again.
    AreDroppedAfterReset,
}

impl Wire {
    /// The least that a read takes from a socket that has as much.
    pub const SMALL_BLOCK: usize = 16 << 10;

    pub fn new(stream: TcpStream, buffers: Share) -> Self {
        Self {
            stream,
            ahead: Vec::new(),
            consumed: 0,
            buffers,
            large_blocks: None,
            was_block_full: false,
            turn: None,
            last_turn: None,
            writes: Writes::Fail,
        }
    }

    /// For HTTP to an origin, which may answer and close before it has the whole request. hyper
    /// would give up at the failed write, with the answer unread. So only reading shows the close.
    pub fn reading_to_the_end(self) -> Self {
        Self { writes: Writes::AreDropped, ..self }
    }

    /// Puts bytes back, to be read again before anything else.
    pub fn unread(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.ahead = [bytes, &self.ahead[self.consumed..]].concat();
            self.consumed = 0;
        }
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.stream.local_addr()
    }

    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.stream.peer_addr()
    }

    /// Makes closing send a reset, which the other end cannot take for the end of the data.
    pub fn reset_on_close(&self) {
        // If this fails, the connection is already gone.
        _ = self.stream.set_zero_linger();
    }

    /// Call this while no bytes are waiting. None are after it either, at the end of the stream.
    fn poll_read_block(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if std::mem::take(&mut self.was_block_full) {
            if self.large_blocks.is_none() {
                self.large_blocks = self.buffers.try_claim(LARGE_BLOCKS_COST);
            }
            let is_turn_over = self.last_turn.is_none_or(|start| start.elapsed() > TURN_LENGTH);
            self.turn = is_turn_over.then(|| Turn::ask(self.buffers.holder()));
        }
        if let Some(turn) = &mut self.turn {
            ready!(Pin::new(turn).poll(cx));
            (self.turn, self.last_turn) = (None, Some(Instant::now()));
        }
        ready!(self.stream.poll_read_ready(cx))?;
        let size = if self.large_blocks.is_some() { LARGE_BLOCK } else { Self::SMALL_BLOCK };
        self.ahead = Vec::with_capacity(size);
        let read = poll_read_buf(Pin::new(&mut self.stream), cx, &mut self.ahead);
        self.was_block_full = self.ahead.len() == self.ahead.capacity();
        if self.ahead.is_empty() {
            self.release();
        }
        match ready!(read)? {
            0 if self.writes == Writes::AreDroppedAfterReset => {
                Poll::Ready(Err(ErrorKind::ConnectionReset.into()))
            }
            count => Poll::Ready(Ok(count)),
        }
    }

    /// The outcome of a write of `length` bytes, as the writer should see it.
    fn wrote(&mut self, length: usize, outcome: io::Result<usize>) -> io::Result<usize> {
        match outcome.as_ref().map_err(io::Error::kind) {
            _ if self.writes == Writes::Fail => return outcome,
            Err(ErrorKind::ConnectionReset) => self.writes = Writes::AreDroppedAfterReset,
            Err(ErrorKind::BrokenPipe) => {}
            _ => return outcome,
        }
        Ok(length)
    }

    fn release(&mut self) {
        (self.ahead, self.consumed) = (Vec::new(), 0);
    }
}

impl AsyncBufRead for Wire {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let this = self.get_mut();
        if this.ahead.is_empty() {
            ready!(this.poll_read_block(cx))?;
        }
        Poll::Ready(Ok(&this.ahead[this.consumed..]))
    }

    fn consume(mut self: Pin<&mut Self>, count: usize) {
        self.consumed += count;
        if self.consumed >= self.ahead.len() {
            self.release();
        }
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let ahead = ready!(self.as_mut().poll_fill_buf(cx))?;
        let count = ahead.len().min(buf.remaining());
        buf.put_slice(&ahead[..count]);
        self.consume(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf).map(|outcome| self.wrote(buf.len(), outcome))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length = bufs.iter().map(|buf| buf.len()).sum();
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, bufs);
        written.map(|outcome| self.wrote(length, outcome))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

const LARGE_BLOCK: usize = 128 << 10;
/// A reader that stalls leaves up to eight blocks in the queues on the way to it.
const LARGE_BLOCKS_COST: usize = 8 * LARGE_BLOCK;
/// Enough for a few large blocks. A turn for each would add 3% to the cost of a download.
const TURN_LENGTH: Duration = Duration::from_millis(1);
