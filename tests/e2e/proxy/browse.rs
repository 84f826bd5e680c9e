//! The `browse` action and its flag.

use std::sync::{Arc, Mutex};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::fetch::encodings::gzip;
use crate::harness::{
    Answer, FORBIDDEN, Framing, Gate, Latch, Origin, Reply, Request, Setup, pdf, sha256,
};

const BROWSE: &str = "policy.action = 'browse'\n";

async fn with_flag(origin: &Origin, toml: &str) -> Gate {
    Setup::new(&[origin], toml).await.flags(&["--browse"]).start().await
}

type Headers = Vec<(String, String)>;

/// The last few of each list belong to one hop, or speak for fetchgate.
const ASKED: [&str; 16] = [
    "accept",
    "accept-encoding",
    "authorization",
    "cookie",
    "if-match",
    "if-none-match",
    "if-range",
    "range",
    "referer",
    "user-agent",
    "x-amz-content-sha256",
    "x-any",
    "keep-alive",
    "proxy-connection",
    "te",
    "fetchgate-api",
];
const ANSWERED: [&str; 18] = [
    "accept-ranges",
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-md5",
    "content-type",
    "etag",
    "location",
    "repr-digest",
    "set-cookie",
    "vary",
    "www-authenticate",
    "x-any",
    "x-linked-etag",
    "alt-svc",
    "keep-alive",
    "proxy-status",
    "fetchgate-error",
];

/// The headers to send, and those of them that are end to end.
fn any_headers(random: &mut StdRng, names: &[&str]) -> (Headers, Headers) {
    let values = [
        "gzip",
        "text/html",
        "bytes=0-1",
        "/next?a=%2f",
        "a=b; Path=/",
        "\"v1\"",
        "a,  b",
        "caf\u{e9}",
        "",
    ];
    let mut all: Headers = (0..random.random_range(0..12))
        .map(|_| {
            (names.choose(random).unwrap().to_string(), values.choose(random).unwrap().to_string())
        })
        .collect();
    // HTTP/1 allows a request only one line of cookies.
    let mut has_cookie = false;
    all.retain(|(name, _)| name != "cookie" || !std::mem::replace(&mut has_cookie, true));
    let end_to_end = all.iter().filter(|(name, _)| names[..names.len() - 4].contains(&&**name));
    (all.clone(), comparable(end_to_end, &[]))
}

/// Only the order of lines with the same name has a meaning.
fn comparable<'a>(
    headers: impl IntoIterator<Item = &'a (String, String)>,
    ours: &[&str],
) -> Headers {
    let mut kept: Headers =
        headers.into_iter().filter(|(name, _)| !ours.contains(&&**name)).cloned().collect();
    kept.sort_by(|a, b| a.0.cmp(&b.0));
    kept
}

fn any_bytes(random: &mut StdRng) -> Vec<u8> {
    let size = *[0, 1, 100, 5000, 150_000].choose(random).unwrap();
    match random.random_range(0..3) {
        0 => gzip(&pdf(size)),
        1 => b"<!DOCTYPE html>".repeat(size / 15),
        _ => (0..size).map(|_| random.random()).collect(),
    }
}

#[tokio::test]
async fn what_passes_is_what_was_sent_but_for_hop_by_hop_headers_and_our_own() {
    let next = Arc::new(Mutex::new(Reply::ok("")));
    let scripted = next.clone();
    let origin = Origin::answering(move |_| scripted.lock().unwrap().clone());
    let (gate, mut random) = (Gate::start(&[&origin], BROWSE).await, StdRng::seed_from_u64(1));
    let mut connection = gate.connect_tls(&origin.url("/")).await;
    for round in 0..400 {
        let method = *["GET", "GET", "GET", "HEAD"].choose(&mut random).unwrap();
        let target = *["/", "/@scope%2fname", "/a/../b;c//d", "/q?x=%7e&&y", "/%E2%82%AC?"]
            .choose(&mut random)
            .unwrap();
        let (asked, asked_end_to_end) = any_headers(&mut random, &ASKED);
        let upload = if random.random_ratio(1, 5) { any_bytes(&mut random) } else { Vec::new() };
        let mut request = Request::new(method, origin.url(target));
        request = asked.iter().fold(request, |request, (name, value)| request.header(name, value));
        request = if upload.is_empty() { request } else { request.body(upload.clone()) };

        let status = *[200, 200, 201, 206, 300, 301, 302, 307, 401, 403, 404, 416, 429, 500]
            .choose(&mut random)
            .unwrap();
        let (mut answered, mut answered_end_to_end) = any_headers(&mut random, &ANSWERED);
        let mut body = any_bytes(&mut random);
        if status == 206 {
            body.push(0);
            answered
                .push(("content-range".to_owned(), format!("bytes 7-{}/999999", body.len() + 6)));
            answered_end_to_end =
                comparable(answered_end_to_end.iter().chain(answered.last()), &[]);
        }
        let reply = Reply::status(status)
            .body(body.clone())
            .framed(*Framing::ALL.choose(&mut random).unwrap());
        *next.lock().unwrap() =
            answered.iter().fold(reply, |reply, (name, value)| reply.header(name, value));

        let answer = connection.send(request).await;
        let seen = origin.requests.nth(round).await;
        assert_eq!((&*seen.method, &*seen.target), (method, target));
        assert!(seen.body == upload, "round {round}: another body was sent");
        assert_eq!(comparable(&seen.head.headers, &["host", "content-length"]), asked_end_to_end);
        let ours = ["date", "fetchgate-request-id", "content-length", "transfer-encoding"];
        assert_eq!(
            comparable(&answer.assert_status(status).head.headers, &ours),
            answered_end_to_end
        );
        assert!(answer.body == body || method == "HEAD", "round {round}: {answer:?}");
    }
}

#[tokio::test]
async fn the_audit_line_has_the_path_the_size_and_the_digest() {
    for framing in Framing::ALL {
        let origin = Origin::serving(Reply::ok(pdf(300_000)).framed(framing));
        let gate = Gate::start(&[&origin], BROWSE).await;
        let line = gate.audit_of(&gate.get(origin.url("/a.pdf?key=1")).await).await;
        let fields = ["action", "outcome", "url", "bytes", "sha256"].map(|name| &line[name]);
        assert_eq!(
            json!(fields),
            json!(["browse", "allowed", origin.url("/a.pdf"), 300_000, sha256(pdf(300_000))])
        );
    }
}

#[tokio::test]
async fn max_size_holds_whether_or_not_a_length_is_declared() {
    let policy = format!("{BROWSE}policy.max_size = 5000");
    let declared = Origin::serving(Reply::ok(pdf(5001)));
    Gate::start(&[&declared], &policy)
        .await
        .get(declared.url("/"))
        .await
        .assert_refused(403, "too_large");

    let latch = Latch::default();
    let origin =
        Origin::serving(Reply::ok(pdf(5001)).framed(Framing::Chunked).wait_at(5000, &latch));
    let gate = Gate::start(&[&origin], &policy).await;
    let mut connection = gate.connect_tls(&origin.url("/")).await;
    let answer = connection.begin(Request::get(origin.url("/"))).await;
    latch.open();
    let answer = connection.finish(answer).await;
    assert_eq!(gate.audit_of(answer.assert_broken_off()).await["code"], "too_large");
}

#[tokio::test]
async fn the_hop_that_a_client_follows_is_vetted_as_a_request_of_its_own() {
    let inside = Origin::tls().at(FORBIDDEN, 0).serving(Reply::ok("inside"));
    let origin = Origin::serving(Reply::redirect(&inside.url_as("127.0.0.2", "/")));
    let gate = Gate::start(&[&origin, &inside], BROWSE).await;
    let moved = gate.get(origin.url("/")).await;
    gate.get(moved.assert_status(302).header("location").unwrap())
        .await
        .assert_refused(403, "address_blocked");
    inside.assert_untouched();
}

#[tokio::test]
async fn it_acts_as_fetch_where_a_check_needs_the_file_and_for_a_peers_url() {
    let origin = Origin::serving(Reply::redirect("/next"));
    let gate = with_flag(&origin, "[[rule]]\nhosts = ['narrow.test']\ntypes = ['image/*']").await;
    gate.get(origin.url_as("narrow.test", "/")).await.assert_refused(403, "redirect_refused");
    gate.send(Request::get(origin.url("/")).header("Fetchgate-Size", 1))
        .await
        .assert_refused(403, "redirect_refused");
    gate.submit("/v1/fetch", json!({"url": origin.url("/")}))
        .await
        .assert_refused(403, "redirect_refused");
    gate.run(&["get", "--browse", &origin.url("/")])
        .await
        .assert_exit(3)
        .assert_says("redirect_refused");
}

#[tokio::test]
async fn the_flag_admits_reads_that_are_sent_as_post_and_no_write() {
    let origin = Origin::serving(Reply::ok("done"));
    let gate = with_flag(&origin, "").await;
    let send = async |method, path| -> Answer {
        gate.send(Request::new(method, origin.url(path)).body("{}")).await
    };
    for path in [
        "/a/b.git/git-upload-pack",
        "/-/npm/v1/security/audits/quick",
        "/repo/-/npm/v1/security/advisories/bulk",
    ] {
        send("POST", path).await.assert_ok("done");
    }
    for (method, path, code) in [
        ("POST", "/a/b.git/git-receive-pack", "method_not_allowed"),
        ("POST", "/a/git-upload-pack/git-receive-pack", "method_not_allowed"),
        ("POST", "/git-receive-pack;/git-upload-pack", "invalid_url"),
        ("POST", "/-/npm/v1/security/../../../../a.git/git-receive-pack", "invalid_url"),
        ("PUT", "/@scope%2fname", "method_not_allowed"),
        ("DELETE", "/a/b.git/git-upload-pack", "method_not_allowed"),
    ] {
        assert_eq!(send(method, path).await.code(), Some(code), "{method} {path}");
    }
    let websocket = Request::get(origin.url("/"))
        .header("Connection", "Upgrade")
        .header("Upgrade", "websocket");
    gate.send(websocket).await.assert_refused(403, "method_not_allowed");
    assert_eq!(origin.requests.count(), 3);
}

#[tokio::test]
async fn the_flag_is_an_error_where_the_file_denies_by_default() {
    let setup = Setup::new(&[], "policy.action = 'deny'").await;
    setup
        .run(&["run", "--browse", "--", "true"])
        .await
        .assert_exit(2)
        .assert_says("--browse would open every host");
}

#[tokio::test]
async fn under_fetch_a_get_with_a_body_is_refused_unless_the_body_turns_out_empty() {
    let origin = Origin::answering(|seen| Reply::ok(seen.body.clone()));
    let gate = Gate::start(&[&origin], "").await;
    let chunked = async |chunks: &str| {
        let head = format!(
            "GET / HTTP/1.1\r\nHost: files.test:{}\r\nTransfer-Encoding: chunked",
            origin.port()
        );
        gate.connect_tls(&origin.url("/"))
            .await
            .send_raw(format!("{head}\r\n\r\n{chunks}0\r\n\r\n"))
            .await
    };
    chunked("").await.assert_ok("");
    gate.send(Request::get(origin.url("/")).body("")).await.assert_ok("");
    chunked("1\r\nq\r\n").await.assert_refused(403, "method_not_allowed");
    let refused = gate.send(Request::get(origin.url("/")).body("query")).await;
    assert!(refused.assert_refused(403, "method_not_allowed").hint().contains("browse"));
    assert_eq!(origin.requests.count(), 2);

    gate.reload("policy.mode = 'report'").await;
    chunked("1\r\nq\r\n1\r\nr\r\n").await.assert_ok("qr");
}

#[tokio::test]
async fn an_origin_that_hangs_up_early_is_passed_on_as_a_close_and_not_as_a_reset() {
    for (policy, is_reset) in [(BROWSE, false), ("", true)] {
        let latch = Latch::default();
        let origin =
            Origin::plain().serving(Reply::ok(pdf(90_000)).wait_at(80_000, &latch).cut_at(80_001));
        let gate = Gate::start(&[&origin], policy).await;
        let mut connection = gate.connection().await;
        let answer = connection.begin(Request::get(origin.url("/"))).await;
        latch.open();
        let error = connection.finish(answer).await.broken.unwrap();
        assert_eq!(error.contains("reset"), is_reset, "{error}");
    }
}

#[tokio::test]
async fn a_transfer_coding_that_cannot_be_passed_on_is_refused_under_every_action() {
    let head = "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked";
    let origin = Origin::serving(Reply::raw(format!("{head}\r\n\r\n2\r\ngz\r\n0\r\n\r\n")));
    for action in ["browse", "api"] {
        let gate = Gate::start(&[&origin], &format!("policy.action = '{action}'")).await;
        gate.get(origin.url("/")).await.assert_refused(502, "upstream_protocol");
    }
}

#[tokio::test]
async fn the_flag_admits_no_post_where_its_answer_would_get_round_a_check() {
    let origin = Origin::serving(Reply::ok("#!/bin/sh"));
    let gate = with_flag(&origin, "policy.types = ['image/*']").await;
    gate.send(Request::post(origin.url("/git-upload-pack"), ""))
        .await
        .assert_refused(403, "method_not_allowed");
}
