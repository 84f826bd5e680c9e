//! Stores the files in any JSON, and puts handles in their place.

use std::collections::HashMap;

use bytes::Bytes;

use super::Operation;
use crate::budget::Meter;
use crate::file::{Checks, Intake};
use crate::handles::{Scan, Swap};
use crate::json::Node;
use crate::policy::Digest;
use crate::refusal::Refusal;
use crate::store::{Batch, Output, Record};

impl Operation {
    pub async fn stow(&self, body: Bytes) -> Result<(Output, Vec<Record>), Refusal> {
        self.work_on(body, async |this, body| {
            let (root, mut meter, batch) = (Node::parse(&body)?, this.meter(), this.batch());
            let scan = Scan::new(root, this.config().handles.min_size, &mut meter)?;
            let stowed = this.store_files(&scan, root, &batch, &mut meter).await;
            let (swaps, records) = batch.settle(stowed).await?;
            let edits = scan.edits(root, &mut swaps.into_iter());
            let edits =
                edits.into_iter().map(|(range, text)| (range, Output::from(text))).collect();
            Ok((Output::spliced(&body.slice_ref(root.text().as_bytes()), edits, meter), records))
        })
        .await
    }

    async fn store_files(
        &self,
        scan: &Scan,
        root: Node<'_>,
        batch: &Batch,
        meter: &mut Meter,
    ) -> Result<(Vec<Option<Swap>>, Vec<Record>), Refusal> {
        let mut files: Vec<_> = scan.files(root).into_iter().enumerate().collect();
        let mut swaps: Vec<Option<Swap>> = files.iter().map(|_| None).collect();
        // Of several copies, one that states its type is the one to store.
        files.sort_by_key(|(_, file)| file.label.media_type.is_generic());
        let mut seen: HashMap<Digest, Option<usize>> = HashMap::new();
        let mut records: Vec<Record> = Vec::new();
        for (index, found) in files {
            // A tool's result is only passing through, so `types` does not apply.
            let checks = Checks {
                label: found.label,
                applies_types: false,
                ..Checks::new(self.config().policy.fallback().clone(), None)
            };
            checks.within_limit(found.content.size(), true)?;
            let mut intake = Intake::new(checks, self.spool());
            for block in found.content.blocks() {
                intake.push(&block?).await?;
            }
            meter.consume(found.content.string.text().len())?;
            let file = intake.finish()?;
            let (sha256, is_kept) = (
                file.facts().sha256,
                self.config().handles.keep_types.contains(&file.facts().content_type.media_type),
            );
            let stored = match seen.get(&sha256) {
                Some(&stored) => stored,
                None if is_kept => None,
                None => {
                    self.check_count(records.len() + 1)?;
                    records.push(meter.pause(self.keep(file, None, batch)).await?);
                    Some(records.len() - 1)
                }
            };
            seen.insert(sha256, stored);
            swaps[index] = stored.map(|at| swap(&records[at]));
        }
        Ok((swaps, records))
    }
}

fn swap(record: &Record) -> Swap {
    let (media_type, size) = (&record.media_type, record.size);
    let caption = format!(
        "The text above is a handle for a file ({media_type}, {size} bytes). \
         Pass it unchanged wherever a tool takes the file's base64 or URL."
    );
    Swap { text: record.id.handle(), caption: Some(caption) }
}
