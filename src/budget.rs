//! Shares of memory, spool and CPU time, so that no one caller can stall or starve the others.
//! `docs/limits.md` gives the limits and the rule for shares.

mod buffer;
mod compute;
mod holder;
mod ledger;
mod meter;
mod rate;
mod rule;
mod threads;
mod turn;

use prometheus_client::metrics::gauge::Gauge;
use tokio::time::Instant;

use crate::config::Limits;
use crate::refusal::Refusal;
pub use buffer::Buffer;
pub use compute::ComputePool;
pub use holder::{Holder, Peer};
use ledger::Ledger;
pub use ledger::{Claim, Share};
pub use meter::Meter;
pub use rate::RateLimiter;
use rule::{Kind, Resource};
pub use rule::{Part, is_within_share};
pub use threads::{background_threads, connection_threads};
pub use turn::Turn;

/// One [`Part`] of what the process may use. A reload changes its limits, and keeps what is charged.
#[derive(Clone)]
pub struct Budget {
    memory: Ledger,
    spool: Ledger,
    connections: Ledger,
    lookups: Ledger,
    pub pool: ComputePool,
    /// Pays for everything, whichever holder is named.
    peer: Option<Peer>,
}

impl Budget {
    pub fn new(limits: &Limits) -> Self {
        Self::of_part(Part::Whole, limits, Gauge::default(), Gauge::default())
    }

    #[cfg(any(test, fuzzing))]
    pub fn for_tests() -> Self {
        let budget = Self::empty(Part::Whole, Gauge::default(), Gauge::default());
        budget.memory.set_limit(1 << 30);
        budget.spool.set_limit(1 << 30);
        budget
    }

    /// What is charged of the memory and the spool is added to the gauges.
    pub fn of_part(part: Part, limits: &Limits, memory: Gauge, spool: Gauge) -> Self {
        let budget = Self::empty(part, memory, spool);
        budget.set_limits(limits);
        budget
    }

    fn empty(part: Part, memory: Gauge, spool: Gauge) -> Self {
        Self {
            memory: Ledger::new(Resource::Memory, part, memory),
            spool: Ledger::new(Resource::Spool, part, spool),
            connections: Ledger::with_limit(Resource::Connections, part, 0),
            lookups: Ledger::with_limit(Resource::Lookups, part, PEERS_LOOKUPS),
            pool: ComputePool::new(part),
            peer: None,
        }
    }

    pub fn set_limits(&self, limits: &Limits) {
        let part = self.memory.part();
        self.memory.set_limit(part.of(limits.memory.0));
        self.spool.set_limit(part.of(limits.spool.0));
        self.connections.set_limit(limits.peer_connections() as u64);
    }

    /// The same part, with everything charged to `peer`.
    pub fn for_peer(&self, peer: Peer) -> Self {
        Self { peer: Some(peer), pool: self.pool.for_peer(peer), ..self.clone() }
    }

    pub fn peer(&self) -> Option<Peer> {
        self.peer
    }

    /// For what work cannot do without, in small amounts: a connection, a request, an exchange.
    pub fn memory(&self, holder: Holder) -> Share {
        self.memory.share(Kind::Work, self.payer(holder))
    }

    /// For one large thing: a whole document, a decoder's window, the chunks of an artifact.
    pub fn large_memory(&self, holder: Holder) -> Share {
        self.memory.share(Kind::Large, self.payer(holder))
    }

    /// For what only makes something faster. Nobody waits for it.
    pub fn spare_memory(&self, holder: Holder) -> Share {
        self.memory.share(Kind::Spare, self.payer(holder))
    }

    /// What does not fit is refused at once: transfers that each waited for more would block one another.
    pub fn spool(&self, holder: Holder) -> Share {
        self.spool.share(Kind::Large, self.payer(holder))
    }

    /// Counts a connection against its peer's share. Nobody else's are counted here.
    pub fn connection(&self) -> Result<Option<Claim>, Refusal> {
        let count = |peer: Peer| {
            let mut claim = self.connections.share(Kind::Work, peer.holder()).claim();
            claim.try_grow(1).map(|()| claim)
        };
        self.peer.map(count).transpose()
    }

    /// The same for a lookup, which can hold several sockets for as long as its server is silent.
    pub async fn lookup(&self, deadline: Instant) -> Result<Option<Claim>, Refusal> {
        let Some(peer) = self.peer else { return Ok(None) };
        self.lookups.share(Kind::Work, peer.holder()).wait(1, deadline).await.map(Some)
    }

    fn payer(&self, holder: Holder) -> Holder {
        self.peer.map_or(holder, Peer::holder)
    }
}

const PEERS_LOOKUPS: u64 = 64;
