//! `fetchgate put`

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use futures_util::TryStreamExt;
use http::Method;
use http::header::CONTENT_TYPE;
use tokio::io::AsyncRead;
use tokio_util::io::ReaderStream;
use url::form_urlencoded::Serializer;

use super::vault::VaultFlags;
use super::{Done, Failure, print};
use crate::config::{HumanDuration, Source};
use crate::file::{Checks, Intake};
use crate::handles::Vault;
use crate::observe::cannot;
use crate::policy::{Label, MediaType};
use crate::store::Record;
use crate::upstream::Roots;

/// Store a file and print its record
#[derive(Args)]
#[command(after_help = "\
Examples:
  fetchgate put report.pdf
  generate | fetchgate put - --type text/csv --filename totals.csv --retention 7d")]
pub struct Put {
    /// The file, or - for stdin
    file: PathBuf,

    /// What the file is, where its bytes do not show it
    #[arg(long = "type", value_name = "TYPE")]
    media_type: Option<MediaType>,

    /// The name to record [default: the file's own]
    #[arg(long, value_name = "NAME")]
    filename: Option<String>,

    /// How long to keep it, such as 7d
    #[arg(long, value_name = "DURATION")]
    retention: Option<HumanDuration>,

    #[command(flatten)]
    vault: VaultFlags,
}

impl Put {
    pub(super) async fn run(self, source: &Source) -> Result<Done, Failure> {
        let config = Arc::new(source.load()?);
        let unreadable = |error| cannot("read", self.file.display(), error);
        let (input, own_name): (Box<dyn AsyncRead + Send + Unpin>, _) =
            match self.file == Path::new("-") {
                true => (Box::new(tokio::io::stdin()), None),
                false if self.file.is_dir() => {
                    return Err(unreadable(io::ErrorKind::IsADirectory.into()).into());
                }
                false => (
                    Box::new(tokio::fs::File::open(&self.file).await.map_err(unreadable)?),
                    self.file.file_name(),
                ),
            };
        let filename = Record::check_filename(
            self.filename.or(own_name.map(|name| name.display().to_string())),
        )?;
        let media_type = self.media_type.unwrap_or(MediaType::GENERIC);
        let mut blocks = ReaderStream::with_capacity(input, 256 << 10);

        match self.vault.open(&config, &Roots::load(&config))? {
            Vault::Local { store, spool, owner, .. } => {
                let terms = store.options(owner.as_deref(), self.retention.map(|span| span.0))?;
                let label = Label::parse(media_type.as_str());
                let mut intake = Intake::new(
                    Checks { label, ..Checks::new(config.policy.fallback().clone(), None) },
                    &spool,
                );
                while let Some(block) = blocks.try_next().await.map_err(unreadable)? {
                    intake.push(&block).await?;
                }
                let record = store.put(intake.finish()?, filename, &terms).await?;
                print(
                    serde_json::to_string(&record.describe(&config.listen, None))
                        .map_err(io::Error::from)?
                        + "\n",
                )
            }
            Vault::Daemon(daemon) => {
                let query = [
                    ("filename", filename),
                    ("retention", self.retention.map(|span| span.to_string())),
                ];
                let query = Serializer::new(String::new())
                    .extend_pairs(
                        query.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))),
                    )
                    .finish();
                let request = daemon
                    .request(Method::POST, &format!("/v1/files?{query}"))
                    .header(CONTENT_TYPE, media_type.as_str());
                let response =
                    daemon.send(request.body(reqwest::Body::wrap_stream(blocks))).await?;
                print(response.bytes().await.map_err(|error| daemon.unavailable(&error))?)
            }
        }
    }
}
