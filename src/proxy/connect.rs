//! CONNECT: a connection becomes a tunnel, or is intercepted.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::header::USER_AGENT;
use http::{Method, Request, Response};
use hyper::upgrade::OnUpgrade;
use rustls::server::Acceptor;
use tokio::io::AsyncBufReadExt;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;
use tracing::debug;

use super::hello::{self, Greeting};
use super::{Channel, Generation, Proxy, host_mismatch, login};
use crate::budget::{Holder, Turn};
use crate::net::{IdleTimer, Payload, Reply, Server, Socket, Upload, Wire, splice};
use crate::observe::Audit;
use crate::policy::{Action, Expectation, Host, Origin, Permit, Scheme};
use crate::refusal::{Code, Refusal};

/// A connection to an origin, ready for a client's bytes.
struct Tunnel {
    wire: Wire,
    permit: Permit,
    /// `None` if the upstream proxy chose it.
    address: Option<IpAddr>,
    audit: Audit,
}

impl Proxy {
    pub(super) async fn connect(
        self: &Arc<Self>,
        mut request: Request<Upload>,
        mut channel: Channel,
        generation: Arc<Generation>,
        audit: Audit,
    ) -> Result<Reply, Refusal> {
        if channel.inside.is_some() {
            return Err(Refusal::new(
                Code::InvalidRequest,
                "a CONNECT cannot be sent inside another",
            ));
        }
        if !Expectation::from_headers(request.headers())?.is_empty() {
            return Err(Refusal::new(
                Code::InvalidRequest,
                "a CONNECT cannot carry an expectation",
            )
            .hint("Send it on the request itself, not as a proxy header."));
        }
        let authority = request.uri().authority().map_or("", |authority| authority.as_str());
        let origin = Origin::parse(Scheme::Https, authority)?;
        let tunnel = self.try_tunnel(&origin, &channel, &generation, audit).await?;
        let user_agent = request.headers().get(USER_AGENT);
        channel.is_git = user_agent.is_some_and(|name| name.as_bytes().starts_with(b"git/"));
        let (proxy, upgrade) = (self.clone(), hyper::upgrade::on(&mut request));
        // Some clients resolve a name themselves, connect to its address, and name it only in TLS.
        let policy = &generation.files.config().policy;
        let may_be_named = matches!(origin.host, Host::Ip(_)) && !policy.names(&origin);
        tokio::spawn(async move {
            let (mut socket, mut tunnel) = (take_back(upgrade).await?, tunnel);
            if may_be_named
                && let Some(host) = Box::pin(server_name(&mut socket, tunnel.as_mut())).await?
            {
                tunnel.inspect(|unused| unused.audit.skip());
                return Box::pin(proxy.open_by_name(socket, Origin { host, ..origin }, channel))
                    .await;
            }
            proxy.serve_opened(socket, tunnel, origin, channel).await
        });
        Ok(Response::new(Payload::Handover))
    }

    /// Opens a connection whose origin is known, with no CONNECT left to answer.
    pub(super) async fn open_by_name(
        self: Arc<Self>,
        socket: Socket,
        origin: Origin,
        mut channel: Channel,
    ) -> Option<()> {
        let audit = Audit::begin(&self.server.observer, Method::CONNECT);
        let tunnel = self.try_tunnel(&origin, &channel, &self.generation(), audit.clone()).await;
        let tunnel = tunnel.unwrap_or_else(|refusal| {
            // With no CONNECT to refuse, the reason has to be given inside TLS.
            audit.skip();
            channel.objection = Some(refusal);
            None
        });
        self.serve_opened(socket, tunnel, origin, channel).await
    }

    /// `None`, here and below, is for a client that failed before it could be told anything.
    async fn serve_opened(
        self: Arc<Self>,
        socket: Socket,
        tunnel: Option<Tunnel>,
        origin: Origin,
        channel: Channel,
    ) -> Option<()> {
        match tunnel {
            // Boxed, so that an intercepted connection does not carry the room for it.
            Some(tunnel) => Box::pin(self.tunnel(socket, tunnel, origin, channel)).await,
            None => self.intercept(socket, origin, channel).await?,
        }
        Some(())
    }

    /// Connects to the origin if a tunnel rule matches. Otherwise the connection is intercepted,
    /// and refused, if at all, inside TLS: clients hide the body of a refused CONNECT.
    async fn try_tunnel(
        &self,
        origin: &Origin,
        channel: &Channel,
        generation: &Generation,
        audit: Audit,
    ) -> Result<Option<Tunnel>, Refusal> {
        let (config, upstream) = (generation.files.config(), &generation.files.fetcher.upstream);
        audit.target(&origin.clone().root());
        let mut decision = None;
        // The API asks for a token itself, where a route needs one.
        if !config.listen.is_reached_at(&Origin { scheme: Scheme::Http, ..origin.clone() }) {
            let client = channel.login.identify(config).map_err(login::challenge)?;
            audit.client(client);
            let own = self.own_server(config, origin, Action::Tunnel).await;
            decision =
                own.or_else(|| config.policy.decide_tunnel(origin, client)).zip(Some(client));
        }
        let Some((decision, client)) = decision else {
            audit.skip();
            return Ok(None);
        };
        let permit = decision.enforce(&audit)?;
        self.admit(channel, client, generation)?;
        let (wire, route) = upstream.open(&upstream.resolve(&permit).await?).await?;
        let address = route.address();
        audit.address(address);
        Ok(Some(Tunnel { wire, permit, address, audit }))
    }

    async fn tunnel(&self, mut socket: Socket, tunnel: Tunnel, origin: Origin, channel: Channel) {
        let Tunnel { mut wire, permit, address, audit } = tunnel;
        let (rule, standing) = (permit.rule().clone(), permit.standing());
        let idle = IdleTimer::new();
        let named = origin.clone();
        let revoked = self.revocation(&channel.login, &origin, address, move |policy, client| {
            standing.clone().or_else(|| policy.decide_tunnel(&named, client))
        });
        let needs_hello = matches!(origin.host, Host::Name(_)) && !rule.settings.allow_http;
        let run = async {
            let greeting = if needs_hello {
                in_time(Box::pin(hello::peek(&mut socket))).await?
            } else {
                Box::pin(first_greeting(&mut socket, &mut wire)).await.ok()?
            };
            let is_true = match &greeting {
                Greeting::Tls(Some(name)) => *name == origin.host,
                // A tunnel for HTTPS is not meant to open a host's SSH, which some offer there too.
                Greeting::Ssh if origin.port != Scheme::Https.default_port() => true,
                _ => !needs_hello,
            };
            if is_true {
                splice(&mut socket, &mut wire, &idle, &audit).await;
                audit.end(Ok(()));
            } else {
                hello::turn_away(
                    &mut socket,
                    &greeting,
                    &host_mismatch("the tunnel's opening", &origin.host),
                    &audit,
                )
                .await;
            }
            Some(())
        };
        tokio::select! {
            biased;
            _ = run => {}
            refusal = idle.clone().expired(rule, origin.clone()) => audit.end(Err(&refusal)),
            refusal = revoked => audit.end(Err(&refusal)),
        }
    }

    async fn intercept(
        self: Arc<Self>,
        mut socket: Socket,
        mut origin: Origin,
        mut channel: Channel,
    ) -> Option<()> {
        let activity = socket.activity();
        let requests = self.requests.load(Relaxed);
        if in_time(hello::is_tls(&mut socket)).await? {
            let handshake = Box::pin(timeout(
                Server::HEAD_TIMEOUT,
                self.handshake(socket, &origin, &mut channel),
            ));
            let stream = handshake
                .await
                .inspect_err(|_| debug!(%origin, "a client took too long over TLS"))
                .ok()??;
            let is_h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            channel.inside = Some(origin.clone());
            self.clone().serve_http(stream, activity, is_h2, channel).await;
            // A client may open a spare connection, but then its request goes out on another.
            if self.requests.load(Relaxed) == requests {
                self.note_unused(origin);
            }
        } else {
            let is_h2 = hello::is_h2(&mut socket).await.ok()?;
            origin.scheme = Scheme::Http;
            channel.inside = Some(origin);
            self.serve_http(socket, activity, is_h2, channel).await;
        }
        Some(())
    }

    async fn handshake(
        &self,
        socket: Socket,
        origin: &Origin,
        channel: &mut Channel,
    ) -> Option<Box<TlsStream<Socket>>> {
        let accept = async {
            let start = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
            Turn::ask(Holder::NONE).await;
            // The certificate is for the name that the client will check, so that it can read a refusal.
            let name = start
                .client_hello()
                .server_name()
                .and_then(Host::parse)
                .unwrap_or_else(|| origin.host.clone());
            if name != origin.host {
                channel.objection = Some(host_mismatch("the TLS server name", &origin.host));
            }
            let mut config = self.generation().authority.server_config(&name)?;
            // With libcurl 7.88, git hangs if an HTTP/2 window closes just before the end of a push.
            if channel.is_git {
                Arc::make_mut(&mut config).alpn_protocols.retain(|protocol| protocol != b"h2");
            }
            start.into_stream(config).await
        };
        accept
            .await
            .map(Box::new)
            .inspect_err(|error| self.report_handshake(origin, channel, error))
            .ok()
    }
}

/// The name in the client's ClientHello, if it sends one. The outer `None` is for a client that fails.
async fn server_name(socket: &mut Socket, tunnel: Option<&mut Tunnel>) -> Option<Option<Host>> {
    let greeting = match tunnel {
        Some(Tunnel { wire, permit, .. }) => {
            timeout(permit.rule().settings.idle_timeout, first_greeting(socket, wire))
                .await
                .ok()?
                .ok()?
        }
        None => in_time(hello::peek(socket)).await?,
    };
    Some(match greeting {
        Greeting::Tls(name) => name.filter(|name| matches!(name, Host::Name(_))),
        Greeting::Ssh | Greeting::Other => None,
    })
}

/// In some protocols the server speaks first.
async fn first_greeting(socket: &mut Socket, wire: &mut Wire) -> io::Result<Greeting> {
    let is_client_first =
        tokio::select! { biased; _ = socket.fill_buf() => true, _ = wire.fill_buf() => false };
    if is_client_first { hello::peek(socket).await } else { Ok(Greeting::Other) }
}

/// Waits for a client's first bytes. `None` if it fails or dawdles, which no audit line explains.
pub(super) async fn in_time<T>(read: impl Future<Output = io::Result<T>>) -> Option<T> {
    let read = timeout(Server::HEAD_TIMEOUT, read).await.unwrap_or_else(|late| Err(late.into()));
    read.inspect_err(|error| debug!(%error, "a client did not open its connection")).ok()
}

/// Takes the socket back from hyper once our 200 has been written.
async fn take_back(upgrade: OnUpgrade) -> Option<Socket> {
    let upgraded =
        upgrade.await.inspect_err(|error| debug!(%error, "a client left after its CONNECT"));
    Socket::from_upgraded(upgraded.ok()?)
}
