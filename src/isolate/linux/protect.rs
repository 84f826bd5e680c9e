//! Keeps the command from changing fetchgate's policy and logs, and from reading its secrets.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, CWD, StatVfsMountFlags, access, statvfs};
use rustix::mount::{
    MountFlags, MoveMountFlags, OpenTreeFlags, mount, mount_bind, mount_remount, move_mount,
    open_tree,
};

use crate::isolate::Entry;
use crate::observe::cannot;

pub fn keep_from_command(Entry { folder, read_only, hidden, .. }: &Entry) -> io::Result<()> {
    let failed = |path: &Path| {
        let path = path.to_owned();
        move |error| cannot("protect", path.display(), error)
    };
    let closed = folder.join("closed");
    File::options().write(true).create_new(true).mode(0o000).open(&closed)?;
    let mut way = BTreeSet::new();
    // A log may be a terminal, and a policy may have come through a pipe.
    for path in read_only.iter().filter(|path| path.is_file()) {
        note_way_to(path, &mut way, 0);
        bind_read_only(path, path).map_err(failed(path))?;
    }
    for path in hidden {
        note_way_to(path, &mut way, 0);
        if path.is_dir() {
            mount("tmpfs", path, "tmpfs", MountFlags::empty(), c"mode=700,size=16m")
                .map_err(io::Error::from)
        } else if path.is_file() {
            bind_read_only(&closed, path)
        } else {
            Ok(())
        }
        .map_err(failed(path))?;
    }
    // A mount moves with a folder that is renamed, and leaves its path free for another file. But what
    // is mounted on cannot be renamed. The deepest go first, so that the others take them along.
    way.iter().rev().try_for_each(|step| pin(step).map_err(failed(step)))
}

/// Notes each folder and link that `path` leads through, if this user could rename it.
fn note_way_to(path: &Path, way: &mut BTreeSet<PathBuf>, links: usize) {
    for (nth, step) in path.ancestors().enumerate() {
        let Some((Ok(parent), name)) = step.parent().map(fs::canonicalize).zip(step.file_name())
        else {
            continue;
        };
        let (step, is_movable) = (parent.join(name), access(&parent, Access::WRITE_OK).is_ok());
        let target = fs::read_link(&step).ok().filter(|_| links < MOST_LINKS);
        if is_movable && (nth > 0 || target.is_some()) {
            way.insert(step);
        }
        target.inspect(|target| note_way_to(&parent.join(target).join("-"), way, links + 1));
    }
}

/// Mounts a folder or a link on itself.
fn pin(path: &Path) -> io::Result<()> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    let tree = open_tree(CWD, path, flags)?;
    Ok(move_mount(tree, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

fn bind_read_only(file: &Path, place: &Path) -> io::Result<()> {
    mount_bind(file, place)?;
    // The kernel refuses a remount that would drop one of these.
    let present = statvfs(place)?.f_flag;
    let kept = [
        (StatVfsMountFlags::NOSUID, MountFlags::NOSUID),
        (StatVfsMountFlags::NODEV, MountFlags::NODEV),
        (StatVfsMountFlags::NOEXEC, MountFlags::NOEXEC),
    ];
    let kept = kept.into_iter().filter(|(flag, _)| present.contains(*flag)).map(|(_, flag)| flag);
    Ok(mount_remount(
        place,
        MountFlags::from_iter(kept) | MountFlags::BIND | MountFlags::RDONLY,
        "",
    )?)
}

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;
