//! SIGTERM: what is in flight finishes, within a deadline.

use http::Version;
use nix::sys::signal::Signal;

use crate::harness::{ADMIN, Client, Framing, Gate, Latch, Origin, Reply, Request, pdf, until};

/// Longer than any test waits, so that an exit shows that the drain ended by itself.
const PATIENT: &str = "limits.drain = '1h'\n";

#[tokio::test]
async fn a_drain_finishes_downloads_in_flight_and_takes_no_new_ones() {
    let (latch, file) = (Latch::default(), pdf(2_000_000));
    let origin = Origin::serving(Reply::ok(file.clone()).wait_at(400_000, &latch));
    let (mut gate, url) =
        (Gate::start(&[&origin], &format!("{ADMIN}{PATIENT}")).await, origin.url("/"));
    let mut idle = gate.connect_tls(&url).await;
    let mut connection = gate.connect_tls(&url).await;
    let answer = connection.begin(Request::get(&url)).await;
    let mut in_http2 = Client::open(&gate, &url, Version::HTTP_2).await.get(&url).await;
    gate.admin("/readyz").await.assert_status(200);

    gate.signal(Signal::SIGTERM);
    gate.says("draining").await;
    gate.admin("/readyz").await.assert_refused(503, "overloaded");
    gate.admin("/healthz").await.assert_status(200);
    assert_eq!(idle.until_closed().await, b"");
    // Binding, unlike connecting, cannot disturb another test that is given the port next.
    until("the port to close", async || tokio::net::TcpListener::bind(gate.address).await.is_ok())
        .await;

    latch.open();
    connection.finish(answer).await.assert_ok(&file);
    assert!(in_http2.body_mut().rest().await.unwrap().0 == file);
    assert!(gate.exited().await.success());
    let outcomes: Vec<_> = gate.audit.all().iter().map(|line| line["outcome"].clone()).collect();
    assert_eq!(outcomes, ["allowed", "allowed"]);
}

#[tokio::test]
async fn at_the_deadline_what_is_left_is_broken_off_and_logged() {
    let stalled = Reply::ok(pdf(600_000)).framed(Framing::Chunked);
    let origin = Origin::serving(stalled.wait_at(400_000, &Latch::default()));
    let mut gate = Gate::start(&[&origin], "limits.drain = '200ms'\npolicy.hold_for = '0s'").await;
    let mut connection = gate.connect_tls(&origin.url("/")).await;
    let answer = connection.begin(Request::get(origin.url("/"))).await;
    assert!(gate.stop(Signal::SIGTERM).await.success());
    connection.finish(answer).await.assert_broken_off();
    gate.says("the drain ran out of time").await;
    assert_eq!(gate.audit.nth(0).await["outcome"], "cancelled");
}

#[tokio::test]
async fn a_tunnel_works_through_the_drain_until_a_second_signal() {
    let origin = Origin::tls().echoing();
    let mut gate = Gate::start(&[&origin], &format!("{PATIENT}policy.action = 'tunnel'")).await;
    let mut tunnel = gate.tunnel(&origin.url("/")).await;
    gate.signal(Signal::SIGTERM);
    gate.says("draining").await;
    tunnel.assert_echoes("still here").await;
    assert!(gate.stop(Signal::SIGINT).await.success());
    assert_eq!(gate.audit.nth(0).await["action"], "tunnel");
}
