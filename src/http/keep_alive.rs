//! An HTTP/1 connection that gives up hyper's buffers while it waits for its next request.
//!
//! They take 16 KiB, which is most of an idle connection's memory, and hyper cannot free them. So
//! the stream is taken back from hyper, and handed to it afresh when the client speaks again.

#[cfg(test)]
mod tests;
mod transport;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1::{Builder, UpgradeableConnection};
use hyper::service::HttpService;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, Sleep, sleep};

use super::reply::Body;
use super::server::MAX_HEAD;
use super::{Activity, Io, Socket};
use transport::{Transport, Writes};

pub trait Service: HttpService<Incoming, ResBody = Body> + Unpin {}

impl<V: HttpService<Incoming, ResBody = Body> + Unpin> Service for V {}

pub struct KeepAlive<S, V: Service> {
    state: State<S, V>,
    activity: Arc<Activity>,
}

enum State<S, V: Service> {
    Idle(Transport<S>, V),
    Serving(Box<Serving<S, V>>),
    Closed,
}

struct Serving<S, V: Service> {
    connection: UpgradeableConnection<TokioIo<Transport<S>>, V>,
    writes: Arc<Writes>,
    /// Ends [`IDLE_AFTER`] after the last write.
    silence: Pin<Box<Sleep>>,
}

impl<S: Io, V: Service> KeepAlive<S, V> {
    pub fn new(io: S, service: V, activity: Arc<Activity>) -> Self {
        Self { state: State::Idle(Transport::new(io), service), activity }
    }

    pub fn graceful_shutdown(mut self: Pin<&mut Self>) {
        self.state = self.state.take().resumed();
        if let State::Serving(serving) = &mut self.state {
            Pin::new(&mut serving.connection).graceful_shutdown();
        }
    }
}

impl<S: Io, V: Service> State<S, V> {
    fn take(&mut self) -> Self {
        std::mem::replace(self, Self::Closed)
    }

    fn resumed(self) -> Self {
        let Self::Idle(transport, service) = self else { return self };
        let writes = transport.writes();
        let mut builder = Builder::new();
        builder.max_buf_size(MAX_HEAD).header_read_timeout(None);
        let connection = builder.serve_connection(TokioIo::new(transport), service).with_upgrades();
        let silence = Box::pin(sleep(IDLE_AFTER));
        Self::Serving(Box::new(Serving { connection, writes, silence }))
    }

    fn suspended(self) -> Self {
        let Self::Serving(serving) = self else { return self };
        let Some(parts) = serving.connection.into_parts() else { return Self::Closed };
        let mut transport = parts.io.into_inner();
        // A client that pipelines may have sent the start of its next request.
        transport.unread(&parts.read_buf);
        Self::Idle(transport, parts.service)
    }
}

impl<S: Io, V: Service> Future for KeepAlive<S, V> {
    type Output = hyper::Result<()>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        loop {
            let serving = match &mut this.state {
                State::Idle(transport, _) => {
                    ready!(transport.poll_readable(cx));
                    this.state = this.state.take().resumed();
                    continue;
                }
                State::Serving(serving) => serving,
                State::Closed => return Poll::Ready(Ok(())),
            };
            // Asked first, so that this poll shows hyper the end of the last answer.
            let was_idle = this.activity.is_idle();
            if let Poll::Ready(ended) = Pin::new(&mut serving.connection).poll(cx) {
                return Poll::Ready(ended);
            }
            if serving.writes.take_has_written() {
                serving.silence.as_mut().reset(Instant::now() + IDLE_AFTER);
            }
            ready!(serving.silence.as_mut().poll(cx));
            if !(was_idle && this.activity.is_idle() && serving.writes.is_flushed()) {
                return Poll::Pending;
            }
            this.state = this.state.take().suspended();
        }
    }
}

impl Socket {
    /// The socket of a connection without TLS, once hyper has answered its CONNECT.
    pub fn from_upgraded(upgraded: Upgraded) -> Option<Self> {
        let parts = upgraded.downcast::<TokioIo<Transport<Self>>>().ok()?;
        let mut socket = parts.io.into_inner().into_inner();
        socket.unread(&parts.read_buf);
        Some(socket)
    }
}

/// Long enough that a client which is working through a list keeps its buffers.
const IDLE_AFTER: Duration = Duration::from_millis(100);
