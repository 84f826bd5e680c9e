//! What HTTP is served on: a client's socket, with TLS or without.

use tokio::io::{AsyncBufRead, AsyncWrite};
use tokio_rustls::server::TlsStream;

use super::Socket;

pub trait Io: AsyncBufRead + AsyncWrite + Send + Unpin + 'static {
    /// Prepares to take a write of this length at once.
    fn make_room(&mut self, _length: usize) {}
}

impl Io for Socket {}

impl Io for Box<TlsStream<Socket>> {
    fn make_room(&mut self, length: usize) {
        let (socket, tls) = self.get_mut();
        if length > USUAL_WRITE && socket.try_claim_for_writes(LARGE_WRITE - USUAL_WRITE) {
            tls.set_buffer_limit(Some(LARGE_WRITE));
        }
    }
}

/// How much rustls encrypts before it writes. A large block would take two system calls.
const USUAL_WRITE: usize = 64 << 10;
const LARGE_WRITE: usize = 128 << 10;
