//! Connections from clients that know of no proxy, which a firewall or a sandbox has diverted.

use std::net::SocketAddr;
use std::sync::Arc;

use http::Method;

use super::connect::in_time;
use super::hello::{self, Greeting};
use super::{Channel, Credentials, Proxy};
use crate::net::Socket;
use crate::observe::Audit;
use crate::policy::{Decision, Host, Origin, Scheme, Secret};
use crate::refusal::{Code, Refusal};

pub struct NoTunnel;

impl Proxy {
    /// Serves a connection that a firewall redirected. Only the server name says where it goes.
    pub async fn serve_transparent(self: Arc<Self>, mut socket: Socket) -> Option<()> {
        let greeting = in_time(hello::peek(&mut socket)).await?;
        let Greeting::Tls(Some(host)) = greeting else {
            let audit = Audit::begin(&self.server.observer, Method::CONNECT);
            let refusal = Refusal::new(
                Code::InvalidRequest,
                "the transparent port takes only TLS with a server name",
            )
            .hint("Use https with a host name, or point the client's proxy setting at fetchgate.");
            hello::turn_away(&mut socket, &greeting, &refusal, &audit).await;
            return None;
        };
        let origin = Origin { scheme: Scheme::Https, host, port: Scheme::Https.default_port() };
        let channel = Channel::new(&socket);
        self.open_by_name(socket, origin, channel).await
    }

    /// Serves a connection that an isolated command made to `dialled`. It is for the host in its
    /// server name or `Host`. If it names none, it is for `tunnel`, a host at that address to which
    /// the policy has a tunnel, or else for the address. It fails if it is SSH with no tunnel.
    pub async fn serve_captured(
        self: Arc<Self>,
        mut socket: Socket,
        dialled: SocketAddr,
        tunnel: Option<Decision>,
        token: Option<Secret>,
    ) -> Result<(), NoTunnel> {
        let mut channel = Channel::new(&socket);
        channel.login.credentials = token.map(Credentials::bearer);
        let address =
            Origin { scheme: Scheme::Https, host: Host::Ip(dialled.ip()), port: dialled.port() };
        // In a tunnel for any protocol, the server may speak first. On the web's ports, an address
        // may serve other names too.
        let carries_anything = |tunnel: &&Decision| {
            *tunnel.origin() == address
                || (tunnel.rule.settings.allow_http && ![80, 443].contains(&address.port))
        };
        let origin = match tunnel.as_ref().filter(carries_anything) {
            Some(tunnel) => tunnel.origin().clone(),
            None => match in_time(hello::peek(&mut socket)).await {
                None => return Ok(()),
                Some(Greeting::Tls(name)) => {
                    Origin { host: name.unwrap_or(address.host), ..address }
                }
                Some(Greeting::Ssh) => tunnel.ok_or(NoTunnel)?.origin().clone(),
                Some(Greeting::Other) => {
                    let is_h2 = hello::is_h2(&mut socket).await.unwrap_or_default();
                    let (activity, dialled) = (socket.activity(), Some(dialled));
                    self.serve_http(socket, activity, is_h2, Channel { dialled, ..channel }).await;
                    return Ok(());
                }
            },
        };
        self.open_by_name(socket, origin, channel).await;
        Ok(())
    }
}
