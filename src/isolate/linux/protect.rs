//! Keeps the command from changing fetchgate's policy and logs, and from reading its secrets.

use std::collections::BTreeSet;
use std::fs;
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
pub fn files(Entry { read_only, hidden, private, .. }: &Entry, cellar: &Cellar) -> io::Result<()> {
    // A log may be a terminal, and a policy or a secret may have come through a pipe.
    let [read_only, hidden] = [read_only, hidden].map(|all| all.iter().filter(|it| it.is_file()));
    for path in read_only.clone() {
        let covered = mount_bind(path, path).map_err(io::Error::from);
        covered.and_then(|()| make_read_only(path)).map_err(failure(path))?;
    }
    for path in hidden.clone() {
        cellar.close(path).and_then(|()| make_read_only(path)).map_err(failure(path))?;
    }
    // A mount moves with a folder that is renamed, and leaves its path free for another file.
    let mut way = BTreeSet::new();
    read_only.chain(hidden).chain(private).for_each(|path| note_way_to(path, &mut way, 0));
    cellar.pin(&way).map_err(|error| cannot("protect", "the folders above its files", error))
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

/// Notes `path`, and each folder and link that it leads through, if this user could rename it.
fn note_way_to(path: &Path, way: &mut BTreeSet<PathBuf>, links: usize) {
    for step in std::path::absolute(path).unwrap_or_default().ancestors() {
        let Some((Ok(parent), name)) = step.parent().map(fs::canonicalize).zip(step.file_name())
        else {
            continue;
        };
        let step = parent.join(name);
        if let (Ok(target), ..MOST_LINKS) = (fs::read_link(&step), links) {
            note_way_to(&parent.join(target), way, links + 1);
        }
        if step.symlink_metadata().is_ok() && could_write(&parent) {
            way.insert(step);
        }
    }
}

fn could_write(folder: &Path) -> bool {
    access(folder, Access::WRITE_OK).is_ok()
        || folder.metadata().is_ok_and(|it| it.uid() == geteuid().as_raw())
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

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;
