//! The long endurance cases. Together they take under six minutes:
//!
//! `cargo test --release --test e2e soak:: -- --ignored --nocapture --test-threads 2`
//!
//! `SOAK_SECONDS` and `SOAK_CLIENTS` change the mixed load.

use std::cell::RefCell;
use std::io::Write;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use http::Version;
use nix::sys::signal::Signal;
use tokio::io::AsyncReadExt;

use crate::harness::{
    ADMIN, Answer, Client, Framing, Gate, Latch, Origin, Reply, Request, pdf, sha256, until,
};

#[tokio::test]
#[ignore = "takes five minutes"]
async fn a_mixed_load_with_reloads_delivers_no_wrong_byte_logs_each_request_and_leaks_nothing() {
    let duration = Duration::from_secs(setting("SOAK_SECONDS", 300));
    let soak = Soak::start().await;
    // Each listener opens its spare descriptor when its task first runs, which an answer proves.
    soak.note(soak.gate.connection().await.send(Request::get("/healthz")).await);
    soak.gate.metric_reaches("open_connections", 0).await;
    let (cold, descriptors) = (soak.gate.resident(), soak.gate.descriptors());
    // The level to come back to is taken once the code is paged in and the caches are filled.
    soak.load(duration / 10).await;
    let warm = soak.settle(descriptors).await;
    let reloads = soak.load(duration).await;
    let (end, peak) = (soak.settle(descriptors).await, soak.gate.peak_resident());

    let Soak { mut gate, ids, .. } = soak;
    assert_eq!(gate.metric("log_dropped_lines_total").await, 0);
    assert!(gate.stop(Signal::SIGTERM).await.success());
    let id = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["request_id"].take();
    let log = gate.sandbox.read("audit.jsonl");
    let mut logged: Vec<_> =
        log.lines().map(|line| id(line).as_str().unwrap().to_owned()).collect();
    let mut sent = ids.into_inner();
    logged.sort();
    sent.sort();
    println!(
        "{} requests, {reloads} reloads, {descriptors} descriptors before and after; \
         resident KiB: {} cold, {} warm, {} at the peak, {} at the end",
        sent.len(),
        cold >> 10,
        warm >> 10,
        peak >> 10,
        end >> 10
    );
    assert!(logged == sent, "{} audit lines for {} requests", logged.len(), sent.len());
    assert!(end < warm + ALLOCATOR_SLACK, "memory grew from {warm} to {end}");
}

#[tokio::test]
#[ignore = "takes up to four minutes"]
async fn connections_that_are_idle_or_never_read_are_closed_in_the_end() {
    let origin = Origin::serving(Reply::ok(pdf(40 << 20)));
    let gate = Gate::start(&[&origin], &format!("{ADMIN}policy.timeout = '5s'")).await;
    let (mut idle, mut deaf) = (gate.connection().await, gate.connect_tls(&origin.url("/")).await);
    idle.send(Request::get("/healthz")).await.assert_status(200);
    deaf.write_request(&Request::get(origin.url("/"))).await.unwrap();
    let started = Instant::now();
    let closed =
        tokio::time::timeout(Duration::from_secs(270), idle.stream.read(&mut [0; 1])).await;
    assert!(closed.is_ok() && started.elapsed() > Duration::from_secs(100), "{closed:?}");
    gate.metric_reaches("open_connections", 0).await;
}

struct Soak {
    gate: Gate,
    files: Origin,
    echo: Origin,
    large: Bytes,
    /// Of every request that was answered.
    ids: RefCell<Vec<String>>,
}

impl Soak {
    async fn start() -> Self {
        let large = Bytes::from(pdf(3_000_000));
        let (file, echo) = (Reply::ok(large.clone()), Origin::tls().echoing());
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        gzip.write_all(&pdf(400_000)).unwrap();
        let gzip = Reply::ok(gzip.finish().unwrap()).header("Content-Encoding", "gzip");
        let files = Origin::answering(move |seen| match &*seen.target {
            "/large" => file.clone(),
            "/chunked" => file.clone().framed(Framing::Chunked),
            "/cut" => file.clone().cut_at(1_000_000),
            "/gzip" => gzip.clone(),
            "/stall" => Reply::ok("never").wait_at(0, &Latch::default()).then_close(),
            "/call" => Reply::ok(seen.body.clone()),
            small => Reply::ok(small.repeat(200)),
        });
        let gate = Gate::start(&[&files, &echo], &policy(0)).await;
        Self { gate, files, echo, large, ids: RefCell::default() }
    }

    /// Returns the number of reloads.
    async fn load(&self, duration: Duration) -> u64 {
        let end = Instant::now() + duration;
        let clients = (0..setting("SOAK_CLIENTS", 16)).map(async |client| {
            for turn in (client..).take_while(|_| Instant::now() < end) {
                self.act(turn, &format!("/{client}-{turn}")).await;
            }
        });
        let reloads = async {
            let mut count = 0;
            while Instant::now() < end {
                tokio::time::sleep(Duration::from_secs(1)).await;
                count += 1;
                assert!(self.gate.reload(&policy(count)).await.contains("reloaded"));
            }
            count
        };
        tokio::join!(join_all(clients), reloads).1
    }

    /// `own` is a path that no other request has, so that a crossed answer shows.
    async fn act(&self, turn: u64, own: &str) {
        let Self { gate, files, large, .. } = self;
        let url = |path| files.url_as(&format!("host-{}.test", turn % 50), path);
        let get = async |path| self.note(gate.get(url(path)).await);
        let expecting = async |digest: String| {
            self.note(
                gate.send(Request::get(url("/large")).header("Fetchgate-Sha256", digest)).await,
            )
        };
        match turn % 13 {
            0 => {
                let mut connection = gate.connect_tls(&url("/")).await;
                for _ in 0..20 {
                    self.note(connection.send(Request::get(url(own))).await)
                        .assert_ok(own.repeat(200));
                }
            }
            1 => {
                let mut client = Client::open(gate, &url("/"), Version::HTTP_2).await;
                for pending in [(); 8].map(|()| client.get(&url(own))) {
                    let mut response = pending.await;
                    let id = response.headers()["fetchgate-request-id"].to_str().unwrap();
                    self.ids.borrow_mut().push(id.to_owned());
                    assert!(
                        response.body_mut().rest().await.unwrap().0 == own.repeat(200).as_bytes()
                    );
                }
            }
            2 => _ = get("/large").await.assert_ok(large),
            3 => _ = get("/chunked").await.assert_ok(large),
            4 => _ = get("/gzip").await.assert_ok(pdf(400_000)),
            5 => _ = expecting(sha256(large)).await.assert_ok(large),
            6 => _ = expecting(sha256(own)).await.assert_refused(403, "digest_mismatch"),
            7 => assert!(!get("/cut").await.is_success()),
            8 => _ = get("/stall").await.assert_refused(504, "timeout"),
            9 => _ = get("/denied").await.assert_refused(403, "host_denied"),
            10 => {
                let call = Request::post(url("/call"), own.repeat(20_000));
                self.note(gate.send(call).await).assert_ok(own.repeat(20_000));
            }
            11 => {
                let mut tunnel = gate.connection().await;
                let connect = Request::connect(&format!("model.test:{}", self.echo.port()));
                self.note(tunnel.send(connect).await).assert_status(200);
                let mut tunnel = tunnel.start_tls_to_origin("model.test").await.unwrap();
                tunnel.assert_echoes(own.repeat(20_000)).await;
            }
            _ => {
                let mut vanishing = gate.connect_tls(&url("/")).await;
                self.note(vanishing.begin(Request::get(url("/large"))).await).assert_status(200);
            }
        }
    }

    fn note(&self, answer: Answer) -> Answer {
        self.ids.borrow_mut().push(answer.request_id().to_owned());
        answer
    }

    /// Waits for connections, spool and descriptors to be as at the start, and gives resident memory.
    async fn settle(&self, descriptors: usize) -> u64 {
        self.gate.metric_reaches("open_connections", 0).await;
        self.gate.metric_reaches("spool_bytes", 0).await;
        until("descriptors to come back", async || self.gate.descriptors() <= descriptors).await;
        self.gate.resident()
    }
}

/// Each `round` gives another policy with the same verdicts.
fn policy(round: u64) -> String {
    format!(
        "{ADMIN}log.file = 'audit.jsonl'
         policy.max_size = '{}MiB'
         rule = [
             {{ hosts = ['model.test'], action = 'tunnel' }},
             {{ methods = ['POST'], action = 'api' }},
             {{ paths = ['/denied'], action = 'deny' }},
             {{ paths = ['/stall'], read_timeout = '100ms' }},
         ]",
        10 + round
    )
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Freed memory that the allocator may keep from one busy moment more.
const ALLOCATOR_SLACK: u64 = 8 << 20;
