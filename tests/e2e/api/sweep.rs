//! Objects that the sweep cannot deal with stop neither it nor a write.

use std::fs;

use crate::harness::{Gate, LINKS, PDF, PNG, Setup, until};

async fn on_empty_store(toml: &str) -> Setup {
    let setup = Setup::new(&[], toml).await;
    for folder in ["blobs", "records", "uploads"] {
        fs::create_dir_all(setup.sandbox.path("state/files").join(folder)).unwrap();
    }
    setup
}

fn plant(setup: &Setup, path: &str, content: impl AsRef<[u8]>) {
    setup.sandbox.write(&format!("state/files/{path}"), content);
}

fn id(letter: char) -> String {
    letter.to_string().repeat(25)
}

/// An expired blob whose record is a folder, which not even root can unlink.
fn plant_undeletable(setup: &Setup, size: usize) -> String {
    let record = format!("records/{}.json", id('u'));
    plant(setup, &format!("blobs/1-{}-00000000", id('u')), vec![0; size]);
    fs::create_dir(setup.sandbox.path("state/files").join(&record)).unwrap();
    record
}

/// Stores a short-lived file, and waits until a sweep has removed it.
async fn see_a_sweep(gate: &Gate) {
    let record = gate.store_file("?retention=1s", PNG).await;
    let is_its_blob = |name: &String| name.contains(record["id"].as_str().unwrap());
    until("the sweep", async || !gate.stored_names("blobs").iter().any(is_its_blob)).await;
}

#[tokio::test]
async fn strays_and_an_undeletable_record_are_skipped_and_reported_once() {
    let setup = on_empty_store("").await;
    let copy = format!("blobs/1-{}-00000000 copy", id('c'));
    for stray in ["blobs/Icon\r", "uploads/.DS_Store", &copy] {
        plant(&setup, stray, "");
    }
    fs::create_dir(setup.sandbox.path("state/files/blobs/folder")).unwrap();
    let record = plant_undeletable(&setup, 1);
    let gate = setup.start().await;
    for _ in 0..2 {
        see_a_sweep(&gate).await;
    }
    gate.read_file(&gate.store_file("", PDF).await).await.assert_ok(PDF);
    for path in ["blobs/Icon\\r", "uploads/.DS_Store", &copy, "blobs/folder", &record] {
        let notice = format!("skipping {path} ");
        gate.says(&notice).await;
        assert_eq!(gate.logs().matches(&notice).count(), 1, "{path}");
    }
}

#[tokio::test]
async fn an_expired_file_counts_against_the_quota_while_it_cannot_be_deleted() {
    let setup = on_empty_store("store.quota = 1000").await;
    let record = plant_undeletable(&setup, 900);
    let gate = setup.start().await;
    gate.says(&record).await;
    let fits = async || {
        let answer = gate.try_store("", PDF).await;
        answer.status == 201 && gate.delete_file(&answer.json()).await.status == 204
    };
    until("the quota to count it", async || !fits().await).await;
    gate.try_store("", PDF).await.assert_refused(507, "store_full");
    fs::remove_dir(gate.sandbox.path("state/files").join(record)).unwrap();
    until("the next sweep", fits).await;
}

#[tokio::test]
async fn truncated_upload_slots_do_not_keep_expired_ones_from_being_swept() {
    let setup = on_empty_store(LINKS).await;
    for (index, id) in ('a'..='t').map(id).enumerate() {
        let slot = format!(r#"{{"id":"{id}","expect":{{}},"expiresAt":"2020-01-01T00:00:00Z"}}"#);
        plant(
            &setup,
            &format!("uploads/{id}.json"),
            if index % 2 == 0 { &slot[..9] } else { &slot },
        );
    }
    let gate = setup.start().await;
    until("the sweep", async || gate.stored_names("uploads").len() == 10).await;
    assert!(gate.says(&format!("skipping uploads/{}.json", id('a'))).await.contains("damaged"));
    gate.submit("/v1/uploads", "").await.assert_status(201);
}

#[tokio::test]
async fn a_command_removes_expired_files_where_no_daemon_runs() {
    let setup = on_empty_store("").await;
    plant(&setup, &format!("blobs/1-{}-00000000", id('e')), "expired");
    plant(&setup, &format!("records/{}.json", id('e')), "{}");
    setup.sandbox.write("a.pdf", PDF);
    setup.run(&["put", "a.pdf"]).await.assert_exit(0);
    setup.assert_stores(1);
}
