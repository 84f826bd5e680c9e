//! What an HTTP/2 origin says that it never processed is sent again, and nothing else is.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use h2::Reason;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};

use crate::harness::{Gate, Latch, Origin, Request, Stream, pdf};

/// `first` serves that many connections. The later ones echo.
fn origin_that<F>(failures: usize, first: impl Fn(Stream) -> F + Send + Sync + 'static) -> Origin
where
    F: Future<Output = ()> + Send + 'static,
{
    let count = Arc::new(AtomicUsize::new(0));
    Origin::tls().alpn(&["h2"]).handling(move |stream| -> futures_util::future::BoxFuture<_> {
        match count.fetch_add(1, Ordering::Relaxed) < failures {
            true => Box::pin(first(stream)),
            false => Box::pin(serve(stream, 100, None)),
        }
    })
}

/// Reads each body to its end, and then echoes it or resets the stream. `/wait` gets no end.
async fn serve(stream: Stream, max_streams: u32, reset: Option<Reason>) {
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(max_streams)
        .handshake::<_, Bytes>(stream);
    let mut connection = handshake.await.unwrap();
    while let Some(Ok((mut request, mut respond))) = connection.accept().await {
        tokio::spawn(async move {
            let mut body = Vec::new();
            while let Some(Ok(block)) = request.body_mut().data().await {
                request.body_mut().flow_control().release_capacity(block.len()).unwrap();
                body.extend(block);
            }
            if let Some(reason) = reset {
                return respond.send_reset(reason);
            }
            let mut answer = respond.send_response(http::Response::new(()), false).unwrap();
            if request.uri().path() == "/wait" {
                Latch::default().opened().await;
            }
            answer.send_data(body.into(), true).unwrap();
        });
    }
}

/// Sends GOAWAY once the body has begun, naming the last stream that it processed.
async fn go_away(mut stream: Stream, last_stream: u8) {
    stream.write_all(&[0, 0, 0, 4, 0, 0, 0, 0, 0]).await.unwrap();
    stream.flush().await.unwrap();
    stream.read_exact(&mut [0; 1000]).await.unwrap();
    stream.write_all(&[0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, last_stream, 0, 0, 0, 0]).await.unwrap();
    stream.shutdown().await.unwrap();
    _ = stream.read_to_end(&mut Vec::new()).await;
}

const API: &str = "policy.action = 'api'";

#[tokio::test]
async fn a_post_that_was_refused_or_came_after_goaway_is_sent_again_whole() {
    for origin in [
        origin_that(2, |stream| serve(stream, 100, Some(Reason::REFUSED_STREAM))),
        origin_that(1, |stream| go_away(stream, 0)),
    ] {
        let gate = Gate::start(&[&origin], API).await;
        gate.send(Request::post(origin.url("/"), pdf(300_000))).await.assert_ok(pdf(300_000));
    }
}

#[tokio::test]
async fn a_request_that_is_taken_only_over_http1_is_sent_again_that_way() {
    let origin = Origin::tls().alpn(&["h2", "http/1.1"]).handling(async |mut stream| {
        if stream.fill_buf().await.unwrap().starts_with(b"PRI") {
            return serve(stream, 100, Some(Reason::HTTP_1_1_REQUIRED)).await;
        }
        let echo = service_fn(async |request: http::Request<Incoming>| {
            let body = request.into_body().collect().await?.to_bytes();
            hyper::Result::Ok(http::Response::new(Full::new(body)))
        });
        _ = http1::Builder::new().serve_connection(TokioIo::new(stream), echo).await;
    });
    let gate = Gate::start(&[&origin], API).await;
    gate.send(Request::post(origin.url("/"), pdf(300_000))).await.assert_ok(pdf(300_000));
    gate.send(Request::new("OPTIONS", origin.url("/"))).await.assert_ok("");
    assert_eq!(origin.connections.count(), 2);
}

#[tokio::test]
async fn a_post_that_may_have_been_processed_is_never_sent_again() {
    for origin in [
        origin_that(1, |stream| serve(stream, 100, Some(Reason::INTERNAL_ERROR))),
        origin_that(1, |stream| go_away(stream, 1)),
    ] {
        let gate = Gate::start(&[&origin], API).await;
        let answer = gate.send(Request::post(origin.url("/"), pdf(2000))).await;
        assert!(!answer.assert_refused(502, "upstream_protocol").is_retryable());
        assert_eq!(origin.connections.count(), 1);
    }
}

#[tokio::test]
async fn a_post_that_cannot_be_sent_again_here_is_retryable() {
    for (size, connections) in [(10, 3), (5 << 20, 1)] {
        let origin = origin_that(9, |stream| serve(stream, 100, Some(Reason::REFUSED_STREAM)));
        let answer = Gate::start(&[&origin], API)
            .await
            .send(Request::post(origin.url("/"), pdf(size)))
            .await;
        assert!(answer.assert_refused(502, "upstream_protocol").is_retryable());
        assert_eq!(origin.connections.count(), connections);
    }
}

#[tokio::test]
async fn a_request_beyond_the_origins_limit_on_streams_gets_a_connection_of_its_own() {
    let origin = origin_that(9, |stream| serve(stream, 2, None));
    let (gate, mut open) = (Gate::start(&[&origin], API).await, Vec::new());
    for _ in 0..5 {
        let mut connection = gate.connect_tls(&origin.url("/")).await;
        assert_eq!(connection.begin(Request::post(origin.url("/wait"), "")).await.status, 200);
        open.push(connection);
    }
    assert_eq!(origin.connections.count(), 3);
}
