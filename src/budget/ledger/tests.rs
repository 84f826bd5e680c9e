//! Who gets room, and in what order, on a paused clock.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::Instant;

use super::*;
use crate::budget::{Category, Holder};
use crate::refusal::Code;
use crate::sync::lock;

/// Its reserve is 400, and a holder with up to 100 has little.
fn ledger() -> Ledger {
    Ledger::new("memory", 6400, Gauge::default())
}

fn soon() -> Instant {
    Instant::now() + Duration::from_secs(5)
}

#[test]
fn one_holder_cannot_take_a_whole_category_nor_one_category_everything() {
    let ledger = ledger();
    let [first, second, third] =
        [1, 2, 3].map(|who| ledger.share(Category::Decoder, Holder::of(who)));
    let held = [first.try_claim(1600).unwrap(), second.try_claim(800).unwrap()];
    assert!(first.try_claim(1).is_none());
    assert!(third.try_claim(801).is_none());
    assert!(third.try_claim(800).is_some());
    drop(held);
    assert!(first.try_claim(1600).is_some());
    let accounts = lock(&ledger.0);
    assert_eq!((accounts.used, accounts.gauge.get(), accounts.by_holder.len()), (0, 0, 0));
}

#[test]
fn only_holders_that_have_little_use_the_reserve() {
    let ledger = ledger();
    let held = ledger.share(Category::Held, Holder::NONE);
    let mut large = [3000, 3000].map(|amount| held.try_claim(amount).unwrap());
    assert!(!large[0].try_resize(3001));
    assert!(held.try_claim(101).is_none());
    assert!(ledger.share(Category::Parked, Holder::NONE).try_claim(1).is_none());
    let small = [(); 4].map(|()| held.try_claim(100).unwrap());
    assert!(held.try_claim(1).is_none());
    drop(small);
}

#[test]
fn a_claim_that_is_alone_may_pass_its_cap_but_never_the_limit() {
    let ledger = ledger();
    for (category, largest) in
        [(Category::Document, 6400), (Category::Parked, 6000), (Category::PartialArtifact, 200)]
    {
        let share = ledger.share(category, Holder::of("one"));
        assert_eq!(share.largest(), largest as u64);
        assert!(share.try_claim(largest).is_some() && share.try_claim(largest + 1).is_none());
    }
    let parked = ledger.share(Category::Parked, Holder::NONE);
    let _other = parked.try_claim(1).unwrap();
    assert!(parked.try_claim(3199).is_some() && parked.try_claim(3200).is_none());
}

#[tokio::test(start_paused = true)]
async fn waiters_are_served_in_order_and_hold_up_no_other_holder() {
    let ledger = ledger();
    let [share, other] = [1, 2].map(|who| ledger.share(Category::Transfer, Holder::of(who)));
    let held = share.try_claim(3000).unwrap();
    let (mut large, mut small) = (pin!(share.wait(3200, soon())), pin!(share.wait(1, soon())));
    assert!(large.as_mut().now_or_never().is_none() && small.as_mut().now_or_never().is_none());
    assert!(other.wait(1000, soon()).now_or_never().unwrap().is_ok());

    drop(held);
    let large = large.await.unwrap();
    assert!(small.as_mut().now_or_never().is_none());
    drop(large);
    assert!(small.await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn the_oldest_waiter_that_fits_is_served_whichever_holder_it_is() {
    let ledger = Ledger::new("threads", 4, Gauge::default());
    let shares: Vec<_> =
        (0..20).map(|who| ledger.share(Category::Compute, Holder::of(who))).collect();
    let mut held: VecDeque<_> =
        shares[..4].iter().map(|share| share.try_claim(1).unwrap()).collect();
    let mut waiters: Vec<_> =
        shares[4..].iter().map(|share| Box::pin(share.wait(1, soon()))).collect();
    assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
    for waiter in waiters {
        held.pop_front();
        held.push_back(waiter.now_or_never().unwrap().unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_is_refused_at_its_deadline_and_the_next_moves_up() {
    let share = ledger().share(Category::Transfer, Holder::of(1));
    let (_held, deadline) = (share.try_claim(3000).unwrap(), soon());
    let (large, small) = tokio::join!(
        share.wait(1000, deadline),
        share.wait(100, deadline + Duration::from_secs(60))
    );
    let refusal = large.err().unwrap();
    assert_eq!((refusal.code, refusal.retryable), (Code::Overloaded, true));
    assert!(small.is_ok());
    assert_eq!(Instant::now(), deadline);
}

#[tokio::test(start_paused = true)]
async fn what_could_never_fit_does_not_wait_and_a_higher_limit_serves_those_who_do() {
    let ledger = ledger();
    let share = ledger.share(Category::Transfer, Holder::of(1));
    assert!(!share.wait(3201, soon()).now_or_never().unwrap().err().unwrap().retryable);

    let _held = share.try_claim(3200).unwrap();
    let (waited, ()) = tokio::join!(share.wait(3200, soon()), async { ledger.set_limit(12_800) });
    assert!(waited.is_ok());
}

#[tokio::test(start_paused = true)]
async fn room_granted_to_a_waiter_that_has_gone_is_given_back() {
    let ledger = ledger();
    let share = ledger.share(Category::Transfer, Holder::of(1));
    let held = share.try_claim(3200).unwrap();
    let mut waiter = Box::pin(share.wait(100, soon()));
    assert!(waiter.as_mut().now_or_never().is_none());
    drop(held);
    assert_eq!(lock(&ledger.0).used, 100);
    drop(waiter);
    assert_eq!(lock(&ledger.0).used, 0);
}
