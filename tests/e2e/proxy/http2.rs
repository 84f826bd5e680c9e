//! What only HTTP/2 has: many requests on one connection, on either side.

use http::Version;

use crate::harness::{Client, Framing, Gate, Latch, Origin, Reply, Request, Service, pdf};

/// For a download, the origin is first offered HTTP/1.1 alone.
const DECLINED_AND_ACCEPTED: usize = 2;

#[tokio::test]
async fn downloads_and_refusals_share_one_client_connection() {
    let origin = Origin::answering(|seen| Reply::ok(pdf(seen.target[1..].parse().unwrap())));
    let gate = Gate::start(&[&origin], "policy.max_size = 900000").await;
    let mut client = Client::open(&gate, &origin.url("/"), Version::HTTP_2).await;
    let [large, too_large, small] =
        ["/900000", "/900001", "/100"].map(|path| client.get(&origin.url(path)));
    assert_eq!(too_large.await.headers()["fetchgate-error"], "too_large");
    assert_eq!(small.await.body_mut().rest().await.unwrap().0, pdf(100));
    assert!(large.await.body_mut().rest().await.unwrap().0 == pdf(900_000));
}

#[tokio::test]
async fn a_download_that_fails_midway_resets_its_own_stream_only() {
    let latch = Latch::default();
    let cut = Reply::ok(pdf(600_000)).framed(Framing::Chunked).wait_at(400_000, &latch);
    let origin = Origin::answering(move |seen| match &*seen.target {
        "/cut" => cut.clone().cut_at(500_000),
        _ => Reply::ok("fine"),
    });
    let gate = Gate::start(&[&origin], "policy.hold_for = '0s'").await;
    let mut client = Client::open(&gate, &origin.url("/"), Version::HTTP_2).await;
    let mut response = client.get(&origin.url("/cut")).await;
    latch.open();
    assert!(response.body_mut().rest().await.is_err());
    client.get(&origin.url("/next")).await.body_mut().expect("fine").await;
}

#[tokio::test]
async fn an_origin_that_offers_both_versions_gets_downloads_in_http1_and_calls_in_http2() {
    let (file, events) = ("*/*", "text/event-stream");
    for (action, method, accept, version) in [
        ("fetch", "GET", file, Version::HTTP_11),
        ("browse", "GET", events, Version::HTTP_11),
        ("api", "GET", file, Version::HTTP_11),
        ("api", "GET", events, Version::HTTP_2),
        ("api", "DELETE", file, Version::HTTP_2),
    ] {
        let service = Service::on(Origin::tls().alpn(&["h2", "http/1.1"]), version);
        let gate = Gate::start(&[&service], &format!("policy.action = '{action}'")).await;
        let request = Request::new(method, service.url("/")).header("Accept", accept);
        let serve = async { service.call().await.answer(&[]).send(pdf(5000)).await };
        tokio::join!(gate.send(request), serve).0.assert_ok(pdf(5000));
        assert_eq!(service.connections.count(), 1);
    }
}

#[tokio::test]
async fn downloads_share_one_connection_to_an_origin_that_takes_only_http2() {
    let service = Service::start(Version::HTTP_2);
    let gate = Gate::start(&[&service], "").await;
    let serve = async || service.call().await.answer(&[]).send(pdf(5000)).await;
    let mut waiting = gate.connect_tls(&service.url("/")).await;
    waiting.write_request(&Request::get(service.url("/slow"))).await.unwrap();
    let slow = service.call().await;
    assert_eq!(slow.request.uri().to_string(), service.url("/slow"));
    for _ in 0..3 {
        tokio::join!(gate.get(service.url("/a")), serve()).0.assert_ok(pdf(5000));
    }
    assert_eq!(service.connections.count(), DECLINED_AND_ACCEPTED);
}

#[tokio::test]
async fn more_streams_than_one_origin_connection_takes_do_not_queue() {
    let service = Service::start(Version::HTTP_2);
    let gate = Gate::start(&[&service], "policy.action = 'api'").await;
    let mut client = Client::open(&gate, &service.url("/"), Version::HTTP_2).await;
    let mut open = Vec::new();
    for _ in 0..100 {
        let pending = client.get(&service.url("/events"));
        open.push((service.call().await.answer(&[]), pending.await));
    }
    assert_eq!(service.connections.count(), 2 * DECLINED_AND_ACCEPTED);
}

#[tokio::test]
async fn grpc_without_tls_is_http2_on_both_sides() {
    let service = Service::on(Origin::plain(), Version::HTTP_2);
    let gate = Gate::start(&[&service], "policy.action = 'api'").await;
    let mut client = Client::open(&gate, &service.url("/"), Version::HTTP_2).await;
    let (_upload, pending) =
        client.post(&service.url("/Agent/Send"), &[("content-type", "application/grpc")]);
    service.call().await.answer(&[]).end_with_trailer("grpc-status", "5").await;
    assert_eq!(pending.await.body_mut().rest().await.unwrap().1["grpc-status"], "5");
}

#[tokio::test]
async fn split_cookies_are_joined_for_an_http1_origin() {
    let origin = Origin::serving(Reply::ok(""));
    let gate = Gate::start(&[&origin], "policy.action = 'api'").await;
    let mut client = Client::open(&gate, &origin.url("/"), Version::HTTP_2).await;
    let (upload, _pending) = client.post(&origin.url("/"), &[("cookie", "a=1"), ("cookie", "b=2")]);
    drop(upload);
    assert_eq!(origin.requests.nth(0).await.header("cookie"), Some("a=1; b=2"));
}

#[tokio::test]
async fn a_refused_head_has_no_body() {
    let origin = Origin::serving(Reply::status(404));
    let gate = Gate::start(&[&origin], "").await;
    let mut client = Client::open(&gate, &origin.url("/"), Version::HTTP_2).await;
    let mut response = client.ask("HEAD", &origin.url("/")).await;
    assert_eq!(response.headers()["fetchgate-error"], "upstream_status");
    assert_eq!(response.body_mut().rest().await.unwrap().0, b"");
}

#[tokio::test]
async fn an_origin_connection_that_fell_silent_is_not_used_again() {
    let service = Service::start(Version::HTTP_2);
    let gate = Gate::start(&[&service], "policy.read_timeout = '300ms'").await;
    for _ in 0..2 {
        let (answer, _unanswered) = tokio::join!(gate.get(service.url("/")), service.call());
        answer.assert_refused(504, "timeout");
    }
    assert_eq!(service.connections.count(), 2 * DECLINED_AND_ACCEPTED);
}
