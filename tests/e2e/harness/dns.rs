//! A DNS server whose answers a test can change.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::UdpSocket;
use tokio_util::task::AbortOnDropHandle;

use super::{ALLOWED, Journal};

pub struct Dns {
    pub address: SocketAddr,
    zone: Arc<Zone>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone)]
pub enum Record {
    Addresses {
        addresses: Vec<IpAddr>,
        ttl: u32,
    },
    /// Each A query takes the next address, and the last one stays. The TTL is zero.
    Sequence(Vec<IpAddr>),
    /// A CNAME with only an IPv4 address behind it, which takes this long to come.
    SlowAlias(Duration),
    /// The answer for each family takes that long to come. The TTL is a minute.
    Slow {
        addresses: Vec<IpAddr>,
        v4: Duration,
        v6: Duration,
    },
    NoSuchName,
    ServerFailure,
    Silent,
}

#[derive(Default)]
struct Zone {
    records: Mutex<HashMap<String, Record>>,
    queries: Journal<(String, u16)>,
}

impl Dns {
    #[expect(clippy::disallowed_methods, reason = "the tests' own DNS server")]
    pub async fn start() -> Self {
        let socket = Arc::new(UdpSocket::bind((ALLOWED, 0)).await.unwrap());
        let (address, zone) = (socket.local_addr().unwrap(), Arc::<Zone>::default());
        let served = zone.clone();
        let task = tokio::spawn(async move {
            let mut query = [0; 1500];
            while let Ok((length, sender)) = socket.recv_from(&mut query).await {
                let Some((response, delay)) = served.respond(&query[..length]) else { continue };
                let socket = socket.clone();
                tokio::spawn(async move {
                    tokio::time::sleep(delay).await;
                    socket.send_to(&response, sender).await
                });
            }
        });
        Self { address, zone, _task: AbortOnDropHandle::new(task) }
    }

    /// With a TTL of zero, so that the next request sees the next change.
    pub fn point(&self, name: &str, addresses: &[IpAddr]) {
        self.set(name, Record::Addresses { addresses: addresses.to_vec(), ttl: 0 });
    }

    pub fn set(&self, name: &str, record: Record) {
        self.zone.records.lock().unwrap().insert(name.to_owned(), record);
    }

    /// How many A queries `name` has had. A lookup makes one.
    pub fn lookups(&self, name: &str) -> usize {
        self.zone.queries.all().iter().filter(|(asked, kind)| asked == name && *kind == A).count()
    }

    /// For any name, of any type.
    pub fn queries(&self) -> usize {
        self.zone.queries.count()
    }
}

impl Zone {
    /// RFC 1035, section 4.1.
    fn respond(&self, query: &[u8]) -> Option<(Vec<u8>, Duration)> {
        let (mut labels, mut at) = (Vec::new(), 12);
        while let length @ 1.. = usize::from(*query.get(at)?) {
            labels.push(String::from_utf8_lossy(query.get(at + 1..=at + length)?).to_lowercase());
            at += length + 1;
        }
        let (name, question) = (labels.join("."), query.get(12..at + 5)?);
        let kind = u16::from_be_bytes([query[at + 1], query[at + 2]]);
        self.queries.push((name.clone(), kind));

        let (mut is_alias, mut delays) = (false, [Duration::ZERO; 2]);
        let (code, mut addresses, ttl) = match self.records.lock().unwrap().get_mut(&name) {
            Some(Record::Addresses { addresses, ttl }) => (0, addresses.clone(), *ttl),
            Some(Record::Sequence(rest)) if kind == A && rest.len() > 1 => {
                (0, vec![rest.remove(0)], 0)
            }
            Some(Record::Sequence(rest)) => (0, vec![rest[0]], 0),
            Some(Record::SlowAlias(delay)) => {
                (is_alias, delays[0]) = (true, *delay);
                (0, vec![ALLOWED], 0)
            }
            Some(Record::Slow { addresses, v4, v6 }) => {
                delays = [*v4, *v6];
                (0, addresses.clone(), 60)
            }
            None if name.ends_with(".test") => (0, vec![ALLOWED], 0),
            None | Some(Record::NoSuchName) => (3, vec![], 0),
            Some(Record::ServerFailure) => (2, vec![], 0),
            Some(Record::Silent) => return None,
        };
        addresses.retain(|address| kind == if address.is_ipv4() { A } else { AAAA });
        let count = addresses.len() as u8 + u8::from(is_alias);
        let mut response = vec![query[0], query[1], 0x85, 0x80 | code, 0, 1, 0, count, 0, 0, 0, 0];
        response.extend(question);
        let mut owner = 12;
        if is_alias {
            response.extend([0xc0, owner, 0, CNAME, 0, 1, 0, 0, 0, 0, 0, 10]);
            owner = response.len() as u8;
            response.extend(b"\x03cdn\x04test\0");
        }
        for address in addresses {
            let data = match address {
                IpAddr::V4(address) => address.octets().to_vec(),
                IpAddr::V6(address) => address.octets().to_vec(),
            };
            response.extend([0xc0, owner, 0, kind as u8, 0, 1]);
            response.extend(u32::to_be_bytes(ttl));
            response.extend([0, data.len() as u8]);
            response.extend(data);
        }
        Some((response, delays[usize::from(kind != A)]))
    }
}

const A: u16 = 1;
const AAAA: u16 = 28;
const CNAME: u8 = 5;
