//! The filter for an admitted offer of LFS objects: `browse`, and a note of where they are to go.

use std::sync::Arc;

use bytes::Bytes;
use http::header::ACCEPT_ENCODING;
use http::{request, response};

use super::{Uploads, lfs};
use crate::files::{Caller, Files, TakenFiles};
use crate::forward::{Browse, Filter, Rewritten, Want};
use crate::net::OriginBody;
use crate::policy::{Origin, Permit};
use crate::refusal::Refusal;

pub struct OfferFilter {
    browse: Browse,
    uploads: Arc<Uploads>,
    files: Files,
    caller: Caller,
    server: Origin,
}

impl OfferFilter {
    pub fn new(permit: &Permit, uploads: &Arc<Uploads>, files: &Files, caller: &Caller) -> Self {
        Self {
            browse: Browse::new(permit, &caller.audit),
            uploads: uploads.clone(),
            files: files.clone(),
            caller: caller.clone(),
            server: permit.origin().clone(),
        }
    }
}

impl Filter for OfferFilter {
    fn request(&mut self, head: &mut request::Parts) -> bool {
        head.headers.remove(ACCEPT_ENCODING);
        false
    }

    async fn answer(
        &mut self,
        head: &mut response::Parts,
        body: &mut OriginBody,
    ) -> Result<Want, Refusal> {
        let want = self.browse.answer(head, body).await?;
        Ok(if head.status.is_success() { Want::Whole } else { want })
    }

    async fn answer_body(
        &mut self,
        _head: &mut response::Parts,
        body: Bytes,
        _files: &TakenFiles,
    ) -> Result<Rewritten, Refusal> {
        self.watch(Some(&body))?;
        self.watch(None)?;
        let pool = &self.files.budget().pool;
        let steps = pool.offload_if_large(body.len(), async move { lfs::steps(&body) }).await;
        self.uploads.expect(steps, &self.server, self.caller.client());
        Ok(Rewritten::Same)
    }

    fn watch(&mut self, block: Option<&[u8]>) -> Result<(), Refusal> {
        self.browse.watch(block)
    }
}
