//! What the store knows of webhooks: a grant for each URL, and the registrations of each task.
//!
//! Several configs may name one URL, so a grant lists the registrations that hold it. A deletion
//! names only a task and a config, so the task's note leads from those to the grant.

use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, MutexGuard};

use super::Vetted;
use crate::a2a::wire::Endpoint;
use crate::budget::Peer;
use crate::files::Files;
use crate::files::store::{Note, NoteKey};
use crate::policy::{Digest, Target};
use crate::refusal::Refusal;

#[derive(Serialize, Deserialize)]
pub struct Grant {
    /// Who pays for its notifications.
    peer: Option<IpAddr>,
    /// Where its tasks can be read, for the links in them.
    pub endpoint: Option<Endpoint>,
    /// `None` once there have been too many to list. It then ends only by expiring.
    holders: Option<Vec<u32>>,
}

/// One config's hold on a grant.
#[derive(Clone, Serialize, Deserialize)]
pub struct Registration {
    grant: NoteKey,
    holder: u32,
    /// Of its id, if that is known.
    config: Option<Digest>,
}

pub struct Grants<'a> {
    pub files: &'a Files,
    pub locks: &'a GrantLocks,
}

/// Keep two changes of one note apart, within this process.
pub struct GrantLocks([Mutex<()>; 256]);

impl Grants<'_> {
    /// `None` if deleting the config will not end the grant.
    pub async fn register(
        &self,
        webhook: Vetted,
        endpoint: Option<&Endpoint>,
    ) -> Result<Option<Registration>, Refusal> {
        let (key, holder) = (self.url_key(&webhook.target), rand::random());
        let _lock = self.locks.lock(key).await;
        let holders = match self.files.store.note::<Grant>(key).await? {
            Some(note) if note.value.holders.is_none() && !self.is_due(&note) => return Ok(None),
            Some(note) => note.value.holders.filter(|holders| holders.len() < MAX_LISTED),
            None => Some(Vec::new()),
        };
        let grant = Grant {
            peer: self.files.budget().peer().map(|peer| peer.address),
            endpoint: endpoint.filter(|endpoint| endpoint.is_short()).cloned(),
            holders: holders.map(|holders| [holders, vec![holder]].concat()),
        };
        let config = webhook.config_id.as_deref().map(digest);
        let registration =
            grant.holders.is_some().then_some(Registration { grant: key, holder, config });
        self.files.store.put_note(key, grant, self.lifetime()).await.map(|()| registration)
    }

    /// Notes the task that the agent took `new` for. `config_id` is the one in its answer, if any.
    pub async fn bind(
        &self,
        mut new: Vec<Registration>,
        task: &str,
        config_id: Option<&str>,
    ) -> Result<(), Refusal> {
        if let ([only], Some(id)) = (&mut new[..], config_id) {
            only.config = Some(digest(id));
        }
        self.change_task(task, |all| {
            let is_replaced = |old: &mut Registration| {
                new.iter().any(|it| it.config.is_some() && it.config == old.config)
            };
            let replaced = all.extract_if(.., is_replaced).collect();
            all.extend(new.into_iter().take(MAX_LISTED.saturating_sub(all.len())));
            replaced
        })
        .await
    }

    /// For a config that the agent has deleted. The SDKs give one with no id its task's.
    pub async fn delete(&self, task: &str, config_id: Option<&str>) -> Result<(), Refusal> {
        self.change_task(task, |all| {
            let position = |config| all.iter().position(|it| it.config == config);
            let unnamed = position(None).filter(|_| config_id == Some(task));
            let found = position(config_id.map(digest)).or(unnamed);
            found.map(|at| all.remove(at)).into_iter().collect()
        })
        .await
    }

    pub async fn release(
        &self,
        Registration { grant: key, holder, .. }: Registration,
    ) -> Result<(), Refusal> {
        let (store, _lock) = (&self.files.store, self.locks.lock(key).await);
        let Some(Note { value: mut grant, .. }) = store.note::<Grant>(key).await? else {
            return Ok(());
        };
        let Some(holders) = &mut grant.holders else { return Ok(()) };
        holders.retain(|other| *other != holder);
        match holders.is_empty() {
            true => store.delete_note(key).await,
            false => store.put_note(key, grant, self.lifetime()).await,
        }
    }

    pub async fn find(&self, url: &Target) -> Result<Option<Note<Grant>>, Refusal> {
        self.files.store.note(self.url_key(url)).await
    }

    /// For a grant that has been used. It is written again only now and then.
    pub async fn renew(&self, url: &Target, found: &Note<Grant>) -> Result<(), Refusal> {
        if !self.is_due(found) {
            return Ok(());
        }
        let _lock = self.locks.lock(self.url_key(url)).await;
        match self.find(url).await?.filter(|note| self.is_due(note)) {
            Some(note) => {
                self.files.store.put_note(self.url_key(url), note.value, self.lifetime()).await
            }
            None => Ok(()),
        }
    }

    /// `change` gives the registrations that have ended.
    async fn change_task(
        &self,
        task: &str,
        change: impl FnOnce(&mut Vec<Registration>) -> Vec<Registration>,
    ) -> Result<(), Refusal> {
        let (store, key) = (&self.files.store, self.key("webhooks of task", task));
        let lock = self.locks.lock(key).await;
        let mut all = store.note(key).await?.map_or_else(Vec::new, |note| note.value);
        let ended = change(&mut all);
        match all.is_empty() {
            true => store.delete_note(key).await?,
            false => store.put_note(key, all, self.lifetime()).await?,
        }
        drop(lock);
        for registration in ended {
            self.release(registration).await?;
        }
        Ok(())
    }

    /// HTTP clients tidy a URL before they send it, so both spellings are tidied alike.
    fn url_key(&self, target: &Target) -> NoteKey {
        let url = format!("{}{}", target.origin, target.path_and_query);
        self.key("webhook", &url::Url::parse(&url).map_or(url, String::from))
    }

    fn key(&self, kind: &str, name: &str) -> NoteKey {
        let client = self.files.config().relay.as_ref().and_then(|relay| relay.client.as_ref());
        NoteKey::of(&(kind, client, name))
    }

    fn lifetime(&self) -> Duration {
        self.files.config().store.max_retention.mul_f64(1.01)
    }

    fn is_due(&self, note: &Note<Grant>) -> bool {
        note.expires_at.duration_since(Timestamp::now()).unsigned_abs()
            < self.files.config().store.max_retention
    }
}

impl Grant {
    pub fn peer(&self) -> Option<Peer> {
        self.peer.map(Peer::at)
    }
}

impl GrantLocks {
    async fn lock(&self, key: NoteKey) -> MutexGuard<'_, ()> {
        self.0[usize::from(key.byte())].lock().await
    }
}

impl Default for GrantLocks {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Mutex::default()))
    }
}

fn digest(id: &str) -> Digest {
    Digest::of(id.as_bytes())
}

/// The grant for a URL that more configurations have named ends only by expiry.
const MAX_LISTED: usize = 64;
