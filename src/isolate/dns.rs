//! The sandbox's name server. It looks up only names that the policy could allow, and answers with
//! their vetted addresses. What is dialled later is looked up and vetted afresh.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};

use hickory_resolver::proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_resolver::proto::rr::{RData, Record, RecordType};
use http::Method;
use nix::libc::{in_pktinfo, in6_pktinfo};
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg, setsockopt,
    sockopt,
};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::sync::Semaphore;

use super::{EVERY_ADDRESS, LOOPBACK, Sandbox};
use crate::files::download::Fetcher;
use crate::net::is_this_machine;
use crate::observe::{Audit, Observer};
use crate::policy::{Decision, Host, Origin, Scheme};
use crate::refusal::{Code, Refusal};
use crate::sync::lock;

pub struct NameServer {
    /// Gives the one of the policy in force.
    fetcher: Box<dyn Fn() -> Arc<Fetcher> + Send + Sync>,
    observer: Arc<Observer>,
    /// The `[[client]]` whose rules apply.
    client: Option<String>,
    /// The latest answers, newest first.
    given: Mutex<VecDeque<(IpAddr, Host)>>,
}

/// A query, who sent it, and the address that it was sent to.
struct Datagram {
    bytes: Vec<u8>,
    sender: Option<SockaddrStorage>,
    asked: Option<ControlMessageOwned>,
}

impl NameServer {
    /// On every address, for programs that have a name server of their own.
    pub async fn start(
        sandbox: &Sandbox,
        fetcher: impl Fn() -> Arc<Fetcher> + Send + Sync + 'static,
        observer: Arc<Observer>,
        client: Option<String>,
    ) -> io::Result<Arc<Self>> {
        let server = Arc::new(Self {
            fetcher: Box::new(fetcher),
            observer,
            client,
            given: Mutex::default(),
        });
        for ip in EVERY_ADDRESS {
            let Some(socket) = sandbox.listen_udp(SocketAddr::new(ip, 53)).await? else { continue };
            match ip {
                IpAddr::V4(_) => setsockopt(&socket, sockopt::Ipv4PacketInfo, &true),
                IpAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true),
            }?;
            tokio::spawn(server.clone().serve(socket.into()));
        }
        Ok(server)
    }

    /// The names for which the command was given this address, the latest first.
    pub fn names_of(&self, address: IpAddr) -> Vec<Host> {
        lock(&self.given)
            .iter()
            .filter(|(ip, _)| *ip == address)
            .map(|(_, name)| name.clone())
            .collect()
    }

    /// The tunnel that a connection is for, if it names no host itself.
    pub async fn tunnel_to(&self, dialled: SocketAddr) -> Option<Decision> {
        let (fetcher, port) = ((self.fetcher)(), dialled.port());
        let (policy, at) =
            (&fetcher.config.policy, |host| Origin { scheme: Scheme::Https, host, port });
        let tunnel = |host| policy.decide_tunnel(&at(host), self.client.as_deref());
        let (names, address) = (self.names_of(dialled.ip()), Host::Ip(dialled.ip()));
        let is_unknown = names.is_empty();
        let literal = policy.names(&at(address.clone())).then_some(address);
        let known = literal.into_iter().chain(names).find_map(tunnel);
        if known.is_some() || !is_unknown {
            return known;
        }
        // The command found the name in /etc/hosts.
        for host in policy.tunnelled_at(port) {
            if self
                .look_up(&at(host.clone()), dialled.is_ipv4())
                .await
                .is_ok_and(|it| it.contains(&dialled.ip()))
            {
                return tunnel(host.clone());
            }
        }
        None
    }

    async fn serve(self: Arc<Self>, socket: Arc<UdpSocket>) {
        let room = Arc::new(Semaphore::new(MOST_AT_ONCE));
        while let Ok(permit) = room.clone().acquire_owned().await {
            let receive = || Datagram::receive(&socket);
            let Ok(query) = socket.async_io(Interest::READABLE, receive).await else { continue };
            let (server, socket) = (self.clone(), socket.clone());
            tokio::spawn(async move {
                if let Some(answer) = server.answer(&query.bytes).await {
                    // A resolver asks again for what is lost.
                    _ = query.reply(&socket, &answer);
                }
                drop(permit);
            });
        }
    }

    async fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Message::from_vec(query).ok()?;
        let ([question], MessageType::Query, OpCode::Query) =
            (&query.queries[..], query.metadata.message_type, query.metadata.op_code)
        else {
            return None;
        };
        let mut answer = Message::response(query.metadata.id, OpCode::Query);
        answer.metadata.recursion_desired = query.metadata.recursion_desired;
        answer.metadata.recursion_available = true;
        answer.add_query(question.clone());
        match self.addresses(question).await {
            Ok(addresses) => {
                let record = |ip| Record::from_rdata(question.name().clone(), TTL, RData::from(ip));
                answer.add_answers(addresses.into_iter().take(MOST_ADDRESSES).map(record));
            }
            Err(code) => answer.metadata.response_code = code,
        }
        answer.to_vec().ok()
    }

    async fn addresses(&self, question: &Query) -> Result<Vec<IpAddr>, ResponseCode> {
        let wants_ipv4 = match question.query_type() {
            RecordType::A => true,
            RecordType::AAAA => false,
            _ => return Ok(Vec::new()),
        };
        let Some(host @ Host::Name(_)) = Host::parse(&question.name().to_ascii()) else {
            return Err(ResponseCode::NXDomain);
        };
        if is_this_machine(&host) {
            return Ok(vec![LOOPBACK[usize::from(!wants_ipv4)]]);
        }
        let origin = Origin { scheme: Scheme::Https, host, port: Scheme::Https.default_port() };
        match self.look_up(&origin, wants_ipv4).await {
            Ok(mut all) => {
                all.retain(|ip| ip.is_ipv4() == wants_ipv4);
                let mut given = lock(&self.given);
                all.iter().for_each(|&ip| given.push_front((ip, origin.host.clone())));
                given.truncate(MOST_REMEMBERED);
                Ok(all)
            }
            Err(refusal) => {
                // DNS has no room for the reason, so it goes to stderr and the log.
                let refusal = match refusal.code {
                    Code::AddressBlocked => {
                        let other = format!(
                            "For a protocol other than HTTP, pass --forward {}:PORT.",
                            origin.host
                        );
                        let hint = format!("{} {other}", refusal.hint);
                        refusal.hint(hint)
                    }
                    _ => refusal,
                };
                let audit = Audit::begin(&self.observer, "DNS".parse().unwrap_or(Method::CONNECT));
                audit.client(self.client.as_deref());
                audit.target(&origin.root());
                audit.end(Err(&refusal));
                Err(if refusal.retryable { ResponseCode::ServFail } else { ResponseCode::NXDomain })
            }
        }
    }

    /// The addresses that pass under the first rule that lets any pass.
    async fn look_up(&self, origin: &Origin, wants_ipv4: bool) -> Result<Vec<IpAddr>, Refusal> {
        let fetcher = (self.fetcher)();
        let Fetcher { config, upstream, .. } = &*fetcher;
        let mut refusal = None;
        for (rule, origin) in config.policy.could_allow(origin, self.client.as_deref())? {
            match upstream.addresses(rule, &origin, wants_ipv4).await {
                Ok(known) if known.is_empty() => return Ok(vec![UNKNOWN_ADDRESS.into()]),
                Ok(known) => return Ok(known),
                Err(failure) if failure.code.is_failure() => return Err(failure),
                Err(blocked) => _ = refusal.get_or_insert(blocked),
            }
        }
        refusal.map_or(Ok(Vec::new()), Err)
    }
}

impl Datagram {
    fn receive(socket: &UdpSocket) -> io::Result<Self> {
        let (mut bytes, mut space) = (vec![0; 1232], nix::cmsg_space!(in_pktinfo, in6_pktinfo));
        let mut buffers = [IoSliceMut::new(&mut bytes)];
        let received =
            recvmsg(socket.as_raw_fd(), &mut buffers, Some(&mut space), MsgFlags::empty())?;
        let (length, sender, asked) = (received.bytes, received.address, received.cmsgs()?.next());
        bytes.truncate(length);
        Ok(Self { bytes, sender, asked })
    }

    /// A resolver believes only an answer from the address that it asked.
    fn reply(&self, socket: &UdpSocket, answer: &[u8]) -> nix::Result<usize> {
        let source = match &self.asked {
            Some(ControlMessageOwned::Ipv4PacketInfo(it)) => {
                Some(ControlMessage::Ipv4PacketInfo(it))
            }
            Some(ControlMessageOwned::Ipv6PacketInfo(it)) => {
                Some(ControlMessage::Ipv6PacketInfo(it))
            }
            _ => None,
        };
        let (buffers, sender) = ([IoSlice::new(answer)], self.sender.as_ref());
        sendmsg(socket.as_raw_fd(), &buffers, source.as_slice(), MsgFlags::empty(), sender)
    }
}

/// For a name that only the upstream proxy can resolve. It is from the range for benchmarks.
const UNKNOWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// With the longest name, these still fit in 512 bytes, so nothing needs TCP.
const MOST_ADDRESSES: usize = 8;
const MOST_AT_ONCE: usize = 256;
const MOST_REMEMBERED: usize = 4096;
const TTL: u32 = 30;
