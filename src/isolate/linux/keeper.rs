//! The keeper is a small process that makes the namespaces, and then sockets in them. fetchgate asks
//! with one byte, and gets an error number or a socket back.

use std::fs;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use nix::sched::{CloneFlags, unshare};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg, send, sendmsg, socket_with,
    sockopt,
};
use rustix::process::{DumpableBehavior, getegid, geteuid, set_dumpable_behavior};

use super::{forbidden, network};
use crate::isolate::{ALLOCATOR_OPTIONS, SocketKind};

pub struct Keeper {
    process: Child,
    channel: UnixStream,
}

impl Keeper {
    pub fn start(mut command: Command) -> io::Result<Self> {
        let (channel, other_end) = UnixStream::pair()?;
        // It needs none of our secrets, and must not get the terminal's signals.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name != ALLOCATOR_OPTIONS) {
            command.env_remove(name);
        }
        command.stdin(OwnedFd::from(other_end)).stdout(Stdio::null()).process_group(0);
        let keeper = Self { process: command.spawn()?, channel };
        drop(command);
        keeper.receive().map_err(forbidden::explain)?;
        // The command can send us a signal, and could then read the core dump.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        Ok(keeper)
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// A socket of the sandbox's network, that does not block.
    pub fn socket(&self, SocketKind { is_ipv6, is_udp }: SocketKind) -> io::Result<OwnedFd> {
        let request = [u8::from(is_ipv6) | u8::from(is_udp) << 1];
        retry_on_intr(|| send(&self.channel, &request, SendFlags::NOSIGNAL)).map_err(|_| gone())?;
        // The kernel drops a descriptor for which we have no room.
        self.receive()?.ok_or(Errno::MFILE.into())
    }

    fn receive(&self) -> io::Result<Option<OwnedFd>> {
        let (mut errno, mut space) = ([0], [MaybeUninit::uninit(); SPACE]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            let buffers = &mut [IoSliceMut::new(&mut errno)];
            recvmsg(&self.channel, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        match (received.bytes, errno) {
            (0, _) => Err(gone()),
            (_, [0]) => Ok(control.drain().find_map(|message| match message {
                RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
                _ => None,
            })),
            (_, [errno]) => Err(io::Error::from_raw_os_error(errno.into())),
        }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// The keeper's own side. If fetchgate is killed, this removes its private `folder`.
pub fn keep(folder: &Path) -> io::Result<()> {
    let mut outcome = make_namespaces().map(|()| None);
    let (channel, mut request) = (io::stdin(), [0]);
    // This fails unless stdin is a socket, so running this step by hand cannot remove a folder.
    reply(&channel, outcome)?;
    while rustix::io::read(&channel, &mut request) == Ok(1) {
        let [bits] = request;
        outcome =
            make_socket(SocketKind { is_ipv6: bits & 1 != 0, is_udp: bits & 2 != 0 }).map(Some);
        _ = reply(&channel, outcome);
    }
    _ = fs::remove_dir_all(folder);
    Ok(())
}

fn make_namespaces() -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNET)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    network::make_every_address_local()
}

fn make_socket(SocketKind { is_ipv6, is_udp }: SocketKind) -> io::Result<OwnedFd> {
    let family = if is_ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
    let kind = if is_udp { SocketType::DGRAM } else { SocketType::STREAM };
    let socket = socket_with(family, kind, SocketFlags::NONBLOCK, None)?;
    if is_ipv6 {
        sockopt::set_ipv6_v6only(&socket, true)?;
        // So that a datagram can be answered from whichever address it went to.
        sockopt::set_ip_freebind(&socket, is_udp)?;
    }
    Ok(socket)
}

fn reply(channel: impl AsFd, outcome: io::Result<Option<OwnedFd>>) -> io::Result<()> {
    let errno = |error: &io::Error| Errno::from_io_error(error).unwrap_or(Errno::IO).raw_os_error();
    let errno = [outcome.as_ref().err().map_or(0, errno) as u8];
    let socket = outcome.as_ref().ok().and_then(|socket| Some(socket.as_ref()?.as_fd()));
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if socket.is_some() {
        control.push(SendAncillaryMessage::ScmRights(socket.as_slice()));
    }
    sendmsg(channel, &[IoSlice::new(&errno)], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

fn gone() -> io::Error {
    io::Error::other("the process that keeps the namespaces has ended")
}

const SPACE: usize = rustix::cmsg_space!(ScmRights(1));
