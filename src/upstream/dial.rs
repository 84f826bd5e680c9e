//! Opens TCP connections, to vetted addresses only.

use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use nix::errno::Errno;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tracing::debug;

use crate::budget::Share;
use crate::config::UpstreamProxy;
use crate::http::Wire;
use crate::policy::{Origin, Vetted};
use crate::refusal::{Code, Refusal};

/// Tries the addresses with a head start each, alternating families (RFC 8305).
pub async fn race(
    origin: &Origin,
    addresses: &[Vetted],
    via: Option<&UpstreamProxy>,
    buffers: &Share,
) -> Result<(Wire, Vetted), Refusal> {
    let mut waiting = interleaved(addresses).into_iter();
    let mut attempts = FuturesUnordered::new();
    let mut failure = Refusal::new(Code::ConnectFailed, format!("{} has no address", origin.host));
    loop {
        attempts.extend(
            waiting
                .next()
                .map(|address| async move { (dial(address, via, buffers).await, address) }),
        );
        match timeout(HEAD_START, attempts.next()).await {
            Ok(Some((Ok(wire), address))) => return Ok((wire, address)),
            Ok(Some((Err(error), address))) => {
                debug!(%origin, address = %address.socket(), %error, "cannot connect");
                failure = refuse(origin, &error, via).address(address.socket().ip())
            }
            Ok(None) => return Err(failure),
            Err(_elapsed) => {}
        }
    }
}

async fn dial(address: Vetted, via: Option<&UpstreamProxy>, buffers: &Share) -> io::Result<Wire> {
    let stream = match via {
        #[expect(clippy::disallowed_methods, reason = "this is the dialler")]
        None => TcpStream::connect(address.socket()).await?,
        #[expect(clippy::disallowed_methods, reason = "the operator names the upstream proxy")]
        Some(proxy) => TcpStream::connect((proxy.origin.host.bare(), proxy.origin.port)).await?,
    };
    stream.set_nodelay(true)?;
    let mut wire = Wire::new(stream, buffers.clone());
    if let Some(proxy) = via {
        ask_proxy(&mut wire, address, proxy).await?;
    }
    Ok(wire)
}

/// The proxy is given the address, never the name, so that it cannot look the name up again.
async fn ask_proxy(wire: &mut Wire, address: Vetted, proxy: &UpstreamProxy) -> io::Result<()> {
    let address = address.socket();
    let mut request = format!("CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n");
    request.extend(
        proxy
            .authorization
            .iter()
            .map(|value| format!("Proxy-Authorization: {}\r\n", value.expose())),
    );
    request.push_str("\r\n");
    wire.write_all(request.as_bytes()).await?;

    let mut head = wire.take(MAX_PROXY_HEAD).lines();
    let status_line = head.next_line().await?.unwrap_or_default();
    match status_line.split(' ').nth(1).and_then(|status| status.parse::<u16>().ok()) {
        Some(200..=299) => {}
        Some(status) => return Err(io::Error::other(format!("it answered with status {status}"))),
        None => return Err(io::Error::other("it did not answer in HTTP")),
    }
    while !head.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)?.is_empty() {}
    Ok(())
}

fn interleaved(addresses: &[Vetted]) -> Vec<Vetted> {
    let mut seen = [0, 0];
    let mut ranked: Vec<_> = addresses
        .iter()
        .map(|&address| {
            let rank = &mut seen[usize::from(address.socket().is_ipv6())];
            *rank += 1;
            (*rank, address)
        })
        .collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, address)| address).take(MAX_ATTEMPTS).collect()
}

fn refuse(origin: &Origin, error: &io::Error, via: Option<&UpstreamProxy>) -> Refusal {
    let authority = origin.authority();
    match via {
        _ if is_out_of_descriptors(error) => out_of_descriptors(),
        None => Refusal::new(Code::ConnectFailed, format!("cannot connect to {authority}: {error}")),
        Some(_) => Refusal::new(Code::ConnectFailed, format!("cannot reach {authority} through the upstream proxy: {error}"))
            .hint("Check proxy, username and password under [upstream], and that the proxy allows CONNECT to an IP address on this port."),
    }
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error().map(Errno::from_raw), Some(Errno::EMFILE | Errno::ENFILE))
}

pub fn out_of_descriptors() -> Refusal {
    Refusal::new(Code::Overloaded, "fetchgate has no file descriptors left")
        .hint("Try again shortly, or raise its limit on open files (ulimit -n, LimitNOFILE).")
}

const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ATTEMPTS: usize = 16;
const MAX_PROXY_HEAD: u64 = 16 << 10;
