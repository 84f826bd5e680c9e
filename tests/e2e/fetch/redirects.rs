//! Redirects: none by default, and every hop judged afresh.

use crate::harness::{FORBIDDEN, Gate, Origin, Reply, Request, pdf, sha256};

const FOLLOW: &str = "policy.max_redirects = 3\n";

/// An origin that redirects everything to `cdn.test`, and the origin there.
fn behind_a_redirect(reply: Reply) -> (Origin, Origin) {
    let cdn = Origin::serving(reply);
    (Origin::serving(Reply::redirect(&cdn.url_as("cdn.test", "/blob"))), cdn)
}

#[tokio::test]
async fn by_default_a_redirect_is_refused_and_names_the_next_host() {
    let (front, cdn) = behind_a_redirect(Reply::ok("hello"));
    let gate = Gate::start(&[&front, &cdn], "").await;
    let answer = gate.get(front.url("/a")).await;
    assert!(answer.assert_refused(403, "redirect_refused").message().contains("to cdn.test"));
    assert_eq!((answer.header("location"), gate.dns.lookups("cdn.test")), (None, 0));
    cdn.assert_untouched();
}

#[tokio::test]
async fn every_kind_of_redirect_is_followed_up_to_the_limit_and_no_further() {
    let origin = Origin::answering(|seen| match &*seen.target {
        "/0" => Reply::status(301).header("Location", "/a/1"),
        "/a/1" => Reply::status(302).header("Location", "../b/2"),
        "/b/2" => Reply::status(303).header("Location", "?3"),
        "/b/2?3" => Reply::status(307).header("Location", "4#part"),
        "/b/4" => {
            Reply::status(308).header("Location", format!("//{}/5", seen.header("host").unwrap()))
        }
        other => Reply::ok(other.to_owned()),
    });
    let gate = Gate::start(&[&origin], "policy.max_redirects = 5").await;
    gate.get(origin.url("/0")).await.assert_ok("/5");
    gate.reload("policy.max_redirects = 4").await;
    gate.get(origin.url("/0")).await.assert_refused(403, "redirect_refused");
    assert_eq!(origin.requests.count(), 6 + 5);
}

#[tokio::test]
async fn a_redirect_to_a_forbidden_address_is_refused() {
    let inside = Origin::tls().at(FORBIDDEN, 0).serving(Reply::ok("inside"));
    for host in ["127.0.0.2", "0x7f000002", "inside.test"] {
        let front = Origin::serving(Reply::redirect(&inside.url_as(host, "/")));
        let gate = Gate::start(&[&front, &inside], FOLLOW).await;
        gate.dns.point("inside.test", &[FORBIDDEN]);
        gate.get(front.url("/")).await.assert_refused(403, "address_blocked");
    }
    inside.assert_untouched();
}

#[tokio::test]
async fn a_hop_does_not_inherit_the_first_rules_networks() {
    let inside = Origin::tls().at(FORBIDDEN, 0).serving(Reply::ok("inside"));
    let front = Origin::serving(Reply::redirect(&inside.url_as("127.0.0.2", "/")));
    let rule = "[[rule]]\nhosts = ['files.test']\nallow_networks = ['127.0.0.0/8']";
    let gate = Gate::start(&[&front, &inside], &format!("{FOLLOW}{rule}")).await;
    gate.get(front.url("/")).await.assert_refused(403, "address_blocked");
    inside.assert_untouched();
}

#[tokio::test]
async fn a_hop_is_held_to_its_own_rules_action_ports_and_need_for_a_digest() {
    let (front, cdn) = behind_a_redirect(Reply::ok("hello"));
    let gate = Gate::start(&[&front, &cdn], "").await;
    for (setting, code) in [
        ("action = 'deny'", "host_denied"),
        ("ports = [443]", "port_not_allowed"),
        ("require_digest = true", "digest_required"),
    ] {
        gate.reload(&format!("{FOLLOW}[[rule]]\nhosts = ['cdn.test']\n{setting}")).await;
        gate.get(front.url("/")).await.assert_refused(403, code);
    }
    cdn.assert_untouched();
    let declared = Request::get(front.url("/")).header("Fetchgate-Sha256", sha256("hello"));
    gate.send(declared).await.assert_ok("hello");
}

#[tokio::test]
async fn the_first_rule_fixes_size_and_types() {
    let (front, cdn) = behind_a_redirect(Reply::ok(pdf(2000)));
    let gate = Gate::start(&[&front, &cdn], "").await;
    for (setting, code) in
        [("max_size = 1000", "too_large"), ("types = ['image/*']", "type_not_allowed")]
    {
        gate.reload(&format!("{FOLLOW}[[rule]]\nhosts = ['files.test']\n{setting}")).await;
        gate.get(front.url("/")).await.assert_refused(403, code);
        gate.reload(&format!("{FOLLOW}[[rule]]\nhosts = ['cdn.test']\n{setting}")).await;
        gate.get(front.url("/")).await.assert_ok(pdf(2000));
    }
}

#[tokio::test]
async fn https_never_leads_to_http_even_where_http_is_allowed() {
    let plain = Origin::plain().serving(Reply::ok("hello"));
    let front = Origin::serving(Reply::redirect(&plain.url("/")));
    let gate = Gate::start(&[&front, &plain], FOLLOW).await;
    gate.get(front.url("/")).await.assert_refused(403, "redirect_refused");
    plain.assert_untouched();
}

#[tokio::test]
async fn only_accept_and_user_agent_cross_origins() {
    let (front, cdn) = behind_a_redirect(Reply::ok("hello"));
    let gate = Gate::start(&[&front, &cdn], FOLLOW).await;
    let headers = ["Accept", "Authorization", "Cookie", "Referer", "User-Agent", "X-Api-Key"];
    let request = headers
        .iter()
        .fold(Request::get(front.url("/")), |request, name| request.header(name, "v"));
    gate.send(request).await.assert_ok("hello");
    let arrived = |origin: &Origin| {
        let seen = origin.requests.all().remove(0);
        headers.into_iter().filter(|name| seen.header(name).is_some()).collect::<Vec<_>>()
    };
    assert_eq!(arrived(&front), headers);
    assert_eq!(arrived(&cdn), ["Accept", "User-Agent"]);
}

#[tokio::test]
async fn a_redirect_that_leads_nowhere_fetchable_is_refused() {
    for location in ["file:///report.pdf", "https://user:pass@cdn.test/", "https://", "data:,a"] {
        let origin = Origin::serving(Reply::redirect(location));
        let gate = Gate::start(&[&origin], FOLLOW).await;
        gate.get(origin.url("/")).await.assert_refused(403, "redirect_refused");
    }
}
