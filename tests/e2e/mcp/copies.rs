//! `#path`: copies on disk.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::harness::{Relay, Setup, b64, eventually, finish, handle_in, pdf, text};

#[tokio::test]
async fn a_copy_has_a_safe_name_and_git_ignores_it() {
    let setup = Setup::new(&[], "").await;
    let mut relay = Relay::start(&setup).await;
    finish(setup.sandbox.program("git").arg("init")).await.assert_exit(0);
    for (given, name) in [
        (json!("../../Q3 résumé; rm.pdf"), "Q3_r_sum___rm.pdf"),
        (json!("--force"), "force.pdf"),
        (json!(null), "file.pdf"),
    ] {
        let result = json!({"structuredContent": {"data": b64(pdf(2000)), "filename": given}});
        let result = relay.result_of("tools/call", result).await;
        let path = path_of(&mut relay, text(&result["structuredContent"]["data"])).await;
        assert!(
            path.starts_with(setup.sandbox.path(".fetchgate")) && path.ends_with(name),
            "{path:?}"
        );
        assert!(fs::read(path).unwrap() == pdf(2000));
    }
    let status = finish(setup.sandbox.program("git").args(["status", "--short"])).await;
    assert!(!String::from_utf8_lossy(&status.stdout).contains(".fetchgate"));
}

#[tokio::test]
async fn a_call_that_changes_a_copy_gives_a_new_handle_and_the_old_one_keeps_its_file() {
    let setup = Setup::new(&[], "").await;
    let mut relay = Relay::around(&setup, setup.command(&["mcp", "--copies", "made"])).await;
    let (handle, done) = (relay.stow(b"first").await, json!({"content": []}));
    let path = path_of(&mut relay, &handle).await;
    assert!(path.starts_with(setup.sandbox.path("made")));
    assert_eq!(relay.reply(done.clone()).await, done);
    // Then by its suffix, and by the path itself.
    for (argument, content) in [(json!(format!("{handle}#path")), "second"), (json!(path), "third")]
    {
        assert_eq!(relay.arguments_of(json!([argument])).await, json!([path]));
        fs::write(&path, content).unwrap();
        let result = relay.reply(done.clone()).await;
        let changed = handle_in(text(&result["content"][0]["text"]));
        assert_eq!(relay.arguments_of(json!([changed])).await, json!([b64(content)]));
    }
    assert_eq!(fs::read(path_of(&mut relay, &handle).await).unwrap(), b"first");
}

#[tokio::test]
async fn a_copy_lies_in_the_clients_first_root_which_the_relay_asks_for() {
    let setup = Setup::new(&[], "").await;
    let mut relay = Relay::start(&setup).await;
    let params = json!({"capabilities": {"roots": {}}});
    relay
        .client
        .send(json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params}))
        .await;
    relay.server.next().await;
    let handle = relay.stow(b"a").await;
    for name in ["my root", "other"] {
        let root = setup.sandbox.path(name);
        fs::create_dir(&root).unwrap();
        relay
            .client
            .send(json!({"jsonrpc": "2.0", "method": "notifications/roots/list_changed"}))
            .await;
        relay.server.next().await;
        relay.client.send(Relay::call(1, json!({"path": handle}))).await;
        relay.client.send(Relay::call(2, json!({}))).await;
        let (asked, uri) = (relay.client.next().await, url::Url::from_file_path(&root).unwrap());
        assert_eq!(asked["method"], "roots/list");
        let roots = json!({"roots": [{"uri": uri.as_str()}, {"uri": "file:///"}]});
        relay.client.send(Relay::answer(asked["id"].clone(), roots)).await;
        let call: Value = relay.server.next().await;
        assert!(Path::new(text(&call["params"]["arguments"]["path"])).starts_with(root), "{call}");
        assert_eq!(relay.server.next().await["id"], 2);
    }
}

#[tokio::test]
async fn a_copy_goes_with_its_handle_and_nothing_else_does() {
    let setup = Setup::new(&[], "store.retention = '2s'").await;
    let mut relay = Relay::start(&setup).await;
    let handle = relay.stow(b"a").await;
    let path = path_of(&mut relay, &handle).await;
    fs::create_dir(setup.sandbox.path(".fetchgate/1-mine-0")).unwrap();
    fs::write(path.with_extension("out"), "what a tool made").unwrap();
    let gone = async {
        while path.exists() {
            relay.assert_idle().await;
        }
    };
    eventually("the copy to go", gone).await;
    assert!(path.with_extension("out").exists());
    assert!(setup.sandbox.path(".fetchgate/1-mine-0").exists());
}

#[tokio::test]
async fn no_link_leads_a_copy_out_of_its_folder_or_another_file_into_the_store() {
    let setup = Setup::new(&[], "").await;
    let mut relay = Relay::start(&setup).await;
    let (handle, folder) = (relay.stow(b"a").await, setup.sandbox.path(".fetchgate"));
    std::os::unix::fs::symlink("state", &folder).unwrap();
    assert!(relay.refusal_of(json!({"path": handle})).await.contains("--copies"));
    fs::remove_file(folder).unwrap();

    let path = path_of(&mut relay, &handle).await;
    fs::remove_file(&path).unwrap();
    std::os::unix::fs::symlink(setup.sandbox.path("origin-ca.pem"), path).unwrap();
    assert_eq!(relay.reply(json!({"content": []})).await, json!({"content": []}));
}

async fn path_of(relay: &mut Relay, handle: &str) -> PathBuf {
    text(&relay.arguments_of(json!({"paths": [handle]})).await["paths"][0]).into()
}
