//! The way out: resolve, vet, dial, TLS and reuse.

mod body;
mod certificate;
mod connection;
mod dial;
mod frames;
mod interim;
mod named;
mod pool;
mod replay;
mod resolve;
mod router;
mod sources;
mod system_files;
#[cfg(test)]
pub mod tests;
mod tls;

use std::io;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{CONTENT_TYPE, TRANSFER_ENCODING, UPGRADE};
use http::uri::PathAndQuery;
use http::{HeaderMap, Method, Response};
use http_body_util::combinators::UnsyncBoxBody;
use tokio::time::{Instant, timeout};
use tracing::debug;

use crate::budget::{Budget, Holder};
use crate::config::{Config, HumanDuration};
use crate::net::Wire;
use crate::net::headers::{asks_for_events, words};
use crate::observe::Audit;
use crate::policy::{Action, Origin, Permit, Purpose, Rule, Scheme};
use crate::refusal::{Code, Refusal, root_cause};
use body::QUIET_COST;
pub use body::{BULK_COST, Closure, OriginBody};
use connection::{Connection, HttpVersion, LARGE_WINDOW, Protocol, SMALL_WINDOW};
use dial::{Dialler, IsolatedAgent};
pub use dial::{is_out_of_descriptors, out_of_descriptors};
pub use named::{USER_AGENT, mcp_client, named_endpoint_client};
use pool::{Key, Lease, Pool};
use replay::Replay;
use router::Routes;
pub use router::{Route, Router};
use tls::NoCommonProtocol;
pub use tls::{Roots, crypto};

#[derive(Clone)]
pub struct Upstream {
    router: Arc<Router>,
    tls: Arc<tls::Connector>,
    pool: Arc<Pool>,
    budget: Budget,
    pub isolated_agent: Option<IsolatedAgent>,
}

/// A permit, and the routes by which its origin may be reached.
pub struct Destination<'a> {
    permit: &'a Permit,
    routes: Routes,
    /// The permit whose rule sets the time limits.
    first: &'a Permit,
}

pub struct Outgoing<'a> {
    pub method: &'a Method,
    pub path: &'a PathAndQuery,
    /// With a `Content-Length` only if that is the body's.
    pub headers: &'a HeaderMap,
    pub client: Option<&'a str>,
    /// Decides which hints apply.
    pub purpose: Purpose,
    /// How long the origin may take to answer once it is connected.
    pub timeout: Option<Duration>,
    /// Whether the answer is expected to come as fast as it can, as a file does.
    pub is_bulk: bool,
}

pub type RequestBody = UnsyncBoxBody<Bytes, Box<dyn std::error::Error + Send + Sync>>;

impl Upstream {
    pub fn new(config: &Config, roots: &Roots, budget: &Budget) -> io::Result<Self> {
        Ok(Self {
            router: Router::new(config)?.into(),
            tls: tls::Connector::new(roots)?.into(),
            pool: Pool::new(budget),
            budget: budget.clone(),
            isolated_agent: None,
        })
    }

    pub fn with_budget(&self, budget: &Budget) -> Self {
        Self { budget: budget.clone(), ..self.clone() }
    }

    /// One lookup. Whatever is dialled for this request comes from its answer.
    pub async fn resolve<'a>(&self, permit: &'a Permit) -> Result<Destination<'a>, Refusal> {
        self.resolve_hop(permit, permit).await
    }

    /// The same for one of a chain of redirects, whose `first` hop fixes the time limits.
    pub async fn resolve_hop<'a>(
        &self,
        permit: &'a Permit,
        first: &'a Permit,
    ) -> Result<Destination<'a>, Refusal> {
        let limit = first.rule().settings.connect_timeout;
        let routes = match permit.is_for_agent() {
            true => Routes { known: vec![Route::Agent], late: None },
            false => self.route(permit.rule(), permit.origin(), limit).await?,
        };
        Ok(Destination { permit, routes, first })
    }

    /// The vetted addresses alone, which nothing can dial. There are none if the upstream proxy chooses one.
    pub async fn addresses(
        &self,
        rule: &Rule,
        origin: &Origin,
        wants_ipv4: bool,
    ) -> Result<Vec<IpAddr>, Refusal> {
        let limit = rule.settings.connect_timeout;
        let Routes { mut known, late } = self.route(rule, origin, limit).await?;
        let lacks_ipv4 = !known.iter().flat_map(|route| route.address()).any(|ip| ip.is_ipv4());
        if let Some(late) = late.filter(|_| wants_ipv4 && lacks_ipv4) {
            known.extend(self.router.vet(rule, origin, &late.await).unwrap_or_default());
        }
        Ok(known.into_iter().flat_map(Route::address).collect())
    }

    async fn route(
        &self,
        rule: &Rule,
        origin: &Origin,
        limit: Duration,
    ) -> Result<Routes, Refusal> {
        let _turn = self.budget.lookup(Instant::now() + limit).await?;
        self.router.route(rule, origin, limit).await
    }

    /// Whether a connection that is already open may stay open under `rule`.
    pub fn vet_again(&self, rule: &Rule, origin: &Origin, address: IpAddr) -> Result<(), Refusal> {
        self.router.vet(rule, origin, &[address]).map(drop)
    }

    /// A bare connection, for a tunnel.
    pub async fn open(&self, destination: &Destination<'_>) -> Result<(Wire, Route), Refusal> {
        self.in_time(destination, self.dial(destination)).await
    }

    pub async fn send(
        &self,
        destination: &Destination<'_>,
        outgoing: Outgoing<'_>,
        body: Option<RequestBody>,
        audit: &Audit,
    ) -> Result<Response<OriginBody>, Refusal> {
        let (origin, first) = (destination.permit.origin(), destination.first);
        let holder = Holder::of(origin);
        let deadline = Instant::from_std(audit.started()) + first.rule().settings.timeout;
        let cost = if outgoing.is_bulk { BULK_COST } else { QUIET_COST };
        let memory = self.budget.memory(holder).wait(cost, deadline).await?;
        // An HTTP/2 origin may fill a stream's window whether or not we read, and the window is
        // fixed for a whole connection. So it has to be paid for before one is chosen.
        let mut large_window = self.budget.spare_memory(holder).try_claim(LARGE_WINDOW as usize);
        let window = if large_window.is_some() { LARGE_WINDOW } else { SMALL_WINDOW };
        let mut protocol = destination.protocol(&outgoing, window);
        let is_repeatable = body.is_none() && outgoing.method.is_safe();
        let copy = || self.budget.spare_memory(holder).claim();
        let body = body.map(|body| Replay::new(body, copy()));
        let pooled = |protocol| {
            let key = |&route: &Route| destination.key(route, protocol, &outgoing);
            self.pool.take(destination.routes.known.iter().map(key), is_repeatable)
        };
        let mut reused = pooled(protocol);
        let mut attempts = 0;
        loop {
            let is_reused = reused.is_some();
            let mut lease = match reused.take() {
                Some(lease) => lease,
                None => Box::pin(self.connect(destination, protocol, &outgoing, audit)).await?,
            };
            let address = lease.address();
            audit.address(address);
            debug!(%origin, ?address, is_reused, "sending a request");
            let answer = match (outgoing.timeout, pin!(lease.send(&outgoing, body.as_ref()))) {
                (Some(limit), answer) => timeout(limit, answer).await,
                (None, answer) => Ok(answer.await),
            };
            let answer = answer.map_err(|_| {
                lease.evict();
                silent(first.rule(), first.origin())
            })?;
            let failure = match answer {
                Ok(response) => {
                    check_transfer_coding(origin, response.headers(), outgoing.purpose)?;
                    large_window.take_if(|_| lease.stream.is_none());
                    return Ok(OriginBody::wrap(response, lease, memory, large_window));
                }
                Err(failure) => failure,
            };
            // An origin may close a connection just as we use it. A request that it did not act on,
            // or that is safe to repeat, is sent again on a new one.
            let is_safe = failure.is_unprocessed || (is_reused && is_repeatable);
            attempts += 1;
            if !is_safe || attempts == MAX_ATTEMPTS || !body.as_ref().is_none_or(Replay::rewind) {
                let refusal = broken(origin, &*failure.cause);
                return Err(match failure.is_unprocessed {
                    true => refusal
                        .hint("The origin did not act on the request. Send it again.")
                        .retryable(true),
                    false => refusal,
                });
            }
            if failure.asks_for_http1() {
                protocol.version = HttpVersion::Http1;
                reused = pooled(protocol);
            }
            debug!(error = %failure.cause, "sending a request again on another connection");
        }
    }

    async fn connect(
        &self,
        destination: &Destination<'_>,
        protocol: Protocol,
        outgoing: &Outgoing<'_>,
        audit: &Audit,
    ) -> Result<Lease, Refusal> {
        let origin = destination.permit.origin();
        let connect = async |offers_h2| {
            let (wire, route) = self.dial(destination).await?;
            let wire = wire.reading_to_the_end();
            audit.address(route.address());
            let memory = self.budget.memory(Holder::of(origin)).claim();
            let connection = match origin.scheme {
                Scheme::Http => {
                    let is_h2 = protocol.version == HttpVersion::Http2;
                    Connection::start(wire, is_h2, protocol, memory).await
                }
                Scheme::Https => {
                    let handshake = self.tls.connect(origin, wire, offers_h2, outgoing.purpose);
                    // Hundreds at once would keep a connection thread for a quarter of a second.
                    let stream = self.budget.pool.offload(Holder::of(origin), handshake).await?;
                    let is_h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                    Connection::start(stream, is_h2, protocol, memory).await
                }
            };
            let connection = connection.map_err(|error| broken(origin, &error))?;
            Ok(self.pool.adopt(destination.key(route, protocol, outgoing), connection))
        };
        let needs_h2 = |refusal: &Refusal| {
            protocol.version == HttpVersion::Http1First
                && refusal.attached::<NoCommonProtocol>().is_some()
        };
        let connect = async {
            match connect(protocol.version == HttpVersion::Any).await {
                Err(refusal) if needs_h2(&refusal) => Box::pin(connect(true)).await,
                outcome => outcome,
            }
        };
        self.in_time(destination, connect).await
    }

    async fn dial(&self, destination: &Destination<'_>) -> Result<(Wire, Route), Refusal> {
        let Destination { permit, routes, .. } = destination;
        let (rule, origin) = (permit.rule(), permit.origin());
        let buffers = self.budget.spare_memory(Holder::of(origin));
        let vet = |addresses: Arc<[IpAddr]>| {
            self.router.vet(rule, origin, &addresses).unwrap_or_default()
        };
        let late = routes.late.clone().map(|late| late.map(vet).boxed());
        let (via, isolated_agent) = (self.router.via.as_ref(), self.isolated_agent.as_ref());
        let dialler = Dialler { origin, via, buffers, isolated_agent };
        let dialled = dialler.race(&routes.known, late).await;
        dialled.map_err(|refusal| self.router.explain_dead_end(origin, refusal))
    }

    async fn in_time<T>(
        &self,
        destination: &Destination<'_>,
        connect: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        let (rule, origin) = (destination.first.rule(), destination.first.origin());
        let limit = rule.settings.connect_timeout;
        timeout(limit, connect).await.map_err(|_| {
            let late =
                timed_out(rule, origin, "accepted no connection for", "connect_timeout", limit);
            self.router.explain_dead_end(destination.permit.origin(), late)
        })?
    }
}

impl Destination<'_> {
    fn key(&self, route: Route, protocol: Protocol, outgoing: &Outgoing) -> Key {
        let client = outgoing.client.map(str::to_owned);
        Key { origin: self.permit.origin().clone(), route, protocol, client }
    }

    fn protocol(&self, outgoing: &Outgoing, window: u32) -> Protocol {
        let content_type = outgoing.headers.get(CONTENT_TYPE).map(|value| value.as_bytes());
        let is_grpc = content_type.is_some_and(|value| {
            value == b"application/grpc" || value.starts_with(b"application/grpc+")
        });
        let is_download = matches!(self.permit.action(), Action::Fetch | Action::Browse)
            || (outgoing.method == Method::GET && !asks_for_events(outgoing.headers));
        // The agent is shown the peer's `Host`, which HTTP/2 has no place for.
        let version = if outgoing.headers.contains_key(UPGRADE) || self.permit.is_for_agent() {
            HttpVersion::Http1
        } else if self.permit.origin().scheme == Scheme::Http && is_grpc {
            HttpVersion::Http2
        } else if is_download {
            HttpVersion::Http1First
        } else {
            HttpVersion::Any
        };
        // By default, gRPC servers hang up on a client that pings more often than every five minutes.
        let least = if is_grpc { Duration::from_mins(6) } else { Duration::from_secs(3) };
        let ping_after = (self.first.rule().settings.read_timeout / 3).max(least);
        Protocol { version, window, ping_after }
    }
}

/// hyper undoes only `chunked`, and the header that names any other is not passed on.
fn check_transfer_coding(
    origin: &Origin,
    headers: &HeaderMap,
    purpose: Purpose,
) -> Result<(), Refusal> {
    if words(headers, &TRANSFER_ENCODING).all(|word| word.eq_ignore_ascii_case("chunked")) {
        return Ok(());
    }
    let message = format!("{} sent a transfer coding other than chunked", origin.host);
    let refusal = Refusal::new(Code::UpstreamProtocol, message);
    Err(match purpose {
        Purpose::Service => refusal.hint(format!(
            "To leave it to the program, with no other check, pass --tunnel {}.",
            origin.authority()
        )),
        Purpose::PeerFile => refusal,
    })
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

pub fn broken(origin: &Origin, error: &(dyn std::error::Error + 'static)) -> Refusal {
    if error.downcast_ref::<hyper::Error>().is_some_and(hyper::Error::is_timeout) {
        return Refusal::new(Code::Timeout, format!("{} stopped answering HTTP/2 pings", origin.host))
            .hint("Try again. If the origin was only busy, raise read_timeout in its rule or under [policy].");
    }
    let message =
        format!("the answer from {} is broken or cut short: {}", origin.host, root_cause(error));
    let is_garbled = error.downcast_ref::<hyper::Error>().is_some_and(hyper::Error::is_parse);
    Refusal::new(Code::UpstreamProtocol, message).cut(!is_garbled)
}

const MAX_ATTEMPTS: u8 = 3;
