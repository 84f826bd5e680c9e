//! The keeper is a small process that makes the namespaces, and then sockets in them. fetchgate asks
//! with two bytes, and gets an error number or a socket back.

use std::fs;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use nix::sched::{CloneFlags, unshare};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, ipproto, recvmsg, send, sendmsg,
    socket_with, sockopt,
};
use rustix::process::{DumpableBehavior, getegid, geteuid, set_dumpable_behavior};

use super::cellar::Cellar;
use super::{SocketTable, forbidden, init, network};
use crate::isolate::SocketKind;
use crate::isolate::stage::ALLOCATOR_OPTIONS;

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

    /// A socket of the sandbox's network.
    pub fn socket(&self, kind: SocketKind, is_ipv6: bool) -> io::Result<OwnedFd> {
        let request = [kind as u8, is_ipv6.into()];
        retry_on_intr(|| send(&self.channel, &request, SendFlags::NOSIGNAL)).map_err(|_| gone())?;
        // The kernel drops a descriptor for which we have no room.
        self.receive()?.ok_or(Errno::MFILE.into())
    }

    /// Returns once every process inside is gone.
    pub fn end(&mut self) {
        _ = self.channel.shutdown(Shutdown::Both).and_then(|()| self.process.wait());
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
        self.end();
    }
}

/// The keeper's own side. If fetchgate is killed, this ends the command's processes, and removes the
/// private `folder`.
pub fn keep(folder: &Path) -> io::Result<u8> {
    let (channel, mut request) = (io::stdin(), [0; 2]);
    let mut init = match make_namespaces(folder) {
        Ok(init) => init,
        Err(error) => return reply(&channel, Err(error)).map(|()| 1),
    };
    // This fails unless stdin is a socket, so running this step by hand cannot remove a folder.
    reply(&channel, Ok(None))?;
    while rustix::io::read(&channel, &mut request) == Ok(2) {
        let kind =
            SocketKind::ALL.get(usize::from(request[0])).ok_or(io::ErrorKind::InvalidInput)?;
        _ = reply(&channel, make_socket(*kind, request[1] != 0).map(Some));
    }
    _ = fs::remove_dir_all(folder);
    init.kill().and_then(|()| init.wait()).map(|_| 0)
}

fn make_namespaces(folder: &Path) -> io::Result<Child> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    unshare(
        CloneFlags::CLONE_NEWUSER
            | CloneFlags::CLONE_NEWNET
            | CloneFlags::CLONE_NEWNS
            | CloneFlags::CLONE_NEWPID,
    )?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    Cellar::dig(folder)?;
    network::make_every_address_local()?;
    init::start()
}

fn make_socket(kind: SocketKind, is_ipv6: bool) -> io::Result<OwnedFd> {
    let family = if is_ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
    let new = |kind, protocol| socket_with(family, kind, SocketFlags::NONBLOCK, protocol);
    let socket = match kind {
        SocketKind::Table => return SocketTable::socket(),
        SocketKind::Raw => return Ok(new(SocketType::RAW, Some(ipproto::TCP))?),
        SocketKind::Tcp => new(SocketType::STREAM, None)?,
        SocketKind::Udp => new(SocketType::DGRAM, None)?,
    };
    if is_ipv6 {
        sockopt::set_ipv6_v6only(&socket, true)?;
        // So that a datagram can be answered from whichever address it went to.
        sockopt::set_ip_freebind(&socket, kind == SocketKind::Udp)?;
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
