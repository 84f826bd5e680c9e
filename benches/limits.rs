//! The resident memory that large transfers add, and the rate that a limited client gets. Each
//! figure is printed, and fails if it is over its limit. It needs Linux.
//!
//! `cargo test --release --bench limits -- --nocapture --test-threads 1`

#![allow(clippy::unwrap_used, clippy::panic, reason = "a panic is how a case fails")]

#[path = "../tests/e2e"]
mod e2e {
    #[expect(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
    pub mod harness;
}

use std::io::Write;
use std::time::{Duration, Instant};

use bytes::Bytes;
use e2e::harness::{
    Client, Framing, Gate, Latch, Origin, PDF, PNG, Reply, Request, Service, Setup, b64, bucket,
    pdf, sha256,
};
use futures_util::future::join_all;
use http::Version;
use serde_json::json;

const MIB: usize = 1 << 20;

#[tokio::test]
async fn sixteen_downloads_of_50_mib_with_digests() {
    let (file, all_asked) = (Bytes::from(pdf(50 * MIB)), Latch::default());
    let origin = Origin::serving(Reply::ok(file.clone()).wait_at(0, &all_asked));
    // One origin gets half of the spool.
    let toml = "limits.spool = '2GiB'\n[policy]\ntimeout = '1h'\nread_timeout = '1h'";
    let gate = Gate::start(&[&origin], toml).await;
    let request = Request::get(origin.url("/")).header("Fetchgate-Sha256", sha256(&file));
    let download = async || {
        let mut connection = gate.connect_tls(&origin.url("/")).await;
        connection.begin(request.clone()).await.assert_status(200);
        let mut rest = &file[..];
        while let Some(piece) = connection.piece().await.unwrap() {
            rest = rest.strip_prefix(&piece[..]).expect("the file's own bytes");
        }
        assert!(rest.is_empty());
    };
    let growth = Growth::of(&gate);
    tokio::join!(join_all((0..16).map(|_| download())), async {
        origin.requests.nth(15).await;
        all_asked.open();
    });
    growth.assert_under(32 * MIB, "16 downloads");
}

#[tokio::test]
async fn a_url_part_of_50_mib() {
    let origin = small_and_large(PDF.to_vec());
    for route in ["/v1/fetch", "/v1/ingest"] {
        let gate = Gate::start(&[&origin], "").await;
        // The first call pages the program's code in.
        gate.submit(route, json!({"url": origin.url("/small")})).await.assert_status(200);
        let growth = Growth::of(&gate);
        gate.submit(route, json!({"url": origin.url("/large")})).await.assert_status(200);
        growth.assert_under(8 * MIB, route);
    }
}

#[tokio::test]
async fn a_url_part_of_50_mib_that_goes_to_a_bucket() {
    // Large enough to start the threads and the connection that an upload uses.
    let origin = small_and_large(pdf(300_000));
    let bucket = Origin::answering(bucket::accept);
    let setup = Setup::new(&[&origin], "store.location = 's3://files/store'").await;
    let setup = setup.env("AWS_ENDPOINT", &bucket.url_as("127.0.0.1", ""));
    let setup = setup.env("AWS_ACCESS_KEY_ID", "test").env("AWS_SECRET_ACCESS_KEY", "test");
    let gate = setup.start().await;
    gate.submit("/v1/ingest", json!({"url": origin.url("/small")})).await.assert_status(200);
    let growth = Growth::of(&gate);
    gate.submit("/v1/ingest", json!({"url": origin.url("/large")})).await.assert_status(200);
    growth.assert_under(10 * MIB, "parts of 5 MiB, one at a time");
}

#[tokio::test]
async fn an_inline_file_of_12_mib() {
    let encoded = b64(pdf(12 * MIB));
    for (route, part) in [
        ("/v1/ingest", format!(r#"{{"raw": "{encoded}"}}"#)),
        ("/v1/publish", format!(r#"{{"raw": "{encoded}"}}"#)),
        ("/v1/ingest", format!(r#"{{"url": "data:;base64,{encoded}"}}"#)),
        ("/v1/ingest", format!(r#"{{"url": "data:;base64,{}"}}"#, encoded.replace('/', "\\/"))),
    ] {
        let gate = Gate::start(&[], "a2a.max_inline = '50MiB'").await;
        // The first call pages the program's code in.
        gate.submit(route, json!({"raw": b64(PNG)})).await.assert_status(200);
        let growth = Growth::of(&gate);
        gate.submit(route, &part).await.assert_status(200);
        growth.assert_under(2 * part.len(), &format!("{route} of {part:.24}"));
    }
}

#[tokio::test]
async fn an_upload_of_64_mib() {
    let (service, block) = (Service::start(Version::HTTP_11), Bytes::from(pdf(MIB)));
    let gate = Gate::start(&[&service], "policy.action = 'api'").await;
    let mut client = Client::open(&gate, &service.url("/"), Version::HTTP_11).await;
    let (upload, pending) = client.post(&service.url("/upload"), &[]);
    let mut call = service.call().await;
    let growth = Growth::of(&gate);
    let send = async move {
        for _ in 0..64 {
            upload.send(block.clone()).await;
        }
    };
    let ((), received) = tokio::join!(send, call.upload().rest());
    assert!(received.unwrap().0 == pdf(MIB).repeat(64));
    drop(call.answer(&[]));
    assert_eq!(pending.await.status(), 200);
    growth.assert_under(16 * MIB, "api");
}

#[tokio::test]
async fn eight_bodies_far_over_max_size() {
    let gzip = |bytes: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    let bomb = gzip(&vec![0; MIB]).repeat(500);
    for (name, reply) in [
        ("no length", flood()),
        ("gzip twice", Reply::ok(gzip(&bomb)).header("Content-Encoding", "gzip, gzip")),
        ("gzip", Reply::ok(bomb).header("Content-Encoding", "gzip")),
    ] {
        let origin = Origin::serving(reply);
        let gate = Gate::start(&[&origin], "policy.max_size = '1MiB'").await;
        let growth = Growth::of(&gate);
        for answer in join_all((0..8).map(|_| gate.get(origin.url("/")))).await {
            assert_eq!(gate.audit_of(&answer).await["code"], "too_large");
        }
        growth.assert_under(40 * MIB, name);
    }
}

#[tokio::test]
async fn a_client_that_never_reads() {
    let origin = Origin::serving(flood());
    for (action, limits) in [
        ("fetch", "max_size = '10GiB'\nhold_for = '0s'\ntimeout = '1s'"),
        ("api", "idle_timeout = '1s'"),
    ] {
        let gate =
            Gate::start(&[&origin], &format!("[policy]\naction = '{action}'\n{limits}")).await;
        let growth = Growth::of(&gate);
        let mut connection = gate.connect_tls(&origin.url("/")).await;
        connection.write_request(&Request::get(origin.url("/"))).await.unwrap();
        gate.audit.wait_for(|line| line["code"] == "timeout").await;
        growth.assert_under(24 * MIB, action);
    }
}

#[tokio::test]
async fn a_client_that_is_limited_to_two_requests_a_second() {
    let origin = Origin::plain().serving(Reply::ok("ok"));
    let gate = Gate::start(&[&origin], "limits.requests_per_second = 2").await;
    let started = Instant::now();
    while started.elapsed() < Duration::from_millis(3250) {
        gate.get(origin.url("/")).await;
    }
    let served = origin.requests.count();
    println!("{served} were served in 3.25 s");
    assert_eq!(served, 8, "a burst of two, and then one every half second");
}

/// How far a daemon's peak of resident memory rises above what it holds now.
struct Growth<'gate> {
    gate: &'gate Gate,
    before: u64,
}

impl<'gate> Growth<'gate> {
    fn of(gate: &'gate Gate) -> Self {
        Self { gate, before: gate.resident() }
    }

    #[track_caller]
    fn assert_under(self, limit: usize, case: &str) {
        let added = (self.gate.peak_resident() - self.before) as usize;
        println!("{case}: {} KiB, with a limit of {}", added >> 10, limit >> 10);
        assert!(added < limit, "{case} is over its limit");
    }
}

/// Serves `small` at `/small`, and 50 MiB at `/large`.
fn small_and_large(small: Vec<u8>) -> Origin {
    let (small, large) = (Reply::ok(small), Reply::ok(pdf(50 * MIB)));
    Origin::answering(move |seen| if seen.target == "/large" { &large } else { &small }.clone())
}

/// Far more than any limit here, with no length to refuse it by.
fn flood() -> Reply {
    Reply::ok(pdf(256 * MIB)).framed(Framing::Close)
}
