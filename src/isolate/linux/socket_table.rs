//! The kernel's table of a network's TCP sockets. A look takes microseconds, and one at
//! `/proc/net/tcp` milliseconds.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::SockDiagMessage;
use netlink_packet_sock_diag::constants::{AF_INET, AF_INET6, IPPROTO_TCP};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, SocketId, StateFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType, netlink, socket_with};

use crate::isolate::SocketEntry;
use crate::sync::lock;

pub struct SocketTable(Mutex<OwnedFd>);

impl SocketTable {
    pub fn of_this_machine() -> io::Result<Self> {
        Self::socket().map(Self::from)
    }

    /// It is for the network of the process that makes it.
    pub(super) fn socket() -> io::Result<OwnedFd> {
        let flags = SocketFlags::CLOEXEC;
        Ok(socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, Some(netlink::SOCK_DIAG))?)
    }

    pub fn listeners(&self) -> io::Result<Vec<SocketEntry>> {
        let list = |family, id| self.ask(NLM_F_DUMP, family, StateFlags::LISTEN, id);
        // The kernel may have no IPv6.
        Ok([
            list(AF_INET, SocketId::new_v4())?,
            list(AF_INET6, SocketId::new_v6()).unwrap_or_default(),
        ]
        .concat())
    }

    /// The other end of a connection within this machine. `None` once its process has closed it.
    pub fn peer(&self, ours: SocketAddr, theirs: SocketAddr) -> io::Result<Option<SocketEntry>> {
        let id = SocketId {
            source_address: theirs.ip(),
            source_port: theirs.port(),
            destination_address: ours.ip(),
            destination_port: ours.port(),
            interface_id: 0,
            cookie: [u8::MAX; 8],
        };
        let family = if ours.is_ipv4() { AF_INET } else { AF_INET6 };
        match self.ask(0, family, StateFlags::all(), id) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => Ok(found?.pop().filter(|entry| entry.inode != 0)),
        }
    }

    fn ask(
        &self,
        flags: u16,
        family: u8,
        states: StateFlags,
        socket_id: SocketId,
    ) -> io::Result<Vec<SocketEntry>> {
        let extensions = ExtensionFlags::empty();
        let request = InetRequest { family, protocol: IPPROTO_TCP, extensions, states, socket_id };
        let mut message = NetlinkMessage::from(SockDiagMessage::InetRequest(request));
        message.header.flags = NLM_F_REQUEST | flags;
        message.finalize();
        let (kernel, mut buffer, mut entries) = (lock(&self.0), [0; 8192], Vec::new());
        message.serialize(&mut buffer[..message.buffer_len()]);
        rustix::io::write(&*kernel, &buffer[..message.buffer_len()])?;
        loop {
            let length = rustix::io::read(&*kernel, &mut buffer)?;
            let mut rest = &buffer[..length];
            while !rest.is_empty() {
                let answer = NetlinkMessage::deserialize(rest).map_err(io::Error::other)?;
                rest = rest.get(answer.header.length as usize..).unwrap_or_default();
                match answer.payload {
                    NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(socket)) => {
                        let (id, uid, inode) =
                            (socket.header.socket_id, socket.header.uid, socket.header.inode);
                        let address =
                            SocketAddr::new(id.source_address.to_canonical(), id.source_port);
                        entries.push(SocketEntry { address, uid, inode });
                    }
                    NetlinkPayload::Error(error) => return Err(error.to_io()),
                    _ => return Ok(entries),
                }
            }
            if flags != NLM_F_DUMP {
                return Ok(entries);
            }
        }
    }
}

impl From<OwnedFd> for SocketTable {
    fn from(socket: OwnedFd) -> Self {
        Self(socket.into())
    }
}
