//! No bad body reaches a client as a success, whatever the framing on either side.

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::encodings::gzip;
use crate::harness::{Answer, Framing, Gate, Origin, Reply, Request, pdf, sha256};

const SIZE: usize = 600_000;

pub fn digest_field(bytes: impl AsRef<[u8]>) -> String {
    format!("sha-256=:{}:", BASE64_STANDARD.encode(Sha256::digest(bytes)))
}

/// Fetches `reply` under each of `framings`, as every kind of client, both held and streamed.
async fn assert_never_succeeds(
    reply: Reply,
    framings: &[Framing],
    declare: impl Fn(Request) -> Request,
    code: &str,
) {
    for (&framing, hold_for) in framings.iter().flat_map(|f| [(f, "0s"), (f, "1h")]) {
        let origin = Origin::serving(reply.clone().framed(framing));
        let policy = format!("[policy]\nmax_size = {SIZE}\nhold_for = '{hold_for}'");
        let gate = Gate::start(&[&origin], &policy).await;
        let request = declare(Request::get(origin.url("/file")));
        let closing = request.clone().header("Connection", "close");
        for request in [request.clone(), closing, request.http_1_0()] {
            let case = format!("{framing:?}, held for {hold_for}, {request:?}");
            let answer = attempt(&gate, &origin, request).await;
            assert!(!answer.as_ref().is_some_and(Answer::is_success), "{case}: {answer:?}");
            let line = gate.audit.nth(origin.requests.count() - 1).await;
            assert_eq!(line["code"], code, "{case}: {answer:?}");
        }
    }
}

/// `None` if the reset overtook the head, which is an error to any client too.
async fn attempt(gate: &Gate, origin: &Origin, request: Request) -> Option<Answer> {
    let mut connection = gate.connect_tls(&origin.url("/")).await;
    connection.write_request(&request).await.unwrap();
    let answer = connection.read_head("GET").await.ok()?;
    Some(connection.finish(answer).await)
}

fn as_it_is(request: Request) -> Request {
    request
}

#[tokio::test]
async fn a_body_of_exactly_the_limit_succeeds() {
    for framing in Framing::ALL {
        let origin = Origin::serving(Reply::ok(pdf(SIZE)).framed(framing));
        let policy = format!("[policy]\nmax_size = {SIZE}\nhold_for = '0s'");
        Gate::start(&[&origin], &policy).await.get(origin.url("/")).await.assert_ok(pdf(SIZE));
    }
}

#[tokio::test]
async fn a_body_one_byte_too_large_never_succeeds() {
    assert_never_succeeds(Reply::ok(pdf(SIZE + 1)), &Framing::ALL, as_it_is, "too_large").await;
}

#[tokio::test]
async fn a_body_that_is_too_large_once_decoded_never_succeeds() {
    let bomb = Reply::ok(gzip(&pdf(SIZE + 1))).header("Content-Encoding", "gzip");
    assert_never_succeeds(bomb, &Framing::ALL, as_it_is, "too_large").await;
}

#[tokio::test]
async fn a_body_that_is_cut_short_never_succeeds() {
    for offset in [0, 100, SIZE - 1] {
        let cut = Reply::ok(pdf(SIZE)).cut_at(offset);
        assert_never_succeeds(cut, &Framing::ALL, as_it_is, "upstream_protocol").await;
    }
}

#[tokio::test]
async fn a_chunked_body_with_no_last_chunk_never_succeeds() {
    let cut = Reply::ok(pdf(SIZE)).cut_at(SIZE);
    assert_never_succeeds(cut, &[Framing::Chunked], as_it_is, "upstream_protocol").await;
}

#[tokio::test]
async fn a_body_that_ends_cleanly_before_its_declared_size_never_succeeds() {
    let declare = |request: Request| request.header("Fetchgate-Size", SIZE);
    assert_never_succeeds(Reply::ok(pdf(SIZE - 1)), &Framing::ALL, declare, "size_mismatch").await;
}

#[tokio::test]
async fn a_body_that_runs_past_its_declared_size_never_succeeds() {
    let declare = |request: Request| request.header("Fetchgate-Size", SIZE - 1);
    assert_never_succeeds(Reply::ok(pdf(SIZE)), &Framing::ALL, declare, "size_mismatch").await;
}

#[tokio::test]
async fn a_badly_compressed_body_never_succeeds() {
    let good = gzip(&pdf(SIZE));
    let truncated = good[..good.len() - 1].to_vec();
    let mut wrong_checksum = good.clone();
    wrong_checksum[good.len() - 5] ^= 1;
    for body in [truncated, wrong_checksum, [&good, &b"junk"[..]].concat(), pdf(SIZE)] {
        let reply = Reply::ok(body).header("Content-Encoding", "gzip");
        assert_never_succeeds(reply, &Framing::ALL, as_it_is, "upstream_protocol").await;
    }
}

#[tokio::test]
async fn a_body_with_another_digest_than_the_callers_never_succeeds() {
    let declare = |request: Request| request.header("Fetchgate-Sha256", sha256("another file"));
    assert_never_succeeds(Reply::ok(pdf(SIZE)), &Framing::ALL, declare, "digest_mismatch").await;
}

#[tokio::test]
async fn a_body_with_another_digest_than_its_origins_never_succeeds() {
    for header in ["Repr-Digest", "Content-Digest"] {
        let reply = Reply::ok(pdf(SIZE)).header(header, digest_field("another file"));
        assert_never_succeeds(reply, &Framing::ALL, as_it_is, "digest_mismatch").await;
    }
}

#[tokio::test]
async fn an_abrupt_close_is_forgiven_where_a_digest_or_size_proves_the_body_whole() {
    let origin = Origin::serving(Reply::ok(pdf(SIZE)).framed(Framing::Close).cut_at(SIZE));
    let gate = Gate::start(&[&origin], "").await;
    let request = Request::get(origin.url("/"));
    gate.send(request.clone().header("Fetchgate-Size", SIZE)).await.assert_ok(pdf(SIZE));
    gate.send(request.header("Fetchgate-Sha256", sha256(pdf(SIZE)))).await.assert_ok(pdf(SIZE));
}

#[tokio::test]
async fn a_length_over_the_limit_is_refused_before_any_of_the_body_comes() {
    let origin = Origin::serving(Reply::raw("HTTP/1.1 200 OK\r\nContent-Length: 52428801\r\n\r\n"));
    let gate = Gate::start(&[&origin], "").await;
    gate.get(origin.url("/")).await.assert_refused(403, "too_large");
    origin.closed.nth(0).await;
}
