//! The ways in to an isolated command's servers.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use super::{INSIDE, Inside};
use crate::budget::Holder;
use crate::config::{Config, Published};
use crate::daemon::listener::{ConnectionLimit, bind};
use crate::isolate::{LOOPBACK, openings};
use crate::net::{Server, is_this_machine};
use crate::policy::{Origin, Policy};
use crate::proxy::OwnServers;
use crate::sync::lock;

impl Inside {
    /// Those of `--publish`.
    pub(super) fn publish_named(self: &Arc<Self>, config: &Config) -> io::Result<()> {
        // Anyone may reach these, so they have a limit of their own.
        let (agents, most) = (self.limit.clone(), config.limits.peer_connections());
        let limit = ConnectionLimit {
            server: Server { faces_peers: true, holder: Holder::of("published"), ..agents.server },
            open: Default::default(),
            limit: Arc::new(move || most),
            ..agents
        };
        config
            .run
            .publish
            .iter()
            .try_for_each(|&published| self.publish(published, &limit).map(drop))
    }

    /// Makes each port that the command listens on reachable from this machine's loopback.
    pub(super) fn publish_listening(self: &Arc<Self>, config: &Config) {
        let mut ports: BTreeMap<u16, bool> = BTreeMap::new();
        for address in self.listeners(INSIDE).iter().map(|listener| listener.address) {
            let is_ours = lock(&self.captures).contains_key(&address);
            if !is_ours && !openings::is_the_commands(address.port(), config) {
                *ports.entry(address.port()).or_default() |= !address.ip().is_loopback();
            }
        }
        let mut published = lock(&self.published);
        // A port stays in the list until we have really stopped listening on it.
        published.retain(|port, accepting| {
            let is_wanted = ports.contains_key(port);
            accepting.retain(|task| !task.is_finished());
            accepting.iter().filter(|_| !is_wanted).for_each(AbortOnDropHandle::abort);
            is_wanted || !accepting.is_empty()
        });
        for (port, is_for_others) in ports {
            // A port that the kernel chose is for a test, or for the command's own processes.
            let tell = |what: String| {
                if port < FIRST_CHOSEN_PORT {
                    self.observer()
                        .tell_once(&format!("the command listens on port {port}, {what}"));
                }
            };
            let accepting = published.entry(port).or_default();
            if !self.publishes {
                tell(format!("which nothing outside can reach. To open it, pass --publish {port}"));
            } else if accepting.is_empty() {
                let [v4, v6] =
                    LOOPBACK.map(|ip| Published { listen: SocketAddr::new(ip, port), inner: port });
                match self.publish(v4, &self.limit) {
                    Ok(first) => {
                        // The machine may have no IPv6.
                        let all = [first].into_iter().chain(self.publish(v6, &self.limit));
                        accepting.extend(all.map(AbortOnDropHandle::new));
                        if is_for_others {
                            tell(format!(
                                "which only this machine can reach. For others, pass --publish 0.0.0.0:{port}"
                            ));
                        }
                    }
                    Err(error) => tell(format!(
                        "but fetchgate {error}. To reach it, pass --publish OTHER_PORT:{port}"
                    )),
                }
            }
        }
    }

    fn publish(
        self: &Arc<Self>,
        Published { mut listen, inner }: Published,
        limit: &ConnectionLimit,
    ) -> io::Result<JoinHandle<()>> {
        let inside = self.clone();
        Ok(limit.clone().accept(bind(&mut listen)?, move |socket| {
            let inside = inside.clone();
            async move { inside.sandbox.let_in(socket, inner, inside.observer()).await }
        }))
    }
}

/// For a client that does not read `NO_PROXY`.
impl OwnServers for Arc<Inside> {
    fn has<'a>(&'a self, origin: &'a Origin, _: &'a Policy) -> BoxFuture<'a, bool> {
        let is_published = || {
            self.publish_listening(&self.config());
            // With fewer, the port's other family could be another program's.
            lock(&self.published).get(&origin.port).is_some_and(|it| it.len() == LOOPBACK.len())
        };
        std::future::ready(is_this_machine(&origin.host) && is_published()).boxed()
    }
}

/// Where Linux starts, by default.
const FIRST_CHOSEN_PORT: u16 = 32768;
