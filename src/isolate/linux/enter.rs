//! Starts the command in the namespaces, and stands in for it as fetchgate's child.
//!
//! A process cannot move to another PID namespace. Only its children are born there.

use std::ffi::{CString, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use nix::sched::{CloneFlags, setns};
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgrp, getpid, getppid};
use rustix::process::fchdir;

use super::cellar::{self, Cellar};
use super::unix_sockets::UnixSockets;
use super::{confine, mounts, protect};
use crate::isolate::stage::ALLOCATOR_OPTIONS;
use crate::isolate::{Entry, is_in_foreground};
use crate::observe::cannot;

/// Gives the command's status as a shell reports it.
pub fn enter(entry: &Entry) -> io::Result<u8> {
    isolate_self(entry).map_err(|error| cannot("isolate", "the command", error))?;
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let program = entry.command.first().cloned().unwrap_or_default();
    let command =
        spawn(&entry.command, &mask).map_err(|error| cannot("run", program.display(), error))?;
    Ok(stand_in_for(command)?)
}

/// The standard library would hand the command our own signal mask.
fn spawn(words: &[OsString], mask: &SigSet) -> io::Result<Pid> {
    let strings = |all: Vec<OsString>| -> Result<Vec<_>, _> {
        all.into_iter().map(|it| CString::new(it.into_vec())).collect()
    };
    let variables = std::env::vars_os().filter(|(name, _)| name != ALLOCATOR_OPTIONS);
    let variables =
        strings(variables.map(|(name, value)| [name, value].join("=".as_ref())).collect())?;
    let (words, mut attributes) = (strings(words.to_vec())?, PosixSpawnAttr::init()?);
    attributes.set_sigmask(mask)?;
    // Rust's programs ignore it.
    attributes.set_sigdefault(&Signal::SIGPIPE.into())?;
    attributes.set_flags(
        PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF,
    )?;
    let program = words.first().ok_or(io::ErrorKind::InvalidInput)?;
    Ok(posix_spawnp(program, &PosixSpawnFileActions::init()?, &attributes, &words, &variables)?)
}

pub fn protect_again(entry: &Entry) -> io::Result<u8> {
    let (_, cellar) = join(entry.keeper)?;
    protect::files(entry, &cellar).map(|()| 0)
}

/// Gives the PID namespace, which is not joined yet.
fn join(keeper: u32) -> io::Result<(File, Cellar)> {
    let open = |name| File::open(format!("/proc/{keeper}/{name}"));
    let [user, network, mounts, processes] =
        ["ns/user", "ns/net", "ns/mnt", "ns/pid_for_children"].map(open);
    let (working, cellar) = (cellar::open(format!("/proc/{keeper}/cwd"))?, Cellar::of(keeper)?);
    setns(user?, CloneFlags::CLONE_NEWUSER)?;
    setns(network?, CloneFlags::CLONE_NEWNET)?;
    setns(mounts?, CloneFlags::CLONE_NEWNS)?;
    // By its descriptor, since a user may be in a folder that no path leads to.
    fchdir(working)?;
    Ok((processes?, cellar))
}

fn isolate_self(entry: &Entry) -> io::Result<()> {
    let unix_sockets = UnixSockets::all_but(&entry.socket, entry.nested)?;
    let (processes, cellar) = join(entry.keeper)?;
    // If we are still to be found there, init could not mount a /proc, and ps would get lost.
    if !Path::new("/proc/self").exists() {
        setns(processes, CloneFlags::CLONE_NEWPID)?;
    }
    mounts::replace_system_files(&entry.folder)?;
    protect::files(entry, &cellar)?;
    protect::folders(&entry.private)?;
    unix_sockets.cover();
    mounts::lay_tripwires(&entry.folder, &entry.tripwire);
    unix_sockets.close()?;
    confine::give_up_privileges(entry.nested)
}

fn stand_in_for(command: Pid) -> nix::Result<u8> {
    let signals = SignalFd::new(&SigSet::all())?;
    loop {
        match waitpid(command, Some(WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED))? {
            WaitStatus::Exited(_, status) => return Ok(status as u8),
            WaitStatus::Signaled(_, signal, _) => return Ok(128 + signal as u8),
            // A command that stops only itself would leave its shell waiting for fetchgate.
            WaitStatus::Stopped(..) if is_in_foreground() => {
                kill(Pid::from_raw(0), Signal::SIGTSTP)?
            }
            _ => {}
        }
        let Some(caught) = signals.read_signal()? else { continue };
        // Any other signal went to our process group, which the command is in. So does fetchgate's,
        // if it has made us that group's leader.
        if caught.ssi_pid.cast_signed() == getppid().as_raw() && getpgrp() != getpid() {
            _ = kill(command, Signal::try_from(caught.ssi_signo.cast_signed()).ok());
        }
    }
}
