//! Memory does not grow with the size of files.

#![cfg(target_os = "linux")]

use bytes::Bytes;
use futures_util::future::join_all;

use crate::harness::{Gate, Latch, Origin, Reply, Request, pdf, sha256};

#[tokio::test]
async fn sixteen_downloads_of_50_mib_with_digests_add_under_32_mib() {
    let (file, all_asked) = (Bytes::from(pdf(50 << 20)), Latch::default());
    let origin = Origin::serving(Reply::ok(file.clone()).wait_at(0, &all_asked));
    let gate = Gate::start(&[&origin], "[policy]\ntimeout = '1h'\nread_timeout = '1h'").await;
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
    // Most of a debug build's resident memory is its code.
    let before = gate.resident();
    tokio::join!(join_all((0..16).map(|_| download())), async {
        origin.requests.nth(15).await;
        all_asked.open();
    });
    let added = gate.peak_resident() - before;
    assert!(added < 32 << 20, "resident memory grew by {} KiB", added >> 10);
}
