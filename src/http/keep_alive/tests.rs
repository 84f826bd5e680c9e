use std::convert::Infallible;

use http::{Request, Response};
use hyper::service::service_fn;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex};
use tokio::time::timeout;

use super::*;

impl Io for BufReader<DuplexStream> {}

type Connection<V> = KeepAlive<BufReader<DuplexStream>, V>;

/// It answers `/SIZE/SECONDS` with so many `x`, after so long.
fn connection() -> (DuplexStream, Connection<impl Service>) {
    let ((client, server), activity) = (duplex(1024), Arc::<Activity>::default());
    let watched = activity.clone();
    let service = service_fn(move |request: Request<Incoming>| {
        let busy = activity.begin();
        async move {
            let (size, seconds) = request.uri().path()[1..].split_once('/').unwrap();
            sleep(Duration::from_secs(seconds.parse().unwrap())).await;
            drop(busy);
            let body = Body::Bytes(Some("x".repeat(size.parse().unwrap()).into()));
            Ok::<_, Infallible>(Response::new(body))
        }
    });
    (client, KeepAlive::new(BufReader::new(server), service, watched))
}

/// Serves for a second after the client has sent `bytes`, and says whether that left it idle.
async fn is_idle_after(
    bytes: &str,
    client: &mut DuplexStream,
    connection: &mut Connection<impl Service>,
) -> bool {
    client.write_all(bytes.as_bytes()).await.unwrap();
    timeout(Duration::from_secs(1), &mut *connection).await.unwrap_err();
    matches!(connection.state, State::Idle(..))
}

/// Asks for a last, empty answer, and counts the answers and the bytes of their bodies.
async fn finish(mut client: DuplexStream, connection: Connection<impl Service>) -> (usize, usize) {
    client.write_all(b"GET /0/0 HTTP/1.1\r\nConnection: close\r\n\r\n").await.unwrap();
    let mut text = String::new();
    let (served, read) = tokio::join!(connection, client.read_to_string(&mut text));
    served.unwrap();
    read.unwrap();
    (text.matches("200 OK").count() - 1, text.matches('x').count())
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_has_no_buffers_and_still_serves_each_later_request() {
    let (mut client, mut connection) = connection();
    for _ in 0..3 {
        assert!(is_idle_after("GET /5/0 HTTP/1.1\r\n\r\n", &mut client, &mut connection).await);
    }
    assert_eq!(finish(client, connection).await, (3, 15));
}

#[tokio::test(start_paused = true)]
async fn the_start_of_a_pipelined_request_outlasts_the_buffers() {
    let (mut client, mut connection) = connection();
    for piece in ["GET /5/0 HTTP/1.1\r\n\r\nGET /1", "00/0 HT", "TP/1.1\r\n\r\n"] {
        assert!(is_idle_after(piece, &mut client, &mut connection).await);
    }
    assert_eq!(finish(client, connection).await, (2, 105));
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_is_slow_to_come_or_to_be_read_is_not_lost() {
    for (path, size) in [("/5/60", 5), ("/5000/0", 5000)] {
        let (mut client, mut connection) = connection();
        let request = format!("GET {path} HTTP/1.1\r\n\r\n");
        assert!(!is_idle_after(&request, &mut client, &mut connection).await);
        assert_eq!(finish(client, connection).await, (1, size));
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_ends_with_a_drain_or_when_its_client_leaves() {
    for is_drain in [true, false] {
        let (mut client, mut connection) = connection();
        assert!(is_idle_after("GET /5/0 HTTP/1.1\r\n\r\n", &mut client, &mut connection).await);
        match is_drain {
            true => Pin::new(&mut connection).graceful_shutdown(),
            false => client.shutdown().await.unwrap(),
        }
        timeout(Duration::from_secs(1), connection).await.unwrap().unwrap();
    }
}
