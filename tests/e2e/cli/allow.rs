//! `fetchgate allow`, against a daemon.

use crate::harness::{Answer, FORBIDDEN, Gate, Origin, Outcome, Reply, Request, Setup, finish};

#[tokio::test]
async fn an_approval_opens_that_request_and_not_its_neighbours_and_outlasts_a_reload() {
    let (origin, other) = (Origin::serving(Reply::ok("ok")), Origin::serving(Reply::ok("ok")));
    let gate = Gate::start(&[&origin, &other], "").await;
    let post = async |url| gate.send(Request::post(url, "{}")).await;
    let said = allow(&gate, &post(origin.url("/a")).await, &[]).await.assert_exit(0).text();
    assert!(said.contains("OPENS A WRITE") && said.contains(r#"paths = ["=/a"]"#), "{said}");
    gate.run(&["reload"]).await.assert_exit(0);
    for _ in 0..2 {
        post(origin.url("/a")).await.assert_ok("ok");
    }
    for url in [origin.url("/a/b"), origin.url("/ab"), other.url("/a")] {
        post(url).await.assert_refused(403, "method_not_allowed");
    }
    assert_eq!(origin.requests.count(), 2);
}

#[tokio::test]
async fn a_closed_policy_opens_a_host_for_reading_only() {
    let origin = Origin::serving(Reply::ok("ok"));
    let gate = Gate::start(&[&origin], "policy.action = 'deny'").await;
    let said = allow(&gate, &gate.get(origin.url("/a")).await, &[]).await.text();
    assert!(said.contains("opens no write"), "{said}");
    gate.get(origin.url("/b")).await.assert_ok("ok");
    gate.send(Request::post(origin.url("/a"), "")).await.assert_refused(403, "method_not_allowed");
}

#[tokio::test]
async fn once_admits_one_of_many_racing_requests() {
    let origin = Origin::serving(Reply::ok("ok"));
    let gate = Gate::start(&[&origin], "").await;
    let post = || gate.send(Request::post(origin.url("/a"), "{}"));
    allow(&gate, &post().await, &["--once"]).await.assert_exit(0);
    let answers = futures_util::future::join_all((0..8).map(|_| post())).await;
    assert_eq!(answers.iter().filter(|answer| answer.is_success()).count(), 1);
    gate.run(&["reload"]).await.assert_exit(0);
    post().await.assert_refused(403, "method_not_allowed");
    assert_eq!(origin.requests.count(), 1);
}

#[tokio::test]
async fn always_writes_the_rule_where_it_decides_and_other_peoples_text_stays_text() {
    let origin = Origin::serving(Reply::ok("ok"));
    let mut gate = Gate::start(&[&origin], "[[rule]]\nhosts = ['files.test']\nmax_size = 9").await;
    let before = format!("# mine\n{}", gate.sandbox.read("fetchgate.toml"));
    gate.sandbox.write("fetchgate.toml", &before);
    let paths = ["/a/*/'%22]%0aaction=%22api%22%1b[2J", "/b"];
    let post = async |gate: &Gate, path| gate.send(Request::post(origin.url(path), "{}")).await;
    let refusals = [post(&gate, paths[0]).await, post(&gate, paths[1]).await];
    allow(&gate, &refusals[0], &["--always"]).await.assert_exit(1).assert_says("fetchgate reload");
    gate.run(&["reload"]).await.assert_exit(0);
    for refusal in &refusals {
        assert!(!allow(&gate, refusal, &["--always"]).await.assert_exit(0).text().contains('\x1b'));
    }
    let after = gate.sandbox.read("fetchgate.toml");
    let mut lines = after.lines();
    assert!(before.lines().all(|line| lines.any(|kept| kept == line)), "{after}");

    gate.stop(nix::sys::signal::Signal::SIGTERM).await;
    let gate = gate.restart().await;
    for path in paths {
        post(&gate, path).await.assert_ok("ok");
    }
    post(&gate, "/a/x/y").await.assert_refused(403, "method_not_allowed");
}

#[tokio::test]
async fn a_private_address_is_named_as_one() {
    let outside = Origin::serving(Reply::ok("ok"));
    let inside = Origin::tls().at(FORBIDDEN, outside.port()).serving(Reply::ok("wiki"));
    let gate = Gate::start(&[&outside], "").await;
    gate.dns.point("inside.test", &[FORBIDDEN]);
    let url = inside.url_as("inside.test", "/");
    let said = allow(&gate, &gate.get(&url).await, &[]).await.text();
    assert!(said.contains("PRIVATE ADDRESS") && said.contains(&FORBIDDEN.to_string()), "{said}");
    gate.get(&url).await.assert_ok("wiki");
}

#[tokio::test]
async fn a_deny_rule_and_a_failed_check_cannot_be_lifted() {
    let origin = Origin::serving(Reply::ok("too long"));
    let toml = "policy.max_size = 3\n[[rule]]\npaths = ['/denied']\naction = 'deny'";
    let gate = Gate::start(&[&origin], toml).await;
    for (path, code) in [("/denied", "host_denied"), ("/large", "too_large")] {
        let answer = gate.get(origin.url(path)).await;
        assert!(!answer.assert_refused(403, code).hint().contains("fetchgate allow"));
        let id = answer.header("fetchgate-request-id").unwrap();
        gate.run(&["allow", id, "--yes"]).await.assert_exit(1).assert_says("that a rule may lift");
    }
}

#[tokio::test]
async fn nothing_is_opened_without_a_yes_or_for_a_caller_with_the_agents_variables() {
    let origin = Origin::serving(Reply::ok("ok"));
    let gate = Gate::start(&[&origin], "").await;
    let post = || gate.send(Request::post(origin.url("/a"), "{}"));
    let id = id_in(&post().await);
    gate.run(&["allow", &id]).await.assert_exit(2).assert_says("--yes");
    let mut as_agent = gate.command(&["allow", &id, "--yes"]);
    finish(as_agent.env("FETCHGATE_URL", gate.url()))
        .await
        .assert_exit(1)
        .assert_says("an agent cannot");
    post().await.assert_refused(403, "method_not_allowed");
}

#[tokio::test]
async fn approvals_of_a_read_and_a_write_add_up_in_either_order_and_none_is_written_twice() {
    let origin = Origin::serving(Reply::ok("ok"));
    for (flags, is_read_first) in
        [&[][..], &["--always"]].into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        let gate = Gate::start(&[&origin], "policy.action = 'deny'").await;
        let post = || gate.send(Request::post(origin.url("/w"), "{}"));
        let mut refusals = [post().await, gate.get(origin.url("/x")).await];
        refusals.rotate_left(is_read_first.into());
        for refusal in refusals.iter().chain(&refusals) {
            allow(&gate, refusal, flags).await.assert_exit(0);
        }
        post().await.assert_ok("ok");
        gate.get(origin.url("/y")).await.assert_ok("ok");
        assert_eq!(
            gate.sandbox.read("fetchgate.toml").matches("[[rule]]").count(),
            2 * flags.len()
        );
    }
}

#[tokio::test]
async fn an_approved_write_does_not_narrow_the_offer_for_a_read() {
    let origin = Origin::serving(Reply::ok("ok"));
    let gate = Gate::start(&[&origin], "policy.action = 'deny'").await;
    allow(&gate, &gate.send(Request::post(origin.url("/w"), "")).await, &[]).await.assert_exit(0);
    allow(&gate, &gate.get(origin.url("/x")).await, &[]).await.assert_exit(0);
    gate.get(origin.url("/y")).await.assert_ok("ok");
}

#[tokio::test]
async fn once_is_used_up_by_a_read_under_a_push_rule_and_declined_for_a_clone() {
    let outside = Origin::serving(Reply::ok("ok"));
    let inside = Origin::tls().at(FORBIDDEN, outside.port()).serving(Reply::ok("wiki"));
    let gate = Gate::start(&[&outside], "rule = [{ push = ['refs/heads/a'] }]").await;
    gate.dns.point("inside.test", &[FORBIDDEN]);
    let get = |path| gate.get(inside.url_as("inside.test", path));
    allow(&gate, &get("/r/info/refs").await, &["--once"])
        .await
        .assert_exit(1)
        .assert_says("several requests");
    allow(&gate, &get("/").await, &["--once"]).await.assert_exit(0);
    get("/").await.assert_ok("wiki");
    get("/").await.assert_refused(403, "address_blocked");
}

#[tokio::test]
async fn always_does_not_hide_the_rule_of_a_preset() {
    let setup = Setup::new(&[], "").await.flags(&["--preset", "codex"]);
    setup.dns.point("chatgpt.com", &[FORBIDDEN]);
    let gate = setup.start().await;
    let before = gate.sandbox.read("fetchgate.toml");
    let refusal = gate.get("https://chatgpt.com/x").await;
    allow(&gate, &refusal, &["--always"]).await.assert_exit(1).assert_says("come before \"codex: ");
    assert_eq!(gate.sandbox.read("fetchgate.toml"), before);
}

#[tokio::test]
async fn an_approval_outlasts_the_renewal_of_its_rules_secret() {
    let origin = Origin::serving(Reply::ok("ok"));
    let setup =
        Setup::new(&[&origin], "rule = [{ hosts = ['files.test'], credential.file = 'key' }]")
            .await;
    setup.sandbox.write("key", "first");
    let gate = setup.start().await;
    let post = || gate.send(Request::post(origin.url("/a"), ""));
    let refusal = post().await;
    gate.sandbox.write("key", "second");
    allow(&gate, &refusal, &[]).await.assert_exit(0);
    gate.sandbox.write("key", "third");
    gate.run(&["reload"]).await.assert_exit(0);
    post().await.assert_ok("ok");
    assert_eq!(origin.requests.all()[0].header("authorization"), Some("third"));
}

async fn allow(gate: &Gate, refusal: &Answer, flags: &[&str]) -> Outcome {
    gate.run(&[&["allow", &id_in(refusal), "--yes"], flags].concat()).await
}

fn id_in(refusal: &Answer) -> String {
    let hint = refusal.hint();
    hint.split_once("run `fetchgate allow ").unwrap_or_else(|| panic!("{hint}")).1[..6].to_owned()
}
