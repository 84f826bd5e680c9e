//! The transparent port takes its target from the SNI. That means port 443, which a forward proxy
//! turns into the port of a test's origin.

use crate::harness::{
    Connection, FORBIDDEN, ForwardProxy, Gate, Origin, Reply, Request, Setup, client_config,
};

const LISTEN: &str = "listen.transparent = '127.0.0.1:0'\n";

async fn before(origin: &Origin, toml: &str) -> (Gate, ForwardProxy) {
    let proxy = ForwardProxy::to(origin);
    (Gate::start(&[], &format!("{LISTEN}{}{toml}", proxy.setting())).await, proxy)
}

async fn redirected(gate: &Gate) -> Connection {
    Connection::open(gate.listener("transparent")).await
}

async fn intercepted(gate: &Gate, name: &str) -> Connection {
    redirected(gate).await.start_tls(name, client_config(&gate.ca_pem(), &[])).await.unwrap()
}

#[tokio::test]
async fn a_redirected_download_goes_to_port_443_of_the_sni_with_every_check() {
    let origin = Origin::serving(Reply::ok("file"));
    let (gate, proxy) = before(&origin, "").await;
    let (mut connection, get) =
        (intercepted(&gate, "files.test").await, Request::get("https://files.test/a"));
    connection.send(get.clone()).await.assert_ok("file");
    assert_eq!(proxy.asked.nth(0).await.word(1), "127.0.0.1:443");
    assert_eq!(gate.audit.nth(0).await["url"], "https://files.test/a");
    connection
        .send(get.clone().header("Fetchgate-Size", 5))
        .await
        .assert_refused(403, "size_mismatch");
    connection.send(get.header("Host", "other.test")).await.assert_refused(403, "host_mismatch");
}

#[tokio::test]
async fn a_tunnel_rule_passes_redirected_tls_untouched() {
    let origin = Origin::tls().echoing();
    let (gate, _proxy) = before(&origin, "policy.action = 'tunnel'").await;
    let tunnel = redirected(&gate).await.start_tls_to_origin("model.test").await;
    tunnel.unwrap().assert_echoes("hello").await;
    let line = gate.audit.nth(0).await;
    assert_eq!([&line["url"], &line["action"]], ["https://model.test", "tunnel"]);
}

#[tokio::test]
async fn a_blocked_address_is_refused_inside_tls_even_for_a_tunnel() {
    let origin = Origin::tls().echoing();
    for policy in ["", "policy.action = 'tunnel'"] {
        let (gate, proxy) = before(&origin, policy).await;
        gate.dns.point("inside.test", &[FORBIDDEN]);
        let mut connection = intercepted(&gate, "inside.test").await;
        let answer = connection.send(Request::get("https://inside.test/")).await;
        let line = gate.audit_of(answer.assert_refused(403, "address_blocked")).await;
        assert_eq!((line["address"].as_str(), proxy.asked.count()), (Some("127.0.0.2"), 0));
    }
}

#[tokio::test]
async fn a_connection_that_names_no_server_is_turned_away() {
    let origin = Origin::tls().echoing();
    let (gate, proxy) = before(&origin, "").await;
    let trust = client_config(&gate.ca_pem(), &[]);
    assert!(redirected(&gate).await.start_tls("127.0.0.1", trust).await.is_err());
    assert_eq!(gate.audit.nth(0).await["code"], "invalid_request");
    let plain = redirected(&gate).await.send(Request::connect("files.test")).await;
    plain.assert_refused(400, "invalid_request");
    assert_eq!(proxy.asked.count(), 0);
}

#[tokio::test]
async fn the_transparent_port_is_no_way_round_tokens() {
    let origin = Origin::tls().echoing();
    let proxy = ForwardProxy::to(&origin);
    let rest = "policy.action = 'tunnel'\nclient = [{ name = 'ada', token = { env = 'ADA' } }]";
    let setup = Setup::new(&[], &format!("{LISTEN}{}{rest}", proxy.setting())).await;
    let gate = setup.env("ADA", "secret").start().await;
    let answer =
        intercepted(&gate, "files.test").await.send(Request::get("https://files.test/")).await;
    answer.assert_refused(407, "unauthenticated");
    assert_eq!(proxy.asked.count(), 0);
}
