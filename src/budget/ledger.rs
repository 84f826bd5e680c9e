//! Counts what is claimed of one resource, and queues the claims that have to wait.

#[cfg(test)]
mod tests;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::{Stream, StreamExt};
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use tracing::debug;

use super::Holder;
use super::rule::{Fit, Kind, Limit, Part, Resource, Use};
use crate::policy::Size;
use crate::refusal::{Code, Refusal};
use crate::sync::lock;

#[derive(Clone)]
pub(super) struct Ledger(Arc<Mutex<Accounts>>);

/// The right to claim from a ledger, for one holder.
#[derive(Clone)]
pub struct Share {
    ledger: Ledger,
    account: Account,
}

/// An amount that is charged until this is dropped: for bytes that have arrived, and never for a
/// declared length. Whoever holds one must not wait for more, or two could wait for each other.
pub struct Claim {
    share: Share,
    id: u64,
    amount: u64,
}

type Account = (Kind, Holder);

struct Accounts {
    limit: Limit,
    used: u64,
    spare: u64,
    gauge: Gauge,
    /// By holder, and by whether it is spare.
    tallies: HashMap<(Holder, bool), Tally>,
    /// A queue for each holder, so that one at its cap holds up no other.
    waiting: HashMap<Account, VecDeque<Waiter>>,
    next_ticket: u64,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    used: u64,
    /// The id and the amount of the claim that is the holder's one file.
    file: Option<(u64, u64)>,
}

/// A claim as it stands.
#[derive(Clone, Copy)]
struct Standing {
    account: Account,
    id: u64,
    held: u64,
}

struct Waiter {
    /// Its place among the waiters of all holders.
    ticket: u64,
    claim: Standing,
    wanted: u64,
    grant: oneshot::Sender<Claim>,
}

impl Ledger {
    /// It has no room until its limit is set.
    pub fn new(resource: Resource, part: Part, gauge: Gauge) -> Self {
        Self(Arc::new(Mutex::new(Accounts {
            limit: Limit { resource, part, amount: 0 },
            used: 0,
            spare: 0,
            gauge,
            tallies: HashMap::default(),
            waiting: HashMap::default(),
            next_ticket: 0,
        })))
    }

    pub fn with_limit(resource: Resource, part: Part, limit: u64) -> Self {
        let ledger = Self::new(resource, part, Gauge::default());
        ledger.set_limit(limit);
        ledger
    }

    pub fn share(&self, kind: Kind, holder: Holder) -> Share {
        Share { ledger: self.clone(), account: (kind, holder) }
    }

    pub fn part(&self) -> Part {
        lock(&self.0).limit.part
    }

    pub fn set_limit(&self, limit: u64) {
        self.change(|accounts| accounts.limit.amount = limit);
    }

    /// Applies `change`, and then serves every waiter that now fits.
    fn change(&self, change: impl FnOnce(&mut Accounts)) {
        let mut accounts = lock(&self.0);
        change(&mut accounts);
        let served = accounts.serve_waiters();
        // A claim that nobody receives is dropped, and that takes the lock.
        drop(accounts);
        for Waiter { claim: Standing { account, id, .. }, wanted, grant, .. } in served {
            let share = Share { ledger: self.clone(), account };
            _ = grant.send(Claim { share, id, amount: wanted });
        }
    }
}

impl Share {
    /// A claim of nothing yet.
    pub fn claim(&self) -> Claim {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Claim { share: self.clone(), id: NEXT_ID.fetch_add(1, Ordering::Relaxed), amount: 0 }
    }

    pub fn try_claim(&self, amount: usize) -> Option<Claim> {
        let mut claim = self.claim();
        claim.try_resize(amount).then_some(claim)
    }

    /// Waits its turn, and refuses if there is still no room at `deadline`.
    pub async fn wait(&self, amount: usize, deadline: Instant) -> Result<Claim, Refusal> {
        let mut claim = self.claim();
        claim.grow(amount, deadline).await.map(|()| claim)
    }

    pub fn holder(&self) -> Holder {
        self.account.1
    }

    /// The most that one claim could get, were there no other.
    pub fn largest(&self) -> u64 {
        lock(&self.ledger.0).limit.largest(self.account.0)
    }

    fn refuse(&self) -> Refusal {
        let Limit { resource, part, amount } = lock(&self.ledger.0).limit;
        let size = Size(if part == Part::Whole { amount } else { 2 * amount });
        let remedy = match resource {
            Resource::Memory => format!(", or raise memory under [limits] above {size}"),
            Resource::Spool => format!(", or raise spool under [limits] above {size}"),
            _ => String::new(),
        };
        let ingress = match part {
            Part::Peers => {
                " Peers behind a reverse proxy share one allowance, unless trusted_proxies under [a2a] names it."
            }
            _ => "",
        };
        debug!(?resource, kind = ?self.account.0, "there is no room");
        Refusal::new(Code::Overloaded, "there is no room to hold this now")
            .hint(format!("Try again shortly{remedy}.{ingress}"))
    }
}

impl Claim {
    /// Refuses at once if there is no room.
    pub fn try_grow(&mut self, more: usize) -> Result<(), Refusal> {
        self.resize(self.amount as usize + more)
    }

    /// Refuses at once if there is no room.
    pub fn resize(&mut self, amount: usize) -> Result<(), Refusal> {
        if self.try_resize(amount) { Ok(()) } else { Err(self.share.refuse()) }
    }

    /// False, with no change, if there is no room.
    pub fn try_resize(&mut self, amount: usize) -> bool {
        let (amount, claim) = (amount as u64, self.standing());
        if amount < self.amount {
            self.share.ledger.change(|accounts| accounts.release(claim, self.amount - amount));
        } else if amount > self.amount
            && !lock(&self.share.ledger.0).try_charge(claim, amount - self.amount, false)
        {
            return false;
        }
        self.amount = amount;
        true
    }

    /// For memory that is in use already. Past the limit, it is new work that has to wait.
    pub fn force_grow(&mut self, more: usize) {
        if more > 0 {
            lock(&self.share.ledger.0).charge(self.standing(), more as u64, Fit::InShare);
            self.amount += more as u64;
        }
    }

    pub fn amount(&self) -> usize {
        self.amount as usize
    }

    pub fn shrink(&mut self, less: usize) {
        self.try_resize((self.amount as usize).saturating_sub(less));
    }

    /// Waits its turn, and refuses if there is still no room at `deadline`.
    pub async fn grow(&mut self, more: usize, deadline: Instant) -> Result<(), Refusal> {
        if self.grow_in_turn(more as u64) {
            return Ok(());
        }
        if self.amount + more as u64 > self.share.largest() {
            return Err(self.share.refuse().retryable(false));
        }
        debug!(kind = ?self.share.account.0, bytes = more, "waiting for room");
        let waited = Box::pin(timeout_at(deadline, self.queue_for(more as u64))).await;
        waited.map_err(|_| self.share.refuse())
    }

    /// `items`, which keep this charged until they are dropped.
    pub fn attach_to_stream<S: Stream>(self, items: S) -> impl Stream<Item = S::Item> {
        items.inspect(move |_| _ = &self)
    }

    /// `bytes`, which keep this charged until their last slice is dropped.
    pub fn attach(self, bytes: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        struct Charged<T> {
            bytes: T,
            _claim: Claim,
        }

        impl<T: AsRef<[u8]>> AsRef<[u8]> for Charged<T> {
            fn as_ref(&self) -> &[u8] {
                self.bytes.as_ref()
            }
        }

        Bytes::from_owner(Charged { bytes, _claim: self })
    }

    /// Waits for as long as it takes.
    pub(super) async fn queue_for(&mut self, wanted: u64) {
        /// A waiter that gives up may have been all that held up those behind it.
        struct ServeOnDrop(Ledger);

        impl Drop for ServeOnDrop {
            fn drop(&mut self) {
                self.0.change(|_| {});
            }
        }

        let Share { ledger, account } = &self.share;
        let _serve = ServeOnDrop(ledger.clone());
        let (grant, granted) = oneshot::channel();
        ledger.change(|accounts| {
            accounts.next_ticket += 1;
            let waiter =
                Waiter { ticket: accounts.next_ticket, claim: self.standing(), wanted, grant };
            accounts.waiting.entry(*account).or_default().push_back(waiter);
        });
        // The ledger keeps the sender until it has sent.
        if let Ok(mut claim) = granted.await {
            self.amount += std::mem::take(&mut claim.amount);
        }
    }

    fn grow_in_turn(&mut self, more: u64) -> bool {
        let (mut accounts, account) = (lock(&self.share.ledger.0), self.share.account);
        let is_charged = !accounts.waiting.contains_key(&account)
            && accounts.try_charge(self.standing(), more, true);
        self.amount += if is_charged { more } else { 0 };
        is_charged
    }

    fn standing(&self) -> Standing {
        Standing { account: self.share.account, id: self.id, held: self.amount }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.try_resize(0);
    }
}

impl Accounts {
    fn try_charge(&mut self, claim: Standing, more: u64, can_wait: bool) -> bool {
        let alone = Tally { used: claim.held, file: None };
        let Tally { used, file } = self.tallies.get(&claim.tally()).copied().unwrap_or(alone);
        let now = Use {
            all: self.used,
            spare: self.spare,
            of_caller: used,
            other_file: file.filter(|&(id, _)| id != claim.id).map(|(_, amount)| amount),
            of_claim: claim.held,
            can_wait,
        };
        let fit = self.limit.fit(claim.account.0, now, more);
        if fit != Fit::No {
            self.charge(claim, more, fit);
        }
        fit != Fit::No
    }

    fn charge(&mut self, claim: Standing, amount: u64, fit: Fit) {
        let (kind, holder) = claim.account;
        self.used += amount;
        self.spare += if kind == Kind::Spare { amount } else { 0 };
        self.gauge.inc_by(amount as i64);
        if holder != Holder::NONE && amount > 0 {
            let tally = self.tallies.entry(claim.tally()).or_default();
            tally.used += amount;
            match &mut tally.file {
                Some((id, size)) if *id == claim.id => *size += amount,
                file if fit == Fit::AsTheOneFile => *file = Some((claim.id, claim.held + amount)),
                _ => {}
            }
        }
    }

    fn release(&mut self, claim: Standing, amount: u64) {
        self.used -= amount;
        self.spare -= if claim.account.0 == Kind::Spare { amount } else { 0 };
        self.gauge.dec_by(amount as i64);
        let Entry::Occupied(mut entry) = self.tallies.entry(claim.tally()) else { return };
        let tally = entry.get_mut();
        tally.used -= amount;
        tally.file.take_if(|(id, size)| {
            *size -= if *id == claim.id { amount } else { 0 };
            *size == 0
        });
        if tally.used == 0 {
            entry.remove();
        }
    }

    /// Charges and removes the waiters that fit, the oldest first.
    fn serve_waiters(&mut self) -> Vec<Waiter> {
        if self.waiting.is_empty() {
            return Vec::new();
        }
        let (mut waiting, mut served) = (std::mem::take(&mut self.waiting), Vec::new());
        let first = |(account, queue): (&Account, &VecDeque<Waiter>)| {
            Some((queue.front()?.ticket, *account))
        };
        let mut next: BTreeMap<_, _> = waiting.iter().filter_map(first).collect();
        while let Some((_, account)) = next.pop_first() {
            let queue = waiting.entry(account).or_default();
            let has_left = queue.front().is_some_and(|waiter| waiter.grant.is_closed());
            let is_done = |waiter: &mut Waiter| {
                has_left || self.try_charge(waiter.claim, waiter.wanted, true)
            };
            let Some(waiter) = queue.pop_front_if(is_done) else { continue };
            next.extend(first((&account, queue)));
            served.extend((!has_left).then_some(waiter));
        }
        waiting.retain(|_, queue| !queue.is_empty());
        self.waiting = waiting;
        served
    }
}

impl Standing {
    fn tally(self) -> (Holder, bool) {
        (self.account.1, self.account.0 == Kind::Spare)
    }
}
