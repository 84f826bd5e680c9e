//! Name lookups, with their own cache.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::{TokioResolver, system_conf};
use tokio::time::timeout;
use tracing::debug;

use crate::refusal::{Code, Refusal};
use crate::sync::lock;

pub struct Resolver {
    client: TokioResolver,
    /// Holds both families as one answer, so that a family that never answers is waited for once.
    cache: Mutex<HashMap<Arc<str>, Answer>>,
}

#[derive(Clone)]
struct Answer {
    addresses: Arc<[IpAddr]>,
    valid_until: Instant,
}

impl Resolver {
    /// With no `servers`, the system's and its hosts file.
    pub fn new(servers: &[SocketAddr]) -> io::Result<Self> {
        // With no usable resolv.conf, the hosts file and IP literals still work.
        let (config, mut options) = match system_conf::read_system_conf() {
            Ok(system) if servers.is_empty() => system,
            _ => (
                ResolverConfig::from_name_servers(servers.iter().map(name_server).collect()),
                Default::default(),
            ),
        };
        options.use_hosts_file =
            if servers.is_empty() { ResolveHosts::Always } else { ResolveHosts::Never };
        options.cache_size = 0;
        options.max_active_requests = MAX_QUERIES;
        let builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
        let client = builder.with_options(options).build().map_err(io::Error::other)?;
        Ok(Self { client, cache: Mutex::default() })
    }

    /// At least one address, none of them vetted.
    pub async fn resolve(
        &self,
        name: &Arc<str>,
        limit: Duration,
    ) -> Result<Arc<[IpAddr]>, Refusal> {
        if let Some(answer) =
            lock(&self.cache).get(name).filter(|answer| answer.valid_until > Instant::now())
        {
            return Ok(answer.addresses.clone());
        }
        let answer = Box::pin(timeout(limit, self.ask(name))).await;
        let answer =
            answer.unwrap_or(Err(NetError::Timeout)).map_err(|error| refuse(name, &error))?;
        debug!(%name, addresses = ?answer.addresses, "resolved");
        if answer.addresses.is_empty() {
            return Err(no_address(name));
        }
        let mut cache = lock(&self.cache);
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        cache.insert(name.clone(), answer.clone());
        Ok(answer.addresses)
    }

    #[expect(clippy::disallowed_methods, reason = "this is the one lookup")]
    async fn ask(&self, name: &str) -> Result<Answer, NetError> {
        // A dotted name is absolute: search domains would turn a peer's name into an internal one.
        let mut query = Name::from_labels(name.split('.').map(str::as_bytes))?;
        query.set_fqdn(name.contains('.'));
        let v4 = pin!(self.client.lookup(query.clone(), RecordType::A));
        let v6 = pin!(self.client.lookup(query, RecordType::AAAA));
        let (first, other) = match select(v4, v6).await {
            Either::Left(raced) | Either::Right(raced) => raced,
        };
        let lookups = match first {
            Ok(first) => {
                [Some(first), timeout(OTHER_FAMILY, other).await.ok().and_then(Result::ok)]
            }
            // Only if both say that there is no such name is that the cause.
            Err(first) => [
                Some(other.await.map_err(|second| if is_absent(&first) { second } else { first })?),
                None,
            ],
        };
        let lookups = lookups.iter().flatten();
        let records = lookups.clone().flat_map(Lookup::answers);
        let latest = Instant::now() + MAX_TTL;
        Ok(Answer {
            addresses: records
                .filter_map(|record| record.data.ip_addr())
                .take(MAX_ADDRESSES)
                .collect(),
            valid_until: lookups.map(Lookup::valid_until).fold(latest, Instant::min),
        })
    }
}

fn name_server(address: &SocketAddr) -> NameServerConfig {
    let mut server = NameServerConfig::udp_and_tcp(address.ip());
    server.connections.iter_mut().for_each(|connection| connection.port = address.port());
    server
}

fn is_absent(error: &NetError) -> bool {
    error.is_nx_domain() || error.is_no_records_found()
}

fn refuse(name: &str, error: &NetError) -> Refusal {
    match error {
        _ if is_absent(error) => no_address(name),
        NetError::Io(error) if super::dial::is_out_of_descriptors(error) => {
            super::dial::out_of_descriptors()
        }
        _ => Refusal::new(Code::DnsError, format!("the lookup of {name} failed: {error}"))
            .retryable(true),
    }
}

fn no_address(name: &str) -> Refusal {
    Refusal::new(Code::DnsError, format!("{name} has no address"))
}

/// RFC 8305's resolution delay.
const OTHER_FAMILY: Duration = Duration::from_millis(50);
const MAX_TTL: Duration = Duration::from_mins(5);
const MAX_ADDRESSES: usize = 64;
const MAX_CACHED: usize = 8192;
const MAX_QUERIES: usize = 1024;
