//! Tells a run's own sockets from those of the machine's other users and programs.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use rustix::process::geteuid;

use crate::isolate::{Family, SocketEntry, SocketTable};
use crate::net::Socket;
use crate::policy::{Action, Origin, Policy};
use crate::proxy::OwnServers;
use crate::refusal::{Code, Refusal};
use crate::sync::lock;

pub struct Owner {
    pub family: Family,
    /// `None` where the system has none.
    table: Option<SocketTable>,
    /// The inodes of listeners that were found to be the run's. Finding one reads all of `/proc`.
    servers: Mutex<HashSet<u32>>,
}

impl Owner {
    pub fn new(family: Family) -> Arc<Self> {
        let table = SocketTable::of_this_machine().ok().filter(|table| table.listeners().is_ok());
        Arc::new(Self { family, table, servers: Mutex::default() })
    }

    /// Whoever uses the run's port gets the policy's credentials.
    pub async fn admit(&self, socket: &Socket) -> Result<(), Refusal> {
        let Some(table) = &self.table else { return Ok(()) };
        let ends =
            socket.wire().local_addr().and_then(|ours| Ok((ours, socket.wire().peer_addr()?)));
        match ends.and_then(|(ours, theirs)| table.peer(ours, theirs)) {
            Ok(Some(peer)) if [0, geteuid().as_raw()].contains(&peer.uid) => Ok(()),
            // apt, under root, downloads as another user.
            Ok(Some(peer)) if geteuid().is_root() && self.holds(peer).await => Ok(()),
            _ => Err(Refusal::new(
                Code::Unauthenticated,
                "this port serves only the user who started the run",
            )
            .hint("For a proxy that several users share, use `fetchgate serve`.")),
        }
    }

    async fn holds(&self, socket: SocketEntry) -> bool {
        let family = self.family.clone();
        tokio::task::spawn_blocking(move || family.holds_socket(socket.inode))
            .await
            .unwrap_or_default()
    }
}

impl OwnServers for Arc<Owner> {
    fn has<'a>(&'a self, origin: &'a Origin, policy: &'a Policy) -> BoxFuture<'a, bool> {
        Box::pin(async move {
            if policy.fallback().settings.action != Action::Browse || !origin.host.is_loopback() {
                return false;
            }
            let mut listeners =
                self.table.iter().flat_map(SocketTable::listeners).next().unwrap_or_default();
            listeners.retain(|listener| listener.address.port() == origin.port);
            for &listener in &listeners {
                if !lock(&self.servers).contains(&listener.inode) && !self.holds(listener).await {
                    return false;
                }
                lock(&self.servers).insert(listener.inode);
            }
            !listeners.is_empty()
        })
    }
}
