//! What a document has left in the spool and the store.

use std::sync::Arc;

use crate::a2a::State;
use crate::a2a::chunks::Key;
use crate::a2a::webhooks::Registration;
use crate::files::Files;
use crate::files::store::Record;
use crate::refusal::Refusal;

/// Dropping it frees all of that, until [`Self::keep_on_drop`].
pub struct Brought {
    files: Files,
    state: Arc<State>,
    pub(super) records: Vec<Record>,
    pub(super) chunks: Vec<Key>,
    pub(super) webhooks: Vec<Registration>,
    is_kept: bool,
}

impl Brought {
    pub fn new(files: &Files, state: &Arc<State>) -> Self {
        let (records, chunks, webhooks) = Default::default();
        Self {
            files: files.clone(),
            state: state.clone(),
            records,
            chunks,
            webhooks,
            is_kept: false,
        }
    }

    /// From here on the agent may have the document, and may go on with it though its sender has left.
    pub fn keep_on_drop(&mut self) {
        self.is_kept = true;
    }

    /// Moves its waiting chunks to a new one, which frees them on drop.
    pub fn split_off_chunks(&mut self) -> Self {
        let mut chunks = Self::new(&self.files, &self.state);
        chunks.chunks = std::mem::take(&mut self.chunks);
        chunks
    }

    pub fn add(&mut self, mut other: Self) {
        self.records.append(&mut other.records);
        self.chunks.append(&mut other.chunks);
        self.webhooks.append(&mut other.webhooks);
    }

    /// Notes the task that its webhooks are for.
    pub async fn bind(&mut self, task: &str, config_id: Option<&str>) -> Result<(), Refusal> {
        match std::mem::take(&mut self.webhooks) {
            none if none.is_empty() => Ok(()),
            webhooks => self.state.grants(&self.files).bind(webhooks, task, config_id).await,
        }
    }

    /// What cannot be removed now goes when it expires.
    pub async fn free(&mut self) {
        self.state.waiting.forget(&std::mem::take(&mut self.chunks));
        for record in std::mem::take(&mut self.records) {
            _ = self.files.store.delete(&record).await;
        }
        for webhook in std::mem::take(&mut self.webhooks) {
            _ = self.state.grants(&self.files).release(webhook).await;
        }
    }
}

impl Drop for Brought {
    fn drop(&mut self) {
        if self.is_kept {
            return;
        }
        self.state.waiting.forget(&std::mem::take(&mut self.chunks));
        let has_stored = !self.records.is_empty() || !self.webhooks.is_empty();
        if let (true, Ok(runtime)) = (has_stored, tokio::runtime::Handle::try_current()) {
            let mut rest = Self::new(&self.files, &self.state);
            (rest.records, rest.webhooks) =
                (std::mem::take(&mut self.records), std::mem::take(&mut self.webhooks));
            rest.keep_on_drop();
            runtime.spawn(async move { rest.free().await });
        }
    }
}
