//! The address policy: the only code that can make a [`Vetted`] address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::{Host, Opening, Origin, Rule};
use crate::refusal::{Code, Refusal};

/// Proof that the policy allows a connection to this address. The dialler accepts nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Vetted(SocketAddr);

impl Vetted {
    pub fn socket(self) -> SocketAddr {
        self.0
    }
}

/// What the address policy needs to know about the network it runs in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topology {
    /// NAT64 prefixes besides the well-known one.
    pub nat64_prefixes: Vec<Ipv6Net>,
    /// fetchgate's own listeners. One bound to every address is listed once for each interface.
    pub listeners: Vec<SocketAddr>,
}

/// Ordered from open to closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Public,
    /// `allow_networks` may open it.
    Blocked(&'static str),
    /// Nothing opens it.
    Never,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Closed {
    Unopened(&'static str),
    Denied,
    Never,
}

impl Topology {
    /// Keeps the addresses that `rule` allows, and refuses if that leaves none.
    pub fn vet(
        &self,
        rule: &Rule,
        origin: &Origin,
        answer: &[IpAddr],
    ) -> Result<Vec<Vetted>, Refusal> {
        let mut vetted = Vec::with_capacity(answer.len());
        let mut closed = Vec::new();
        for ip in answer.iter().map(IpAddr::to_canonical) {
            let socket = SocketAddr::new(ip, origin.port);
            match self.judge(rule, socket) {
                Ok(()) => vetted.push(Vetted(socket)),
                Err(why) => closed.push((ip, why)),
            }
        }
        // The hint is for the address that is easiest to open.
        match closed.into_iter().min_by_key(|(_, why)| *why) {
            Some((ip, why)) if vetted.is_empty() => Err(refuse(rule, origin, ip, why)),
            _ => Ok(vetted),
        }
    }

    fn judge(&self, rule: &Rule, socket: SocketAddr) -> Result<(), Closed> {
        let ip = socket.ip();
        let carried = self.carried(ip).map(|(inner, _)| IpAddr::V4(inner));
        let is_in = |networks: &[IpNet], ip: IpAddr| networks.iter().any(|net| net.contains(&ip));
        let either_is_in =
            |networks| is_in(networks, ip) || carried.is_some_and(|inner| is_in(networks, inner));
        let is_denied = |networks| either_is_in(networks) || is_in(networks, arrival(ip));
        match self.classify(ip) {
            Class::Never => Err(Closed::Never),
            _ if self.is_own(socket) => Err(Closed::Never),
            _ if rule.settings.deny_networks.iter().any(|list| is_denied(list)) => {
                Err(Closed::Denied)
            }
            Class::Public => Ok(()),
            Class::Blocked(_) if is_in(&rule.settings.allow_networks, ip) => Ok(()),
            // Only NAT64 is sure to deliver to the IPv4 address inside, so only there does allowing
            // that address open this one.
            Class::Blocked(_)
                if self.is_nat64(ip) && either_is_in(&rule.settings.allow_networks) =>
            {
                Ok(())
            }
            Class::Blocked(why) => Err(Closed::Unopened(why)),
        }
    }

    fn classify(&self, ip: IpAddr) -> Class {
        let ip = ip.to_canonical();
        let own = match ip {
            IpAddr::V4(ip) => classify_v4(ip),
            IpAddr::V6(ip) => classify_v6(ip),
        };
        match self.carried(ip).map(|(inner, carrier)| (classify_v4(inner), carrier)) {
            Some((inner, Carrier::Nat64)) if !matches!(own, Class::Never) => inner,
            Some((inner, _)) => inner.max(own),
            None => own,
        }
    }

    fn is_nat64(&self, ip: IpAddr) -> bool {
        matches!(self.carried(ip), Some((_, Carrier::Nat64)))
    }

    /// The IPv4 address that an IPv6 address stands for, if any.
    fn carried(&self, ip: IpAddr) -> Option<(Ipv4Addr, Carrier)> {
        let IpAddr::V6(ip) = ip else { return None };
        let mut prefixes = self.nat64_prefixes.iter().chain([&NAT64]);
        if let Some(prefix) = prefixes.find(|prefix| prefix.contains(&ip)) {
            // RFC 6052, section 2.2: the address follows the prefix and skips octet 8.
            let octets = ip.octets();
            let mut at = (usize::from(prefix.prefix_len()) / 8..16).filter(|&at| at != 8);
            let inner = [(); 4].map(|()| at.next().map_or(0, |at| octets[at]));
            return Some((inner.into(), Carrier::Nat64));
        }
        let bits = ip.to_bits();
        let inner = match ip.segments() {
            [0, 0, 0, 0, 0, 0, 0, 0 | 1] => return None,
            [0, 0, 0, 0, 0 | 0xffff, 0, ..] => bits, // compatible, RFC 4291; translated, RFC 2765
            [0x64, 0xff9b, 1, ..] => bits,           // local-use NAT64, RFC 8215
            [0x2001, 0, ..] => !bits,                // Teredo, RFC 4380
            [0x2002, ..] => bits >> 80,              // 6to4, RFC 3056
            [_, _, _, _, 0 | 0x200, 0x5efe, ..] => bits, // ISATAP, RFC 5214
            _ => return None,
        };
        Some((Ipv4Addr::from_bits(inner as u32), Carrier::Other))
    }

    fn is_own(&self, socket: SocketAddr) -> bool {
        let ip = socket.ip();
        let mut on_port = self.listeners.iter().filter(|own| own.port() == socket.port());
        // A connection to the unspecified address arrives on loopback.
        on_port.any(|own| {
            own.ip() == ip || ip.is_unspecified() || (own.ip().is_unspecified() && ip.is_loopback())
        })
    }
}

#[derive(Clone, Copy)]
enum Carrier {
    Nat64,
    Other,
}

/// Where a connection to `ip` ends up: one to the unspecified address arrives on loopback.
fn arrival(ip: IpAddr) -> IpAddr {
    match ip {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        _ => ip,
    }
}

fn refuse(rule: &Rule, origin: &Origin, ip: IpAddr, closed: Closed) -> Refusal {
    let host = &origin.host;
    let message = format!("{host} is at an address that may not be reached");
    let refusal = Refusal::new(Code::AddressBlocked, message).address(ip);
    let why = match closed {
        Closed::Never => return refusal,
        Closed::Denied => return refusal.hint("To allow it, take its range out of deny_networks."),
        Closed::Unopened(BENCHMARKING) if matches!(host, Host::Name(_)) => {
            return refusal.hint(
                "Fake-IP DNS (Clash and similar) answers from 198.18.0.0/15 for every name. \
                 Name real servers under [dns], or add that range to allow_networks.",
            );
        }
        Closed::Unopened(why) => why,
    };
    let network = IpNet::from(ip);
    // A local server may listen on either of localhost's addresses.
    let is_localhost = matches!(host, Host::Name(_)) && host.is_loopback() && ip.is_loopback();
    let networks = if is_localhost { &LOCALHOST[..] } else { &[network] };
    let opening = Opening::for_networks(rule, origin, networks);
    // A new rule would be a service's too, so a peer's file would skip it.
    let (remedy, refusal) = match rule.name.is_none() && rule.is_service() {
        true => (rule.remedy(origin, &format!("allow_networks = [\"{network}\"]")), refusal),
        false => (opening.to_string(), refusal.lifted_by(opening)),
    };
    refusal.hint(match host {
        Host::Name(_) if !host.is_loopback() => format!(
            "The address is not public; the audit log has it. To allow it, {}.",
            remedy.replace(&format!("\"{network}\""), "\"<address>\"")
        ),
        _ => format!("The address is {why}. To allow it, {remedy}."),
    })
}

fn classify_v4(ip: Ipv4Addr) -> Class {
    let found = SPECIAL_V4.iter().find(|(net, _)| net.contains(&ip));
    found.map_or(Class::Public, |(_, class)| *class)
}

fn classify_v6(ip: Ipv6Addr) -> Class {
    let found = SPECIAL_V6.iter().find(|(net, _)| net.contains(&ip));
    found.map_or(Class::Blocked("outside global unicast (RFC 4291)"), |(_, class)| *class)
}

const fn v4([a, b, c, d]: [u8; 4], prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix)
}

const fn v6([a, b, c, d, e, f, g, h]: [u16; 8], prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, c, d, e, f, g, h), prefix)
}

const LOCALHOST: [IpNet; 2] =
    [IpNet::V4(v4([127, 0, 0, 0], 8)), IpNet::V6(v6([0, 0, 0, 0, 0, 0, 0, 1], 128))];
const NAT64: Ipv6Net = v6([0x64, 0xff9b, 0, 0, 0, 0, 0, 0], 96);
const METADATA: Class = Class::Never;
/// RFC 3927 and RFC 4291.
const LINK_LOCAL: Class = Class::Never;
/// In public space, but reached only from inside a cluster (GKE manual, "VPC-native clusters").
const GKE_SERVICE: Class = Class::Blocked("for Services inside a GKE cluster");
/// In public space, but on the private network (IBM Cloud VPC manual, "Endpoints available").
const IBM_ENDPOINT: Class = Class::Blocked("on IBM Cloud's private network");
const BENCHMARKING: &str = "for benchmarking (RFC 2544)";

/// From IANA's special-purpose registry and the cloud providers' manuals. The first match wins.
const SPECIAL_V4: &[(Ipv4Net, Class)] = &[
    (v4([169, 254, 0, 0], 16), LINK_LOCAL),
    (v4([100, 100, 100, 200], 32), METADATA), // Alibaba
    (v4([168, 63, 129, 16], 32), METADATA),   // Azure
    (v4([192, 0, 0, 192], 32), METADATA),     // Oracle
    (v4([34, 118, 224, 0], 20), GKE_SERVICE),
    (v4([161, 26, 0, 0], 16), IBM_ENDPOINT),
    (v4([166, 8, 0, 0], 14), IBM_ENDPOINT),
    (v4([0, 0, 0, 0], 8), Class::Blocked("on this network (RFC 791)")),
    (v4([10, 0, 0, 0], 8), Class::Blocked("private (RFC 1918)")),
    (v4([100, 64, 0, 0], 10), Class::Blocked("shared (RFC 6598)")),
    (v4([127, 0, 0, 0], 8), Class::Blocked("loopback (RFC 1122)")),
    (v4([172, 16, 0, 0], 12), Class::Blocked("private (RFC 1918)")),
    (v4([192, 0, 0, 0], 24), Class::Blocked("for IETF protocols (RFC 6890)")),
    (v4([192, 0, 2, 0], 24), Class::Blocked("for documentation (RFC 5737)")),
    (v4([192, 88, 99, 0], 24), Class::Blocked("a 6to4 relay (RFC 7526)")),
    (v4([192, 168, 0, 0], 16), Class::Blocked("private (RFC 1918)")),
    (v4([198, 18, 0, 0], 15), Class::Blocked(BENCHMARKING)),
    (v4([198, 51, 100, 0], 24), Class::Blocked("for documentation (RFC 5737)")),
    (v4([203, 0, 113, 0], 24), Class::Blocked("for documentation (RFC 5737)")),
    (v4([224, 0, 0, 0], 4), Class::Blocked("multicast (RFC 5771)")),
    (v4([240, 0, 0, 0], 4), Class::Blocked("reserved (RFC 1112)")),
];

const SPECIAL_V6: &[(Ipv6Net, Class)] = &[
    (v6([0xfe80, 0, 0, 0, 0, 0, 0, 0], 10), LINK_LOCAL),
    (v6([0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42], 128), METADATA), // Scaleway
    (v6([0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe], 128), METADATA), // Oracle
    (v6([0xfd00, 0x100, 0, 0, 0, 0, 0x100, 0x200], 128), METADATA), // Alibaba
    (v6([0xfd00, 0xec2, 0, 0, 0, 0, 0, 0], 64), METADATA),    // AWS
    (v6([0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1], 128), METADATA), // Akamai
    (v6([0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254], 128), METADATA), // Google
    (v6([0x2600, 0x2d00, 0, 4, 0, 0, 0, 0], 64), GKE_SERVICE),
    (v6([0, 0, 0, 0, 0, 0, 0, 1], 128), Class::Blocked("loopback (RFC 4291)")),
    (v6([0xfc00, 0, 0, 0, 0, 0, 0, 0], 7), Class::Blocked("unique-local (RFC 4193)")),
    (v6([0x2001, 0, 0, 0, 0, 0, 0, 0], 23), Class::Blocked("for IETF protocols (RFC 2928)")),
    (v6([0x2001, 0xdb8, 0, 0, 0, 0, 0, 0], 32), Class::Blocked("for documentation (RFC 3849)")),
    (v6([0x2002, 0, 0, 0, 0, 0, 0, 0], 16), Class::Blocked("6to4 (RFC 3056)")),
    (v6([0x3ffe, 0, 0, 0, 0, 0, 0, 0], 16), Class::Blocked("the former 6bone (RFC 3701)")),
    (v6([0x3fff, 0, 0, 0, 0, 0, 0, 0], 20), Class::Blocked("for documentation (RFC 9637)")),
    (v6([0x2000, 0, 0, 0, 0, 0, 0, 0], 3), Class::Public),
];
