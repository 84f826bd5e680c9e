//! A TLS connection to an origin, on rustls's unbuffered interface.
//!
//! Records are decrypted where the [`Wire`] has read them. That saves a copy of every download,
//! which tokio-rustls would make.

#[cfg(test)]
mod tests;

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use rustls::Error;
use rustls::client::UnbufferedClientConnection;
use rustls::unbuffered::{ConnectionState, EncodeError, EncryptError, UnbufferedStatus};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::poll_write_buf;

use crate::http::Wire;

pub struct TlsStream {
    wire: Wire,
    session: UnbufferedClientConnection,
    /// Decrypted bytes that no reader had room for.
    unread: BytesMut,
    /// Records that the socket has not taken yet.
    unsent: BytesMut,
    has_close_notify: bool,
    /// Every later call fails too, so that nothing behind a bad record is read.
    failure: Option<Error>,
}

/// Why the records that have come are being processed.
enum Task<'a, 'b> {
    Handshake,
    Read(&'a mut ReadBuf<'b>),
    Write(&'a [u8]),
    Close,
}

impl TlsStream {
    pub async fn connect(session: UnbufferedClientConnection, wire: Wire) -> io::Result<Self> {
        let (unread, unsent) = Default::default();
        let mut this =
            Self { wire, session, unread, unsent, has_close_notify: false, failure: None };
        loop {
            let is_done = this.process(Task::Handshake);
            // After a failure, this sends the alert that tells the origin why.
            let sent = poll_fn(|cx| this.poll_send(cx)).await;
            if is_done.and_then(|is_done| sent.map(|()| is_done))? {
                return Ok(this);
            }
            poll_fn(|cx| this.poll_receive(cx)).await?;
        }
    }

    pub fn is_h2(&self) -> bool {
        self.session.alpn_protocol() == Some(b"h2")
    }

    /// Returns whether `task` is done. A read is done when its buffer is full.
    fn process(&mut self, mut task: Task) -> io::Result<bool> {
        loop {
            if let Some(error) = self.failure.as_ref().filter(|_| !self.session.wants_write()) {
                return Err(io::Error::new(ErrorKind::InvalidData, error.clone()));
            }
            match self.step(&mut task) {
                Ok(Some(is_done)) => return Ok(is_done),
                Ok(None) => {}
                Err(error) => self.failure = Some(error),
            }
        }
    }

    /// `None` if rustls has more to report.
    fn step(&mut self, task: &mut Task) -> Result<Option<bool>, Error> {
        let UnbufferedStatus { discard, state } =
            self.session.process_tls_records(self.wire.waiting_mut());
        let is_done = match state? {
            ConnectionState::ReadTraffic(mut records) => {
                let mut plain = records.next_record().transpose()?.map_or(&[][..], |it| it.payload);
                if let Task::Read(buf) = task {
                    plain = fill(buf, plain);
                }
                self.unread.extend_from_slice(plain);
                matches!(task, Task::Read(buf) if buf.remaining() == 0).then_some(true)
            }
            ConnectionState::EncodeTlsData(mut record) => {
                append(&mut self.unsent, |room| match record.encode(room) {
                    Err(EncodeError::InsufficientSize(size)) => Err(size.into()),
                    encoded => Ok(encoded.unwrap_or_default()),
                })?;
                None
            }
            ConnectionState::TransmitTlsData(queued) => {
                queued.done();
                None
            }
            ConnectionState::PeerClosed => {
                self.has_close_notify = true;
                None
            }
            ConnectionState::WriteTraffic(mut open) => {
                append(&mut self.unsent, |room| match task {
                    Task::Handshake | Task::Read(_) => Ok(0),
                    Task::Write(bytes) => open.encrypt(bytes, room),
                    Task::Close => open.queue_close_notify(room),
                })?;
                Some(!matches!(task, Task::Read(_)))
            }
            _ => Some(false),
        };
        self.wire.consume(discard);
        Ok(is_done)
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // rustls leaves the records of a handshake message with us until it is whole.
        if self.wire.waiting_mut().len() > MAX_MESSAGE {
            let error = Error::General("a handshake message is over 64 KiB".to_owned());
            return Poll::Ready(Err(io::Error::new(ErrorKind::InvalidData, error)));
        }
        Poll::Ready(match ready!(self.wire.poll_read_more(cx))? {
            0 => Err(io::Error::new(ErrorKind::UnexpectedEof, "closed without TLS's close_notify")),
            _ => Ok(()),
        })
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            ready!(poll_write_buf(Pin::new(&mut self.wire), cx, &mut self.unsent))?;
        }
        self.unsent = BytesMut::new();
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for TlsStream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (this, room) = (self.get_mut(), buf.remaining());
        let left = fill(buf, &this.unread).len();
        this.unread.advance(this.unread.len() - left);
        if left > 0 {
            return Poll::Ready(Ok(()));
        }
        this.unread = BytesMut::new();
        loop {
            let is_full = this.process(Task::Read(buf));
            // What came before a bad record is delivered first.
            if buf.remaining() < room || is_full? || this.has_close_notify {
                return Poll::Ready(Ok(()));
            }
            ready!(this.poll_receive(cx))?;
        }
    }
}

impl AsyncWrite for TlsStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_send(cx))?;
        let mut taken = 0;
        for buf in bufs {
            let bytes = &buf[..buf.len().min(MAX_WRITE - taken)];
            if !self.process(Task::Write(bytes))? {
                return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
            }
            taken += bytes.len();
        }
        // What the socket does not take now goes with the next write or flush.
        _ = self.poll_send(cx)?;
        Poll::Ready(Ok(taken))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_send(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.process(Task::Close)?;
        ready!(self.poll_send(cx))?;
        // This fails only if the origin has gone already.
        Pin::new(&mut self.wire).poll_shutdown(cx).map(|_| Ok(()))
    }
}

/// Returns what does not fit.
fn fill<'a>(buf: &mut ReadBuf<'_>, bytes: &'a [u8]) -> &'a [u8] {
    let (fitting, rest) = bytes.split_at(bytes.len().min(buf.remaining()));
    buf.put_slice(fitting);
    rest
}

/// rustls says how much room it needs only by failing.
fn append(
    unsent: &mut BytesMut,
    mut write: impl FnMut(&mut [u8]) -> Result<usize, EncryptError>,
) -> Result<(), Error> {
    let start = unsent.len();
    let mut written = write(&mut []);
    if let Err(EncryptError::InsufficientSize(needed)) = written {
        unsent.resize(start + needed.required_size, 0);
        written = write(&mut unsent[start..]);
    }
    unsent.truncate(start + written.as_ref().unwrap_or(&0));
    written.map(drop).map_err(|_| Error::EncryptError)
}

/// Both as in rustls's buffered interface.
const MAX_MESSAGE: usize = 64 << 10;
const MAX_WRITE: usize = 64 << 10;
