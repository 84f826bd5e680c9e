//! A command in namespaces of its own, whose only ways out are sockets that fetchgate holds.
//!
//! In its network every address is local, so a socket that listens there gets the connections to
//! any destination. A socket keeps its network when it is passed to another process, which is how
//! fetchgate, outside, comes to hold them.

mod dns;
mod forward;
#[cfg(target_os = "linux")]
mod linux;
pub mod openings;
mod processes;
mod protected;
mod stage;
mod tripwire;
#[cfg(not(target_os = "linux"))]
mod unsupported;

use std::ffi::OsString;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;

use nix::unistd::{getpgrp, tcgetpgrp};
use rustix::io::Errno;
use tokio::net::{TcpListener, TcpSocket, UdpSocket};
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::config::Config;
use crate::observe::cannot;
pub use dns::NameServer;
pub use forward::forward;
#[cfg(target_os = "linux")]
use linux as system;
pub use processes::Family;
pub use protected::Protected;
use stage::Entry;
pub use stage::Stage;
use system::Keeper;
pub use system::{Resets, SocketTable};
pub use tripwire::Tripwires;
#[cfg(not(target_os = "linux"))]
use unsupported as system;

#[derive(Clone)]
pub struct Sandbox {
    keeper: Arc<Mutex<Keeper>>,
    keeper_id: u32,
    /// The daemon's private folder, with the trust files.
    pub folder: PathBuf,
}

/// A row of a [`SocketTable`].
#[derive(Clone, Copy)]
pub struct SocketEntry {
    pub address: SocketAddr,
    pub uid: u32,
    pub inode: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum SocketKind {
    Tcp,
    Udp,
    /// For [`Resets`].
    Raw,
    /// For a [`SocketTable`].
    Table,
}

impl SocketKind {
    #[cfg(target_os = "linux")]
    const ALL: [Self; 4] = [Self::Tcp, Self::Udp, Self::Raw, Self::Table];
}

impl Sandbox {
    pub fn create(folder: &Path) -> io::Result<Self> {
        let mut keep = Stage::command("keep");
        keep.arg(folder);
        let keeper = Keeper::start(keep)?;
        Ok(Self {
            keeper_id: keeper.id(),
            keeper: Arc::new(keeper.into()),
            folder: folder.to_owned(),
        })
    }

    /// A command that runs `words` inside.
    pub fn command(
        &self,
        words: &[OsString],
        config: &Config,
        files: Protected,
        tripwires: &Tripwires,
    ) -> Command {
        let entry = Entry {
            nested: config.run.nested,
            socket: [&config.run.sockets[..], &tripwires.sockets].concat(),
            tripwire: tripwires.places.clone(),
            command: words.to_vec(),
            ..self.entry(files)
        };
        entry.to_command("enter").into()
    }

    /// Covers these files once more.
    pub async fn protect(&self, files: Protected) -> io::Result<ExitStatus> {
        Command::from(self.entry(files).to_command("protect")).status().await
    }

    fn entry(&self, files: Protected) -> Entry {
        Entry { keeper: self.keeper_id, folder: self.folder.clone(), ..files.into_entry() }
    }

    /// Kills every process inside.
    pub async fn end(&self) {
        let mut keeper = self.keeper.clone().lock_owned().await;
        _ = tokio::task::spawn_blocking(move || keeper.end()).await;
    }

    pub async fn socket_table(&self) -> io::Result<SocketTable> {
        self.socket(SocketKind::Table, false).await.map(SocketTable::from)
    }

    pub async fn resets(&self, is_ipv6: bool) -> io::Result<Resets> {
        Resets::new(self.socket(SocketKind::Raw, is_ipv6).await?, is_ipv6)
    }

    /// `None` for an IPv6 address, on a kernel without IPv6.
    pub async fn listen(&self, address: SocketAddr) -> io::Result<Option<TcpListener>> {
        let listen = |socket: OwnedFd| {
            let socket = TcpSocket::from_std_stream(socket.into());
            socket.set_nodelay(true)?;
            socket.listen(4096)
        };
        self.bind(address, SocketKind::Tcp).await?.map(listen).transpose()
    }

    async fn listen_udp(&self, address: SocketAddr) -> io::Result<Option<UdpSocket>> {
        let socket = self.bind(address, SocketKind::Udp).await?;
        socket.map(|socket| UdpSocket::from_std(socket.into())).transpose()
    }

    async fn bind(&self, address: SocketAddr, kind: SocketKind) -> io::Result<Option<OwnedFd>> {
        let bind = |socket: OwnedFd| {
            rustix::net::sockopt::set_socket_reuseaddr(&socket, kind == SocketKind::Tcp)?;
            Ok(rustix::net::bind(&socket, &address).map(|()| socket)?)
        };
        match self.socket(kind, address.is_ipv6()).await.and_then(bind) {
            Ok(socket) => Ok(Some(socket)),
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL) if address.is_ipv6() => Ok(None),
                _ => Err(cannot("listen on", format_args!("{address} for the command"), error)),
            },
        }
    }

    async fn socket(&self, kind: SocketKind, is_ipv6: bool) -> io::Result<OwnedFd> {
        let keeper = self.keeper.clone().lock_owned().await;
        tokio::task::spawn_blocking(move || keeper.socket(kind, is_ipv6)).await?
    }
}

/// Whether the keys of our terminal signal our process group.
pub fn is_in_foreground() -> bool {
    std::fs::File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()))
}

pub const LOOPBACK: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
const EVERY_ADDRESS: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::UNSPECIFIED), IpAddr::V6(Ipv6Addr::UNSPECIFIED)];
