//! Copies of stored files on disk, for tools that want a path.
//!
//! Each lies in a folder of its own, named `EXPIRY-ID-N-NAME`, so that any later relay can remove it.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::TryStreamExt;
use jiff::Timestamp;
use sha2::{Digest as _, Sha256};

use super::Folders;
use crate::files::store::{FileId, Record};
use crate::files::{Files, StoreClient};
use crate::observe::cannot;
use crate::policy::Digest;
use crate::refusal::{Code, Refusal};
use crate::sync::lock;

pub struct Copies {
    /// From `--copies`.
    folder: Option<PathBuf>,
    /// Stands in for the client's root.
    without_root: PathBuf,
    /// Those that this relay has made or used, until they expire.
    made: Arc<Mutex<Vec<Arc<Copy>>>>,
}

pub struct Copy {
    pub path: String,
    place: PathBuf,
    /// Of its bytes, when they last got a handle.
    sha256: Mutex<Digest>,
}

impl Copies {
    /// `command` is the server's.
    pub fn new(folder: Option<PathBuf>, command: &[OsString]) -> Self {
        // A server that is given folders, as a file server is, may read nothing outside them.
        let working = std::env::current_dir().unwrap_or_default();
        let given: Vec<_> = command
            .iter()
            .map(PathBuf::from)
            .filter(|it| it.is_absolute() && it.is_dir())
            .collect();
        let is_inside = given.iter().any(|folder| working.starts_with(folder));
        let without_root = given.into_iter().next().filter(|_| !is_inside).unwrap_or(working);
        sweep(folder.as_deref().unwrap_or(&without_root.join(FOLDER)));
        Self { folder, without_root, made: Arc::default() }
    }

    /// A copy that has the file's own bytes. One that a tool has changed is left as it is.
    pub async fn make(
        &self,
        record: &Record,
        store: &StoreClient,
        root: impl Future<Output = Option<PathBuf>>,
    ) -> Result<Arc<Copy>, Refusal> {
        let place = match &self.folder {
            Some(folder) => folder.clone(),
            None => root.await.as_ref().unwrap_or(&self.without_root).join(FOLDER),
        };
        let failed = |error| {
            Refusal::new(Code::InvalidRequest, cannot("put a copy in", place.display(), error).to_string())
                .hint("Add #base64 or #text to the handle, or ask the user to give the relay --copies DIR.")
        };
        let folder = Arc::new(Self::prepare(&place).map_err(failed)?);
        let (expiry, name) = (record.expires_at.as_second(), safe_name(record));
        let mut nth = 0;
        let path = loop {
            let path = place.join(format!("{expiry}-{}-{nth}-{name}/{name}", record.id));
            let path = std::path::absolute(path).map_err(failed)?.display().to_string();
            match digest(&folder, &path).await {
                Ok(digest) if digest == record.sha256 => break path,
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    folder.save(&path, false, store.read(record.id).await?, failed).await?;
                    break path;
                }
                Ok(_) => nth += 1,
                Err(error) => return Err(failed(error)),
            }
        };
        let copy = Arc::new(Copy { path, place, sha256: record.sha256.into() });
        self.keep_until(record.expires_at, &copy);
        Ok(copy)
    }

    pub fn sweep_under(root: &Path) {
        sweep(&root.join(FOLDER));
    }

    /// Those whose path a call holds. A model may learn a copy's path from a result.
    pub fn named_in(&self, call: &str) -> Vec<Arc<Copy>> {
        lock(&self.made).iter().filter(|copy| call.contains(&copy.path)).cloned().collect()
    }

    /// Makes the folder, private and ignored by git.
    fn prepare(place: &Path) -> io::Result<Folders> {
        std::fs::DirBuilder::new().mode(0o700).recursive(true).create(place)?;
        let folder = open(place)?;
        if let Ok(mut file) = std::fs::File::create_new(place.join(".gitignore")) {
            file.write_all(IGNORED)?;
        }
        sweep(place);
        Ok(folder)
    }

    fn keep_until(&self, expiry: Timestamp, copy: &Arc<Copy>) {
        let (made, path, place) = (self.made.clone(), copy.path.clone(), copy.place.clone());
        let mut copies = lock(&self.made);
        copies.retain(|known| known.path != path);
        copies.push(copy.clone());
        tokio::spawn(async move {
            let left = expiry.duration_since(Timestamp::now()).try_into().unwrap_or(Duration::ZERO);
            tokio::time::sleep(left).await;
            lock(&made).retain(|known| known.path != path);
            sweep(&place);
        });
    }
}

impl Copy {
    /// If a tool has changed it: a note with the handle of what it holds now.
    pub async fn change(&self, files: &Files, store: &StoreClient) -> Option<String> {
        let folder = Arc::new(open(&self.place).ok()?);
        let now = digest(&folder, &self.path).await.ok()?;
        if std::mem::replace(&mut *lock(&self.sha256), now) == now {
            return None;
        }
        let failed = |error: io::Error| Refusal::new(Code::InvalidRequest, error.to_string());
        let path = &self.path;
        Some(match folder.load(path, files.config(), &files.fetcher.spool, store, failed).await {
            Ok((id, facts)) => format!(
                "The call changed the copy at {path}. The changed file has the handle {} ({}, {} \
                 bytes). Use that from now on: an earlier handle still gives the earlier file.",
                id.handle(),
                facts.content_type.media_type,
                facts.size
            ),
            Err(refusal) => format!(
                "The call changed the copy at {path}, which could not get a handle: {refusal}."
            ),
        })
    }
}

fn open(place: &Path) -> io::Result<Folders> {
    // A cloned repository may have a link of that name, which could lead anywhere.
    if place.ends_with(FOLDER) && place.is_symlink() {
        return Err(io::Error::other("it is a symbolic link"));
    }
    Folders::open(&[place.to_owned()])
}

async fn digest(folder: &Arc<Folders>, path: &str) -> io::Result<Digest> {
    let (mut blocks, _) = folder.blocks(path).await?;
    let mut hasher = Sha256::new();
    while let Some(block) = blocks.try_next().await? {
        hasher.update(block);
    }
    Ok(hasher.into())
}

/// Safe in a shell, and with an extension, by which many tools tell a file's type.
fn safe_name(record: &Record) -> String {
    let usual = record.media_type.filename();
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let given = record.filename.as_deref().unwrap_or_default().replace(|c| !is_safe(c), "_");
    match given[given.len().saturating_sub(LONGEST_NAME)..].trim_start_matches(['.', '-']) {
        "" => usual,
        name if name.contains('.') => name.to_owned(),
        name => usual.replacen("file", name, 1),
    }
}

/// Removes the copies that have expired. What a tool has written beside one stays.
fn sweep(place: &Path) {
    let expired_name = |folder: &str| {
        let [expiry, id, _, name] = folder.splitn(4, '-').collect::<Vec<_>>()[..] else {
            return None;
        };
        FileId::parse(id)?;
        (expiry.parse::<i64>().ok()? <= Timestamp::now().as_second()).then(|| name.to_owned())
    };
    let entries = std::fs::read_dir(place).into_iter().flatten().flatten();
    for folder in entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir())) {
        if let Some(name) = folder.file_name().to_str().and_then(expired_name) {
            // What cannot be removed now is tried again by the next relay.
            _ = std::fs::remove_file(folder.path().join(name));
            _ = std::fs::remove_dir(folder.path());
        }
    }
}

const FOLDER: &str = ".fetchgate";
/// Not `*`: a folder that the user named may hold other files too.
const IGNORED: &[u8] = b"/.gitignore\n/[0-9]*-?????????????????????????-[0-9]*/\n";
const LONGEST_NAME: usize = 120;
