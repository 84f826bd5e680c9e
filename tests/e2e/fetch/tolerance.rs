//! Origins and name servers that are odd, but that curl copes with.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use super::encodings::gzip;
use crate::harness::{
    ALLOWED, Ca, Dns, FORBIDDEN, Gate, Origin, Record, Reply, Request, Setup, pdf,
};

#[tokio::test]
async fn a_folded_spaced_or_invalid_header_and_very_many_are_taken() {
    let many: String = (0..300).map(|number| format!("X-{number}: 1\r\n")).collect();
    let head = format!("X-Long: one\r\n two\r\nCache Note: warm\r\nX-Node : 7\r\n{many}");
    let origin = Origin::serving(Reply::raw(format!(
        "HTTP/1.1 200 OK\r\n{head}Content-Length: 2\r\n\r\nok"
    )));
    for action in ["fetch", "browse", "api"] {
        let answer = Gate::start(&[&origin], &format!("policy.action = '{action}'"))
            .await
            .get(origin.url("/"))
            .await;
        let seen = ["x-long", "x-node", "x-299"].map(|name| answer.assert_ok("ok").header(name));
        assert_eq!(seen, [Some("one two"), Some("7"), Some("1")]);
    }
}

#[tokio::test]
async fn get_says_that_it_accepts_anything() {
    let origin = Origin::answering(|seen| Reply::ok(seen.header("accept").unwrap().to_owned()));
    let fetched = Setup::new(&[&origin], "").await.run(&["get", &origin.url("/")]).await;
    assert_eq!(fetched.assert_exit(0).text(), "*/*");
}

#[tokio::test]
async fn zeros_after_gzip_are_padding_and_anything_else_is_an_error() {
    for (tail, is_padding) in
        [(vec![0; 10_000], true), (vec![0, 0, 1], false), (b"junk".into(), false)]
    {
        let body = [gzip(b"hel"), gzip(b"lo"), tail].concat();
        let origin = Origin::serving(Reply::ok(body).header("Content-Encoding", "gzip"));
        let answer = Gate::start(&[&origin], "").await.get(origin.url("/")).await;
        _ = if is_padding {
            answer.assert_ok("hello")
        } else {
            answer.assert_refused(502, "upstream_protocol")
        };
    }
}

#[tokio::test]
async fn a_type_or_a_size_chooses_between_an_archive_and_its_contents() {
    let (contents, archive) = (pdf(100_000), gzip(&pdf(100_000)));
    let origin = Origin::answering(|seen| {
        let once = gzip(&pdf(100_000));
        Reply::ok(if seen.target == "/twice" { gzip(&once) } else { once })
            .header("Content-Encoding", "gzip")
    });
    let gate = Gate::start(&[&origin], "").await;
    for (path, media_type, has_size, file) in [
        ("/", Some("application/gzip"), true, &archive),
        ("/", Some("application/gzip"), false, &archive),
        ("/", None, true, &archive),
        ("/", None, true, &contents),
        ("/", Some("application/pdf"), true, &contents),
        ("/twice", Some("application/gzip"), false, &archive),
    ] {
        let mut request = Request::get(origin.url(path));
        request = media_type
            .into_iter()
            .fold(request, |request, name| request.header("Fetchgate-Type", name));
        request = if has_size { request.header("Fetchgate-Size", file.len()) } else { request };
        gate.send(request).await.assert_ok(file);
    }
}

#[tokio::test]
async fn a_self_signed_certificate_is_trusted_once_it_is_listed_and_only_for_its_name() {
    let own = Ca::new("files.test");
    let origin =
        Origin::tls().signed_by(own.clone()).certified_as(Ca::ITSELF).serving(Reply::ok("hello"));
    let gate = Gate::start(&[&origin], "").await;
    let unlisted = gate.get(origin.url("/")).await;
    assert!(unlisted.assert_refused(502, "tls_error").hint().contains("extra_roots"));

    gate.sandbox.write("own.pem", own.pem());
    gate.reload("tls.extra_roots = ['own.pem']").await;
    gate.get(origin.url("/")).await.assert_ok("hello");
    let misnamed = gate.get(origin.url_as("other.test", "/")).await;
    assert!(misnamed.assert_refused(502, "tls_error").hint().contains("host name"));
}

#[tokio::test]
async fn a_late_answer_for_the_family_that_works_is_waited_for_and_vetted() {
    let origin = Origin::serving(Reply::ok("hello"));
    let inside = Origin::tls().at(FORBIDDEN, origin.port()).serving(Reply::ok("inside"));
    let dead = IpAddr::V6(Ipv6Addr::LOCALHOST);
    for networks in ["['127.0.0.1/32', '::1/128']", "['127.0.0.1/32']"] {
        let gate = Gate::start(&[&origin], &format!("policy.allow_networks = {networks}")).await;
        let slow_v4 = |v4| Record::Slow {
            addresses: vec![dead, v4],
            v4: Duration::from_millis(300),
            v6: Duration::ZERO,
        };
        gate.dns.set("files.test", slow_v4(ALLOWED));
        gate.dns.set("inside.test", slow_v4(FORBIDDEN));
        for _ in 0..2 {
            gate.get(origin.url("/")).await.assert_ok("hello");
        }
        assert_eq!(gate.dns.lookups("files.test"), 1);
        assert!(!gate.get(origin.url_as("inside.test", "/")).await.is_success());
    }
    inside.assert_untouched();
}

#[tokio::test]
async fn the_second_name_server_is_asked_only_when_the_first_fails() {
    let (origin, first, second) =
        (Origin::serving(Reply::ok("hello")), Dns::start().await, Dns::start().await);
    let policy = format!(
        "dns.servers = ['{}', '{}']\npolicy.connect_timeout = '6s'",
        first.address, second.address
    );
    let (gate, slow) = (Gate::start(&[&origin], &policy).await, Duration::from_millis(100));
    first.set("files.test", Record::Slow { addresses: vec![ALLOWED], v4: slow, v6: slow });
    first.set("gone.test", Record::NoSuchName);
    gate.get(origin.url("/")).await.assert_ok("hello");
    gate.get(origin.url_as("gone.test", "/")).await.assert_refused(502, "dns_error");
    assert_eq!(second.queries(), 0);

    for (name, record) in [("broken.test", Record::ServerFailure), ("silent.test", Record::Silent)]
    {
        first.set(name, record);
        gate.get(origin.url_as(name, "/")).await.assert_ok("hello");
    }
}
