//! `save_handle` and `load_file` stay inside `--dir`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::harness::{Relay, Setup, Toolbox, finish, pdf, sample};

#[tokio::test]
async fn a_file_is_saved_and_loaded_again_and_replaces_another_only_if_told_to() {
    let (setup, mut tools, handle) = start().await;
    let whole_path = setup.sandbox.path("in/new/a b.pdf");
    tools.text("save_handle", json!({"handle": handle, "path": "new/a b.pdf"})).await;
    assert!(fs::read(&whole_path).unwrap() == pdf(300_000));
    let loaded = tools.text("load_file", json!({"path": whole_path})).await;
    assert!(setup.run(&["get", &loaded]).await.stdout == pdf(300_000));

    fs::write(&whole_path, "mine").unwrap();
    let error = tools.error("save_handle", json!({"handle": handle, "path": whole_path})).await;
    assert!(error.contains("overwrite=true") && fs::read(&whole_path).unwrap() == b"mine");
    let told_not_to = json!({"handle": handle, "path": whole_path, "overwrite": "false"});
    assert!(tools.error("save_handle", told_not_to).await.contains("overwrite=true"));
    tools
        .text("save_handle", json!({"handle": handle, "path": whole_path, "overwrite": true}))
        .await;
    assert!(fs::read(&whole_path).unwrap() == pdf(300_000));
    assert_eq!(names(&setup.sandbox.path("in/new")), ["a b.pdf"]);
}

#[tokio::test]
async fn a_loaded_container_has_the_type_that_its_entries_show() {
    let (setup, mut tools, _) = start().await;
    let office = |name| format!("application/vnd.openxmlformats-officedocument.{name}");
    for (kind, media_type) in [
        ("workbook", office("spreadsheetml.sheet")),
        ("presentation", office("presentationml.presentation")),
        ("word-template", office("wordprocessingml.template")),
        ("ole-word", "application/msword".into()),
        ("zip-with-word-folder", "application/zip".into()),
    ] {
        fs::write(setup.sandbox.path("in/file"), sample(kind)).unwrap();
        let result = tools.call("load_file", json!({"path": "file"})).await;
        let caption = result["content"][1]["text"].as_str().unwrap();
        assert!(caption.contains(&format!("({media_type}, ")), "{kind}: {caption}");
    }
}

#[tokio::test]
async fn a_save_that_fails_halfway_leaves_the_old_file_and_nothing_else() {
    let (setup, mut tools, _) = start().await;
    let handle = Relay::start(&setup).await.stow(&pdf(9_000_000)).await;
    let blobs = fs::read_dir(setup.sandbox.path("state/files/blobs")).unwrap();
    let blob =
        blobs.map(|entry| entry.unwrap().path()).max_by_key(|path| path.metadata().unwrap().len());
    fs::write(blob.unwrap(), vec![0; 9_000_000]).unwrap();
    setup.sandbox.write("in/a", "mine");
    tools.error("save_handle", json!({"handle": handle, "path": "a", "overwrite": true})).await;
    assert_eq!(
        (names(&setup.sandbox.path("in")), &*setup.sandbox.read("in/a")),
        (vec!["a".into()], "mine")
    );
}

#[tokio::test]
async fn no_path_or_link_leads_out() {
    let (setup, mut tools, handle) = start().await;
    let at = |name: &str| setup.sandbox.path(name);
    symlink("../inner", at("in/folder")).unwrap();
    symlink(at("inner/secret"), at("in/file")).unwrap();
    symlink("../inner/new", at("in/dangling")).unwrap();
    finish(setup.sandbox.program("mkfifo").arg("in/pipe")).await.assert_exit(0);
    let absolute = ["inner/secret", "inner/new", "in/../inner/secret"]
        .map(|name| at(name).display().to_string());
    let relative = [
        "../inner/secret",
        "a/../../inner/secret",
        "../inner/b/c",
        "folder/secret",
        "folder/b/c",
        "file",
        "dangling",
        "pipe",
        "",
        "..",
        "a\0b",
    ];
    for path in absolute.iter().map(String::as_str).chain(relative) {
        tools.error("load_file", json!({"path": path})).await;
        tools
            .error("save_handle", json!({"handle": handle, "path": path, "overwrite": true}))
            .await;
    }
    assert_outside_untouched(&setup);
}

#[tokio::test]
async fn no_race_leads_out() {
    let (setup, mut tools, _) = start().await;
    let handle = Relay::start(&setup).await.stow(b"saved").await;
    let (folder, link) = (setup.sandbox.path("in/folder"), setup.sandbox.path("in/link"));
    fs::create_dir(&folder).unwrap();
    symlink("../inner", &link).unwrap();
    let done = CancellationToken::new();
    let _at_end = done.clone().drop_guard();
    std::thread::spawn(move || {
        while !done.is_cancelled()
            && renameat_with(CWD, &folder, CWD, &link, RenameFlags::EXCHANGE).is_ok()
        {
            std::thread::yield_now();
        }
    });
    // Until each side has won often, so that the race is known to have been run.
    let mut outcomes = [0, 0];
    while outcomes.iter().any(|&count| count < 50) {
        let saved = tools
            .call("save_handle", json!({"handle": handle, "path": "folder/new", "overwrite": true}))
            .await;
        outcomes[usize::from(saved["isError"] == true)] += 1;
        tools.error("load_file", json!({"path": "folder/secret"})).await;
    }
    assert_outside_untouched(&setup);
}

/// The outside folder's name starts with that of the inside one.
async fn start() -> (Setup, Toolbox, String) {
    let setup = Setup::new(&[], "").await;
    ["in", "inner"].iter().for_each(|name| fs::create_dir(setup.sandbox.path(name)).unwrap());
    setup.sandbox.write("inner/secret", "secret");
    let (tools, handle) = (
        Toolbox::start(&setup, &["--dir", "in"]),
        Relay::start(&setup).await.stow(&pdf(300_000)).await,
    );
    (setup, tools, handle)
}

fn assert_outside_untouched(setup: &Setup) {
    assert_eq!(names(&setup.sandbox.path("inner")), ["secret"]);
    assert_eq!(setup.sandbox.read("inner/secret"), "secret");
}

fn names(folder: &Path) -> Vec<std::ffi::OsString> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name()).collect()
}
