//! The way out: resolve, vet, dial, TLS and reuse.

mod body;
mod connection;
mod dial;
mod frames;
mod interim;
mod named;
mod pool;
mod resolve;
mod router;
#[cfg(test)]
pub mod tests;
mod tls;

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, UPGRADE};
use http::{HeaderMap, Method, Response};
use http_body_util::combinators::UnsyncBoxBody;
use tokio::time::{Instant, timeout};
use tracing::debug;

use crate::budget::{Budget, Category, Holder};
use crate::config::{Config, HumanDuration, UpstreamProxy};
use crate::http::Wire;
use crate::observe::Audit;
use crate::policy::{Origin, Rule, Scheme, Target, Vetted};
use crate::refusal::{Code, Refusal, root_cause};
pub use body::OriginBody;
use body::{BULK_COST, QUIET_COST};
use connection::{Connection, HttpVersion, LARGE_WINDOW, Protocol, SMALL_WINDOW};
pub use dial::{is_out_of_descriptors, out_of_descriptors};
pub use named::named_endpoint_client;
use pool::{Key, Lease, Pool};
pub use router::Router;
pub use tls::{Roots, crypto};

pub struct Upstream {
    router: Router,
    via: Option<UpstreamProxy>,
    tls: tls::Connector,
    pool: Arc<Pool>,
    budget: Budget,
}

/// An origin, and the addresses at which a rule allows it to be reached.
pub struct Destination<'a> {
    origin: &'a Origin,
    addresses: Vec<Vetted>,
    /// The rule that sets the time limits, and the origin that it was matched for.
    first: (&'a Rule, &'a Origin),
}

pub struct Outgoing<'a> {
    pub method: &'a Method,
    pub target: &'a Target,
    pub headers: &'a HeaderMap,
    pub body: Option<RequestBody>,
    /// How long the origin may take to answer once it is connected.
    pub timeout: Option<Duration>,
    /// Whether the answer is expected to come as fast as it can, as a file does.
    pub is_bulk: bool,
}

pub type RequestBody = UnsyncBoxBody<Bytes, Box<dyn std::error::Error + Send + Sync>>;

impl Upstream {
    pub fn new(config: &Config, roots: &Roots, budget: &Budget) -> io::Result<Self> {
        Ok(Self {
            router: Router::new(config)?,
            via: config.upstream.clone(),
            tls: tls::Connector::new(roots)?,
            pool: Pool::new(budget),
            budget: budget.clone(),
        })
    }

    /// One lookup. Whatever is dialled for this request comes from its answer.
    pub async fn resolve<'a>(
        &self,
        rule: &'a Rule,
        origin: &'a Origin,
    ) -> Result<Destination<'a>, Refusal> {
        self.resolve_hop(rule, origin, (rule, origin)).await
    }

    /// The same for one of a chain of redirects, whose `first` hop fixes the time limits.
    pub async fn resolve_hop<'a>(
        &self,
        rule: &Rule,
        origin: &'a Origin,
        first: (&'a Rule, &'a Origin),
    ) -> Result<Destination<'a>, Refusal> {
        let addresses = self.router.vet(rule, origin, first.0.settings.connect_timeout).await?;
        Ok(Destination { origin, addresses, first })
    }

    /// Whether a connection that is already open may stay open under `rule`.
    pub fn vet_again(&self, rule: &Rule, origin: &Origin, address: IpAddr) -> Result<(), Refusal> {
        self.router.vet_answer(rule, origin, &[address]).map(drop)
    }

    /// A bare connection, for a tunnel.
    pub async fn open(&self, destination: &Destination<'_>) -> Result<(Wire, Vetted), Refusal> {
        destination.in_time(self.dial(destination)).await
    }

    pub async fn send(
        &self,
        destination: &Destination<'_>,
        mut outgoing: Outgoing<'_>,
        audit: &Audit,
    ) -> Result<Response<OriginBody>, Refusal> {
        let holder = Holder::of(destination.origin);
        let deadline = Instant::from_std(audit.started()) + destination.first.0.settings.timeout;
        let cost = if outgoing.is_bulk { BULK_COST } else { QUIET_COST };
        let memory = self.budget.memory(Category::Transfer, holder).wait(cost, deadline).await?;
        // An HTTP/2 origin may fill a stream's window whether or not we read, and the window is
        // fixed for a whole connection. So it has to be paid for before one is chosen.
        let mut large_window =
            self.budget.memory(Category::Buffer, holder).try_claim(LARGE_WINDOW as usize);
        let window = if large_window.is_some() { LARGE_WINDOW } else { SMALL_WINDOW };
        let protocol = Protocol { version: version(&outgoing), window };
        // An origin may close an idle connection just as we reuse it. A request that it cannot
        // have acted on, or that is safe to repeat, gets one more try on a fresh connection.
        let is_repeatable = outgoing.body.is_none() && outgoing.method.is_safe();
        let mut reused = self.pool.take(destination.origin, &destination.addresses, protocol);
        loop {
            let is_reused = reused.is_some();
            let mut lease = match reused.take() {
                Some(lease) => lease,
                None => Box::pin(self.connect(destination, protocol, audit)).await?,
            };
            let address = lease.address();
            audit.address(address);
            debug!(origin = %destination.origin, %address, is_reused, "sending a request");
            large_window.take_if(|_| lease.backlog().is_none());
            let head_timeout = outgoing.timeout;
            let answer = lease.send(&mut outgoing);
            let answer = match head_timeout {
                Some(limit) => timeout(limit, answer).await.map_err(|_| {
                    lease.evict();
                    silent(destination.first.0, destination.first.1)
                })?,
                None => answer.await,
            };
            match answer {
                Ok(response) => {
                    return Ok(
                        response.map(|body| OriginBody::new(body, lease, memory, large_window))
                    );
                }
                Err(failure) if is_reused && (failure.is_unsent || is_repeatable) => {
                    debug!(error = %failure.cause, "a reused connection failed; trying a new one");
                }
                Err(failure) => return Err(broken(destination.origin, &*failure.cause)),
            }
        }
    }

    async fn connect(
        &self,
        destination: &Destination<'_>,
        protocol: Protocol,
        audit: &Audit,
    ) -> Result<Lease, Refusal> {
        let origin = destination.origin;
        let connect = async {
            let (wire, address) = self.dial(destination).await?;
            audit.address(address.socket().ip());
            let memory = self.budget.memory(Category::Transfer, Holder::of(origin)).claim();
            let connection = match origin.scheme {
                Scheme::Http => {
                    Connection::start(
                        wire,
                        protocol.version == HttpVersion::Http2,
                        protocol.window,
                        memory,
                    )
                    .await
                }
                Scheme::Https => {
                    let handshake =
                        self.tls.connect(origin, wire, protocol.version == HttpVersion::Any);
                    // Hundreds at once would keep a connection thread for a quarter of a second.
                    let (stream, is_h2) =
                        self.budget.pool.offload(Holder::of(origin), handshake).await?;
                    Connection::start(stream, is_h2, protocol.window, memory).await
                }
            };
            let connection = connection.map_err(|error| broken(origin, &error))?;
            Ok(self.pool.adopt(Key { origin: origin.clone(), address, protocol }, connection))
        };
        destination.in_time(connect).await
    }

    async fn dial(&self, destination: &Destination<'_>) -> Result<(Wire, Vetted), Refusal> {
        let buffers = self.budget.memory(Category::Buffer, Holder::of(destination.origin));
        dial::race(destination.origin, &destination.addresses, self.via.as_ref(), &buffers).await
    }
}

impl Destination<'_> {
    async fn in_time<T>(
        &self,
        connect: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        let (rule, origin) = self.first;
        let limit = rule.settings.connect_timeout;
        let late =
            |_| timed_out(rule, origin, "accepted no connection for", "connect_timeout", limit);
        timeout(limit, connect).await.map_err(late)?
    }
}

fn version(outgoing: &Outgoing) -> HttpVersion {
    let is_grpc = || {
        let content_type = outgoing.headers.get(CONTENT_TYPE).map(|value| value.as_bytes());
        content_type.is_some_and(|value| {
            value == b"application/grpc" || value.starts_with(b"application/grpc+")
        })
    };
    if outgoing.headers.contains_key(UPGRADE) {
        HttpVersion::Http1
    } else if outgoing.target.origin.scheme == Scheme::Http && is_grpc() {
        HttpVersion::Http2
    } else {
        HttpVersion::Any
    }
}

/// The refusal for the time limit `key`. Its message reads "<host> <what> <limit>".
pub fn timed_out(rule: &Rule, origin: &Origin, what: &str, key: &str, limit: Duration) -> Refusal {
    let remedy = rule.remedy(origin, &format!("{key} = \"{}\"", HumanDuration(limit * 2)));
    Refusal::new(Code::Timeout, format!("{} {what} {}", origin.host, HumanDuration(limit)))
        .hint(format!("Try again. To wait longer, {remedy}."))
}

pub fn silent(rule: &Rule, origin: &Origin) -> Refusal {
    timed_out(rule, origin, "sent nothing for", "read_timeout", rule.settings.read_timeout)
}

pub fn broken(origin: &Origin, error: &dyn std::error::Error) -> Refusal {
    let message =
        format!("the answer from {} is broken or cut short: {}", origin.host, root_cause(error));
    Refusal::new(Code::UpstreamProtocol, message)
}
