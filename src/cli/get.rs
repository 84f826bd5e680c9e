//! `fetchgate get`

use std::fs::Permissions;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use futures_util::TryStreamExt;
use http::Method;
use indicatif::{ProgressBar, ProgressStyle};

use super::store_flags::{self, StoreFlags};
use super::{Done, Failure, PolicyFlags};
use crate::budget::Budget;
use crate::config::Source;
use crate::files::download::{FetchRequest, Fetcher};
use crate::files::store::{FileId, Sighting, not_found};
use crate::files::{Checks, Intake, Spool, StoreClient, Verified};
use crate::net::Roots;
use crate::observe::{Audience, Audit, Observer, cannot, notice};
use crate::policy::{Digest, Expectation, MediaType, Target};
use crate::refusal::Refusal;

/// Download and check one file, or read a stored file by its handle
///
/// No daemon is needed. Nothing is written until the whole file has passed its checks.
#[derive(Args)]
#[command(after_help = "\
Examples:
  fetchgate get https://example.com/a.pdf -o a.pdf --type application/pdf
  fetchgate get \"$URL\" --sha256 \"$DIGEST\" --max-redirects 3 | pdftotext - -")]
pub struct Get {
    /// The URL to download, or the handle of a stored file
    #[arg(value_name = "URL|HANDLE")]
    source: String,

    /// Write to FILE [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// The SHA-256 that the file must have, in hex or base64
    #[arg(long, value_name = "DIGEST")]
    sha256: Option<Digest>,

    /// The size that the file must have
    #[arg(long, value_name = "BYTES", value_parser = Expectation::parse_size)]
    size: Option<u64>,

    /// The media type that the file must have, such as application/pdf
    #[arg(long = "type", value_name = "TYPE")]
    media_type: Option<MediaType>,

    #[command(flatten)]
    store: StoreFlags,

    #[command(flatten)]
    policy: PolicyFlags,
}

impl Get {
    pub(super) async fn run(self, source: Source) -> Result<Done, Failure> {
        let config = Arc::new(self.policy.apply(source).load()?);
        let output = self.output.filter(|path| path != Path::new("-"));
        if output.is_none() && io::stdout().is_terminal() {
            return Err(Failure::Usage(
                "a file would garble the terminal; pass -o FILE, or pipe the output".to_owned(),
            ));
        }
        let expect =
            Expectation { sha256: self.sha256, size: self.size, media_type: self.media_type };
        let (roots, spool) =
            (Roots::load(&config), Spool::new(&config, &Budget::new(&config.limits)));
        let file = match Sighting::alone(&self.source) {
            Some(handle) => {
                let id = handle.id.ok_or_else(not_found)?;
                read_stored(self.store.open(&config, &roots, &spool.budget)?, id, expect, &spool)
                    .await?
            }
            None => {
                let fetcher = Fetcher::new(config, &roots, spool)?;
                download(&fetcher, Target::parse(&self.source)?, expect).await?
            }
        };

        let facts = file.facts().clone();
        match output {
            Some(path) => {
                save(file, &path).await?;
                let (size, media_type, sha256) =
                    (facts.size, facts.content_type.media_type, facts.sha256);
                notice(format_args!(
                    "saved {}: {size} bytes, {media_type}, sha256 {sha256}",
                    path.display()
                ));
            }
            None => copy(file, &mut io::stdout(), "stdout").await?,
        }
        Ok(Done::default())
    }
}

async fn download(
    fetcher: &Fetcher,
    target: Target,
    expect: Expectation,
) -> Result<Verified, Failure> {
    let config = &fetcher.config;
    let observer = Arc::new(Observer::new(Audience::Command, &config.log)?);
    let request =
        FetchRequest { client: store_flags::client(config)?, ..FetchRequest::get(target, expect) };
    let mut bar = None;
    let progress = |bytes, length| {
        bar.get_or_insert_with(|| progress_bar(length)).set_position(bytes);
        Ok(())
    };
    let file = fetcher.download(request, Audit::begin(&observer, Method::GET), progress).await;
    bar.iter().for_each(ProgressBar::finish_and_clear);
    observer.finish();
    Ok(file?.file)
}

/// Checks the bytes against the caller's digest, or else against the one on record.
async fn read_stored(
    store: StoreClient,
    id: FileId,
    mut expect: Expectation,
    spool: &Spool,
) -> Result<Verified, Refusal> {
    let file = store.read(id).await?;
    expect.sha256 = expect.sha256.or(file.expect.sha256);
    Intake::new(Checks { label: file.label, ..Checks::of_caller(expect) }, spool)
        .take_all(file.content)
        .await
}

/// Drawn only when stderr is a terminal.
fn progress_bar(length: Option<u64>) -> ProgressBar {
    let (bar, template) = match length {
        Some(length) => {
            (ProgressBar::new(length), "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}")
        }
        None => (ProgressBar::no_length(), "{spinner} {bytes} {bytes_per_sec}"),
    };
    bar.with_style(
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
    )
}

async fn save(file: Verified, path: &Path) -> Result<(), Failure> {
    let name = path.display().to_string();
    let failed = |error: io::Error| cannot("write", &name, error.kind());
    let present = path.metadata().ok();
    // Renaming over a device or a pipe would replace it.
    if present.as_ref().is_some_and(|present| !present.is_file()) {
        return copy(file, &mut std::fs::File::create(path).map_err(failed)?, &name).await;
    }
    // A file that is replaced gets no wider permissions, so that a private one stays private.
    let kept = present.map(|present| Permissions::from_mode(present.permissions().mode() & 0o777));
    let mut staged = tempfile::Builder::new()
        .permissions(kept.unwrap_or(Permissions::from_mode(0o666)))
        .tempfile_in(path.parent().unwrap_or(path))
        .map_err(failed)?;
    copy(file, &mut staged, &name).await?;
    staged.as_file().sync_all().map_err(failed)?;
    staged.persist(path).map_err(|failure| failed(failure.error))?;
    Ok(())
}

async fn copy(file: Verified, to: &mut impl Write, name: &str) -> Result<(), Failure> {
    let failed = |error: io::Error| io::Error::new(error.kind(), cannot("write", name, &error));
    let mut blocks = file.into_content().into_blocks();
    while let Some(block) = blocks.try_next().await? {
        to.write_all(&block).map_err(failed)?;
    }
    Ok(to.flush().map_err(failed)?)
}
