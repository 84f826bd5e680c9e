//! Reads the server name from a TLS ClientHello, and leaves the bytes to be read again.

use std::io;

use rustls::server::Acceptor;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

use crate::net::{Socket, raw_response};
use crate::observe::Audit;
use crate::policy::Host;
use crate::refusal::Refusal;

/// What a client sends first.
pub enum Greeting {
    /// A ClientHello, and its server name if it has one.
    Tls(Option<Host>),
    Ssh,
    Other,
}

pub async fn is_tls(socket: &mut Socket) -> io::Result<bool> {
    let first = socket.fill_buf().await?.first().ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(*first == HANDSHAKE_RECORD)
}

/// Whether a connection without TLS opens as HTTP/2.
pub async fn is_h2(socket: &mut Socket) -> io::Result<bool> {
    Ok(socket.fill_buf().await?.starts_with(b"PRI * "))
}

pub async fn peek(socket: &mut Socket) -> io::Result<Greeting> {
    if !is_tls(socket).await? {
        let is_ssh = socket.fill_buf().await?.starts_with(b"SSH-");
        return Ok(if is_ssh { Greeting::Ssh } else { Greeting::Other });
    }
    let mut acceptor = Acceptor::default();
    let mut seen = Vec::new();
    // rustls refuses a handshake message over 64 KiB, which bounds this loop.
    let name = loop {
        let mut block = socket.fill_buf().await?;
        let before = block;
        let count = acceptor.read_tls(&mut block)?;
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        seen.extend_from_slice(&before[..count]);
        socket.consume(count);
        match acceptor.accept() {
            Ok(Some(accepted)) => {
                break accepted.client_hello().server_name().and_then(Host::parse);
            }
            Ok(None) => {}
            Err(_) => break None,
        }
    };
    socket.unread(&seen);
    Ok(Greeting::Tls(name))
}

/// Refuses a connection that we do not terminate, in the only terms its client can read.
pub async fn turn_away(socket: &mut Socket, greeting: &Greeting, refusal: &Refusal, audit: &Audit) {
    audit.end(Err(refusal));
    let answer = match greeting {
        Greeting::Tls(_) => UNRECOGNIZED_NAME.to_vec(),
        Greeting::Ssh | Greeting::Other => raw_response(refusal, audit),
    };
    // The client may be gone already.
    _ = socket.write_all(&answer).await;
    _ = socket.shutdown().await;
}

const HANDSHAKE_RECORD: u8 = 22;
/// A fatal alert (RFC 8446, section 6).
const UNRECOGNIZED_NAME: [u8; 7] = [21, 3, 3, 0, 2, 2, 112];
