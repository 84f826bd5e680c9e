//! Folders that files are saved in and loaded from. Each is opened once, and every path is resolved
//! beneath that handle by `cap-std`, so that no `..`, link or rename in between leads out of it.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use futures_util::{StreamExt, TryStreamExt};
use rustix::fs::{OFlags, RenameFlags, renameat_with};
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use crate::config::Config;
use crate::files::store::FileId;
use crate::files::{Checks, Facts, FileStream, Intake, Spool, StoreClient};
use crate::net::base_name;
use crate::observe::cannot;
use crate::refusal::Refusal;

pub struct Folders(Vec<Folder>);

struct Folder {
    dir: Dir,
    /// As it was given, and with its links resolved.
    paths: [PathBuf; 2],
}

/// A file that is being written. It is removed on drop, and has its real name only once committed.
struct Staged {
    parent: Dir,
    temporary: String,
    name: OsString,
    overwrite: bool,
    shown: PathBuf,
}

impl Folders {
    pub fn open(paths: &[PathBuf]) -> io::Result<Self> {
        let open = |path: &Path| {
            let given = std::path::absolute(at_home(path))?;
            let dir = Dir::open_ambient_dir(&given, cap_std::ambient_authority())?;
            Ok::<_, io::Error>(Folder { dir, paths: [given.clone(), given.canonicalize()?] })
        };
        let folders = paths
            .iter()
            .map(|path| open(path).map_err(|error| cannot("open", path.display(), error)));
        folders.collect::<io::Result<_>>().map(Self)
    }

    /// `None` if there are none.
    pub(super) fn describe(&self) -> Option<String> {
        let paths: Vec<_> =
            self.0.iter().map(|folder| folder.paths[0].display().to_string()).collect();
        (!paths.is_empty()).then(|| paths.join(" or "))
    }

    /// Puts the file in place once it is whole. Gives its full path and its size.
    pub(super) async fn save(
        self: &Arc<Self>,
        path: &str,
        overwrite: bool,
        mut file: FileStream,
        failed: impl Fn(io::Error) -> Refusal,
    ) -> Result<(PathBuf, usize), Refusal> {
        let staged = self.on_disk(path, move |folders, path| folders.stage(path, overwrite));
        let (staged, output) = staged.await.map_err(&failed)?;
        let (mut output, mut size) = (tokio::fs::File::from_std(output), 0);
        while let Some(block) = file.content.try_next().await? {
            output.write_all(&block).await.map_err(&failed)?;
            size += block.len();
        }
        output.flush().await.and(output.sync_all().await).map_err(&failed)?;
        Ok((self.on_disk(path, |_, _| staged.commit()).await.map_err(failed)?, size))
    }

    /// Stores a file. Like a tool's result it is only passing through, so `types` does not apply.
    pub(super) async fn load(
        self: &Arc<Self>,
        path: &str,
        config: &Config,
        spool: &Spool,
        store: &StoreClient,
        failed: impl Fn(io::Error) -> Refusal + Send + Sync,
    ) -> Result<(FileId, Facts), Refusal> {
        let (blocks, length) = self.blocks(path).await.map_err(&failed)?;
        let checks =
            Checks { applies_types: false, ..Checks::new(config.policy.fallback().clone(), None) };
        checks.length(length)?;
        let file = Intake::new(checks, spool).take_all(blocks.map_err(failed).boxed()).await?;
        let facts = file.facts().clone();
        Ok((store.keep(file, base_name(path).map(str::to_owned)).await?, facts))
    }

    pub(super) async fn blocks(
        self: &Arc<Self>,
        path: &str,
    ) -> io::Result<(ReaderStream<tokio::fs::File>, u64)> {
        let (file, length) = self.on_disk(path, Self::read).await?;
        Ok((ReaderStream::with_capacity(file.into(), BLOCK), length))
    }

    async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        path: &str,
        work: impl FnOnce(&Self, &str) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (folders, path) = (self.clone(), path.to_owned());
        tokio::task::spawn_blocking(move || work(&folders, &path)).await?
    }

    /// A regular file, and its length.
    fn read(&self, path: &str) -> io::Result<(File, u64)> {
        let (folder, path) = self.locate(path)?;
        // Opening a named pipe would otherwise wait for a writer.
        let no_wait = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
        let file = folder
            .dir
            .open_with(path, OpenOptions::new().read(true).custom_flags(no_wait))?
            .into_std();
        let metadata = file.metadata()?;
        if metadata.is_file() { Ok((file, metadata.len())) } else { Err(not_a_file()) }
    }

    /// Makes the folders on the way.
    fn stage(&self, path: &str, overwrite: bool) -> io::Result<(Staged, File)> {
        let (folder, inside) = self.locate(path)?;
        let name = inside.file_name().filter(|_| !path.ends_with('/')).ok_or_else(not_a_file)?;
        let parent = Path::new(".").join(inside.parent().unwrap_or(Path::new("")));
        let parent = match folder.dir.open_dir(&parent) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                folder.dir.create_dir_all(&parent).and_then(|()| folder.dir.open_dir(&parent))
            }
            opened => opened,
        }?;
        let present = parent.symlink_metadata(name).ok();
        match &present {
            Some(present) if !present.is_file() => return Err(not_a_file()),
            Some(_) if !overwrite => return Err(io::ErrorKind::AlreadyExists.into()),
            _ => {}
        }
        let temporary = format!(".fetchgate-{:016x}", rand::random::<u64>());
        let file = parent.open_with(&temporary, OpenOptions::new().write(true).create_new(true))?;
        let shown = folder.paths[0].join(&inside);
        let staged = Staged { parent, temporary, name: name.to_owned(), overwrite, shown };
        present.map_or(Ok(()), |present| file.set_permissions(present.permissions()))?;
        Ok((staged, file.into_std()))
    }

    /// A relative path is in the first folder.
    fn locate(&self, path: &str) -> io::Result<(&Folder, PathBuf)> {
        let path = at_home(Path::new(path));
        let found = self.0.iter().find_map(|folder| {
            let inside = folder.paths.iter().find_map(|root| path.strip_prefix(root).ok());
            Some((folder, inside.or(path.is_relative().then_some(&path))?.to_owned()))
        });
        found.ok_or_else(|| io::Error::other("it is outside the folders that the user has opened"))
    }
}

impl Staged {
    /// Gives its whole path.
    fn commit(self) -> io::Result<PathBuf> {
        let Self { parent, temporary, name, .. } = &self;
        if self.overwrite {
            parent.rename(temporary, parent, name)?;
        } else {
            match renameat_with(parent, temporary, parent, name, RenameFlags::NOREPLACE) {
                // A file system that cannot do that, such as NFS, has links.
                Err(rustix::io::Errno::INVAL) => parent.hard_link(temporary, parent, name)?,
                renamed => renamed?,
            }
        }
        Ok(self.shown.clone())
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        // Once it has been renamed, there is nothing of this name.
        _ = self.parent.remove_file(&self.temporary);
    }
}

/// Neither an MCP client nor a model has a shell to expand `~`.
fn at_home(path: &Path) -> PathBuf {
    let home = path.strip_prefix("~").ok().zip(std::env::home_dir());
    home.map_or(path.to_owned(), |(rest, home)| home.join(rest))
}

fn not_a_file() -> io::Error {
    io::Error::other("it is not a regular file")
}

const BLOCK: usize = 256 << 10;
