//! Puts the parts together, and keeps them running: listeners, reload and drain.

mod admin;
mod approvals;
mod inside;
mod listener;
mod owner;
mod peers;
mod reload;

use std::io;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{OptionFuture, join};
use tempfile::TempDir;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::a2a;
use crate::api::Api;
use crate::budget::{Budget, Holder, Part};
use crate::config::{Config, Listen, Run, Source};
use crate::files::download::Fetcher;
use crate::files::store::{Serving, Store};
use crate::files::{Files, Spool};
use crate::isolate::{Family, Sandbox};
use crate::net::{Roots, Server};
use crate::observe::{Audience, Metrics, Observer, cannot, warning};
use crate::policy::Opening;
use crate::proxy::{Authority, Generation, Proxy, TrustFiles};
pub use approvals::Term;
pub use inside::Inside;
use listener::{ConnectionLimit, Listeners};
use owner::Owner;
use peers::PeerListeners;

pub struct Daemon {
    pub source: Source,
    /// As the config had them at the start.
    at_start: (Listen, Run),
    /// What `allow` has opened, oldest first.
    approvals: Mutex<Vec<Opening>>,
    current: watch::Sender<Arc<Generation>>,
    server: Server,
    pub proxy: Arc<Proxy>,
    connections: TaskTracker,
    peers: Option<PeerListeners>,
    /// For an isolated command.
    pub sandbox: Option<Sandbox>,
    /// The agent's processes.
    pub family: Family,
    /// For a private daemon.
    pub owner: Option<Arc<Owner>>,
    /// Where a private daemon keeps its trust files, for as long as it lives.
    private_folder: Option<TempDir>,
}

impl Daemon {
    /// A daemon for every agent that is pointed at it.
    pub fn shared(source: Source, config: Config) -> io::Result<Self> {
        let at_start = (config.listen.clone(), config.run.clone());
        Self::start(source, config, at_start, Audience::Daemon, None, None)
    }

    /// A daemon for one command: on a free port, with no key on disk. Where it can, it has a
    /// sandbox for the command.
    pub fn private(source: Source, mut config: Config, audience: Audience) -> io::Result<Self> {
        let at_start = (config.listen.clone(), config.run.clone());
        // Not in /tmp, which an agent's own sandbox may hide from its commands.
        let parent = std::env::var_os("TMPDIR").unwrap_or("/var/tmp".into());
        let folder = TempDir::with_prefix_in("fetchgate-", parent)
            .or_else(|_| TempDir::with_prefix("fetchgate-"))
            .map_err(|error| cannot("make", "a temporary folder", error))?;
        let sandbox = match config.run.isolate {
            Some(false) => None,
            Some(true) => Some(
                Sandbox::create(folder.path())
                    .map_err(|why| cannot("isolate", "the command", why))?,
            ),
            None => Sandbox::create(folder.path())
                .inspect_err(|why| warning(format_args!("{UNGUARDED}: {why}")))
                .ok(),
        };
        config.tls.publish_dir = folder.path().to_owned();
        config.listen = config.listen.private();
        // A daemon with the same policy may be serving the links already, from the same store.
        if let Some(links) =
            config.listen.links.take_if(|links| std::net::TcpListener::bind(*links).is_err())
        {
            warning(format_args!(
                "cannot listen on {links}, so links work only while another fetchgate serves them"
            ));
        }
        Self::start(source, config, at_start, audience, Some(folder), sandbox)
    }

    fn start(
        source: Source,
        mut config: Config,
        at_start: (Listen, Run),
        audience: Audience,
        private_folder: Option<TempDir>,
        sandbox: Option<Sandbox>,
    ) -> io::Result<Self> {
        config.warnings().iter().for_each(warning);
        let observer = Arc::new(Observer::new(audience, &config.log)?);
        let Metrics { memory_bytes, spool_bytes, .. } = &observer.metrics;
        let budget_of =
            |part| Budget::of_part(part, &config.limits, memory_bytes.clone(), spool_bytes.clone());
        let budget =
            budget_of(if config.listen.faces_peers() { Part::Agents } else { Part::Whole });
        let peers_budget = budget_of(Part::Peers);
        Spool::new(&config, &budget).scratch_file().map_err(|error| {
            cannot("write to the state folder", config.state_dir.display(), error)
        })?;
        let authority = Arc::new(if private_folder.is_some() {
            Authority::ephemeral()?
        } else {
            authority(&config)?
        });
        let (roots, trust) = (Roots::load(&config), TrustFiles::at(&config.tls.publish_dir));
        trust.publish(&authority, &roots)?;

        let store = Store::new(&config, &roots, &budget)?;
        let mut listeners = Listeners::bind(&mut config.listen)?;
        tokio::spawn(store.clone().sweep_forever());
        let family = Family::with_variable(URL_VARIABLE, &config.listen.url().to_string());
        let owner = private_folder.is_some().then(|| Owner::new(family.clone()));
        let files = files(config, &roots, &store, [&budget, &peers_budget], sandbox.as_ref())?;
        let current = watch::Sender::new(generation(files, a2a::State::start(), authority, trust)?);
        let draining = CancellationToken::new();
        let server =
            Server { observer, budget, holder: Holder::NONE, draining, faces_peers: false };
        let peers = PeerListeners::start(&mut listeners, &server, current.subscribe())?;
        let daemon = Self {
            source,
            at_start,
            proxy: Proxy::new(server.clone(), current.subscribe(), Box::new(Api)),
            current,
            server,
            connections: TaskTracker::new(),
            peers,
            sandbox,
            family,
            owner,
            private_folder,
            approvals: Mutex::default(),
        };
        daemon.accept_on(listeners)?;
        Ok(daemon)
    }

    fn accept_on(&self, listeners: Listeners) -> io::Result<()> {
        let (proxy, agents) = (self.proxy.clone(), self.agent_limit());
        if let Some(listener) = listeners.transparent {
            let proxy = proxy.clone();
            agents
                .clone()
                .accept(listener, move |socket| proxy.clone().serve_transparent(socket).map(drop));
        }
        if let Some(listener) = listeners.admin {
            admin::start(listener, &self.server, &self.generation().files.config().limits)?;
        }
        let Some(owner) = self.owner.clone() else {
            agents.accept(listeners.proxy, move |socket| proxy.clone().serve(socket));
            return Ok(());
        };
        agents.accept(listeners.proxy, move |socket| {
            let (proxy, owner) = (proxy.clone(), owner.clone());
            async move {
                match owner.admit(&socket).await {
                    Ok(()) => proxy.serve(socket).await,
                    Err(refusal) => proxy.turn_away(socket, refusal).await,
                }
            }
        });
        Ok(())
    }

    /// The limit on all connections from agents.
    fn agent_limit(&self) -> ConnectionLimit {
        let current = self.current.subscribe();
        ConnectionLimit {
            server: self.server.clone(),
            open: self.server.observer.metrics.open_connections.clone(),
            limit: Arc::new(move || current.borrow().files.config().limits.connections),
            budget_of: None,
            tracker: Some(self.connections.clone()),
        }
    }

    pub fn is_private(&self) -> bool {
        self.private_folder.is_some()
    }

    pub fn observer(&self) -> &Arc<Observer> {
        &self.server.observer
    }

    pub fn generation(&self) -> Arc<Generation> {
        self.current.borrow().clone()
    }

    /// Stops listening. The future resolves once the last connection has closed.
    pub fn drain(&self) -> impl Future<Output = ()> {
        self.server.draining.cancel();
        self.connections.close();
        join(self.connections.wait(), self.drain_peers()).map(drop)
    }

    /// The same for the listeners that face peers. The agent can still use the proxy.
    pub fn drain_peers(&self) -> impl Future<Output = ()> {
        OptionFuture::from(self.peers.as_ref().map(PeerListeners::drain)).map(drop)
    }
}

/// The agent's and the peers'.
fn files(
    config: Config,
    roots: &Roots,
    store: &Store,
    budgets: [&Budget; 2],
    sandbox: Option<&Sandbox>,
) -> io::Result<[Files; 2]> {
    let config = Arc::new(config);
    let paid_from = |budget: &Budget| {
        let mut fetcher = Fetcher::new(config.clone(), roots, Spool::new(&config, budget))?;
        if let Some(sandbox) = sandbox.cloned() {
            fetcher.upstream.isolated_agent = Some(Arc::new(move |port| {
                let sandbox = sandbox.clone();
                Box::pin(async move { sandbox.connect(port).await })
            }));
        }
        io::Result::Ok(Files { fetcher: fetcher.into(), store: store.with_budget(budget) })
    };
    let agents = paid_from(budgets[0])?;
    let peers = match config.listen.faces_peers() {
        true => paid_from(budgets[1])?,
        false => agents.clone(),
    };
    Ok([agents, peers])
}

fn generation(
    [files, peers]: [Files; 2],
    a2a: Arc<a2a::State>,
    authority: Arc<Authority>,
    trust: TrustFiles,
) -> io::Result<Arc<Generation>> {
    let config = files.config();
    let links_tls = peers::tls(config.links.tls.as_ref())?;
    let a2a_tls = peers::tls(config.relay.as_ref().and_then(|relay| relay.tls.as_ref()))?;
    let _serving_links = Serving::announce(config)?;
    Ok(Arc::new(Generation {
        files,
        peers,
        a2a,
        authority,
        trust,
        links_tls,
        a2a_tls,
        _serving_links,
    }))
}

fn authority(config: &Config) -> io::Result<Authority> {
    match &config.tls.ca {
        Some(identity) => Authority::from_identity(identity),
        None => Authority::stored(&config.state_dir),
    }
}

/// Names the API, in the environment of a command behind the proxy.
pub const URL_VARIABLE: &str = "FETCHGATE_URL";
const UNGUARDED: &str =
    "not isolated, so a program that ignores the proxy variables is not guarded";
