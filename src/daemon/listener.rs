//! Listening sockets, each with a limit on connections.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::Method;
use prometheus_client::metrics::gauge::Gauge;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::sockopt::set_ipv6_v6only;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::task::TaskTracker;
use tracing::debug;

use crate::budget::Budget;
use crate::config::Listen;
use crate::net::{
    ConnectionPermit, Server, Socket, is_out_of_descriptors, out_of_descriptors, raw_response,
};
use crate::observe::{Audit, cannot};
use crate::refusal::Refusal;

pub struct Listeners {
    pub proxy: TcpListener,
    pub admin: Option<TcpListener>,
    pub transparent: Option<TcpListener>,
    pub links: Option<TcpListener>,
    pub a2a: Option<TcpListener>,
}

impl Listeners {
    /// Binds each address in `listen`, and writes back the port that it got.
    pub fn bind(listen: &mut Listen) -> io::Result<Self> {
        Ok(Self {
            proxy: bind(&mut listen.proxy)?,
            admin: listen.admin.as_mut().map(bind).transpose()?,
            transparent: listen.transparent.as_mut().map(bind).transpose()?,
            links: listen.links.as_mut().map(bind).transpose()?,
            a2a: listen.a2a.as_mut().map(bind).transpose()?,
        })
    }
}

pub fn bind(address: &mut SocketAddr) -> io::Result<TcpListener> {
    let listen = || {
        let (socket, address) = socket_for(*address)?;
        socket.set_reuseaddr(true)?;
        // Accepted sockets inherit this, which saves a system call on each.
        socket.set_nodelay(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    let listener = listen().map_err(|error| cannot("listen on", *address, error))?;
    *address = listener.local_addr()?;
    Ok(listener)
}

/// `[::]` is every address of both families, or of IPv4 on a kernel without IPv6.
fn socket_for(address: SocketAddr) -> io::Result<(TcpSocket, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
    if address.ip() != Ipv6Addr::UNSPECIFIED {
        return Ok((socket?, address));
    }
    match socket {
        Ok(socket) => Ok(set_ipv6_v6only(&socket, false).map(|()| (socket, address))?),
        Err(error) if Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) => {
            socket_for((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        Err(error) => Err(error),
    }
}

/// Listeners that share one share its count.
#[derive(Clone)]
pub struct ConnectionLimit {
    pub server: Server,
    pub open: Gauge,
    pub limit: Arc<dyn Fn() -> usize + Send + Sync>,
    /// The budget of a connection from this address, if not the server's own.
    pub budget_of: Option<Arc<dyn Fn(IpAddr) -> Budget + Send + Sync>>,
    /// The connections that a drain waits for.
    pub tracker: Option<TaskTracker>,
}

impl ConnectionLimit {
    /// Serves each connection in a task of its own, until the drain.
    pub fn accept<F>(
        self,
        listener: TcpListener,
        serve: impl Fn(Socket) -> F + Send + Sync + 'static,
    ) -> JoinHandle<()>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let draining = self.server.draining.clone();
        let accepting = draining.run_until_cancelled_owned(async move {
            // The firewall redirects to loopback without changing the source address.
            let is_on_loopback = listener.local_addr().is_ok_and(|own| own.ip().is_loopback());
            // Given up when descriptors run out, so that one connection can still be answered.
            let mut spare = File::open("/dev/null").ok();
            let mut patience = Patience::default();
            loop {
                match listener.accept().await {
                    Ok((stream, remote)) => {
                        let deadline = patience.deadline(&listener);
                        let budget = self.budget_of.as_ref().map(|of| of(remote.ip()));
                        let budget = budget.as_ref().unwrap_or(&self.server.budget);
                        match self.admit(remote.ip(), is_on_loopback, budget, deadline).await {
                            Ok(permit) => {
                                let buffers = budget.spare_memory(self.server.holder);
                                tokio::spawn(serve(Socket::new(stream, permit, buffers)));
                            }
                            Err(refusal) => {
                                self.shed(stream, &refusal, deadline).await;
                                patience.note(deadline, &listener);
                            }
                        }
                    }
                    Err(error) if is_out_of_descriptors(&error) && spare.is_some() => {
                        drop(spare);
                        if let Some(Ok((stream, _))) = listener.accept().now_or_never() {
                            let deadline = patience.deadline(&listener);
                            self.shed(stream, &out_of_descriptors(), deadline).await;
                            patience.note(deadline, &listener);
                        }
                        spare = File::open("/dev/null").ok();
                    }
                    Err(error) => {
                        debug!(%error, "cannot accept a connection");
                        sleep(PAUSE).await;
                        spare = spare.or_else(|| File::open("/dev/null").ok());
                    }
                }
            }
        });
        tokio::spawn(accepting.map(drop))
    }

    async fn admit(
        &self,
        remote_ip: IpAddr,
        is_on_loopback: bool,
        budget: &Budget,
        deadline: Instant,
    ) -> Result<ConnectionPermit, Refusal> {
        let (open, limit, counted) =
            (self.open.get() as usize, (self.limit)(), budget.connection());
        // Those of a peer that is over its share must not take the others' places while they are told.
        let most = if counted.is_ok() { limit.saturating_add(OVERFLOW) } else { limit - limit / 4 };
        if open >= most {
            return Err(counted.err().unwrap_or_else(|| Socket::over_limit(limit)));
        }
        let (counted, objection) = match counted {
            Ok(counted) => (counted, (open >= limit).then(|| Socket::over_limit(limit))),
            Err(over_share) => (None, Some(over_share)),
        };
        Ok(ConnectionPermit {
            memory: budget.memory(self.server.holder).wait(Socket::COST, deadline).await?,
            open: self.open.clone(),
            objection,
            is_local: is_on_loopback || remote_ip.to_canonical().is_loopback(),
            remote_ip,
            _counted: counted,
            _tracked: self.tracker.as_ref().map(TaskTracker::token),
        })
    }

    /// Answers a connection that there is no room to serve. A bare close makes clients retry at once.
    async fn shed(&self, stream: TcpStream, refusal: &Refusal, deadline: Instant) {
        let audit = Audit::begin(&self.server.observer, Method::CONNECT);
        audit.end(Err(refusal));
        let answer =
            raw_response(&Server::for_client(self.server.faces_peers, refusal.clone()), &audit);
        // Closing on an unread request would reset the connection, and lose the answer.
        _ = timeout_at(deadline, stream.peek(&mut [0])).await;
        // The socket does not block, and a new one has room for the whole answer.
        let Ok(mut stream) = stream.into_std() else { return };
        _ = stream.read(&mut [0; 4096]);
        _ = stream.write_all(&answer);
    }
}

/// How long a new connection may hold up the accept loop, to get memory or to send the request that
/// is then refused. Once one has used all its time, those queued behind it get none, or a crowd of
/// silent ones would each add a [`PAUSE`] to the next caller's wait.
#[derive(Default)]
struct Patience {
    /// The deadline that passed while others were queued.
    missed: Option<Instant>,
}

impl Patience {
    /// For the connection that was just accepted. The last in the queue holds up nobody.
    fn deadline(&mut self, listener: &TcpListener) -> Instant {
        let missed = self.missed.take().filter(|_| has_queue(listener));
        missed.unwrap_or_else(|| Instant::now() + PAUSE)
    }

    /// After a connection was refused.
    fn note(&mut self, deadline: Instant, listener: &TcpListener) {
        self.missed = (Instant::now() >= deadline && has_queue(listener)).then_some(deadline);
    }
}

fn has_queue(listener: &TcpListener) -> bool {
    poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

const BACKLOG: u32 = 4096;
/// Connections over the limit that are served just far enough to be refused inside TLS.
const OVERFLOW: usize = 256;
const PAUSE: Duration = Duration::from_millis(20);

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::budget::Holder;
    use crate::config::Source;
    use crate::observe::{Audience, Observer};

    /// The answer to a caller who is queued behind 300 silent connections, and the wait for it.
    /// The first of them is due its pause, since it may be about to send a request.
    #[expect(
        clippy::disallowed_methods,
        reason = "it connects only to the listener that it has made"
    )]
    async fn call_behind_a_crowd(open: i64, is_memory_full: bool) -> (String, Duration) {
        let source = Source { state_dir: Some("unused".into()), ..Source::default() };
        let config = source.load().unwrap();
        let server = Server {
            observer: Arc::new(Observer::new(Audience::Command, &config.log).unwrap()),
            budget: Budget::new(&config.limits),
            holder: Holder::NONE,
            draining: CancellationToken::new(),
            faces_peers: false,
        };
        let memory = server.budget.memory(Holder::NONE);
        let claims = std::iter::from_fn(|| memory.try_claim(Socket::COST));
        let _held: Vec<_> = claims.take_while(|_| is_memory_full).collect();
        let limit = ConnectionLimit {
            server,
            open: Gauge::default(),
            limit: Arc::new(|| 1),
            budget_of: None,
            tracker: None,
        };
        limit.open.set(open);

        let mut address = SocketAddr::from(([127, 0, 0, 1], 0));
        let listener = bind(&mut address).unwrap();
        let mut crowd = Vec::new();
        for _ in 0..300 {
            crowd.push(TcpStream::connect(address).await.unwrap());
        }
        let mut caller = TcpStream::connect(address).await.unwrap();
        caller.write_all(b"CONNECT files.test:443 HTTP/1.1\r\n\r\n").await.unwrap();

        tokio::time::pause();
        let (started, mut answer) = (Instant::now(), String::new());
        limit.accept(listener, |_| async { panic!("a connection was served") });
        caller.read_to_string(&mut answer).await.unwrap();
        (answer, started.elapsed())
    }

    #[tokio::test]
    async fn silent_connections_over_the_limit_do_not_delay_the_next_callers_refusal() {
        let (answer, wait) = call_behind_a_crowd(1 + OVERFLOW as i64, false).await;
        assert!(answer.starts_with("HTTP/1.1 503") && answer.contains("limit of 1 "), "{answer}");
        assert!((PAUSE..3 * PAUSE).contains(&wait), "{wait:?}");
    }

    #[tokio::test]
    async fn connections_that_find_no_memory_do_not_delay_the_next_callers_refusal() {
        let (answer, wait) = call_behind_a_crowd(0, true).await;
        assert!(answer.starts_with("HTTP/1.1 503") && answer.contains("memory"), "{answer}");
        assert!((PAUSE..3 * PAUSE).contains(&wait), "{wait:?}");
    }
}
