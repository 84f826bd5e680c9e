//! Where a command keeps files: in the configured store, or in a daemon's.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::Method;
use http::header::CONTENT_TYPE;

use super::{Handles, Scan};
use crate::budget::offload_if_large;
use crate::config::Config;
use crate::file::Spool;
use crate::json::Node;
use crate::policy::Size;
use crate::refusal::Refusal;
use crate::store::{Remote, Store};

pub enum Vault {
    Local { config: Arc<Config>, store: Arc<Store>, spool: Spool, owner: Option<String> },
    Daemon(Remote),
}

impl Vault {
    /// The message in pieces, with handles in place of its files.
    pub async fn stow(&self, message: &Bytes) -> Result<Vec<Bytes>, Refusal> {
        // Most messages hold no file under any `min_size`, and pass even while the daemon is down.
        let is_plain =
            || Node::parse(message).is_ok_and(|root| Scan::new(root, Size(1)).is_empty());
        if matches!(self, Self::Daemon(_)) && offload_if_large(message.len(), is_plain) {
            return Ok(vec![message.clone()]);
        }
        self.swap(Direction::Stow, message).await
    }

    pub async fn expand(&self, arguments: Bytes) -> Result<Vec<Bytes>, Refusal> {
        self.swap(Direction::Expand, &arguments).await
    }

    /// The result is whole before any of it is sent on: half a line cannot be taken back.
    async fn swap(&self, direction: Direction, json: &Bytes) -> Result<Vec<Bytes>, Refusal> {
        match self {
            Self::Local { config, store, spool, owner } => {
                let handles =
                    Handles { config, store, spool, terms: store.options(owner.as_deref(), None)? };
                let (output, _) = match direction {
                    Direction::Stow => handles.stow(json).await?,
                    Direction::Expand => handles.expand(json).await?,
                };
                output.into_blocks(store).try_collect().await
            }
            Self::Daemon(daemon) => {
                let route = match direction {
                    Direction::Stow => "/v1/handles/stow",
                    Direction::Expand => "/v1/handles/expand",
                };
                let request = daemon
                    .request(Method::POST, route)
                    .header(CONTENT_TYPE, "application/json")
                    .body(json.clone());
                let mut response = daemon.send(request).await?;
                let mut answer = Vec::new();
                while let Some(block) =
                    response.chunk().await.map_err(|error| daemon.unavailable(&error))?
                {
                    answer.extend_from_slice(&block);
                }
                let answer = Bytes::from(answer);
                let document =
                    offload_if_large(answer.len(), || Node::parse(&answer).ok()?.get("document"));
                let document = document.ok_or_else(|| {
                    daemon.unavailable(&std::io::Error::other("its answer holds no document"))
                })?;
                Ok(vec![answer.slice_ref(document.text().as_bytes())])
            }
        }
    }
}

#[derive(Clone, Copy)]
enum Direction {
    Stow,
    Expand,
}
