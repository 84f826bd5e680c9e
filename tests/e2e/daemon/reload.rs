//! SIGHUP: the new policy governs at once, and disturbs nothing that it allows.

use std::cell::Cell;

use futures_util::future::join_all;
use http::Version;

use crate::harness::{
    ADMIN, Client, Gate, Latch, Origin, Reply, Request, Service, Setup, pdf, until,
};

#[tokio::test]
async fn reloads_under_load_fail_no_allowed_request() {
    let origin = Origin::serving(Reply::ok(pdf(20_000)));
    let api = "rule = [{ methods = ['POST'], action = 'api' }]";
    let (gate, url, is_done) =
        (Gate::start(&[&origin], api).await, origin.url("/"), Cell::new(false));
    let load = join_all((0..4).map(async |_| {
        let mut kept = gate.connect_tls(&url).await;
        while !is_done.get() {
            kept.send(Request::get(&url)).await.assert_ok(pdf(20_000));
            kept.send(Request::post(&url, "{}")).await.assert_ok(pdf(20_000));
            gate.get(&url).await.assert_ok(pdf(20_000));
        }
    }));
    let reloads = async {
        for round in 1..=15 {
            origin.requests.nth(origin.requests.count() + 4).await;
            let said = gate.reload(&format!("policy.max_size = '{round}MiB'\n{api}")).await;
            assert!(said.contains("reloaded"), "{said}");
        }
        is_done.set(true);
    };
    tokio::join!(load, reloads);
}

#[tokio::test]
async fn a_reload_governs_the_next_request_on_an_open_connection() {
    let origin = Origin::serving(Reply::ok("ok"));
    let (gate, url) = (Gate::start(&[&origin], "").await, origin.url("/"));
    let mut connection = gate.connect_tls(&url).await;
    connection.send(Request::get(&url)).await.assert_ok("ok");
    gate.reload("policy.allow_networks = []").await;
    connection.send(Request::get(&url)).await.assert_refused(403, "address_blocked");
    gate.reload("").await;
    connection.send(Request::get(&url)).await.assert_ok("ok");
}

#[tokio::test]
async fn a_reload_ends_only_the_tunnels_that_it_would_refuse() {
    let origin = Origin::tls().echoing();
    let gate = Gate::start(&[&origin], "policy.action = 'tunnel'").await;
    let mut kept = gate.tunnel(&origin.url_as("kept.test", "/")).await;
    for (index, (change, code)) in [
        ("action = 'deny'", "host_denied"),
        ("action = 'fetch'", "host_denied"),
        ("allow_networks = []", "address_blocked"),
        ("ports = [1]", "port_not_allowed"),
    ]
    .into_iter()
    .enumerate()
    {
        let host = format!("host-{index}.test");
        let mut ended = gate.tunnel(&origin.url_as(&host, "/")).await;
        gate.reload(&format!("policy.action = 'tunnel'\n[[rule]]\nhosts = ['{host}']\n{change}"))
            .await;
        ended.until_closed().await;
        assert_eq!(gate.audit.nth(index).await["code"], code);
        origin.closed.nth(index).await;
        kept.assert_echoes("still here").await;
    }
}

#[tokio::test]
async fn a_reload_ends_only_the_streams_and_websockets_that_it_would_refuse() {
    let (service, chat) = (Service::start(Version::HTTP_2), Origin::tls().websocket());
    let gate = Gate::start(&[&service, &chat], "policy.action = 'api'").await;
    let mut client = Client::open(&gate, &service.url("/"), Version::HTTP_2).await;
    let mut open = async |path| {
        let pending = client.get(&service.url(path));
        let (events, socket) =
            (service.call().await.answer(&[]), gate.websocket(&chat.url(path)).await);
        (events, pending.await.into_body(), socket)
    };
    let (events, mut stream, mut socket) = open("/kept").await;
    let (ended_events, mut ended_stream, mut ended_socket) = open("/ended").await;

    gate.reload("policy.action = 'api'\nrule = [{ paths = ['/ended'], action = 'deny' }]").await;
    assert!(ended_stream.rest().await.is_err());
    ended_events.abandoned().await;
    ended_socket.until_closed().await;
    events.send("still here").await;
    stream.expect("still here").await;
    socket.assert_echoes("still here").await;
}

#[tokio::test]
async fn a_download_in_flight_finishes_under_the_policy_it_began_with() {
    let latch = Latch::default();
    let origin = Origin::serving(Reply::ok(pdf(600_000)).wait_at(400_000, &latch));
    let gate = Gate::start(&[&origin], "").await;
    let mut connection = gate.connect_tls(&origin.url("/")).await;
    let answer = connection.begin(Request::get(origin.url("/"))).await;
    gate.reload("policy.action = 'deny'").await;
    latch.open();
    connection.finish(answer).await.assert_ok(pdf(600_000));
}

#[tokio::test]
async fn a_changed_token_file_revokes_open_connections_and_tunnels() {
    let origin = Origin::plain().serving(Reply::ok("ok"));
    let toml = "client = [{ name = 'ada', token = { file = 'token' } }]
                rule = [{ hosts = ['model.test'], action = 'tunnel' }]";
    let setup = Setup::new(&[&origin], toml).await;
    setup.sandbox.write("token", "old\n");
    let gate = setup.start().await;
    let open = async |host| {
        let (mut connection, url) = (gate.connection().await, origin.url_as(host, "/"));
        let connect = Request::connect(&format!("{host}:{}", origin.port()));
        connection.send(connect.by("ada", "old")).await.assert_status(200);
        connection.send(Request::get(url)).await.assert_ok("ok");
        connection
    };
    let (mut intercepted, mut tunnel) = (open("files.test").await, open("model.test").await);

    gate.sandbox.write("token", "new\n");
    gate.hang_up().await;
    tunnel.until_closed().await;
    intercepted.send(Request::get(origin.url("/"))).await.assert_refused(407, "unauthenticated");
    gate.send(Request::get(origin.url("/")).by("ada", "new")).await.assert_ok("ok");
}

#[tokio::test]
async fn a_bad_or_missing_file_keeps_the_old_policy() {
    let origin = Origin::serving(Reply::ok("too long"));
    let gate = Gate::start(&[&origin], &format!("{ADMIN}policy.max_size = 4")).await;
    let said = gate.reload("policy.max_sise = 400").await;
    assert!(said.contains("reload failed") && said.contains("max_size"), "{said}");
    std::fs::remove_file(gate.sandbox.path("fetchgate.toml")).unwrap();
    assert!(gate.hang_up().await.contains("cannot read"));
    gate.get(origin.url("/")).await.assert_refused(403, "too_large");
    assert_eq!(gate.metric(r#"reloads_total{result="failed"}"#).await, 2);
}

#[tokio::test]
async fn what_takes_a_restart_is_named_and_the_rest_applied_beside_the_flags() {
    let origin = Origin::serving(Reply::ok("too long"));
    let gate = Setup::new(&[&origin], "").await.flags(&["--max-size", "4"]).start().await;
    let deny = "rule = [{ hosts = ['denied.test'], action = 'deny' }]";
    gate.reload(&format!("{ADMIN}store.quota = '1GiB'\n{deny}")).await;
    gate.says("[listen] changed, which takes a restart").await;
    gate.says("[store] changed, which takes a restart").await;
    gate.get(origin.url_as("denied.test", "/")).await.assert_refused(403, "host_denied");
    gate.get(origin.url("/")).await.assert_refused(403, "too_large");
}

#[tokio::test]
async fn a_reload_lets_go_of_a_rotated_log_even_if_no_request_follows() {
    let policy = "log.file = 'audit.jsonl'";
    let gate = Gate::start(&[], policy).await;
    let rotated = gate.sandbox.path("rotated.jsonl");
    let holds_it = || {
        let open = std::fs::read_dir(format!("/proc/{}/fd", gate.pid())).unwrap().flatten();
        open.filter_map(|entry| entry.path().read_link().ok())
            .any(|path| path.ends_with("rotated.jsonl"))
    };
    std::fs::rename(gate.sandbox.path("audit.jsonl"), rotated).unwrap();
    assert!(holds_it());
    gate.reload(policy).await;
    until("the old file to be closed", async || !holds_it()).await;
}

#[tokio::test]
async fn a_reload_that_fails_at_its_last_step_changes_nothing() {
    let gate = Gate::start(&[], "log.file = 'old.jsonl'").await;
    // The last of the trust files cannot be replaced.
    std::fs::create_dir_all(gate.sandbox.path("trust/ca.pem")).unwrap();
    let policy = "log.file = 'new.jsonl'\ntls.publish_dir = 'trust'\nlimits.spool = 1";
    assert!(gate.reload(policy).await.contains("reload failed"));
    assert_eq!(gate.sandbox.path("trust").read_dir().unwrap().count(), 1);

    let answer = gate.try_store("", b"more than a byte").await;
    let id = answer.assert_status(201).request_id();
    until("a line in the old log", async || gate.sandbox.read("old.jsonl").contains(id)).await;
}
