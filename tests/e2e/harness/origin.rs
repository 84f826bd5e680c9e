//! A server on loopback that does as it is told and remembers what it saw.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::LazyConfigAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::wire::{Body, stream};
use super::{ALLOWED, Ca, Head, Journal, Reply, Stream};

/// Stops listening, and drops its connections, when it is dropped.
pub struct Origin {
    pub address: SocketAddr,
    pub is_tls: bool,
    /// One entry for each TCP connection accepted.
    pub connections: Journal<SocketAddr>,
    /// One entry for each connection that has ended.
    pub closed: Journal<SocketAddr>,
    /// The SNI of each TLS handshake.
    pub server_names: Journal<Option<String>>,
    pub requests: Journal<Seen>,
    _task: AbortOnDropHandle<()>,
}

/// A request as it arrived.
#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    /// The path and query, untouched.
    pub target: String,
    pub head: Head,
    pub body: Vec<u8>,
}

#[derive(Clone)]
pub struct OriginSetup {
    address: SocketAddr,
    ca: Option<Arc<Ca>>,
    /// By default the certificate is for whatever name the client asks for.
    certified_name: Option<&'static str>,
    alpn: &'static [&'static str],
}

impl Origin {
    /// TLS, with the same reply to every request.
    pub fn serving(reply: Reply) -> Self {
        Self::tls().serving(reply)
    }

    /// TLS, with a reply that depends on the request.
    pub fn answering(script: impl Fn(&Seen) -> Reply + Send + Sync + 'static) -> Self {
        Self::tls().answering(script)
    }

    pub fn tls() -> OriginSetup {
        Self::plain().signed_by(Ca::trusted())
    }

    pub fn plain() -> OriginSetup {
        OriginSetup { address: (ALLOWED, 0).into(), ca: None, certified_name: None, alpn: &[] }
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// Under the name `files.test`.
    pub fn url(&self, path: &str) -> String {
        self.url_as("files.test", path)
    }

    pub fn url_as(&self, host: &str, path: &str) -> String {
        format!("{}://{host}:{}{path}", if self.is_tls { "https" } else { "http" }, self.port())
    }

    #[track_caller]
    pub fn assert_untouched(&self) {
        assert_eq!(self.connections.count(), 0, "{} saw a connection", self.address);
    }
}

impl Seen {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.header(name)
    }

    async fn read(stream: &mut Stream) -> io::Result<Self> {
        let head = Head::read(stream).await?;
        let (mut rest, mut body) = (head.body().unwrap_or(Body::Remaining(0)), Vec::new());
        while let Some(piece) = rest.next(stream).await? {
            body.extend(piece);
        }
        Ok(Self { method: head.word(0).to_owned(), target: head.word(1).to_owned(), head, body })
    }
}

impl OriginSetup {
    /// Port 0 is any free port.
    pub fn at(self, ip: IpAddr, port: u16) -> Self {
        Self { address: (ip, port).into(), ..self }
    }

    pub fn signed_by(self, ca: Arc<Ca>) -> Self {
        Self { ca: Some(ca), ..self }
    }

    pub fn certified_as(self, name: &'static str) -> Self {
        Self { certified_name: Some(name), ..self }
    }

    pub fn alpn(self, alpn: &'static [&'static str]) -> Self {
        Self { alpn, ..self }
    }

    pub fn serving(self, reply: Reply) -> Origin {
        self.answering(move |_| reply.clone())
    }

    /// HTTP/1.1 with keep-alive.
    pub fn answering(self, script: impl Fn(&Seen) -> Reply + Send + Sync + 'static) -> Origin {
        let (script, requests) = (Arc::new(script), Journal::default());
        let seen = requests.clone();
        let origin = self.handling(move |mut stream| {
            let (script, seen) = (script.clone(), seen.clone());
            async move {
                while let Ok(request) = Seen::read(&mut stream).await {
                    let (reply, is_head) = (script(&request), request.method == "HEAD");
                    seen.push(request);
                    if reply.play(&mut stream, is_head).await.is_err() {
                        break;
                    }
                }
            }
        });
        Origin { requests, ..origin }
    }

    /// Hands over each connection after its handshake, for any other protocol.
    pub fn handling<F>(self, handler: impl Fn(Stream) -> F + Send + Sync + 'static) -> Origin
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let listener = std::net::TcpListener::bind(self.address).unwrap();
        listener.set_nonblocking(true).unwrap();
        let listener = TcpListener::from_std(listener).unwrap();
        let (address, is_tls) = (listener.local_addr().unwrap(), self.ca.is_some());
        let journals = (Journal::default(), Journal::default(), Journal::default());
        let (connections, closed, server_names) = journals.clone();
        let shared = Arc::new((self, handler, journals));
        let task = tokio::spawn(async move {
            let mut tasks = JoinSet::new();
            while let Ok((socket, client)) = listener.accept().await {
                let shared = shared.clone();
                tasks.spawn(async move {
                    let (setup, handler, (connections, closed, server_names)) = &*shared;
                    connections.push(client);
                    if let Ok(stream) = setup.handshake(socket, server_names).await {
                        handler(stream).await;
                    }
                    closed.push(client);
                });
            }
        });
        let (requests, _task) = (Journal::default(), AbortOnDropHandle::new(task));
        Origin { address, is_tls, connections, closed, server_names, requests, _task }
    }

    async fn handshake(
        &self,
        socket: TcpStream,
        server_names: &Journal<Option<String>>,
    ) -> io::Result<Stream> {
        socket.set_nodelay(true)?;
        let Some(ca) = &self.ca else { return Ok(stream(socket)) };
        let start = LazyConfigAcceptor::new(Default::default(), socket).await?;
        let asked = start.client_hello().server_name().map(str::to_owned);
        server_names.push(asked.clone());
        let name = asked.unwrap_or(self.address.ip().to_string());
        let config = ca.server_config(self.certified_name.unwrap_or(&name), self.alpn);
        Ok(stream(start.into_stream(config).await?))
    }
}
