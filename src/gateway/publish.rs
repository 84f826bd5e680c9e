//! Files for a peer: small ones go inline, and large ones by signed link.

use bytes::Bytes;
use http::Method;

use super::Operation;
use super::acquire::{Acquired, MAX_URL};
use crate::a2a::{Dialect, Document, Part, is_data_url, stamped};
use crate::policy::Target;
use crate::refusal::Refusal;
use crate::store::{Batch, Description, FileId, Grant, Links, Output, Record};

impl Operation {
    pub async fn publish(&self, body: &Bytes) -> Result<(Output, Vec<Description>), Refusal> {
        let config = self.config();
        let document = Document::parse(body, config.limits.files_per_document)?;
        let batch = self.batch();
        let published = async {
            let (mut edits, mut files) = (Vec::new(), Vec::new());
            for (index, part) in document.parts.iter().enumerate() {
                // A chunk is not a file, and is ready to send as it is.
                let mut chunked =
                    document.artifacts.iter().filter(|artifact| artifact.parts.contains(&index));
                if part.inline().is_some() && chunked.any(|artifact| artifact.is_concatenated()) {
                    continue;
                }
                if let Some((record, output)) =
                    self.publish_part(part, &batch).await.map_err(|refusal| part.blame(refusal))?
                {
                    files.push(record.describe(&config.listen, Some(&part.pointer)));
                    edits.push((part.node.range_in(document.root), output));
                }
            }
            let output = Output::spliced(&body.slice_ref(document.root.text().as_bytes()), edits);
            Ok((output.within(config.limits.json_body)?, files))
        };
        let published = published.await;
        batch.settle(published).await
    }

    /// `None` for somebody else's URL, which stays as it is.
    async fn publish_part(
        &self,
        part: &Part<'_>,
        batch: &Batch,
    ) -> Result<Option<(Record, Output)>, Refusal> {
        let config = self.config();
        let Some(file) = self.own_file(part).await? else { return Ok(None) };
        let links = if file.size() > config.a2a.max_inline.0 {
            Some(Links::new(config, self.store()).await?)
        } else {
            None
        };
        // An SDK that encoded the bytes twice will decode them twice.
        let is_twice = file.was_encoded_twice
            || (self.caller.encode_twice && part.dialect == Dialect::V03Rest);
        let record = file.keep(batch).await?;
        let metadata = stamped(part.metadata(), &record.expectation(), &config.a2a);
        let output = match links {
            None => part.with_bytes(&record, is_twice, metadata.without(&[EXPIRES_AT])),
            Some(links) => {
                let link = links.sign(&Grant {
                    method: Method::GET,
                    id: record.id,
                    expires_at: record.expires_at,
                });
                part.with_url(&link, &record, metadata.with_str(EXPIRES_AT, record.expires_at))
                    .into()
            }
        };
        Ok(Some((record, output)))
    }

    async fn own_file(&self, part: &Part<'_>) -> Result<Option<Acquired>, Refusal> {
        let string = part.content.clone()?.string();
        if let Some(id) = FileId::from_handle(&string.prefix(64)) {
            let record = self.store().find(id, self.client()).await?;
            return self.stored(record, part.declared(&self.config().a2a)?).await.map(Some);
        }
        let is_own_url =
            || Target::parse(&string.prefix(MAX_URL)).is_ok_and(|url| self.is_own(&url));
        if part.inline().is_some() || is_data_url(string) || is_own_url() {
            return self.acquire(part, None).await.map(Some);
        }
        Ok(None)
    }
}

pub(super) const EXPIRES_AT: &str = "expiresAt";
