//! Puts files back in place of their handles.

use bytes::Bytes;

use super::Operation;
use crate::budget::offload_if_large;
use crate::handles::Reference;
use crate::json::{Node, quote};
use crate::refusal::{Code, Refusal};
use crate::store::{FileId, Output, Record, not_found};

impl Operation {
    pub async fn expand(&self, body: &Bytes) -> Result<(Output, Vec<Record>), Refusal> {
        let mut strings = Vec::new();
        let root = offload_if_large(body.len(), || {
            Node::parse(body).inspect(|root| {
                root.walk(&mut |_, node| {
                    strings.extend(Reference::text_of(node).map(|text| (node, text)))
                });
            })
        })?;
        let (mut edits, mut records): (_, Vec<Record>) = (Vec::new(), Vec::new());
        let mut claim = self.spool().claim();
        for (node, text) in &strings {
            claim.try_grow(EDIT_COST)?;
            let Some(Reference { data_url_type, handle }) = Reference::parse(text) else {
                continue;
            };
            let id = FileId::from_handle(handle);
            let at = match records.iter().position(|record| Some(record.id) == id) {
                Some(at) => at,
                None => {
                    self.check_count(records.len() + 1)?;
                    records.push(self.find_handle(id, handle).await?);
                    records.len() - 1
                }
            };
            let record = &records[at];
            let header = data_url_type.map(|given| {
                format!(
                    "data:{};base64,",
                    if given.is_empty() { record.media_type.as_str() } else { given }
                )
            });
            let mut opening = quote(&header.unwrap_or_default());
            opening.pop();
            edits.push((
                node.range_in(root),
                Output::from(opening).base64(record, false).text("\""),
            ));
        }
        let output = Output::spliced(&body.slice_ref(root.text().as_bytes()), edits);
        Ok((output.within(self.config().limits.json_body)?, records))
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

/// The memory that each handle in a document takes while it is expanded, rounded up.
const EDIT_COST: usize = 1024;
