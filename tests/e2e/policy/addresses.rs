//! A connection goes only where the policy allows: scheme, port, host and address.

use std::net::IpAddr;
use std::time::Duration;

use crate::harness::{ALLOWED, FORBIDDEN, Gate, Origin, Record, Reply, Request};

/// Two origins that differ only in their address.
fn twins() -> (Origin, Origin) {
    let outside = Origin::serving(Reply::ok("outside"));
    let inside = Origin::tls().at(FORBIDDEN, outside.port()).serving(Reply::ok("inside"));
    (outside, inside)
}

#[tokio::test]
async fn a_name_whose_answer_flips_to_a_forbidden_address_is_refused() {
    let (outside, inside) = twins();
    let gate = Gate::start(&[&outside], "").await;
    gate.dns.set("files.test", Record::Sequence(vec![ALLOWED, FORBIDDEN]));
    let mut connection = gate.connect_tls(&outside.url("/")).await;
    connection.send(Request::get(outside.url("/"))).await.assert_ok("outside");
    assert_eq!(gate.dns.lookups("files.test"), 1);
    connection.send(Request::get(outside.url("/"))).await.assert_refused(403, "address_blocked");
    inside.assert_untouched();
}

#[tokio::test]
async fn only_the_allowed_part_of_a_mixed_answer_is_dialled() {
    let (outside, inside) = twins();
    let gate = Gate::start(&[&outside], "").await;
    for (name, answer) in [("a.test", [FORBIDDEN, ALLOWED]), ("b.test", [ALLOWED, FORBIDDEN])] {
        gate.dns.point(name, &answer);
        gate.get(outside.url_as(name, "/")).await.assert_ok("outside");
    }
    inside.assert_untouched();
}

#[tokio::test]
async fn a_dead_allowed_address_does_not_fail_over_to_a_forbidden_one() {
    let (outside, inside) = twins();
    let gate = Gate::start(&[&outside], "policy.allow_networks = ['127.0.0.3']").await;
    gate.dns.point("files.test", &[IpAddr::from([127, 0, 0, 3]), FORBIDDEN]);
    assert!(gate.get(outside.url("/")).await.assert_refused(502, "connect_failed").is_retryable());
    inside.assert_untouched();
}

#[tokio::test]
async fn a_forbidden_address_is_logged_but_not_told_to_the_caller() {
    let (outside, inside) = twins();
    let gate = Gate::start(&[&outside], "").await;
    gate.dns.point("files.test", &[FORBIDDEN]);
    let answer = gate.get(outside.url("/")).await;
    answer.assert_refused(403, "address_blocked");
    assert!(!format!("{answer:?}").contains("127.0.0.2"), "{answer:?}");
    assert_eq!(gate.audit_of(&answer).await["address"], "127.0.0.2");
    inside.assert_untouched();
}

#[tokio::test]
async fn every_spelling_of_a_forbidden_address_is_refused() {
    let inside = Origin::plain().at(FORBIDDEN, 0).serving(Reply::ok("inside"));
    let gate = Gate::start(&[&inside], "").await;
    for host in [
        "127.0.0.2",
        "127.0.0.2.",
        "127.2",
        "2130706434",
        "0x7f.2",
        "0177.0.0.2",
        "[::ffff:7f00:2]",
    ] {
        gate.get(inside.url_as(host, "/")).await.assert_refused(403, "address_blocked");
    }
    assert_eq!(gate.dns.queries(), 0);
    gate.dns.point("files.test", &["::ffff:127.0.0.2".parse().unwrap()]);
    gate.get(inside.url("/")).await.assert_refused(403, "address_blocked");
    inside.assert_untouched();
}

#[tokio::test]
async fn loopback_is_closed_until_the_policy_opens_it() {
    let origin = Origin::serving(Reply::ok("hello"));
    let gate = Gate::start(&[&origin], "policy.allow_networks = []").await;
    for host in ["files.test", "localhost", "127.0.0.1"] {
        gate.get(origin.url_as(host, "/")).await.assert_refused(403, "address_blocked");
    }
    origin.assert_untouched();
}

#[tokio::test]
async fn deny_networks_wins_over_a_rules_allow_networks() {
    let (outside, inside) = twins();
    let policy = "policy.deny_networks = ['127.0.0.2']\n[[rule]]\nallow_networks = ['127.0.0.0/8']";
    let gate = Gate::start(&[&outside], policy).await;
    gate.get(inside.url_as("127.0.0.2", "/")).await.assert_refused(403, "address_blocked");
    inside.assert_untouched();
}

#[tokio::test]
async fn its_own_listeners_stay_closed_whatever_the_policy_opens() {
    let policy = "listen.admin = '127.0.0.1:0'\npolicy.allow_http = true";
    let gate = Gate::start(&[], policy).await;
    let ports = [gate.address.port(), gate.listener("admin").port()];
    gate.reload(&format!("{policy}\npolicy.ports = {ports:?}")).await;
    for port in ports {
        let answer = gate.get(format!("http://files.test:{port}/healthz")).await;
        answer.assert_refused(403, "address_blocked");
    }
}

#[tokio::test]
async fn a_pooled_connection_does_not_serve_a_stricter_rule() {
    let inside = Origin::tls().at(FORBIDDEN, 0).serving(Reply::ok("inside"));
    let policy = "[[rule]]\npaths = ['/open']\nallow_networks = ['127.0.0.2']";
    let gate = Gate::start(&[&inside], policy).await;
    gate.dns.set("files.test", Record::Addresses { addresses: vec![FORBIDDEN], ttl: 300 });
    let mut connection = gate.connect_tls(&inside.url("/")).await;
    connection.send(Request::get(inside.url("/open"))).await.assert_ok("inside");
    let answer = connection.send(Request::get(inside.url("/secret"))).await;
    answer.assert_refused(403, "address_blocked");
    assert_eq!(inside.requests.count(), 1);
}

#[tokio::test]
async fn a_stricter_rule_gets_its_own_connection_from_a_mixed_answer() {
    let (outside, _inside) = twins();
    let policy = "[[rule]]\npaths = ['/open']\nallow_networks = ['127.0.0.2']";
    let gate = Gate::start(&[&outside], policy).await;
    gate.dns.point("files.test", &[FORBIDDEN, ALLOWED]);
    gate.get(outside.url("/open")).await.assert_ok("inside");
    gate.get(outside.url("/other")).await.assert_ok("outside");
}

#[tokio::test]
async fn two_names_at_one_address_share_no_connection() {
    let origin = Origin::tls().certified_as("files.test").serving(Reply::ok("hello"));
    let gate = Gate::start(&[&origin], "").await;
    gate.get(origin.url("/")).await.assert_ok("hello");
    gate.get(origin.url_as("other.test", "/")).await.assert_refused(502, "tls_error");
    assert_eq!(origin.requests.count(), 1);
}

#[tokio::test]
async fn a_dead_address_fails_over_to_the_next_vetted_one() {
    let origin = Origin::serving(Reply::ok("hello"));
    let gate = Gate::start(&[&origin], "policy.allow_networks = ['127.0.0.0/8']").await;
    gate.dns.point("files.test", &[IpAddr::from([127, 0, 0, 3]), ALLOWED]);
    let answer = gate.get(origin.url("/")).await;
    assert_eq!(gate.audit_of(answer.assert_ok("hello")).await["address"], "127.0.0.1");
}

#[tokio::test]
async fn an_answer_is_reused_for_its_ttl() {
    let origin = Origin::serving(Reply::ok("hello"));
    let gate = Gate::start(&[&origin], "").await;
    gate.dns.set("files.test", Record::Addresses { addresses: vec![ALLOWED], ttl: 300 });
    gate.get(origin.url("/a")).await.assert_ok("hello");
    gate.get(origin.url("/b")).await.assert_ok("hello");
    assert_eq!(gate.dns.lookups("files.test"), 1);
}

#[tokio::test]
async fn an_alias_with_no_ipv6_address_waits_for_its_ipv4_one() {
    let origin = Origin::serving(Reply::ok("hello"));
    let gate = Gate::start(&[&origin], "").await;
    gate.dns.set("files.test", Record::SlowAlias(Duration::from_millis(250)));
    gate.get(origin.url("/a")).await.assert_ok("hello");
}

#[tokio::test]
async fn what_the_url_alone_rules_out_is_refused_with_no_lookup() {
    let origin = Origin::serving(Reply::ok("hello"));
    let gate = Gate::start(&[&origin], "[[rule]]\nhosts = ['*.ads.test']\naction = 'deny'").await;
    gate.get(origin.url_as("A.b.ADS.test.", "/")).await.assert_refused(403, "host_denied");
    gate.get("https://files.test:8443/").await.assert_refused(403, "port_not_allowed");
    gate.get("http://files.test/").await.assert_refused(403, "scheme_not_allowed");
    gate.get("ftp://files.test/").await.assert_refused(403, "scheme_not_allowed");
    for method in ["POST", "PUT", "DELETE", "OPTIONS"] {
        let answer = gate.send(Request::new(method, origin.url("/"))).await;
        answer.assert_refused(403, "method_not_allowed");
    }
    let with_password = Request::get(origin.url_as("user:pass@files.test", "/"));
    gate.connection().await.send(with_password).await.assert_refused(400, "invalid_url");
    assert_eq!(gate.dns.queries(), 0);
    origin.assert_untouched();
}

#[tokio::test]
async fn a_denied_host_is_refused_inside_tls_where_the_client_can_read_why() {
    let gate = Gate::start(&[], "policy.action = 'deny'").await;
    let mut connection = gate.connect_tls("https://files.test/").await;
    let answer = connection.send(Request::get("https://files.test/a")).await;
    let status = answer.assert_refused(403, "host_denied").header("proxy-status");
    assert_eq!(status, Some("fetchgate; error=http_request_denied; details=\"host_denied\""));
    assert!(!answer.is_retryable());
}
