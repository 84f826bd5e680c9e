//! Says why an isolated command's connection was refused, since it sees only a closed port.

use std::net::SocketAddr;
use std::sync::Arc;

use http::Method;

use super::{INSIDE, Inside, OUTSIDE};
use crate::isolate::openings;
use crate::net::is_this_machine;
use crate::observe::Audit;
use crate::policy::{Host, Origin, Scheme};
use crate::refusal::{Code, Refusal};
use crate::sync::lock;

impl Inside {
    pub(super) async fn report_closed_ports(self: &Arc<Self>) {
        for is_ipv6 in [false, true] {
            // The kernel may have no IPv6.
            let (Ok(resets), inside) = (self.sandbox.resets(is_ipv6).await, self.clone()) else {
                continue;
            };
            tokio::spawn(async move {
                while let Some(dialled) = resets.next().await {
                    if !inside.is_closed_anyway(dialled) {
                        inside.report_closed(dialled, dialled.port() == SSH);
                    }
                }
            });
        }
    }

    /// As when a program waits for its own server to start.
    fn is_closed_anyway(&self, dialled: SocketAddr) -> bool {
        let port = dialled.port();
        let listens = |side| self.listeners(side).iter().any(|it| it.address.port() == port);
        is_this_machine(&Host::Ip(dialled.ip()))
            && (openings::is_the_commands(port, &self.config())
                || lock(&self.published).contains_key(&port)
                || !listens(OUTSIDE)
                || listens(INSIDE))
    }

    pub(super) fn report_closed(&self, dialled: SocketAddr, is_ssh: bool) {
        let (ip, port) = (dialled.ip(), dialled.port());
        let host = self.names.names_of(ip).into_iter().next().unwrap_or(Host::Ip(ip));
        let hint = match port {
            _ if ip.is_loopback() => {
                format!("To reach this machine's port, unchecked, pass --forward {port}.")
            }
            _ if is_ssh => format!(
                "To allow ssh, which also lets pushes through, pass --tunnel {host}:{port}."
            ),
            80 => "To allow plain http, pass --allow-http.".to_owned(),
            _ => format!("To allow it for any protocol, unchecked, pass --forward {host}:{port}."),
        };
        let audit = Audit::begin(self.observer(), Method::CONNECT);
        audit.client(self.client.as_ref().map(|(name, _)| name.as_str()));
        audit.address(Some(ip));
        let message = format!("isolation closes port {port} of {host}");
        audit.target(&Origin { scheme: Scheme::Https, host, port }.root());
        audit.end(Err(&Refusal::new(Code::PortNotAllowed, message).hint(hint)));
    }
}

const SSH: u16 = 22;
