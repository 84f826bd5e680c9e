//! What fetchgate sends to a bucket, as a scripted one sees it. `tests/interop` has a real one.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{ADMIN, Ca, Gate, Latch, Origin, PDF, Reply, Seen, Setup, message, pdf};

const MIB: usize = 1 << 20;

/// A bucket that accepts every write and keeps nothing.
fn accept(request: &Seen) -> Reply {
    let xml = |root: &str, inner: &str| Reply::ok(format!("<{root}>{inner}</{root}>"));
    match request.method.as_str() {
        "GET" if request.target.contains("list-type=") => xml("ListBucketResult", ""),
        "GET" => Reply::status(404),
        "POST" if is_start(request) => {
            xml("InitiateMultipartUploadResult", "<UploadId>1</UploadId>")
        }
        "POST" => xml("CompleteMultipartUploadResult", "<ETag>1</ETag>"),
        _ => Reply::ok("").header("ETag", "1"),
    }
}

/// Whether it starts a multipart upload.
fn is_start(request: &Seen) -> bool {
    request.target.contains("?uploads")
}

fn is_record(request: &Seen) -> bool {
    request.method == "PUT" && request.target.contains("/records/")
}

async fn storing_in(bucket: &Origin, toml: &str) -> Gate {
    let setup = Setup::new(&[], &format!("store.location = 's3://files/store'\n{toml}")).await;
    let setup = setup.env("AWS_ENDPOINT", &bucket.url_as("127.0.0.1", ""));
    setup.env("AWS_ACCESS_KEY_ID", "test").env("AWS_SECRET_ACCESS_KEY", "test").start().await
}

#[tokio::test]
async fn every_part_but_the_last_has_the_same_size() {
    let (bucket, file) = (Origin::plain().answering(accept), pdf(10 * MIB + 1000));
    storing_in(&bucket, "").await.store_file("", &file).await;
    let requests = bucket.requests.all().into_iter();
    let parts: Vec<_> =
        requests.filter(|it| it.target.contains("partNumber=")).map(|it| it.body).collect();
    assert_eq!(parts.iter().map(Vec::len).collect::<Vec<_>>(), [5 * MIB, 5 * MIB, 1000]);
    assert!(parts.concat() == file);
}

#[tokio::test]
async fn large_writes_take_turns_in_the_least_memory_and_a_small_one_passes_them() {
    let latch = Latch::default();
    let held = latch.clone();
    let bucket = Origin::plain().answering(move |request| match is_start(request) {
        true => accept(request).wait_at(0, &held),
        false => accept(request),
    });
    let gate = storing_in(&bucket, &format!("{ADMIN}limits.memory = '16MiB'")).await;
    let file = pdf(6 * MIB);
    let meanwhile = async {
        gate.metric_reaches("spool_bytes", 8 * file.len() as u64).await;
        bucket.requests.wait_for(is_start).await;
        gate.store_file("", PDF).await;
        assert!(gate.metric("memory_bytes").await > 5 * MIB as u64);
        latch.open();
    };
    tokio::join!(join_all((0..8).map(|_| gate.store_file("", &file))), meanwhile);
    let posts = bucket.requests.all().into_iter().filter(|request| request.method == "POST");
    assert_eq!(posts.map(|post| is_start(&post)).collect::<Vec<_>>(), [true, false].repeat(8));
}

#[tokio::test]
async fn a_slow_bucket_is_not_blamed_on_the_peer_whose_files_wait_for_it() {
    let latch = Latch::default();
    let held = latch.clone();
    let bucket = Origin::plain().answering(move |request| match is_record(request) {
        true => {
            Reply::raw("HTTP/1.1 200 OK\r\nETag: 1\r\nContent-Length: 0\r\n\r\n").wait_at(0, &held)
        }
        false => accept(request),
    });
    let origin = Origin::serving(Reply::ok(PDF));
    let gate =
        storing_in(&bucket, &format!("policy.timeout = '3s'\npolicy.ports = [{}]", origin.port()))
            .await;
    let outlast_the_timeout = async {
        bucket.requests.wait_for(is_record).await;
        tokio::time::sleep(Duration::from_secs(3)).await;
        latch.open();
    };
    let parts = vec![json!({"url": origin.url("/")}); 12];
    let (answer, ()) = tokio::join!(gate.submit("/v1/ingest", message(parts)), outlast_the_timeout);
    assert_eq!(answer.accepted()["files"].as_array().unwrap().len(), 12);
}

#[tokio::test]
async fn a_conditional_put_is_retried_after_a_conflict_but_not_for_ever() {
    for (conflicts, status, attempts) in [(2, 201, 3), (usize::MAX, 503, 6)] {
        let seen = AtomicUsize::new(0);
        let bucket = Origin::plain().answering(move |request| {
            match is_record(request) && seen.fetch_add(1, Ordering::Relaxed) < conflicts {
                true => Reply::status(409).body("<Code>ConditionalRequestConflict</Code>"),
                false => accept(request),
            }
        });
        assert_eq!(storing_in(&bucket, "").await.try_store("", PDF).await.status, status);
        let puts: Vec<_> = bucket.requests.all().into_iter().filter(is_record).collect();
        assert_eq!(puts.len(), attempts);
        assert!(puts.iter().all(|put| put.header("if-none-match") == Some("*")));
    }
}

#[tokio::test]
async fn the_log_says_why_the_buckets_certificate_was_rejected() {
    for (server, cause) in [
        (Origin::tls().signed_by(Ca::new("another CA")), "UnknownIssuer"),
        (Origin::tls().certified_as("other.test"), "not valid for name"),
    ] {
        let bucket = server.answering(accept);
        let gate = storing_in(&bucket, "").await;
        gate.try_store("", PDF).await.assert_refused(503, "store_unavailable");
        let said = gate.says("the store at s3://").await;
        assert!(said.contains(cause), "{said}");
        assert_eq!(bucket.requests.count(), 0);
    }
}
