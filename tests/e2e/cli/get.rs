//! `fetchgate get`

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use crate::harness::{FORBIDDEN, Latch, Origin, Reply, Setup, eventually, pdf, sha256};

fn files_in(setup: &Setup, folder: &str) -> usize {
    setup.sandbox.path(folder).read_dir().unwrap().count()
}

#[tokio::test]
async fn a_verified_file_is_saved_or_piped() {
    let file = pdf(700_000);
    let origin = Origin::serving(Reply::ok(file.clone()));
    let (setup, url, digest) = (Setup::new(&[&origin], "").await, origin.url("/a"), sha256(&file));
    let declared = ["--sha256", &digest, "--size", "700000", "--type", "application/pdf"];
    let saved = setup.run(&[&["get", &url, "-o", "a.pdf"], &declared[..]].concat()).await;
    assert!(saved.assert_exit(0).assert_says(&digest).stdout.is_empty());
    assert!(std::fs::read(setup.sandbox.path("a.pdf")).unwrap() == file);
    assert!(setup.run(&["get", &url]).await.assert_exit(0).stdout == file);
}

#[tokio::test]
async fn a_private_file_that_is_replaced_stays_private() {
    let origin = Origin::serving(Reply::ok(pdf(100)));
    let (setup, url) = (Setup::new(&[&origin], "").await, origin.url("/a"));
    let path = setup.sandbox.write("a.pdf", "the old file");
    std::fs::set_permissions(&path, Permissions::from_mode(0o700)).unwrap();
    setup.run(&["get", &url, "-o", "a.pdf"]).await.assert_exit(0);
    assert!(std::fs::read(&path).unwrap() == pdf(100));
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[tokio::test]
async fn a_refused_file_exits_3_and_leaves_what_was_there() {
    let origin = Origin::serving(Reply::ok(pdf(700_000)));
    let (setup, url) = (Setup::new(&[&origin], "").await, origin.url("/a"));
    setup.sandbox.write("a.pdf", "the old file");
    for (flag, value, code) in [
        ("--sha256", &*sha256(""), "digest_mismatch"),
        ("--size", "1", "size_mismatch"),
        ("--type", "image/png", "type_mismatch"),
        ("--max-size", "1KiB", "too_large"),
    ] {
        setup
            .run(&["get", &url, flag, value, "-o", "a.pdf"])
            .await
            .assert_exit(3)
            .assert_says(code);
        assert!(setup.run(&["get", &url, flag, value]).await.assert_exit(3).stdout.is_empty());
    }
    assert_eq!(setup.sandbox.read("a.pdf"), "the old file");
}

#[tokio::test]
async fn nothing_appears_until_the_file_is_whole() {
    let rest = Latch::default();
    let origin = Origin::serving(Reply::ok(pdf(700_000)).wait_at(699_999, &rest));
    let setup = Setup::new(&[&origin], "").await;
    std::fs::create_dir(setup.sandbox.path("out")).unwrap();
    let mut command = setup.command(&["get", &origin.url("/a"), "-o", "out/a.pdf"]);
    let mut child = command.stderr(std::process::Stdio::null()).spawn().unwrap();
    origin.requests.nth(0).await;
    assert_eq!(files_in(&setup, "out"), 0);
    rest.open();
    assert!(eventually("get to end", child.wait()).await.unwrap().success());
    assert_eq!(files_in(&setup, "out"), 1);
}

#[tokio::test]
async fn a_broken_origin_or_output_exits_1() {
    let origin = Origin::answering(|seen| match &*seen.target {
        "/cut" => Reply::ok(pdf(700_000)).cut_at(600_000),
        _ => Reply::ok("hello"),
    });
    let setup = Setup::new(&[&origin], "").await;
    let cut = setup.run(&["get", &origin.url("/cut")]).await;
    assert!(cut.assert_exit(1).assert_says("upstream_protocol").stdout.is_empty());
    let unwritable = setup.run(&["get", &origin.url("/"), "-o", "missing/a"]).await;
    unwritable.assert_exit(1).assert_says("cannot write missing/a");
}

#[tokio::test]
async fn a_malformed_expectation_is_a_usage_error() {
    let origin = Origin::serving(Reply::ok("hello"));
    let setup = Setup::new(&[&origin], "").await;
    for flag in ["--sha256", "--size", "--type", "--max-size"] {
        setup.run(&["get", &origin.url("/"), flag, "abc"]).await.assert_exit(2).assert_says(flag);
    }
    origin.assert_untouched();
}

#[tokio::test]
async fn redirects_need_the_flag_and_are_vetted_even_then() {
    let inside = Origin::tls().at(FORBIDDEN, 0).serving(Reply::ok("inside"));
    let front = Origin::serving(Reply::redirect(&inside.url_as("127.0.0.2", "/")));
    let (setup, url) = (Setup::new(&[&front, &inside], "").await, front.url("/"));
    setup.run(&["get", &url]).await.assert_exit(3).assert_says("redirect_refused");
    setup
        .run(&["get", &url, "--max-redirects", "1"])
        .await
        .assert_exit(3)
        .assert_says("address_blocked");
    inside.assert_untouched();
}
