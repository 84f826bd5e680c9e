//! The admin listener, and a log destination that misbehaves.

use std::net::SocketAddr;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;

use crate::harness::{
    ADMIN, Connection, Gate, Latch, Origin, Reply, Request, Setup, eventually, finish, pdf, sha256,
    until,
};

#[tokio::test]
async fn metrics_count_requests_bytes_and_durations() {
    let origin = Origin::serving(Reply::ok("12345"));
    let gate = Gate::start(&[&origin], ADMIN).await;
    for method in ["GET", "GET", "POST"] {
        gate.audit_of(&gate.send(Request::new(method, origin.url("/"))).await).await;
    }
    for (series, value) in [
        (r#"requests_total{action="fetch",outcome="allowed",code="none"}"#, 2),
        (r#"requests_total{action="fetch",outcome="refused",code="method_not_allowed"}"#, 1),
        (r#"bytes_total{action="fetch"}"#, 10),
        (r#"request_duration_seconds_count{action="fetch"}"#, 3),
    ] {
        assert_eq!(gate.metric(series).await, value, "{series}");
    }
}

#[tokio::test]
async fn gauges_rise_with_a_held_download_and_fall_after_it() {
    let (latch, file) = (Latch::default(), pdf(600_000));
    let origin = Origin::serving(Reply::ok(file.clone()).wait_at(400_000, &latch));
    let gate = Gate::start(&[&origin], ADMIN).await;
    let download =
        gate.send(Request::get(origin.url("/")).header("Fetchgate-Sha256", sha256(&file)));
    let watch = async {
        gate.metric_reaches("spool_bytes", 400_000).await;
        assert_eq!(gate.metric("open_connections").await, 1);
        latch.open();
    };
    tokio::join!(download, watch).0.assert_ok(&file);
    gate.metric_reaches("spool_bytes", 0).await;
    gate.metric_reaches("open_connections", 0).await;
}

#[tokio::test]
async fn hosts_methods_and_paths_add_no_series() {
    let gate = Gate::start(&[], &format!("{ADMIN}policy.action = 'deny'")).await;
    let series_after = async |count| {
        for n in 0..count {
            let request = Request::new(&format!("M{n}"), format!("http://host-{n}.test/{n}"));
            gate.audit_of(&gate.send(request).await).await;
        }
        gate.admin("/metrics").await.text().lines().count()
    };
    assert_eq!(series_after(1).await, series_after(10).await);
}

#[tokio::test]
async fn the_admin_listener_is_no_proxy_and_is_closed_to_the_proxy() {
    let origin = Origin::plain().serving(Reply::ok(""));
    let mut gate = Gate::start(&[&origin], ADMIN).await;
    let admin = gate.listener("admin");
    let asked = Connection::open(admin).await.send(Request::get(origin.url("/"))).await;
    asked.assert_refused(404, "not_found");
    origin.assert_untouched();

    gate.reload(&format!("{ADMIN}policy.ports = [{}]", admin.port())).await;
    gate.get(format!("http://{admin}/metrics")).await.assert_refused(403, "address_blocked");
    gate.admin("/healthz").await.assert_ok("ok\n");
    gate.stop(Signal::SIGTERM).await;
    assert_eq!(gate.audit.count(), 1, "the admin listener's requests are not audited");
}

/// A gate that denies everything, and logs to a pipe that only the test reads.
async fn logging_to_a_pipe() -> (Gate, pipe::Receiver) {
    let setup = Setup::new(&[], &format!("{ADMIN}log.file = 'pipe'\npolicy.action = 'deny'")).await;
    finish(setup.sandbox.program("mkfifo").arg("pipe")).await.assert_exit(0);
    let reader = pipe::OpenOptions::new().open_receiver(setup.sandbox.path("pipe")).unwrap();
    (setup.start().await, reader)
}

/// Makes `count` audit lines of 30 kB each.
async fn make_lines(gate: SocketAddr, count: u64) {
    let request = Request::get(format!("http://files.test/{}", "x".repeat(30_000)));
    let mut connection = Connection::open(gate).await;
    for _ in 0..count {
        connection.send(request.clone()).await.assert_refused(403, "host_denied");
    }
}

#[tokio::test]
async fn a_stuck_log_stalls_nothing_and_every_line_is_either_kept_or_counted() {
    let (gate, mut reader) = logging_to_a_pipe().await;
    make_lines(gate.address, 200).await;
    let kept = 200 - gate.metric("log_dropped_lines_total").await as usize;
    assert!(kept * 30_000 < 5 << 20, "{kept} lines were kept in memory");

    let mut log = Vec::new();
    while memchr::memchr_iter(b'\n', &log).count() < kept {
        eventually("the lines that were kept", reader.read_buf(&mut log)).await.unwrap();
    }
    assert!(log.split_inclusive(|&byte| byte == b'\n').all(|line| line.starts_with(b"{\"time\"")));
}

#[tokio::test]
async fn an_unread_stdout_and_a_closed_stderr_stop_neither_traffic_nor_the_exit() {
    let setup = Setup::new(&[], "policy.action = 'deny'").await;
    let mut serve = setup.command(&["serve"]);
    let mut serve = serve.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stderr = BufReader::new(serve.stderr.take().unwrap()).lines();
    let address = loop {
        let line = eventually("a notice", stderr.next_line()).await.unwrap().unwrap();
        if let Some((_, address)) = line.split_once("listening on http://") {
            break address.parse().unwrap();
        }
    };
    drop(stderr);
    make_lines(address, 10).await;
    kill(Pid::from_raw(serve.id().unwrap().cast_signed()), Signal::SIGTERM).unwrap();
    assert!(eventually("fetchgate to exit", serve.wait()).await.unwrap().success());
}

#[tokio::test]
async fn a_closed_log_stops_nothing_and_its_lines_are_counted() {
    let (gate, reader) = logging_to_a_pipe().await;
    drop(reader);
    make_lines(gate.address, 10).await;
    gate.metric_reaches("log_dropped_lines_total", 10).await;
}

#[tokio::test]
async fn a_reload_lets_go_of_a_rotated_log() {
    let gate = Gate::start(&[], "log.file = 'audit.jsonl'\npolicy.action = 'deny'").await;
    let is_logged = async |url| {
        gate.get(url).await;
        until("the line", async || gate.sandbox.read("audit.jsonl").contains(url)).await;
    };
    is_logged("http://before.test/").await;
    std::fs::rename(gate.sandbox.path("audit.jsonl"), gate.sandbox.path("audit.1")).unwrap();
    gate.hang_up().await;
    is_logged("http://after.test/").await;
    assert_eq!(gate.sandbox.read("audit.1").lines().count(), 1);
}
