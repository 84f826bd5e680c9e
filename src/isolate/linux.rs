//! The namespaces themselves, and the command's way into them.

mod confine;
mod forbidden;
mod keeper;
mod mounts;
mod network;
mod unix_sockets;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sched::{CloneFlags, setns, unshare};

use super::ALLOCATOR_OPTIONS;
use crate::observe::cannot;
pub use keeper::{Keeper, keep};
use unix_sockets::UnixSockets;

/// Returns only if the command could not be started.
pub fn enter(keeper: u32, folder: &Path, sockets: &[PathBuf], words: &[OsString]) -> io::Error {
    if let Err(error) = isolate_self(keeper, folder, sockets) {
        return cannot("isolate", "the command", error);
    }
    let program = words.first().cloned().unwrap_or_default();
    let mut command = Command::new(&program);
    let error = command.args(words.iter().skip(1)).env_remove(ALLOCATOR_OPTIONS).exec();
    cannot("run", program.display(), error)
}

fn isolate_self(keeper: u32, folder: &Path, sockets: &[PathBuf]) -> io::Result<()> {
    let unix_sockets = UnixSockets::all_but(sockets)?;
    let open = |name| File::open(format!("/proc/{keeper}/ns/{name}"));
    let (user, network) = (open("user")?, open("net")?);
    setns(user, CloneFlags::CLONE_NEWUSER)?;
    setns(network, CloneFlags::CLONE_NEWNET)?;
    unshare(CloneFlags::CLONE_NEWNS)?;
    mounts::replace_system_files(folder)?;
    unix_sockets.close()?;
    confine::give_up_privileges()
}
