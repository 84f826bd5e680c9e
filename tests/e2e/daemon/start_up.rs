//! The first start, the CA that it makes, and the ways that a start can fail.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::{Ca, Connection, Gate, Origin, Reply, Request, Sandbox, Setup, eventually};

#[tokio::test]
async fn with_no_file_it_serves_the_built_in_policy_from_the_usual_state_folder() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&["serve", "--listen", "127.0.0.1:0"]);
    command.env_remove("FETCHGATE_STATE_DIR").env("XDG_STATE_HOME", sandbox.path("xdg"));
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut stderr, mut said) = (BufReader::new(child.stderr.take().unwrap()), String::new());
    while !said.contains("listening on") {
        assert_ne!(eventually("start-up", stderr.read_line(&mut said)).await.unwrap(), 0, "{said}");
    }
    assert!(said.contains("using the built-in policy"), "{said}");
    assert!(sandbox.path("xdg/fetchgate/public/ca.pem").exists());
    let address = said.trim().rsplit('/').next().unwrap().parse().unwrap();
    let answer = Connection::open(address).await.send(Request::get("https://127.0.0.1/")).await;
    answer.assert_refused(403, "address_blocked");
}

#[tokio::test]
async fn the_ca_key_is_private_and_apart_from_the_public_files() {
    let gate = Gate::start(&[], "").await;
    let mode = |name| gate.sandbox.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(["state/ca", "state/ca/ca.key", "state/spool"].map(mode), [0o700, 0o600, 0o700]);
    assert_eq!(["state/public/ca.pem", "state/public/ca-bundle.pem"].map(mode), [0o644; 2]);
    for entry in gate.sandbox.path("state/public").read_dir().unwrap() {
        let contents = std::fs::read(entry.unwrap().path()).unwrap();
        assert!(!String::from_utf8_lossy(&contents).contains("PRIVATE KEY"));
    }
}

#[tokio::test]
async fn the_bundle_holds_the_ca_the_systems_roots_and_the_extra_ones() {
    let gate = Gate::start(&[], "").await;
    let bundle = pem::parse_many(gate.sandbox.read("state/public/ca-bundle.pem")).unwrap();
    for root in [gate.ca_pem(), gate.sandbox.read("system-roots.pem"), Ca::trusted().pem()] {
        assert!(bundle.contains(&pem::parse(root).unwrap()));
    }
}

#[tokio::test]
async fn the_ca_survives_a_restart() {
    let origin = Origin::serving(Reply::ok("hello"));
    let gate = Gate::start(&[&origin], "").await;
    let before = gate.ca_pem();
    let gate = gate.restart().await;
    assert_eq!(gate.ca_pem(), before);
    gate.get(origin.url("/")).await.assert_ok("hello");
}

#[tokio::test]
async fn a_port_in_use_gets_one_clear_sentence() {
    let taken = Origin::plain().serving(Reply::ok(""));
    let address = taken.address.to_string();
    let outcome = Setup::new(&[], "").await.run(&["serve", "--listen", &address]).await;
    outcome
        .assert_exit(1)
        .assert_says(&format!("cannot listen on {address}"))
        .assert_says("in use");
    assert_eq!(outcome.stderr.lines().count(), 1, "{}", outcome.stderr);
}

#[tokio::test]
async fn an_unwritable_state_folder_gets_one_clear_sentence() {
    let setup = Setup::new(&[], "").await;
    // Modes do not stop root, but nobody can make a folder inside a file.
    setup.sandbox.write("file", "");
    let outcome = setup.run(&["serve", "--state-dir", "file/state"]).await;
    outcome
        .assert_exit(1)
        .assert_says("cannot write to the state folder")
        .assert_says("file/state");
    assert_eq!(outcome.stderr.lines().count(), 1, "{}", outcome.stderr);
}
