//! The files of one document, which are kept together or not at all.

use std::sync::{Arc, Mutex};

use super::{Record, Store, StoreOptions, detach};
use crate::files::Verified;
use crate::refusal::Refusal;
use crate::sync::lock;

pub struct Batch {
    store: Arc<Store>,
    options: StoreOptions,
    stored: Mutex<Vec<Record>>,
}

impl Batch {
    pub fn new(store: &Arc<Store>, options: StoreOptions) -> Self {
        Self { store: store.clone(), options, stored: Mutex::default() }
    }

    pub async fn put(&self, file: Verified, filename: Option<String>) -> Result<Record, Refusal> {
        // The write goes on if our caller hangs up. Its file belongs to a batch of its own until we
        // take it over, so that dropping the unclaimed result deletes the file.
        let one = Self::new(&self.store, self.options.clone());
        let write = async move {
            let record = one.store.put(file, filename, &one.options).await?;
            lock(&one.stored).push(record.clone());
            Ok((record, one))
        };
        let (record, one) = detach(write).await?;
        lock(&self.stored).extend(one.take());
        Ok(record)
    }

    /// Keeps the files if `result` is good, and otherwise removes them before returning it.
    pub async fn settle<T, E>(self, result: Result<T, E>) -> Result<T, E> {
        let stored = self.take();
        if result.is_err() {
            remove(self.store.clone(), stored).await;
        }
        result
    }

    /// Those that it holds so far.
    pub fn records(&self) -> Vec<Record> {
        lock(&self.stored).clone()
    }

    fn take(&self) -> Vec<Record> {
        std::mem::take(&mut lock(&self.stored))
    }
}

/// A batch is dropped unsettled when its caller hangs up. Nobody has its ids, so its files go.
impl Drop for Batch {
    fn drop(&mut self) {
        let stored = self.take();
        if let (false, Ok(runtime)) = (stored.is_empty(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(remove(self.store.clone(), stored));
        }
    }
}

async fn remove(store: Arc<Store>, records: Vec<Record>) {
    for record in records {
        // What cannot be removed now goes when it expires.
        if store.delete(&record).await.is_err() {
            break;
        }
    }
}
