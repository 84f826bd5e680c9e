//! The sandbox's network: only a loopback device, on which every address is local.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::OwnedFd;

use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::link::{LinkFlags, LinkMessage};
use netlink_packet_route::route::{RouteAttribute, RouteMessage, RouteScope, RouteType};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use rustix::net::{self, SocketType};

pub fn make_every_address_local() -> io::Result<()> {
    let kernel = net::socket(net::AddressFamily::NETLINK, SocketType::RAW, None)?;
    let mut link = LinkMessage::default();
    link.header.index = LOOPBACK_DEVICE;
    (link.header.flags, link.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
    request(&kernel, RouteNetlinkMessage::SetLink(link))?;
    add_family(&kernel, AddressFamily::Inet, OWN_IPV4.into())?;
    // The kernel may have no IPv6.
    _ = add_family(&kernel, AddressFamily::Inet6, OWN_IPV6.into());
    Ok(())
}

fn add_family(kernel: &OwnedFd, family: AddressFamily, own: IpAddr) -> io::Result<()> {
    let mut address = AddressMessage::default();
    address.header.family = family;
    address.header.index = LOOPBACK_DEVICE;
    address.header.prefix_len = if own.is_ipv4() { 32 } else { 128 };
    address.header.flags = AddressHeaderFlags::Nodad;
    address.attributes.push(AddressAttribute::Local(own));
    request(kernel, RouteNetlinkMessage::NewAddress(address))?;

    // ip route add local default dev lo
    let mut route = RouteMessage::default();
    route.header.address_family = family;
    route.header.table = nix::libc::RT_TABLE_LOCAL;
    (route.header.kind, route.header.scope) = (RouteType::Local, RouteScope::Host);
    route.attributes.push(RouteAttribute::Oif(LOOPBACK_DEVICE));
    request(kernel, RouteNetlinkMessage::NewRoute(route))
}

fn request(kernel: &OwnedFd, message: RouteNetlinkMessage) -> io::Result<()> {
    let mut message = NetlinkMessage::from(message);
    message.header.flags = NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE;
    message.finalize();
    let mut buffer = [0; 1024];
    message.serialize(&mut buffer[..message.buffer_len()]);
    rustix::io::write(kernel, &buffer[..message.buffer_len()])?;
    let length = rustix::io::read(kernel, &mut buffer)?;
    let answer = NetlinkMessage::<RouteNetlinkMessage>::deserialize(&buffer[..length]);
    match answer.map_err(io::Error::other)?.payload {
        NetlinkPayload::Error(error) if error.code.is_some() => Err(error.to_io()),
        _ => Ok(()),
    }
}

const LOOPBACK_DEVICE: u32 = 1;
// `getaddrinfo` leaves out a family in which the machine has only a loopback address.
/// The dummy address of RFC 7600.
const OWN_IPV4: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 8);
const OWN_IPV6: Ipv6Addr = Ipv6Addr::new(0xfd66, 0x6574, 0x6368, 0, 0, 0, 0, 8);
