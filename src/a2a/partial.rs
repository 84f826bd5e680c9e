//! The artifacts whose last chunk has not come yet.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use sha2::{Digest as _, Sha256};
use tokio::time::Instant;

use super::document::Artifact;
use super::joining::Joining;
use crate::json::Node;
use crate::sync::lock;

#[derive(Default)]
pub struct PartialArtifacts(Mutex<HashMap<Key, (Instant, Box<Joining>)>>);

/// A digest of client, task and artifact, so that long ids take no more room than short ones.
#[derive(PartialEq, Eq, Hash)]
pub struct Key([u8; 32]);

impl PartialArtifacts {
    pub fn forget_expired(&self) {
        let (mut partial, now) = (lock(&self.0), Instant::now());
        partial.retain(|_, (expires_at, _)| *expires_at > now);
        let room = partial.len() * 2;
        partial.shrink_to(room);
    }

    pub(super) fn take(&self, key: &Key) -> Option<Box<Joining>> {
        let (expires_at, joining) = lock(&self.0).remove(key)?;
        (expires_at > Instant::now()).then_some(joining)
    }

    pub(super) fn keep(&self, key: Key, joining: Box<Joining>, idle_timeout: Duration) {
        lock(&self.0).insert(key, (Instant::now() + idle_timeout, joining));
    }
}

impl Key {
    /// An artifact's id is unique only within its task. `None` for a Task's own artifact, which is
    /// joined by itself.
    pub fn of(artifact: &Artifact, client: Option<&str>) -> Option<Self> {
        let task = artifact.update?.get_any(&["taskId", "task_id"]);
        // No client's name is empty, and no UTF-8 holds the byte 0xff.
        let mut hasher = Sha256::new_with_prefix(client.unwrap_or_default());
        for id in [task, artifact.node.get_any(&["artifactId", "artifact_id"])] {
            hasher.update([0xff]);
            id.into_iter().flat_map(Node::pieces).for_each(|piece| hasher.update(&*piece));
        }
        Some(Self(hasher.finalize().into()))
    }
}
