//! Tells which closed ports the command tries, by the resets with which the kernel answers.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use nix::libc::{
    BPF_B, BPF_IMM, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET, BPF_W,
};
use socket2::{SockFilter, SockRef};
use tokio::net::UdpSocket;

pub struct Resets {
    /// A raw socket reads as any other for datagrams does.
    socket: UdpSocket,
    /// A raw socket gets IPv4's header, but not IPv6's.
    is_ipv6: bool,
}

impl Resets {
    /// `socket` is a raw one for TCP.
    pub fn new(socket: OwnedFd, is_ipv6: bool) -> io::Result<Self> {
        let step = |code: u32, to_skip_unless, value| {
            SockFilter::new(code as u16, 0, to_skip_unless, value)
        };
        // Only the answer to a SYN is a reset with an acknowledgement and no sequence number
        // (RFC 9293, section 3.10.7.1).
        SockRef::from(&socket).attach_filter(&[
            step(BPF_LDX | if is_ipv6 { BPF_IMM } else { BPF_B | BPF_MSH }, 0, 0),
            step(BPF_LD | BPF_B | BPF_IND, 0, FLAGS),
            step(BPF_JMP | BPF_JEQ, 3, RESET_AND_ACK),
            step(BPF_LD | BPF_W | BPF_IND, 0, SEQUENCE_NUMBER),
            step(BPF_JMP | BPF_JEQ, 1, 0),
            step(BPF_RET, 0, HEADERS as u32),
            step(BPF_RET, 0, 0),
        ])?;
        Ok(Self { socket: UdpSocket::from_std(socket.into())?, is_ipv6 })
    }

    /// The address that was dialled.
    pub async fn next(&self) -> Option<SocketAddr> {
        let mut packet = [0; HEADERS];
        let (_, sender) = self.socket.recv_from(&mut packet).await.ok()?;
        let tcp = if self.is_ipv6 { 0 } else { 4 * usize::from(packet[0] & 0xf) };
        let port = u16::from_be_bytes([packet[tcp], packet[tcp + 1]]);
        Some(SocketAddr::new(sender.ip(), port))
    }
}

const SEQUENCE_NUMBER: u32 = 4;
const FLAGS: u32 = 13;
const RESET_AND_ACK: u32 = 0x14;
const HEADERS: usize = 80;
