//! Counts what is claimed of one resource, and queues the claims that have to wait.
//!
//! The last sixteenth of the limit is a reserve. Only holders that have little may use it, so a
//! small request is served while large ones hold all the rest.

#[cfg(test)]
mod tests;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::{Stream, StreamExt};
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use tracing::debug;

use super::{Category, Holder};
use crate::policy::Size;
use crate::refusal::{Code, Refusal};
use crate::sync::lock;

#[derive(Clone)]
pub(super) struct Ledger(Arc<Mutex<Accounts>>);

/// The right to claim from a ledger, in one category and for one holder.
#[derive(Clone)]
pub struct Share {
    ledger: Ledger,
    account: Account,
}

/// An amount that is charged until this is dropped.
pub struct Claim {
    share: Share,
    amount: u64,
}

type Account = (Category, Holder);

struct Accounts {
    /// The key under `[limits]`.
    name: &'static str,
    limit: u64,
    used: u64,
    gauge: Gauge,
    by_category: [u64; Category::COUNT],
    by_holder: HashMap<Account, u64>,
    /// A queue for each holder, so that one at its cap holds up no other.
    waiting: HashMap<Account, VecDeque<Waiter>>,
    next_ticket: u64,
}

struct Waiter {
    /// Its place among the waiters of all holders.
    ticket: u64,
    /// What its claim has already.
    held: u64,
    wanted: u64,
    grant: oneshot::Sender<Claim>,
}

impl Ledger {
    pub fn new(name: &'static str, limit: u64, gauge: Gauge) -> Self {
        Self(Arc::new(Mutex::new(Accounts {
            name,
            limit,
            used: 0,
            gauge,
            by_category: [0; Category::COUNT],
            by_holder: HashMap::default(),
            waiting: HashMap::default(),
            next_ticket: 0,
        })))
    }

    pub fn share(&self, category: Category, holder: Holder) -> Share {
        Share { ledger: self.clone(), account: (category, holder) }
    }

    pub fn set_limit(&self, limit: u64) {
        self.change(|accounts| accounts.limit = limit);
    }

    /// Applies `change`, and then serves every waiter that now fits.
    fn change(&self, change: impl FnOnce(&mut Accounts)) {
        let mut accounts = lock(&self.0);
        change(&mut accounts);
        let served = accounts.serve_waiters();
        // A claim that nobody receives is dropped, and that takes the lock.
        drop(accounts);
        for (account, Waiter { wanted, grant, .. }) in served {
            _ = grant
                .send(Claim { share: Share { ledger: self.clone(), account }, amount: wanted });
        }
    }
}

impl Share {
    /// A claim of nothing yet.
    pub fn claim(&self) -> Claim {
        Claim { share: self.clone(), amount: 0 }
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

    /// The most that one claim could get, were there no other.
    pub fn largest(&self) -> u64 {
        let (limit, caps) = (lock(&self.ledger.0).limit, self.account.0.caps());
        let cap = if caps.allows_one_larger { limit } else { limit / caps.each };
        if caps.allows_one_larger && caps.may_use_reserve {
            cap
        } else {
            cap.min(limit - limit / RESERVE)
        }
    }

    fn refuse(&self) -> Refusal {
        let Accounts { name, limit, .. } = *lock(&self.ledger.0);
        let hint =
            format!("Try again shortly, or raise {name} under [limits] above {}.", Size(limit));
        debug!(category = ?self.account.0, "no {name} is free");
        Refusal::new(Code::Overloaded, "there is no room to hold this now").hint(hint)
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
        let (amount, account) = (amount as u64, self.share.account);
        if amount < self.amount {
            self.share.ledger.change(|accounts| accounts.release(account, self.amount - amount));
        } else if amount > self.amount
            && !lock(&self.share.ledger.0).try_charge(account, self.amount, amount - self.amount)
        {
            return false;
        }
        self.amount = amount;
        true
    }

    /// For memory that is in use already. Past the limit, it is new work that has to wait.
    pub fn force_grow(&mut self, more: usize) {
        if more > 0 {
            lock(&self.share.ledger.0).charge(self.share.account, more as u64);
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
        debug!(category = ?self.share.account.0, bytes = more, "waiting for room");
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
            let waiter = Waiter { ticket: accounts.next_ticket, held: self.amount, wanted, grant };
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
            && accounts.try_charge(account, self.amount, more);
        self.amount += if is_charged { more } else { 0 };
        is_charged
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.try_resize(0);
    }
}

impl Accounts {
    /// `held` is what the claim that wants `more` has already.
    fn try_charge(&mut self, account: Account, held: u64, more: u64) -> bool {
        let category = account.0;
        let of_holder = self.by_holder.get(&account).copied().unwrap_or(held);
        let of_category = self.by_category[category as usize];
        let (caps, reserve) = (category.caps(), self.limit / RESERVE);

        let is_within = |used: u64, divisor: u64| {
            used + more <= self.limit / divisor || (caps.allows_one_larger && used == held)
        };
        let is_small = of_holder + more <= reserve / SMALL;
        let is_nearly_alone = caps.allows_one_larger && self.used - held <= reserve / SMALL;
        let has_reserve = caps.may_use_reserve && (is_small || is_nearly_alone);
        let limit = if has_reserve { self.limit } else { self.limit - reserve };
        if self.used + more > limit
            || !is_within(of_category, caps.all)
            || !is_within(of_holder, caps.each)
        {
            return false;
        }
        self.charge(account, more);
        true
    }

    fn charge(&mut self, account: Account, amount: u64) {
        self.used += amount;
        self.by_category[account.0 as usize] += amount;
        if account.1 != Holder::NONE && amount > 0 {
            *self.by_holder.entry(account).or_default() += amount;
        }
        self.gauge.set(self.used as i64);
    }

    fn release(&mut self, account: Account, amount: u64) {
        self.used -= amount;
        self.by_category[account.0 as usize] -= amount;
        if let Entry::Occupied(mut held) = self.by_holder.entry(account) {
            *held.get_mut() -= amount;
            if *held.get() == 0 {
                held.remove();
            }
        }
        self.gauge.set(self.used as i64);
    }

    /// Charges and removes the waiters that fit, the oldest first.
    fn serve_waiters(&mut self) -> Vec<(Account, Waiter)> {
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
                has_left || self.try_charge(account, waiter.held, waiter.wanted)
            };
            let Some(waiter) = queue.pop_front_if(is_done) else { continue };
            next.extend(first((&account, queue)));
            served.extend((!has_left).then_some((account, waiter)));
        }
        waiting.retain(|_, queue| !queue.is_empty());
        self.waiting = waiting;
        served
    }
}

/// The reserve is the limit divided by this.
const RESERVE: u64 = 16;
/// A holder has little while it has at most the reserve divided by this.
const SMALL: u64 = 4;
