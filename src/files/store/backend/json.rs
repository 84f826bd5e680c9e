//! The store's small JSON objects: records, notes, upload slots, the link key and the format's version.

use std::time::Duration;

use bytes::Bytes;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Cause;

pub async fn get<T: DeserializeOwned>(
    objects: &dyn ObjectStore,
    path: &str,
) -> Result<Option<T>, Cause> {
    let Some(json) = read(objects, path).await? else { return Ok(None) };
    serde_json::from_slice(&json)
        .map_err(|error| format!("{path} is damaged: {error}").into())
        .map(Some)
}

/// False if the object exists already.
pub async fn create(
    objects: &dyn ObjectStore,
    path: &str,
    value: &impl Serialize,
) -> Result<bool, Cause> {
    let json = encode(path, value)?;
    let mut pauses = (0..CONFLICT_RETRIES).map(|retry| FIRST_PAUSE * (1 << retry));
    loop {
        let put = objects.put_opts(&path.into(), json.clone().into(), PutMode::Create.into()).await;
        let conflict = match put {
            Ok(_) => return Ok(true),
            Err(conflict @ Error::AlreadyExists { .. }) => conflict,
            Err(error) => return Err(error.into()),
        };
        // The object is our own if an earlier attempt succeeded and its answer was lost.
        if let Some(existing) = read(objects, path).await? {
            return Ok(existing == json);
        }
        // There is no object, so this was S3's 409: another request for the same key was in
        // progress. The library reports that as `AlreadyExists` too, and does not retry it.
        tokio::time::sleep(pauses.next().ok_or(conflict)?).await;
    }
}

/// In place of any object that is there.
pub async fn put(
    objects: &dyn ObjectStore,
    path: &str,
    value: &impl Serialize,
) -> Result<(), Cause> {
    let json = encode(path, value)?;
    objects.put(&path.into(), json.into()).await?;
    Ok(())
}

/// Refuses what [`read`] would, since a sweep never removes an object that it cannot read.
fn encode(path: &str, value: &impl Serialize) -> Result<Bytes, Cause> {
    let json = serde_json::to_vec(value)?;
    if json.len() as u64 > MAX_SIZE {
        return Err(format!("{path} would be over {MAX_SIZE} bytes").into());
    }
    Ok(json.into())
}

async fn read(objects: &dyn ObjectStore, path: &str) -> Result<Option<Bytes>, Cause> {
    match objects.get(&path.into()).await {
        Ok(found) if found.meta.size > MAX_SIZE => {
            Err(format!("{path} is damaged: it has {} bytes", found.meta.size).into())
        }
        Ok(found) => Ok(Some(found.bytes().await?)),
        Err(Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Several times a record with the longest filename, every character of it escaped.
const MAX_SIZE: u64 = 64 << 10;
const CONFLICT_RETRIES: u32 = 5;
/// Doubled for each retry.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
