//! Chaining through a forward proxy keeps the pin: it is given the vetted address, never the name.

use crate::harness::{FORBIDDEN, ForwardProxy, Gate, Origin, Reply, Request, Setup};

#[tokio::test]
async fn every_action_asks_the_proxy_for_the_vetted_address_with_its_password() {
    let origin = Origin::serving(Reply::ok("chained"));
    let proxy = ForwardProxy::to(&origin);
    let toml = proxy.setting()
        + "upstream.username = 'gate'
           upstream.password = { env = 'PASSWORD' }
           rule = [{ hosts = ['api.test'], action = 'api' }, { hosts = ['model.test'], action = 'tunnel' }]";
    let gate = Setup::new(&[&origin], &toml).await.env("PASSWORD", "sesame").start().await;
    gate.get(origin.url("/")).await.assert_ok("chained");
    gate.send(Request::post(origin.url_as("api.test", "/"), "{}")).await.assert_ok("chained");
    let model = origin.url_as("model.test", "/");
    gate.tunnel(&model).await.send(Request::get(&model)).await.assert_ok("chained");

    assert_eq!(proxy.asked.count(), 3);
    for head in proxy.asked.all() {
        assert_eq!(head.line, format!("CONNECT {} HTTP/1.1", origin.address));
        assert_eq!(head.header("proxy-authorization"), Some("Basic Z2F0ZTpzZXNhbWU="));
        assert!(!format!("{head:?}").contains(".test"), "{head:?}");
    }
    assert!(origin.requests.all().iter().all(|seen| seen.header("proxy-authorization").is_none()));
}

#[tokio::test]
async fn plain_http_is_pinned_by_connect_too() {
    let origin = Origin::plain().serving(Reply::ok("chained"));
    let proxy = ForwardProxy::to(&origin);
    let gate = Gate::start(&[&origin], &proxy.setting()).await;
    gate.get(origin.url("/")).await.assert_ok("chained");
    assert_eq!(proxy.asked.nth(0).await.line, format!("CONNECT {} HTTP/1.1", origin.address));
}

#[tokio::test]
async fn the_proxy_is_never_asked_for_a_blocked_address() {
    let origin = Origin::serving(Reply::ok(""));
    let proxy = ForwardProxy::to(&origin);
    let gate = Gate::start(&[&origin], &proxy.setting()).await;
    gate.dns.point("files.test", &[FORBIDDEN]);
    gate.get(origin.url("/")).await.assert_refused(403, "address_blocked");
    assert_eq!(proxy.asked.count(), 0);
}

#[tokio::test]
async fn a_proxy_that_refuses_or_stalls_is_not_bypassed() {
    let origin = Origin::serving(Reply::ok(""));
    for (reply, timeout, status, code, says) in [
        (Reply::status(407), "60s", 502, "connect_failed", "status 407"),
        (Reply::raw("SSH-2.0\r\n"), "60s", 502, "connect_failed", "not answer in HTTP"),
        (Reply::silence(), "200ms", 504, "timeout", "200ms"),
    ] {
        let proxy = Origin::plain().serving(reply);
        let toml = format!(
            "upstream.proxy = 'http://{}'\npolicy.connect_timeout = '{timeout}'",
            proxy.address
        );
        let answer =
            Gate::start(&[&origin], &toml).await.get(origin.url_as("127.0.0.1", "/")).await;
        assert!(answer.assert_refused(status, code).message().contains(says), "{answer:?}");
    }
    origin.assert_untouched();
}

#[tokio::test]
async fn proxy_variables_in_fetchgates_own_environment_are_ignored() {
    let (origin, proxy) = (Origin::serving(Reply::ok("direct")), Origin::plain().echoing());
    let (setup, url) = (Setup::new(&[&origin], "").await, format!("http://{}", proxy.address));
    let gate = setup.env("HTTPS_PROXY", &url).env("https_proxy", &url).env("ALL_PROXY", &url);
    gate.start().await.get(origin.url("/")).await.assert_ok("direct");
    proxy.assert_untouched();
}
