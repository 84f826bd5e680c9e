//! The process in which `fetchgate tools` parses documents.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::harness::{Relay, Setup, Toolbox, until};

#[tokio::test]
async fn the_worker_is_confined_and_ends_when_its_parent_is_killed() {
    let setup = Setup::new(&[], "").await;
    let text: Vec<_> =
        (0..8_000_000_u32).map(|at| b'a' + (at.wrapping_mul(at).count_ones() % 2) as u8).collect();
    let handle = Relay::start(&setup).await.stow(&text).await;
    let mut tools = Toolbox::start(&setup, &[]);
    let parent = tools.0.pid();
    let search = json!({"handle": handle, "pattern": "[ab]*a[ab]{9000}[cd]"});
    // The machine may put a filter of its own on every process.
    let is_confined = async || child_of(parent).is_some_and(|it| filters(it) > filters(parent));
    tokio::select! {
        result = tools.call("read_handle", search) => panic!("the search ended: {result}"),
        () = until("the worker to be confined", is_confined) => {}
    }
    let worker = child_of(parent).unwrap();
    tools.0.signal(Signal::SIGKILL);
    let has_ended = async || status(worker, "State:").is_none_or(|state| state.starts_with('Z'));
    until("the worker to end", has_ended).await;
}

#[tokio::test]
async fn the_worker_starts_after_the_program_has_been_replaced() {
    let setup = Setup::new(&[], "").await;
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = folder.path().join("fetchgate");
    fs::hard_link(env!("CARGO_BIN_EXE_fetchgate"), &program).unwrap();
    let mut command = setup.sandbox.program(program.to_str().unwrap());
    command
        .envs(setup.command(&[]).as_std().get_envs().map(|(name, value)| (name, value.unwrap())));
    let mut tools = Toolbox(Relay::spawn(command.arg("tools")));
    let handle = Relay::start(&setup).await.stow(b"some words").await;
    tools.text("read_handle", json!({"handle": handle})).await;

    fs::remove_file(&program).unwrap();
    fs::write(&program, "another version").unwrap();
    let found = tools.text("read_handle", json!({"handle": handle, "pattern": "words"})).await;
    assert!(found.starts_with("1 matches"), "{found}");
}

fn child_of(parent: u32) -> Option<u32> {
    let names = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().file_name());
    let mut processes = names.filter_map(|name| name.to_str()?.parse().ok());
    processes.find(|&process| status(process, "PPid:") == Some(parent.to_string()))
}

fn filters(process: u32) -> Option<u32> {
    status(process, "Seccomp_filters:")?.parse().ok()
}

fn status(process: u32, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.trim().to_owned()))
}
