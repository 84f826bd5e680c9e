//! Serves an isolated command: its names and its connections.

mod closed;
mod published;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::Daemon;
use super::listener::ConnectionLimit;
use crate::config::{Client, Config};
use crate::isolate::{NameServer, Sandbox, SocketEntry, SocketTable, Tripwires, forward, openings};
use crate::net::Socket;
use crate::observe::Observer;
use crate::policy::Secret;
use crate::proxy::{Generation, NoTunnel, Proxy};
use crate::sync::lock;

pub struct Inside {
    pub sandbox: Sandbox,
    pub tripwires: Tripwires,
    proxy: Arc<Proxy>,
    current: watch::Receiver<Arc<Generation>>,
    limit: ConnectionLimit,
    names: Arc<NameServer>,
    /// Requests that the command sends without using the proxy variables count as this client's.
    client: Option<(String, Secret)>,
    /// The sandbox's, and this machine's.
    tables: [SocketTable; 2],
    /// Whether the command's servers are reachable from this machine's loopback.
    publishes: bool,
    /// Our listeners inside.
    captures: Mutex<BTreeMap<SocketAddr, Option<Accepting>>>,
    /// Our listeners outside, for each port of the command's.
    published: Mutex<BTreeMap<u16, Vec<Accepting>>>,
}

type Accepting = AbortOnDropHandle<()>;

impl Daemon {
    pub async fn serve_inside(
        &self,
        sandbox: &Sandbox,
        client: Option<&Client>,
        publishes: bool,
    ) -> io::Result<Arc<Inside>> {
        let (current, config) =
            (self.current.subscribe(), self.generation().files.config().clone());
        let (latest, name) = (current.clone(), client.map(|client| client.name.clone()));
        let fetcher = move || latest.borrow().files.fetcher.clone();
        let inside = Arc::new(Inside {
            sandbox: sandbox.clone(),
            tripwires: Tripwires::make(&config.run, &sandbox.folder, self.observer()),
            proxy: self.proxy.clone(),
            current,
            limit: self.agent_limit(),
            names: NameServer::start(sandbox, fetcher, self.observer().clone(), name).await?,
            client: client.map(|client| (client.name.clone(), client.token.clone())),
            tables: [sandbox.socket_table().await?, SocketTable::of_this_machine()?],
            publishes,
            captures: Mutex::default(),
            published: Mutex::default(),
        });
        inside.publish_named(&config)?;
        inside.capture(&config).await?;
        inside.report_closed_ports().await;
        tokio::spawn(
            self.server.draining.clone().run_until_cancelled_owned(inside.clone().follow()),
        );
        Ok(inside)
    }
}

impl Inside {
    /// Keeps up with the servers that start and stop on either side, and with the policy. Nothing
    /// signals a new listener.
    async fn follow(self: Arc<Self>) {
        loop {
            tokio::time::sleep(LOOK_AGAIN).await;
            let config = self.config();
            self.publish_listening(&config);
            if let Err(error) = self.capture(&config).await {
                self.observer().tell_once(&error.to_string());
            }
            self.tripwires.look();
        }
    }

    /// Listens inside wherever the policy could let a connection out.
    async fn capture(self: &Arc<Self>, config: &Config) -> io::Result<()> {
        let wanted = {
            let outside = std::cell::LazyCell::new(|| self.listeners(OUTSIDE));
            let published = lock(&self.published);
            let is_served = |port| {
                !published.contains_key(&port) && outside.iter().any(|it| it.address.port() == port)
            };
            openings::addresses(config, is_served)
        };
        let open: BTreeSet<_> = {
            let mut captures = lock(&self.captures);
            captures.retain(|address, _| wanted.contains(address));
            captures.keys().copied().collect()
        };
        for &address in wanted.difference(&open) {
            // One that fails is not tried again.
            lock(&self.captures).insert(address, None);
            let (listener, inside) = (self.sandbox.listen(address).await?, self.clone());
            let serve = move |socket| inside.clone().serve(socket, address);
            let accepting =
                listener.map(|it| AbortOnDropHandle::new(self.limit.clone().accept(it, serve)));
            lock(&self.captures).insert(address, accepting);
        }
        Ok(())
    }

    async fn serve(self: Arc<Self>, socket: Socket, bound: SocketAddr) {
        let (config, proxy) = (self.config(), self.proxy.clone());
        let to = socket.wire().local_addr().unwrap_or(bound);
        if [config.listen.proxy, openings::proxy(&config)].contains(&to) {
            return proxy.serve(socket).await;
        }
        if to.ip().is_loopback() && config.run.forwarded_on_loopback().any(|port| port == to.port())
        {
            return forward(socket, to.port(), self.observer()).await;
        }
        let (tunnel, token) = (self.names.tunnel_to(to).await, self.client.clone().map(|it| it.1));
        if let Err(NoTunnel) = Box::pin(proxy.serve_captured(socket, to, tunnel, token)).await {
            self.report_closed(to, true);
        }
    }

    /// Empty on a kernel that does not list them.
    fn listeners(&self, side: usize) -> Vec<SocketEntry> {
        let unknown = |error| {
            self.observer().tell_once(&format!(
                "cannot list the listening ports ({error}), so name them with --publish and --forward"
            ))
        };
        self.tables[side].listeners().map_err(unknown).unwrap_or_default()
    }

    fn config(&self) -> Arc<Config> {
        self.current.borrow().files.config().clone()
    }

    fn observer(&self) -> &Arc<Observer> {
        &self.limit.server.observer
    }
}

const INSIDE: usize = 0;
const OUTSIDE: usize = 1;
const LOOK_AGAIN: Duration = Duration::from_millis(50);
