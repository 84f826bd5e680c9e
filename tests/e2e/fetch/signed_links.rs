//! Signed URLs: sent untouched, kept out of logs, and explained when they have expired.

use nix::sys::signal::Signal;

use crate::harness::{Gate, Origin, Reply, Request, sha256};

/// Each would be changed by a general URL library.
const AWKWARD: [&str; 6] = [
    "/b/a%2Fb%20c+d.pdf?X-Amz-Credential=AK%2F2026%2Fs3&X-Amz-Signature=0a1b",
    "/b/./x/../y//z.pdf?sig=a%2bb%2B%3d==",
    "/b/%2e%2E/%7Euser/~user?disposition=attachment;filename*=UTF-8''a(1).pdf",
    "/b/[1]|^{a}\\;v=1?a[]=1&&b&c={d}|^`\\?/",
    "/100%/%zz?%",
    "/empty?",
];

#[tokio::test]
async fn path_and_query_reach_the_origin_byte_for_byte_by_every_way_in() {
    let origin = Origin::answering(|seen| match seen.header("x-go-to") {
        Some(location) if seen.target == "/start" => Reply::redirect(location),
        _ => Reply::ok(seen.target.clone()),
    });
    let gate = Gate::start(&[&origin], "policy.max_redirects = 1").await;
    for target in AWKWARD {
        let url = origin.url(target);
        gate.get(&url).await.assert_ok(target);
        gate.connection().await.send(Request::get(&url)).await.assert_ok(target);
        assert_eq!(gate.run(&["get", &url]).await.assert_exit(0).text(), target);
        for location in [&url, target] {
            let request = Request::get(origin.url("/start")).header("X-Go-To", location);
            gate.send(request).await.assert_ok(target);
        }
    }
}

#[tokio::test]
async fn a_query_appears_in_no_log_and_no_error() {
    let origin = Origin::answering(|seen| match seen.target.split('?').next().unwrap() {
        "/echo" => Reply::status(403).body(format!("bad signature in {}", seen.target)),
        "/expired" => Reply::status(403).body(format!("Request has expired: {}", seen.target)),
        "/away" => Reply::redirect("https://cdn.test/blob?sig=TOPSECRET"),
        "/nowhere" => Reply::redirect("https://a b/?sig=TOPSECRET"),
        "/garbage" => Reply::raw(format!("{}\r\n\r\n", seen.target)),
        "/cut" => Reply::ok("hello").cut_at(2),
        _ => Reply::ok("hello"),
    });
    let paths = ["/ok", "/echo", "/expired", "/away", "/nowhere", "/garbage", "/cut"];
    let others = ["http://files.test/", "https://files.test:1/", "https://missing.invalid/"];
    for format in ["json", "text"] {
        let mut gate = Gate::start(&[&origin], &format!("log.format = '{format}'")).await;
        let mut output = String::new();
        for url in paths.map(|path| origin.url(path)).into_iter().chain(others.map(String::from)) {
            let url = format!("{url}?sig=TOPSECRET");
            let wrong = Request::get(&url).header("Fetchgate-Sha256", sha256(""));
            for answer in [gate.get(&url).await, gate.send(wrong).await] {
                output += &format!("{:?}{}", answer.head, answer.text());
            }
            for outcome in [gate.run(&["get", &url]).await, gate.run(&["explain", &url]).await] {
                output += &(outcome.text() + &outcome.stderr);
            }
        }
        gate.stop(Signal::SIGTERM).await;
        assert_eq!(gate.audit.count(), 2 * (paths.len() + others.len()));
        output += &gate.logs();
        assert!(!output.contains("TOPSECRET"), "{output}");
    }
}

#[tokio::test]
async fn a_failure_after_the_urls_own_expiry_is_link_expired() {
    let origin = Origin::serving(Reply::status(403));
    let gate = Gate::start(&[&origin], "").await;
    let answer = gate.get(origin.url("/a?X-Amz-Date=20200101T000000Z&X-Amz-Expires=60")).await;
    assert!(answer.assert_refused(410, "link_expired").message().contains("2020-01-01T00:01:00Z"));
    assert!(!answer.is_retryable());
}

#[tokio::test]
async fn an_origin_that_says_so_is_believed_whatever_the_url_says() {
    for reply in [Reply::status(400).body("<Code>ExpiredToken</Code>"), Reply::status(618)] {
        let origin = Origin::serving(reply);
        let gate = Gate::start(&[&origin], "").await;
        gate.get(origin.url("/a?se=2999-01-01")).await.assert_refused(410, "link_expired");
    }
}

#[tokio::test]
async fn a_link_that_looks_expired_but_works_is_delivered() {
    let origin = Origin::serving(Reply::ok("hello"));
    let gate = Gate::start(&[&origin], "").await;
    gate.get(origin.url("/a?Expires=1500000000&Signature=x")).await.assert_ok("hello");
}
