//! What happens in the middle of a write: a hang-up, a revocation, or a failure.

use tokio::time::{sleep, timeout};

use super::*;

/// Each object takes a second to write, so after 1.5 s a file has its blob but not its record.
async fn with_slow_writes() -> Fixture {
    let fixture = Fixture::new();
    fixture.store.quota.count().await.unwrap();
    fixture.bucket.config_mut(|config| config.wait_put_per_call = SECOND);
    fixture
}

const MID_WRITE: Duration = Duration::from_millis(1500);

async fn slot(fixture: &Fixture) -> upload::Slot {
    fixture.store.create_slot(None, Expectation::default(), fixture.options()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_hangs_up_during_a_write_leaves_nothing() {
    let fixture = with_slow_writes().await;
    let batch = Batch::new(&fixture.store, fixture.options());
    batch.put(fixture.file(b"whole").await, None).await.unwrap();
    let cut = timeout(MID_WRITE, batch.put(fixture.file(b"half").await, None)).await;
    assert!(cut.is_err());
    assert_eq!((fixture.count_in("blobs").await, fixture.count_in("records").await), (2, 1));

    drop(batch);
    sleep(10 * SECOND).await;
    assert_eq!((fixture.count_in("blobs").await, fixture.count_in("records").await), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn an_upload_is_stored_although_its_peer_hangs_up_during_the_write() {
    let fixture = with_slow_writes().await;
    let (slot, file) = (slot(&fixture).await, fixture.file(b"upload").await);
    let id = slot.id;
    assert!(timeout(MID_WRITE, fixture.store.clone().fill_slot(slot, file)).await.is_err());

    sleep(10 * SECOND).await;
    let record = fixture.store.find(id, None).await.unwrap();
    assert_eq!(fixture.read(&record, 0..6).await.unwrap(), b"upload");
    assert_eq!(fixture.count_in("uploads").await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_link_that_is_revoked_during_the_write_stores_nothing() {
    let fixture = with_slow_writes().await;
    let (slot, file) = (slot(&fixture).await, fixture.file(b"upload").await);
    let id = slot.id;
    let revoke = async {
        sleep(MID_WRITE).await;
        assert!(fixture.store.revoke_slot(id, None).await.unwrap());
    };
    let (filled, ()) = tokio::join!(fixture.store.clone().fill_slot(slot, file), revoke);
    assert_eq!(filled.unwrap_err().code, Code::InvalidLink);
    assert_eq!((fixture.count_in("blobs").await, fixture.count_in("records").await), (0, 0));
}

#[tokio::test]
async fn a_racing_upload_that_fails_leaves_the_winners_file_alone() {
    let fixture = Fixture::on_disk();
    let winner = fixture.put(b"winner").await.unwrap();
    // A record this large is not written, as on a full disk.
    let (file, filename) = (fixture.file(b"loser").await, Some("x".repeat(1 << 20)));
    let loser = Record::new(winner.id, file.facts(), filename, &fixture.options());
    assert_eq!(fixture.store.write(&loser, file).await.unwrap_err().code, Code::StoreUnavailable);

    let found = fixture.store.find(winner.id, None).await.unwrap();
    assert_eq!(fixture.read(&found, 0..6).await.unwrap(), b"winner");
    assert_eq!(fixture.read(&loser, 0..5).await, Err(Code::NotFound));
}

#[tokio::test]
async fn a_note_that_is_too_large_to_be_read_back_is_not_written() {
    let fixture = Fixture::new();
    let put = fixture.store.put_note(NoteKey::of(&"large"), "x".repeat(1 << 20), SECOND).await;
    assert_eq!(put.unwrap_err().code, Code::StoreUnavailable);
    assert_eq!(fixture.count_in("notes").await, 0);
}
