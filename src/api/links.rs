//! The links listener. It faces peers, and answers signed links and nothing else.

use std::collections::HashSet;
use std::sync::Mutex;

use http::{Method, Request, StatusCode};

use super::{Api, answer, files};
use crate::fetch::Fetcher;
use crate::http::{Reply, Upload};
use crate::json::Object;
use crate::observe::Audit;
use crate::policy::Target;
use crate::refusal::{Code, Refusal};
use crate::store::{FileId, Links};
use crate::sync::lock;

impl Api {
    pub async fn answer_link(
        &self,
        request: Request<Upload>,
        fetcher: &Fetcher,
        audit: &Audit,
    ) -> Result<Reply, Refusal> {
        // The usual hints name our settings, which are none of a peer's business.
        self.follow_link(request, fetcher, audit).await.map_err(|refusal| match refusal.code {
            Code::InvalidLink | Code::LinkExpired => refusal,
            _ if refusal.retryable => refusal.hint("Try again shortly."),
            _ => refusal.hint("Tell whoever gave you the link."),
        })
    }

    async fn follow_link(
        &self,
        request: Request<Upload>,
        fetcher: &Fetcher,
        audit: &Audit,
    ) -> Result<Reply, Refusal> {
        let (head, body) = request.into_parts();
        let config = &fetcher.config;
        if let Some(base) = &config.links.base_url {
            audit.route(&Target::within(base.origin.clone(), &head.uri)?);
        }
        let id = Links::new(config, &self.store).await?.verify(
            &head.method,
            head.uri.path(),
            head.uri.query().unwrap_or_default(),
        )?;
        if head.method != Method::PUT {
            let record = self.store.find_for_anyone(id).await?;
            let timeout = config.policy.fallback().settings.timeout;
            return files::send(&self.store, &record, &head.method, &head.headers, timeout, audit)
                .await;
        }
        let _turn = self.uploading.enter(id)?;
        let slot = self.store.find_slot(id).await?;
        let file = files::receive(&head.headers, body, slot.expect.clone(), fetcher, audit).await?;
        let record = self.store.clone().fill_slot(slot, file).await?;
        let stored = Object::default()
            .with_str("mediaType", &record.media_type)
            .with("size", record.size)
            .with_str("sha256", record.sha256);
        Ok(answer::json(StatusCode::CREATED, stored.to_string()))
    }
}

/// The links with a PUT in progress. Many at once to a single link could fill the spool.
#[derive(Default)]
pub struct Uploading(Mutex<HashSet<FileId>>);

struct Turn<'a>(&'a Uploading, FileId);

impl Uploading {
    fn enter(&self, id: FileId) -> Result<Turn<'_>, Refusal> {
        if !lock(&self.0).insert(id) {
            let refusal =
                Refusal::new(Code::InvalidLink, "another upload to this link is under way");
            return Err(refusal.hint("If that one fails, try again."));
        }
        Ok(Turn(self, id))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.0.0).remove(&self.1);
    }
}
