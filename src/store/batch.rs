//! The files of one document, which are kept together or not at all.

use std::sync::Arc;

use super::{Record, Store, StoreOptions, to_the_end};
use crate::file::Verified;
use crate::refusal::Refusal;

pub struct Batch {
    store: Arc<Store>,
    options: StoreOptions,
    stored: Vec<Record>,
}

impl Batch {
    pub fn new(store: &Arc<Store>, options: StoreOptions) -> Self {
        Self { store: store.clone(), options, stored: Vec::new() }
    }

    pub async fn put(
        &mut self,
        file: Verified,
        filename: Option<String>,
    ) -> Result<Record, Refusal> {
        // If we are dropped meanwhile, this batch of one is too, as soon as the write has ended.
        let mut one = Self::new(&self.store, self.options.clone());
        let write = async move {
            let record = one.store.put(file, filename, &one.options).await?;
            one.stored.push(record.clone());
            Ok((record, one))
        };
        let (record, mut one) = to_the_end(write).await?;
        self.stored.append(&mut one.stored);
        Ok(record)
    }

    /// Keeps the files if `result` is good, and otherwise removes them before returning it.
    pub async fn settle<T, E>(mut self, result: Result<T, E>) -> Result<T, E> {
        let stored = std::mem::take(&mut self.stored);
        if result.is_err() {
            remove(self.store.clone(), stored).await;
        }
        result
    }
}

/// The caller hung up, and will never learn of these files.
impl Drop for Batch {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) =
            (self.stored.is_empty(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(remove(self.store.clone(), std::mem::take(&mut self.stored)));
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
