//! Puts files back in place of their handles.

use std::sync::Arc;

use bytes::Bytes;

use super::Operation;
use crate::handles::Reference;
use crate::json::{Node, quote};
use crate::refusal::{Code, Refusal};
use crate::store::{FileId, Inline, Output, Record, not_found};

impl Operation {
    pub async fn expand(&self, body: Bytes) -> Result<(Output, Vec<Arc<Record>>), Refusal> {
        self.work_on(body, async |this, body| this.expand_handles(&body).await).await
    }

    async fn expand_handles(&self, body: &Bytes) -> Result<(Output, Vec<Arc<Record>>), Refusal> {
        let (root, mut meter, mut strings) = (Node::parse(body)?, self.meter(), Vec::new());
        root.try_walk(&mut |_, node| {
            if let Some(text) = Reference::text_of(node) {
                meter.count_edit()?;
                strings.push((node, text));
            }
            meter.consume(node.text().len())
        })?;
        let (mut edits, mut records): (_, Vec<Arc<Record>>) = (Vec::new(), Vec::new());
        for (node, text) in strings {
            let Some(Reference { data_url, handle }) = Reference::parse(&text) else { continue };
            let id = FileId::from_handle(handle);
            let record = match records.iter().find(|record| Some(record.id) == id) {
                Some(record) => record.clone(),
                None => {
                    self.check_count(records.len() + 1)?;
                    let record = Arc::new(self.find_handle(id, handle).await?);
                    records.push(record.clone());
                    record
                }
            };
            let mut opening = quote(&match data_url {
                Some(header) if header.stated_type().is_empty() => {
                    format!("data:{};base64,", record.media_type)
                }
                Some(header) => header.text.to_owned(),
                None => String::new(),
            });
            opening.pop();
            let file = Inline::stored(record, false);
            edits.push((node.range_in(root), Output::from(opening).file(file).text("\"")));
        }
        let output = Output::spliced(&body.slice_ref(root.text().as_bytes()), edits, meter);
        let output = output.within(self.config().limits.json_body)?;
        for record in &records {
            self.verify(record).await?;
        }
        Ok((output, records))
    }

    /// The refusal is read by a model, so it says what a model can do.
    async fn find_handle(&self, id: Option<FileId>, handle: &str) -> Result<Record, Refusal> {
        let found = match id {
            Some(id) => self.store().find(id, self.client()).await,
            None => Err(not_found()),
        };
        found.map_err(|refusal| match refusal.code {
            Code::NotFound => {
                let message = format!("the file handle {handle} is unknown or has expired");
                Refusal::new(Code::NotFound, message).hint(
                    "Call the tool that returned the file again, \
                     and pass its new handle exactly as given.",
                )
            }
            _ => refusal,
        })
    }
}
