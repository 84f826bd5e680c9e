//! The folders of `--dir`. Each is opened once, and every path is resolved beneath that handle by
//! `cap-std`, so that no `..`, link or rename in between leads out of it.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use rustix::fs::{OFlags, RenameFlags, renameat_with};

use crate::observe::cannot;

pub struct Folders(Vec<Folder>);

struct Folder {
    dir: Dir,
    /// As it was given, and with its links resolved.
    paths: [PathBuf; 2],
}

/// A file that is being written. It is removed on drop, and has its real name only once committed.
pub struct Staged {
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

    /// A regular file, and its length.
    pub(super) fn read(&self, path: &str) -> io::Result<(File, u64)> {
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
    pub(super) fn stage(&self, path: &str, overwrite: bool) -> io::Result<(Staged, File)> {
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
    pub fn commit(self) -> io::Result<PathBuf> {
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
