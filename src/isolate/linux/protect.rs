//! Keeps the command from changing fetchgate's policy and logs, and from reading its secrets.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, StatVfsMountFlags, access, statvfs};
use rustix::mount::{MountFlags, mount_bind, mount_remount};
use rustix::process::geteuid;

use super::cellar::{Cellar, empty};
use crate::isolate::Entry;
use crate::observe::cannot;

/// This can be done again, for a file that has been replaced.
pub fn files(Entry { read_only, hidden, pinned, .. }: &Entry, cellar: &Cellar) -> io::Result<()> {
    for path in read_only.iter().filter(|path| path.is_file()) {
        let covered = mount_bind(path, path).map_err(io::Error::from);
        covered.and_then(|()| make_read_only(path)).map_err(failure(path))?;
    }
    for path in hidden.iter().filter(|path| path.is_file()) {
        cellar.close(path).and_then(|()| make_read_only(path)).map_err(failure(path))?;
    }
    let pinned = pinned.iter().filter(|path| could_rename(path));
    cellar.pin(pinned).map_err(|error| cannot("protect", "the folders above its files", error))
}

/// Gives the command an empty folder of its own in the place of each.
pub fn folders(private: &[PathBuf]) -> io::Result<()> {
    // One may lie in another, and be gone with that.
    let mut present = private.iter().filter(|path| path.is_dir());
    present.try_for_each(|path| empty(path).map_err(failure(path)))
}

fn failure(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    |error| cannot("protect", path.display(), error)
}

fn could_rename(path: &Path) -> bool {
    let is_ours = |folder: &Path| folder.metadata().is_ok_and(|it| it.uid() == geteuid().as_raw());
    let could_write = |folder| access(folder, Access::WRITE_OK).is_ok() || is_ours(folder);
    path.symlink_metadata().is_ok() && path.parent().is_some_and(could_write)
}

fn make_read_only(mount: &Path) -> io::Result<()> {
    // The kernel refuses a remount that would drop one of these.
    let present = statvfs(mount)?.f_flag;
    let kept = [
        (StatVfsMountFlags::NOSUID, MountFlags::NOSUID),
        (StatVfsMountFlags::NODEV, MountFlags::NODEV),
        (StatVfsMountFlags::NOEXEC, MountFlags::NOEXEC),
    ];
    let kept = kept.into_iter().filter(|(flag, _)| present.contains(*flag)).map(|(_, flag)| flag);
    Ok(mount_remount(
        mount,
        MountFlags::from_iter(kept) | MountFlags::BIND | MountFlags::RDONLY,
        "",
    )?)
}
