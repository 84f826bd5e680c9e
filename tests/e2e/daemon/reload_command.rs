//! `fetchgate reload`: its exit status is the daemon's own result.

use nix::sys::signal::Signal;

use crate::harness::{Gate, Origin, Reply, Setup, finish};

#[tokio::test]
async fn the_new_policy_is_in_force_when_the_command_returns() {
    let origin = Origin::serving(Reply::ok("ok"));
    let gate = Gate::start(&[&origin], "").await;
    gate.configure("policy.action = 'deny'");
    gate.run(&["reload"]).await.assert_exit(0);
    gate.get(origin.url("/")).await.assert_refused(403, "host_denied");
}

#[tokio::test]
async fn it_fails_when_only_the_daemon_lacks_a_secret_and_the_old_policy_stays() {
    let origin = Origin::serving(Reply::ok("ok"));
    let gate = Gate::start(&[&origin], "").await;
    gate.configure("client = [{ name = 'agent', token = { env = 'NEW_TOKEN' } }]");
    let with_secret =
        async |command| finish(gate.command(&[command]).env("NEW_TOKEN", "t".repeat(32))).await;
    with_secret("check").await.assert_exit(0);
    with_secret("reload").await.assert_exit(1).assert_says("old policy stays in force");
    assert!(gate.says("reload failed").await.contains("NEW_TOKEN"));
    gate.get(origin.url("/")).await.assert_ok("ok");
}

#[tokio::test]
async fn a_mistake_in_the_file_is_reported_by_the_command_itself() {
    let gate = Gate::start(&[], "").await;
    gate.configure("policy.max_sise = 1");
    gate.run(&["reload"]).await.assert_exit(2).assert_says("max_sise");
}

#[tokio::test]
async fn an_emptied_file_leaves_the_old_policy_in_force() {
    let origin = Origin::serving(Reply::ok("ok"));
    let gate = Gate::start(&[&origin], "policy.action = 'deny'").await;
    gate.sandbox.write("fetchgate.toml", "");
    gate.run(&["reload"]).await.assert_exit(2).assert_says("fetchgate.toml is empty");
    let said = gate.hang_up().await;
    assert!(said.contains("reload failed") && said.contains("fetchgate.toml is empty"), "{said}");
    gate.get(origin.url("/")).await.assert_refused(403, "host_denied");
}

#[tokio::test]
async fn it_fails_without_a_daemon_and_works_after_a_crash_and_a_restart() {
    let setup = Setup::new(&[], "").await;
    setup.run(&["reload"]).await.assert_exit(1).assert_says("no daemon is running");
    let mut gate = setup.start().await;
    gate.stop(Signal::SIGKILL).await;
    gate.run(&["reload"]).await.assert_exit(1).assert_says("no daemon is running");

    let mut gate = gate.restart().await;
    gate.run(&["reload"]).await.assert_exit(0);
    gate.stop(Signal::SIGTERM).await;
    assert_eq!(gate.sandbox.path("state/control").read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn it_reloads_every_daemon_of_the_state_folder_and_fails_if_one_does() {
    let one = Gate::start(&[], "").await;
    let state = one.sandbox.path("state");
    let other = Setup::new(&[], "").await.flags(&["--state-dir", state.to_str().unwrap()]);
    let other = other.start().await;
    other.configure("policy.max_sise = 1");
    one.run(&["reload"]).await.assert_exit(1);
    one.says("reloaded").await;
    other.says("reload failed").await;
}

#[tokio::test]
async fn a_state_folder_deeper_than_a_sockets_name_allows_is_reached() {
    let deep = "x".repeat(120);
    let setup = Setup::new(&[], "").await.flags(&["--state-dir", &deep]);
    let gate = setup.start().await;
    gate.run(&["reload", "--state-dir", &deep]).await.assert_exit(0);
    gate.says("reloaded").await;
}
