//! Files that are stored once, however often they are asked for.
//!
//! Such a file's id is derived from what identifies it and from the time, so any process that
//! shares the store finds it with no index. It is reused only in the first half of its retention,
//! so whoever is given it has at least half left.

use std::sync::Arc;

use jiff::Timestamp;

use super::{FileId, Record, Signer, Spelling, Store, StoreOptions, detach};
use crate::files::Verified;
use crate::json::to_json;
use crate::policy::Digest;
use crate::refusal::{Code, Refusal};

pub struct SharedFile {
    /// The id for the current period of half a retention, and for the one before.
    ids: [FileId; 2],
    options: StoreOptions,
    spelling: Option<Spelling>,
}

impl SharedFile {
    /// The ids are signed, so that knowing a file does not give its handle.
    pub fn new(identity: &impl serde::Serialize, signer: &Signer, options: &StoreOptions) -> Self {
        let half = (options.retention / 2).as_millis().max(1);
        let now = Timestamp::now().as_duration().unsigned_abs().as_millis() / half;
        let id = |period: u128| {
            let signed = to_json(&("shared", &options.owner, half as u64, period as u64, identity));
            FileId::from_entropy(&signer.sign(&signed)).with_checksum()
        };
        Self { ids: [id(now), id(now.saturating_sub(1))], options: options.clone(), spelling: None }
    }

    /// For a file that a handle is to replace.
    pub fn spelled(self, spelling: Spelling) -> Self {
        Self { spelling: Some(spelling), ..self }
    }

    /// For a file that was taken from the middle of prose. See [`FileId::has_checksum`].
    pub fn without_checksum(self) -> Self {
        let spoil =
            |id: FileId| FileId::from_entropy(Digest::of(id.handle().as_bytes()).as_bytes());
        Self { ids: self.ids.map(spoil), ..self }
    }
}

impl Store {
    pub async fn find_shared(&self, shared: &SharedFile) -> Result<Option<Record>, Refusal> {
        let left =
            |record: &Record| record.expires_at.duration_since(Timestamp::now()).unsigned_abs();
        for id in shared.ids {
            match self.find_for_anyone(id).await {
                Ok(record) if left(&record) >= shared.options.retention / 2 => {
                    return Ok(Some(record));
                }
                Err(refusal) if refusal.code != Code::NotFound => return Err(refusal),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Stores the file, or renews it if it is there already. It is never taken back, since another caller may
    /// have been given it meanwhile.
    pub async fn put_shared(
        self: &Arc<Self>,
        shared: &SharedFile,
        file: Verified,
        filename: Option<String>,
    ) -> Result<Record, Refusal> {
        if let Some(mut record) = self.find_shared(shared).await? {
            self.renew_for(shared.options.retention, &mut record).await?;
            return Ok(record);
        }
        let record = Record::new(shared.ids[0], file.facts(), filename, &shared.options);
        let (store, record) =
            (self.clone(), Record { spelling: shared.spelling.clone(), ..record });
        detach(async move {
            match store.write(&record, file).await? {
                true => Ok(record),
                false => store.find_for_anyone(record.id).await,
            }
        })
        .await
    }
}
