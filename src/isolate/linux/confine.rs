//! Takes away what namespaces leave open.

use std::collections::BTreeMap;
use std::io;

use nix::libc;
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

pub fn give_up_privileges(may_mount: bool) -> io::Result<()> {
    // Without this, root would keep its power over the sandbox's mounts and network.
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    set_no_new_privs(true)?;
    let filter = filter(may_mount).map_err(io::Error::other)?;
    seccompiler::apply_filter(&filter).map_err(io::Error::other)
}

/// It also kills a program for another architecture, whose calls have other numbers.
fn filter(may_mount: bool) -> Result<BpfProgram, seccompiler::BackendError> {
    let argument_is = |index, value| {
        let condition =
            SeccompCondition::new(index, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, value);
        SeccompRule::new(vec![condition?])
    };
    // A virtual machine's sockets to its host belong to no network namespace.
    let vsock = vec![argument_is(0, libc::AF_VSOCK as u64)?];
    // These type into the terminal, for the shell to run afterwards.
    let typing = vec![argument_is(1, TIOCSTI)?, argument_is(1, TIOCLINUX)?];
    let mut refused = BTreeMap::from([
        (libc::SYS_socket, vsock.clone()),
        (libc::SYS_ioctl, typing.clone()),
        // io_uring can make sockets without the `socket` call.
        (libc::SYS_io_uring_setup, Vec::new()),
    ]);
    // In a namespace with mounts of its own, the command could get out from under ours.
    let mounting = [libc::SYS_mount, libc::SYS_move_mount, libc::SYS_pivot_root, libc::SYS_umount2];
    let mounting = mounting.into_iter().filter(|_| !may_mount).map(|call| (call, Vec::new()));
    refused.extend(mounting.clone());
    if cfg!(target_arch = "x86_64") {
        let in_x32 = [(libc::SYS_socket, vsock), (514, typing), (libc::SYS_io_uring_setup, vec![])];
        refused.extend(
            in_x32.into_iter().chain(mounting).map(|(call, rules)| (call | X32_BIT, rules)),
        );
    }
    let (architecture, refusal) = (std::env::consts::ARCH.try_into()?, libc::EPERM as u32);
    SeccompFilter::new(refused, SeccompAction::Allow, SeccompAction::Errno(refusal), architecture)?
        .try_into()
}

// Their type differs between C libraries.
const TIOCSTI: u64 = libc::TIOCSTI as _;
const TIOCLINUX: u64 = libc::TIOCLINUX as _;
const X32_BIT: i64 = 0x4000_0000;
