//! Shares of memory, spool and CPU time, so that no one peer can stall or starve the others.
//! `docs/bounds.md` lists what is charged to each.

mod buffer;
mod category;
mod compute;
mod ledger;
mod meter;
mod threads;
mod turn;

use prometheus_client::metrics::gauge::Gauge;

use crate::config::Limits;
pub use buffer::Buffer;
pub use category::{Category, Holder};
pub use compute::ComputePool;
use ledger::Ledger;
pub use ledger::{Claim, Share};
pub use meter::Meter;
pub use threads::background_threads;
pub use turn::Turn;

/// One for the whole process. A reload changes its limits, and keeps what is charged.
#[derive(Clone)]
pub struct Budget {
    memory: Ledger,
    spool: Ledger,
    pub pool: ComputePool,
}

impl Budget {
    pub fn new(limits: &Limits) -> Self {
        Self::with_gauges(limits, Gauge::default(), Gauge::default())
    }

    #[cfg(any(test, fuzzing))]
    pub fn for_tests() -> Self {
        let [memory, spool] =
            ["memory", "spool"].map(|name| Ledger::new(name, 1 << 30, Gauge::default()));
        Self { memory, spool, pool: ComputePool::new() }
    }

    /// The gauges show how much of the memory and the spool is charged.
    pub fn with_gauges(limits: &Limits, memory: Gauge, spool: Gauge) -> Self {
        Self {
            memory: Ledger::new("memory", limits.memory.0, memory),
            spool: Ledger::new("spool", limits.spool.0, spool),
            pool: ComputePool::new(),
        }
    }

    pub fn set_limits(&self, limits: &Limits) {
        self.memory.set_limit(limits.memory.0);
        self.spool.set_limit(limits.spool.0);
    }

    pub fn memory(&self, category: Category, holder: Holder) -> Share {
        self.memory.share(category, holder)
    }

    pub fn spool(&self, category: Category, holder: Holder) -> Share {
        self.spool.share(category, holder)
    }
}
