//! The tools that move a whole file out of the store or into it.

use std::io;

use rmcp::model::ContentBlock;
use serde::Deserialize;

use super::{Answer, Toolbox, about_handle, handle_blocks, id_of, wrong};
use crate::refusal::Refusal;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Save {
    handle: String,
    path: String,
    overwrite: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Load {
    path: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Link {
    handle: String,
}

impl Toolbox {
    pub(super) async fn save_handle(&self, Save { handle, path, overwrite }: Save) -> Answer {
        let failed = |error| self.explain("save", &path, &error);
        let (_, file) = self.open(&handle).await?;
        let media_type = file.label.media_type.clone();
        let (saved, size) =
            self.folders.save(&path, overwrite.unwrap_or_default(), file, failed).await?;
        let done = format!("Saved {} ({media_type}, {size} bytes).", saved.display());
        Ok(vec![ContentBlock::text(done)])
    }

    pub(super) async fn load_file(&self, Load { path }: Load) -> Answer {
        let failed = |error| self.explain("load", &path, &error);
        let (config, spool) = (self.config(), &self.fetcher.spool);
        let (id, facts) = self.folders.load(&path, config, spool, &self.store, failed).await?;
        Ok(handle_blocks(id, &facts.content_type.media_type, facts.size))
    }

    pub(super) async fn link_handle(&self, Link { handle }: Link) -> Answer {
        let link = self
            .store
            .link(id_of(&handle)?)
            .await
            .map_err(|refusal| about_handle(refusal, &handle))?;
        let expiry =
            format!("Anyone with this link can download the file until {}.", link.expires_at);
        Ok(vec![ContentBlock::text(link.url), ContentBlock::text(expiry)])
    }

    fn explain(&self, verb: &str, path: &str, error: &io::Error) -> Refusal {
        let hint = match error.kind() {
            io::ErrorKind::AlreadyExists => {
                "Give another path, or overwrite=true to replace the file.".to_owned()
            }
            _ => format!(
                "Give the path of a file in {}.",
                self.folders.describe().unwrap_or_default()
            ),
        };
        wrong(format!("cannot {verb} {path:.300}: {error}"), hint)
    }
}
