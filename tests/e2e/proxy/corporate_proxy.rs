//! Chaining through a forward proxy keeps the pin: it is given the vetted address, unless
//! `connect_by_name` says otherwise.

use crate::harness::{
    ALLOWED, FORBIDDEN, ForwardProxy, Gate, Origin, Record, Reply, Request, Setup,
};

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
        let gate = Gate::start(&[&origin], &toml).await;
        // On a loaded machine the lookup may miss the short time limit too.
        gate.dns.set("files.test", Record::Addresses { addresses: vec![ALLOWED], ttl: 60 });
        let mut answer = gate.get(origin.url("/")).await;
        while answer.code() == Some("dns_error") {
            answer = gate.get(origin.url("/")).await;
        }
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

#[tokio::test]
async fn loopback_and_what_bypass_names_are_dialled_directly_and_still_vetted() {
    let origin = Origin::serving(Reply::ok("direct"));
    let proxy = ForwardProxy::to(&origin);
    for (bypass, host) in [
        ("[]", "127.0.0.1"),
        ("['*.corp.test']", "wiki.corp.test"),
        ("['127.0.0.0/8']", "files.test"),
    ] {
        let gate =
            Gate::start(&[&origin], &format!("{}upstream.bypass = {bypass}", proxy.setting()))
                .await;
        gate.get(origin.url_as(host, "/")).await.assert_ok("direct");
        gate.dns.point("inside.corp.test", &[FORBIDDEN]);
        gate.get(origin.url_as("inside.corp.test", "/"))
            .await
            .assert_refused(403, "address_blocked");
    }
    let service = origin.url_as("local.test", "");
    let gate = Setup::new(&[], &proxy.setting()).await.flags(&["--allow", &service]).start().await;
    gate.get(service + "/").await.assert_ok("direct");
    assert_eq!(proxy.asked.count(), 0);
}

#[tokio::test]
async fn a_name_for_loopback_is_not_sent_to_a_proxy_on_another_machine() {
    let setup = Setup::new(&[], "upstream.proxy = 'http://proxy.test:3128'").await;
    let explained = setup.run(&["explain", "https://files.test/", "--address", "127.0.0.1"]).await;
    assert!(explained.assert_exit(0).text().contains("route    direct\n"));
}

#[tokio::test]
async fn by_name_the_proxy_gets_the_name_and_any_address_that_is_known_here_is_still_vetted() {
    let origin = Origin::serving(Reply::ok("chained"));
    let proxy = ForwardProxy::to(&origin);
    let toml = proxy.setting()
        + "upstream.connect_by_name = true\nrule = [{ hosts = ['model.test'], action = 'tunnel' }]";
    let gate = Gate::start(&[&origin], &toml).await;
    gate.says("warning: connect_by_name").await;
    gate.dns.point("mixed.test", &[ALLOWED, FORBIDDEN]);
    for host in ["mixed.test", "127.0.0.2"] {
        gate.get(origin.url_as(host, "/")).await.assert_refused(403, "address_blocked");
    }
    assert_eq!(proxy.asked.count(), 0);

    for (host, record) in [("gone.test", Record::NoSuchName), ("silent.test", Record::Silent)] {
        gate.dns.set(host, record);
        let answer = gate.get(origin.url_as(host, "/")).await;
        assert!(gate.audit_of(answer.assert_ok("chained")).await["address"].is_null());
    }
    gate.get(origin.url_as("gone.test", "/")).await.assert_ok("chained");
    assert_eq!(gate.dns.lookups("gone.test"), 1);
    let model = origin.url_as("model.test", "/");
    gate.tunnel(&model).await.send(Request::get(&model)).await.assert_ok("chained");
    let asked: Vec<_> = proxy.asked.all().iter().map(|head| head.word(1).to_owned()).collect();
    assert_eq!(
        asked,
        ["gone", "silent", "model"].map(|name| format!("{name}.test:{}", origin.port()))
    );
}

#[tokio::test]
async fn only_a_proxys_passing_trouble_is_retryable() {
    for (status, retryable, names) in
        [(403, false, "connect_by_name"), (407, false, "password"), (503, true, "bypass")]
    {
        let proxy = Origin::plain().serving(Reply::status(status));
        let gate = Gate::start(&[], &format!("upstream.proxy = 'http://{}'", proxy.address)).await;
        let answer = gate.get("https://files.test/").await;
        assert_eq!(answer.assert_refused(502, "connect_failed").is_retryable(), retryable);
        assert!(answer.hint().contains(names), "{answer:?}");
    }
}
