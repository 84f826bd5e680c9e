//! Connections that cross between the host's loopback and the sandbox's, unchecked.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};
use tokio::net::{TcpSocket, TcpStream};

use super::{LOOPBACK, Sandbox, SocketKind};
use crate::net::{Socket, Wire};
use crate::observe::{Observer, cannot};
use crate::refusal::{Code, Refusal};

/// Serves a connection to a forwarded port.
pub async fn forward(socket: Socket, port: u16, observer: &Observer) {
    let new = async |is_ipv6| if is_ipv6 { TcpSocket::new_v6() } else { TcpSocket::new_v4() };
    match on_loopback(port, new).await {
        Ok(stream) => join(socket, stream).await,
        Err(error) => observer.warn(&unanswered(&error, "--forward")),
    }
}

impl Sandbox {
    /// Serves a connection to a published port.
    pub async fn let_in(&self, socket: Socket, port: u16, observer: &Observer) {
        match self.connect(port).await {
            Ok(stream) => join(socket, stream).await,
            Err(error) => observer.warn(&unanswered(&error, "--publish")),
        }
    }

    /// To a port on its loopback.
    pub async fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let new = async |is_ipv6| {
            let socket = self.socket(SocketKind::Tcp, is_ipv6).await?;
            Ok(TcpSocket::from_std_stream(socket.into()))
        };
        on_loopback(port, new).await
    }
}

/// A server that listens on `localhost` may have taken either family.
#[expect(clippy::disallowed_methods, reason = "the operator names this port")]
async fn on_loopback<F>(port: u16, new: impl Fn(bool) -> F) -> io::Result<TcpStream>
where
    F: Future<Output = io::Result<TcpSocket>>,
{
    let [v4, v6] = LOOPBACK.map(|ip| SocketAddr::new(ip, port));
    let stream = match new(false).await?.connect(v4).await {
        Ok(stream) => stream,
        Err(error) => match new(true).await {
            Ok(socket) => socket.connect(v6).await.ok(),
            Err(_) => None,
        }
        .ok_or_else(|| cannot("connect to", v4, error))?,
    };
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// If either side breaks off, the other is reset, so that half an answer does not look whole.
async fn join(mut near: impl AsyncRead + AsyncWrite + Unpin, mut far: TcpStream) {
    let block = Wire::SMALL_BLOCK;
    if copy_bidirectional_with_sizes(&mut near, &mut far, block, block).await.is_err() {
        _ = far.set_zero_linger();
    }
}

fn unanswered(error: &io::Error, flag: &str) -> Refusal {
    Refusal::new(Code::ConnectFailed, error.to_string())
        .hint(format!("Start a server there, or correct {flag}."))
}
