//! A place kept for one file that a peer will upload.

use std::sync::Arc;

use futures_util::TryStreamExt;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::record::{BLOBS, RECORDS};
use super::{FileId, Record, Store, StoreOptions, to_the_end};
use crate::file::Verified;
use crate::policy::Expectation;
use crate::refusal::{Code, Refusal};

/// As stored, in version 1 of the format.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Slot {
    pub id: FileId,
    pub owner: Option<String>,
    pub filename: Option<String>,
    pub expect: Expectation,
    pub expires_at: Timestamp,
}

impl Store {
    pub async fn create_slot(
        &self,
        filename: Option<String>,
        expect: Expectation,
        options: StoreOptions,
    ) -> Result<Slot, Refusal> {
        let slot = Slot {
            id: FileId::random(),
            owner: options.owner,
            filename,
            expect,
            expires_at: options.expires_at,
        };
        self.backend.create_json(&path(slot.id), &slot).await?;
        Ok(slot)
    }

    pub async fn find_slot(&self, id: FileId) -> Result<Slot, Refusal> {
        self.backend.get_json(&path(id)).await?.ok_or_else(used)
    }

    /// Of several uploads that race, exactly one succeeds.
    pub async fn fill_slot(self: Arc<Self>, slot: Slot, file: Verified) -> Result<Record, Refusal> {
        to_the_end(async move { self.fill(slot, file).await }).await
    }

    async fn fill(&self, slot: Slot, file: Verified) -> Result<Record, Refusal> {
        // It may have been revoked while the bytes were coming.
        self.find_slot(slot.id).await?;
        let options = StoreOptions { owner: slot.owner, expires_at: slot.expires_at };
        let record = Record::new(slot.id, file.facts(), slot.filename, &options);
        if !self.write(&record, file).await? {
            return Err(used());
        }
        // Or while they were being written, when there was no file yet to delete.
        if let Err(refusal) = self.find_slot(slot.id).await {
            return self.delete(&record).await.and(Err(refusal));
        }
        self.backend.delete(&path(slot.id)).await?;
        Ok(record)
    }

    /// False if `owner` has no such slot.
    pub async fn revoke_slot(&self, id: FileId, owner: Option<&str>) -> Result<bool, Refusal> {
        let slot: Option<Slot> = self.backend.get_json(&path(id)).await?;
        if slot.is_none_or(|slot| slot.owner.as_deref() != owner) {
            return Ok(false);
        }
        self.backend.delete(&path(id)).await.map(|()| true)
    }

    /// Removes expired slots, and whatever writers abandoned.
    pub(super) async fn sweep_leftovers(&self) -> Result<(), Refusal> {
        self.backend.sweep_staged(&[BLOBS, RECORDS, UPLOADS]).await;
        let mut slots = self.backend.list(UPLOADS).await?;
        while let Some((path, _)) = slots.try_next().await? {
            let slot: Option<Slot> = self.backend.get_json(&path).await?;
            if slot.is_some_and(|slot| slot.expires_at <= Timestamp::now()) {
                self.backend.delete(&path).await?;
            }
        }
        Ok(())
    }
}

fn path(id: FileId) -> String {
    format!("{UPLOADS}/{id}.json")
}

fn used() -> Refusal {
    Refusal::new(Code::InvalidLink, "this upload link has been used or revoked")
        .hint("Ask for a new upload link.")
}

const UPLOADS: &str = "uploads";
