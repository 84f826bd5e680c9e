//! The first process of the PID namespace. When it ends, the kernel kills all the others.

use std::fs;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::process::{Child, Stdio};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use rustix::mount::{MountFlags, mount};
use rustix::process::{
    DumpableBehavior, getpid, set_dumpable_behavior, set_parent_process_death_signal,
};
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, configure_capability_in_ambient_set,
    set_capabilities,
};

use super::confine;
use crate::isolate::Stage;

/// For the keeper, once it has made the namespaces. Returns when init is ready.
pub fn start() -> io::Result<Child> {
    // Only an ambient capability outlasts `exec`.
    let mounting = CapabilitySet::SYS_ADMIN;
    set_capabilities(None, CapabilitySets { inheritable: mounting, ..capabilities(None)? })?;
    configure_capability_in_ambient_set(mounting, true)?;
    let mut init = Stage::command("init").stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    init.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?.read_exact(&mut [0])?;
    Ok(init)
}

pub fn init() -> io::Result<u8> {
    if !getpid().is_init() {
        return Err(io::Error::other("this step is only for `fetchgate run` to start"));
    }
    // The kernel refuses this where parts of /proc are masked, as in a container.
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    if let Err(error) = mount("proc", "/proc", "proc", flags, None) {
        _ = writeln!(
            io::stderr(),
            "fetchgate: warning: cannot mount /proc ({error}), so processes can outlive the run"
        );
    }
    // Where the kernel does not allow it, they start at 2.
    _ = start_ids_anywhere();
    confine::give_up_privileges(false)?;
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    let orphans = SigSet::from(Signal::SIGCHLD);
    orphans.thread_block()?;
    // This fails if the keeper has ended already.
    io::stdout().write_all(b"\n")?;
    loop {
        orphans.wait()?;
        while waitpid(None, Some(WaitPidFlag::WNOHANG)).is_ok_and(|it| it != WaitStatus::StillAlive)
        {
        }
    }
}

/// Programs name files in /tmp by their process id, and two runs would give out the same ones.
fn start_ids_anywhere() -> io::Result<()> {
    fs::write("/proc/sys/kernel/ns_last_pid", rand::random_range(IDS).to_string())
}

/// After a wrap the kernel starts at the first, and by default it wraps at the last.
const IDS: Range<u32> = 300..32_768;
