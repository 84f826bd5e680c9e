//! Cuts a stored file into artifact updates.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;

use super::Dialect;
use super::part::stamped;
use crate::config::Config;
use crate::file::Spool;
use crate::http::Blocks;
use crate::json::Object;
use crate::refusal::{Code, Refusal};
use crate::store::Record;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Chunking {
    #[serde(alias = "task_id")]
    task_id: String,
    #[serde(alias = "context_id")]
    context_id: String,
    /// The file's id, if none is given.
    #[serde(alias = "artifact_id")]
    artifact_id: Option<String>,
    #[serde(alias = "chunk_size")]
    chunk_size: Option<f64>,
    #[serde(default)]
    dialect: Dialect,
}

impl Chunking {
    /// JSON Lines, one event for each chunk of `content`.
    pub fn cut(
        self,
        record: Record,
        content: Blocks,
        config: Arc<Config>,
        spool: &Spool,
        encode_twice: bool,
    ) -> Result<Blocks, Refusal> {
        let largest = (config.limits.json_body.0 / 2) as f64;
        let size = self.chunk_size.unwrap_or(config.a2a.max_inline.0.clamp(1, DEFAULT_SIZE) as f64);
        if size.fract() != 0.0 || !(1.0..=largest).contains(&size) {
            return Err(Refusal::new(
                Code::InvalidRequest,
                format!("chunkSize must be a whole number from 1 to {largest}"),
            ));
        }
        let size = (size as u64).min(record.size.max(1));
        let mut claim = spool.claim();
        claim.try_grow(size as usize * 3)?;

        let count = record.size.div_ceil(size).max(1);
        let chunks = stream::try_unfold(
            (content.fuse(), BytesMut::new(), 0),
            move |(mut content, mut buffer, index)| async move {
                while buffer.len() < size as usize {
                    let Some(block) = content.try_next().await? else { break };
                    buffer.extend_from_slice(&block);
                }
                let encoded = STANDARD.encode(buffer.split_to(buffer.len().min(size as usize)));
                Ok::<_, Refusal>(
                    (index < count).then_some(((index, encoded), (content, buffer, index + 1))),
                )
            },
        );
        let line = move |(index, encoded): (u64, String)| {
            let _held = &claim;
            let is_twice = encode_twice && self.dialect == Dialect::V03Rest;
            let encoded = if is_twice { STANDARD.encode(encoded) } else { encoded };
            Bytes::from(format!(
                "{}\n",
                self.event(&record, &encoded, index > 0, index + 1 == count, &config)
            ))
        };
        Ok(chunks.map_ok(line).boxed())
    }

    /// Every chunk carries the digest in its part too, since some SDKs drop later artifact metadata.
    fn event(
        &self,
        record: &Record,
        encoded: &str,
        is_append: bool,
        is_last: bool,
        config: &Config,
    ) -> Object<'static> {
        let metadata = || stamped(Object::default(), &record.expectation(), &config.a2a);
        let file = self.dialect.file(record.filename.as_deref(), Some(&record.media_type));
        let part = self
            .dialect
            .file_part(file.with_str(self.dialect.keys().bytes[0], encoded))
            .with("metadata", metadata());
        let artifact = Object::default()
            .with_str(
                "artifactId",
                self.artifact_id.clone().unwrap_or_else(|| record.id.to_string()),
            )
            .with_some("name", record.filename.as_ref())
            .with("parts", format!("[{part}]"))
            .with("metadata", metadata().with("concatenate", true));
        let update = Object::default()
            .with_str("taskId", &self.task_id)
            .with_str("contextId", &self.context_id);
        self.dialect.event(
            update.with("artifact", artifact).with("append", is_append).with("lastChunk", is_last),
        )
    }
}

const DEFAULT_SIZE: u64 = 256 << 10;
