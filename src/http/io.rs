//! What HTTP is served on: a client's socket, with TLS or without.

use tokio::io::{AsyncBufRead, AsyncWrite};
use tokio_rustls::server::TlsStream;

use super::Socket;

pub trait Io: AsyncBufRead + AsyncWrite + Send + Unpin + 'static {
    /// Prepares to take a write of this length at once, if the budget has room.
    fn make_room(&mut self, _length: usize) {}

    /// Gives that room back, after a flush.
    fn free_room(&mut self) {}
}

impl Io for Socket {}

impl Io for Box<TlsStream<Socket>> {
    fn make_room(&mut self, length: usize) {
        let (socket, tls) = self.get_mut();
        if length > USUAL_WRITE && socket.large_write.is_none() {
            socket.large_write = socket.wire().try_claim(LARGE_WRITE - USUAL_WRITE);
            if socket.large_write.is_some() {
                tls.set_buffer_limit(Some(LARGE_WRITE));
            }
        }
    }

    fn free_room(&mut self) {
        let (socket, tls) = self.get_mut();
        if socket.large_write.take().is_some() {
            tls.set_buffer_limit(Some(USUAL_WRITE));
        }
    }
}

/// How much rustls encrypts before it writes. A large block would take two system calls.
const USUAL_WRITE: usize = 64 << 10;
const LARGE_WRITE: usize = 128 << 10;

#[cfg(test)]
mod tests {
    use std::io::IoSlice;
    use std::sync::Arc;

    use prometheus_client::metrics::gauge::Gauge;
    use rustls::crypto::aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256 as SUITE;
    use tokio::io::{AsyncWriteExt, copy, sink};
    use tokio_rustls::{TlsAcceptor, TlsConnector};

    use super::*;
    use crate::budget::{Budget, Category, Holder, Share};
    use crate::http::ConnectionPermit;
    use crate::http::tests::{server_name, socket_pair, tls_pair};

    #[tokio::test]
    async fn a_large_write_is_taken_whole_only_while_the_budget_pays_for_it() {
        let buffers = Budget::for_tests().memory(Category::Buffer, Holder::of("listener"));
        let all = buffers.largest() as usize;
        let mut io = accept(buffers.clone()).await;
        assert_eq!(write(&mut io).await, 100_000);
        assert!(buffers.try_claim(all).is_none());

        io.free_room();
        let _others = buffers.try_claim(all).unwrap();
        assert_eq!(write(&mut io).await, USUAL_WRITE);
    }

    async fn write(io: &mut impl Io) -> usize {
        let block = vec![0; 100_000];
        io.make_room(block.len());
        let taken = io.write_vectored(&[IoSlice::new(&block)]).await.unwrap();
        io.flush().await.unwrap();
        taken
    }

    /// A connection whose client reads everything.
    async fn accept(buffers: Share) -> Box<TlsStream<Socket>> {
        let ((server, client), (near, far)) = (tls_pair(SUITE, &[SUITE], 1), socket_pair().await);
        let connect = TlsConnector::from(Arc::new(client)).connect(server_name(), near);
        tokio::spawn(async { copy(&mut connect.await?, &mut sink()).await });
        let permit = ConnectionPermit {
            open: Gauge::default(),
            over_limit: None,
            is_local: true,
            remote_ip: far.peer_addr().unwrap().ip(),
            memory: buffers.claim(),
            _tracked: None,
        };
        let socket = Socket::new(far, permit, buffers);
        Box::new(TlsAcceptor::from(Arc::new(server)).accept(socket).await.unwrap())
    }
}
