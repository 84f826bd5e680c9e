//! Files for a peer: small ones go inline, and large ones by signed link.

use bytes::Bytes;
use http::Method;

use super::Operation;
use super::acquire::{Acquired, File, MAX_URL};
use crate::a2a::{Dialect, Document, Part, stamped};
use crate::json::{DataUrl, Object};
use crate::policy::Target;
use crate::refusal::Refusal;
use crate::store::{Batch, Description, FileId, Grant, InlineFile, Links, Output, Record};

impl Operation {
    pub async fn publish(&self, body: Bytes) -> Result<(Output, Vec<Description>), Refusal> {
        self.work_on(body, async |this, body| {
            let batch = this.batch();
            let published = this.publish_into(&body, &batch).await;
            batch.settle(published).await
        })
        .await
    }

    async fn publish_into(
        &self,
        body: &Bytes,
        batch: &Batch,
    ) -> Result<(Output, Vec<Description>), Refusal> {
        let (config, mut meter) = (self.config(), self.meter());
        let document = Document::parse(body, config.limits.files_per_document, &mut meter)?;
        let chunked: Vec<_> =
            document.artifacts.iter().filter(|artifact| artifact.is_concatenated()).collect();
        let (mut edits, mut files) = (Vec::new(), Vec::new());
        for (index, part) in document.parts.iter().enumerate() {
            // A chunk is not a file, and is ready to send as it is.
            if part.inline().is_some()
                && chunked.iter().any(|artifact| artifact.parts.contains(&index))
            {
                continue;
            }
            let published = self.publish_part(part, batch).await;
            let Some((record, replacement, file)) =
                published.map_err(|refusal| part.blame(refusal))?
            else {
                continue;
            };
            files.push(record.describe(&config.listen, Some(&part.pointer)));
            edits.push((
                part.node.range_in(document.root),
                Output::object(&replacement, body, file, &mut meter)?,
            ));
        }
        let output =
            Output::spliced(&body.slice_ref(document.root.text().as_bytes()), edits, meter);
        Ok((output.within(config.limits.json_body)?, files))
    }

    /// The file, the new part, and what goes in that part's placeholder. `None` for somebody
    /// else's URL, which stays as it is.
    async fn publish_part<'a>(
        &'a self,
        part: &Part<'a>,
        batch: &Batch,
    ) -> Result<Option<(Record, Object<'a>, Option<InlineFile>)>, Refusal> {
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
        if let (None, File::Stored(record)) = (&links, &file.file) {
            self.verify(record).await?;
        }
        let record = file.keep(self, batch).await?;
        let metadata = stamped(part.metadata(), &record.expectation(), &config.a2a);
        let Some(links) = links else {
            let inline = part.with_bytes(&record, metadata.without(&[EXPIRES_AT]));
            return Ok(Some((
                record.clone(),
                inline,
                Some(InlineFile { record: record.into(), is_twice }),
            )));
        };
        let link = links.sign(&Grant {
            method: Method::GET,
            id: record.id,
            expires_at: record.expires_at,
        });
        let linked =
            part.with_url(&link, &record, metadata.with_str(EXPIRES_AT, record.expires_at));
        Ok(Some((record, linked, None)))
    }

    async fn own_file(&self, part: &Part<'_>) -> Result<Option<Acquired>, Refusal> {
        let string = part.content.clone()?.string();
        if let Some(id) = FileId::from_handle(&string.prefix(64)) {
            let record = self.store().find(id, self.client()).await?;
            return self.stored(record, part.declared(&self.config().a2a)?).await.map(Some);
        }
        let is_own_url =
            || Target::parse(&string.prefix(MAX_URL)).is_ok_and(|url| self.is_own(&url));
        if part.inline().is_some() || DataUrl::is_scheme_of(string) || is_own_url() {
            return self.acquire(part, None).await.map(Some);
        }
        Ok(None)
    }
}

pub(super) const EXPIRES_AT: &str = "expiresAt";
