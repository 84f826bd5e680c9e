//! Keeps files and folders from being renamed or deleted.
//!
//! The kernel refuses that for whatever is mounted on in the caller's mount namespace, through any
//! view of it. So each is mounted on in a second view: in the command's own, a mount would keep files
//! from being moved or linked across it.
//!
//! Those views are in the cellar, a file system beneath the root. No path leads there, and it stays
//! in a namespace that the command makes, even if `pivot_root` then replaces all the rest.

use std::env::{current_dir, set_current_dir};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags};
use rustix::mount::{
    MountFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount, mount_move, move_mount,
    open_tree, unmount,
};
use rustix::process::{chroot, fchdir, pivot_root};
use rustix::stdio::dup2_stdout;

pub struct Cellar(OwnedFd);

impl Cellar {
    /// For the keeper, which then holds it as its stdout. `folder` is only borrowed for a moment.
    pub fn dig(folder: &Path) -> io::Result<()> {
        let is_at_root = current_dir().is_ok_and(|it| it == Path::new("/"));
        empty(folder)?;
        File::options().write(true).create_new(true).mode(0o000).open(folder.join(CLOSED))?;
        fs::create_dir(folder.join(VIEWS))?;
        dup2_stdout(open(folder)?)?;
        // This moves our root to the cellar, and leaves the old one on top, where `..` leads.
        pivot_root(folder, folder)?;
        chroot("/..")?;
        if is_at_root { set_current_dir("/") } else { Ok(()) }
    }

    pub fn of(keeper: u32) -> io::Result<Self> {
        open(format!("/proc/{keeper}/fd/1")).map(Self)
    }

    /// Covers a file with an empty one that cannot be opened.
    pub fn close(&self, file: &Path) -> io::Result<()> {
        attach(copy_of(&self.0, CLOSED)?, file, MoveMountFlags::MOVE_MOUNT_T_SYMLINKS)
    }

    /// Holds these canonical paths in place, instead of any earlier ones.
    pub fn pin<'a>(&self, paths: impl Iterator<Item = &'a PathBuf>) -> io::Result<()> {
        let new = PathBuf::from(rand::random::<u64>().to_string());
        within(&self.0, || {
            fs::create_dir(&new)?;
            empty(&new)?;
            for (nth, path) in paths.enumerate() {
                let view = new.join(nth.to_string());
                fs::create_dir(&view)?;
                attach(copy_of(CWD, path.parent().unwrap_or(path))?, &view, AT_LINK)?;
                let place = view.join(path.file_name().unwrap_or_default());
                match place.symlink_metadata()?.is_dir() {
                    true => empty(&place)?,
                    false => attach(copy_of(&self.0, CLOSED)?, &place, AT_LINK)?,
                }
            }
            // The first time, there are none.
            _ = unmount(VIEWS, UnmountFlags::DETACH);
            mount_move(&new, VIEWS)?;
            fs::remove_dir(&new)
        })
    }
}

fn within(folder: impl AsFd, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let working = open(".")?;
    fchdir(folder)?;
    work().and(fchdir(working).map_err(Into::into))
}

/// A bind mount of `path` and of every mount below it, which is not attached yet.
fn copy_of(folder: impl AsFd, path: impl AsRef<Path>) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    Ok(open_tree(folder, path.as_ref(), flags | OpenTreeFlags::AT_RECURSIVE)?)
}

fn attach(copy: OwnedFd, place: &Path, links: MoveMountFlags) -> io::Result<()> {
    Ok(move_mount(copy, "", CWD, place, links | MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

pub fn empty(folder: &Path) -> io::Result<()> {
    Ok(mount("tmpfs", folder, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=700")?)
}

pub fn open(folder: impl AsRef<Path>) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(folder.as_ref(), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

/// Mounts on a link itself, and not on its target.
const AT_LINK: MoveMountFlags = MoveMountFlags::empty();
const CLOSED: &str = "closed";
const VIEWS: &str = "views";
