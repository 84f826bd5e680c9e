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
    let forbidden = forbidden(may_mount).map_err(io::Error::other)?;
    refuse(forbidden, libc::EPERM).map_err(io::Error::other)?;
    // A filter cannot read this call's flags. Programs then use `clone`, as they do in Docker.
    refuse(Calls::from([(libc::SYS_clone3, Vec::new())]), libc::ENOSYS).map_err(io::Error::other)
}

/// A call with no rules is refused whatever its arguments.
type Calls = BTreeMap<i64, Vec<SeccompRule>>;

fn forbidden(may_mount: bool) -> Result<Calls, seccompiler::BackendError> {
    let rule = |index, test, value| {
        SeccompRule::new(vec![SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, value)?])
    };
    let argument_is = |index, value| rule(index, SeccompCmpOp::Eq, value);
    let has_flag = |index, flag| rule(index, SeccompCmpOp::MaskedEq(flag), flag);
    // A virtual machine's sockets to its host belong to no network namespace.
    let vsock = vec![argument_is(0, libc::AF_VSOCK as u64)?];
    // These type into the terminal, for the shell to run afterwards.
    let typing = vec![argument_is(1, TIOCSTI)?, argument_is(1, TIOCLINUX)?];
    let mut calls = Calls::from([
        (libc::SYS_socket, vsock),
        (libc::SYS_ioctl, typing),
        // io_uring can make sockets without the `socket` call.
        (libc::SYS_io_uring_setup, Vec::new()),
        // These make a mount namespace that is no copy of ours, and so has no cellar.
        (libc::SYS_unshare, vec![has_flag(0, UNSHARE_EMPTY_MNTNS)?]),
        (libc::SYS_fsmount, vec![has_flag(1, FSMOUNT_NAMESPACE)?]),
        (libc::SYS_open_tree, vec![has_flag(2, OPEN_TREE_NAMESPACE)?]),
        (OPEN_TREE_ATTR, vec![has_flag(2, OPEN_TREE_NAMESPACE)?]),
    ]);
    if !may_mount {
        let mounting =
            [libc::SYS_mount, libc::SYS_move_mount, libc::SYS_pivot_root, libc::SYS_umount2];
        calls.extend(mounting.map(|call| (call, Vec::new())));
    }
    Ok(calls)
}

/// This also kills a program for another architecture, whose calls have other numbers.
fn refuse(mut calls: Calls, errno: i32) -> Result<(), seccompiler::Error> {
    if cfg!(target_arch = "x86_64") {
        let in_x32 = |call| X32_BIT | if call == libc::SYS_ioctl { X32_IOCTL } else { call };
        calls.extend(calls.clone().into_iter().map(|(call, rules)| (in_x32(call), rules)));
    }
    let (architecture, refusal) = (std::env::consts::ARCH.try_into()?, errno.cast_unsigned());
    let filter = SeccompFilter::new(
        calls,
        SeccompAction::Allow,
        SeccompAction::Errno(refusal),
        architecture,
    )?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}

// Their type differs between C libraries.
const TIOCSTI: u64 = libc::TIOCSTI as _;
const TIOCLINUX: u64 = libc::TIOCLINUX as _;
const X32_BIT: i64 = 0x4000_0000;
const X32_IOCTL: i64 = 514;
const OPEN_TREE_ATTR: i64 = 467;
const UNSHARE_EMPTY_MNTNS: u64 = 0x10_0000;
const FSMOUNT_NAMESPACE: u64 = 2;
const OPEN_TREE_NAMESPACE: u64 = 2;
