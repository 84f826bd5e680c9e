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
    let closed = folder.join(format!("closed-{}", std::process::id()));
    File::options().write(true).create_new(true).mode(0o000).open(&closed)?;
    let mut way = BTreeSet::new();
    // A log may be a terminal, and a policy or a secret may have come through a pipe.
    let read_only = read_only.iter().filter(|path| path.is_file()).map(|path| (path, path));
    let hidden = hidden.iter().filter(|path| path.is_file() || path.is_dir());
    for (path, shown) in read_only.chain(hidden.clone().map(|path| (path, &closed))) {
        note_way_to(path, &mut way, 0);
        let covered = if path.is_dir() { empty(path) } else { bind_read_only(shown, path) };
        covered.map_err(|error| cannot("protect", path.display(), error))?;
    }
    let cellar = hidden.rev().find(|path| path.is_dir()).ok_or(io::ErrorKind::NotFound)?;
    pin(&way, cellar, &closed)
        .map_err(|error| cannot("protect", "the folders above its files", error))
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

/// A mount moves with a folder that is renamed, and leaves its path free for another file. But what is
/// mounted on cannot be renamed, whichever view of it the mount is in. So each step is mounted on in
/// a second view, out of sight under `cellar`. In the command's own view, a mount would keep files
/// from being moved or linked across it.
fn pin(way: &BTreeSet<PathBuf>, cellar: &Path, file: &Path) -> io::Result<()> {
    let copy = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let view = |step: &PathBuf| {
        open_tree(CWD, step.parent().unwrap_or(step), copy | OpenTreeFlags::AT_RECURSIVE)
    };
    let attach = |tree, place: &Path| {
        move_mount(tree, "", CWD, place, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
    };
    // All are taken first, or a view would hold the earlier ones too.
    let views = way.iter().map(view).collect::<Result<Vec<_>, _>>()?;
    for (nth, (step, view)) in way.iter().zip(views).enumerate() {
        let parent = cellar.join(nth.to_string());
        fs::create_dir(&parent)?;
        attach(view, &parent)?;
        let place = parent.join(step.file_name().unwrap_or_default());
        match place.symlink_metadata()?.is_dir() {
            true => empty(&place)?,
            false => attach(open_tree(CWD, file, copy)?, &place)?,
        }
    }
    empty(cellar)
}

fn empty(folder: &Path) -> io::Result<()> {
    Ok(mount("tmpfs", folder, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=700")?)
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
