//! Streamable HTTP towards a server: with sessions (MCP up to 2025-11-25), or without (later).

mod answer;
mod routing;

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream;
use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use reqwest::{Body, RequestBuilder};
use tokio::time::{Instant, sleep, timeout};

use super::calls::{self, Fault, Ticket};
use super::{Inbox, Relay, ToServer, not_called, root};
use crate::budget::{Claim, Holder};
use crate::json::Node;
use crate::net::EventReader;
use crate::net::headers::EVENT_STREAM;
use crate::observe::notice;
use crate::sync::lock;
use answer::{Answer, HttpError};

pub struct Endpoint {
    client: reqwest::Client,
    /// As the last redirect left it.
    url: Mutex<reqwest::Url>,
    /// The operator's, from `--header`.
    headers: HeaderMap,
    /// The session id and the protocol version that `initialize` settled.
    session: Mutex<HeaderMap>,
    /// The client's `initialize`. Held while a session is renewed with it.
    handshake: tokio::sync::Mutex<Bytes>,
}

/// The relay's conversation with its endpoint.
#[derive(Clone)]
struct Session {
    endpoint: Arc<Endpoint>,
    relay: Arc<Relay>,
}

impl Endpoint {
    pub fn new(client: reqwest::Client, url: reqwest::Url, headers: HeaderMap) -> Self {
        let url = Mutex::new(url);
        Self { client, url, headers, session: Mutex::default(), handshake: Default::default() }
    }

    /// Boxed, because answering a message can mean sending another.
    pub(super) fn send(
        self: &Arc<Self>,
        relay: &Arc<Relay>,
        message: ToServer,
    ) -> BoxFuture<'static, ()> {
        Box::pin(Session { endpoint: self.clone(), relay: relay.clone() }.send(message))
    }

    /// Notes the result of `initialize`.
    pub(super) fn note_version(&self, result: Node) {
        lock(&self.session).extend(version(result));
    }

    pub(super) async fn end_session(&self) {
        let session = self.session();
        if session.contains_key(SESSION) {
            // A courtesy: the server also ends sessions by itself.
            _ = self.request(Method::DELETE, &session).timeout(Duration::from_secs(1)).send().await;
        }
    }

    fn session(&self) -> HeaderMap {
        lock(&self.session).clone()
    }

    fn request(&self, method: Method, session: &HeaderMap) -> RequestBuilder {
        let request = self.client.request(method, lock(&self.url).clone());
        request.headers(self.headers.clone()).headers(session.clone())
    }

    /// Follows a 307 or 308 within the origin. Another origin must not get the operator's headers.
    async fn ask(
        &self,
        request: impl Fn() -> RequestBuilder,
        inbox: &Inbox,
    ) -> Result<Answer, HttpError> {
        let mut redirects = 0;
        loop {
            let response = request().send().await?;
            let location = response.headers().get(LOCATION).and_then(|to| to.to_str().ok());
            let next = location.and_then(|to| response.url().join(to).ok()).filter(|next| {
                matches!(response.status().as_u16(), 307 | 308)
                    && next.origin() == response.url().origin()
                    && redirects < MAX_REDIRECTS
            });
            let Some(next) = next else { return Answer::new(response, inbox).await };
            *lock(&self.url) = next;
            redirects += 1;
        }
    }
}

impl Session {
    async fn send(self, message: ToServer) {
        let keys = message.keys();
        if keys.is_empty() {
            return self.notify(message).await;
        }
        let tickets = self.relay.calls.tickets(&keys);
        let connections = self.relay.files.budget().memory(Holder::NONE);
        let deadline = Instant::now() + self.relay.files.config().timeout();
        let memory = match connections.wait(CALL_COST, deadline).await {
            Ok(claim) => claim,
            Err(refusal) => return self.relay.close(&tickets, &not_called(&refusal)).await,
        };
        if is_method(&message, "initialize") {
            *self.endpoint.handshake.lock().await = message.original.clone();
            lock(&self.endpoint.session).clear();
            tokio::spawn(self.clone().call(message, tickets, memory));
            // What the client sends next needs the session, even if it does not wait for it.
            _ = timeout(IN_ORDER, self.relay.calls.finished("initialize")).await;
        } else if let [key] = &keys[..] {
            // Without sessions, closing the stream is how a call is cancelled. With them, it frees
            // the connection.
            let cancellation = self.relay.calls.cancellation(key);
            tokio::spawn(
                cancellation.run_until_cancelled_owned(self.call(message, tickets, memory)),
            );
        } else {
            tokio::spawn(self.call(message, tickets, memory));
        }
    }

    /// Sends a notification, or an answer to the server's request.
    async fn notify(self, message: ToServer) {
        let session = self.endpoint.session();
        if session.is_empty() && calls::cancelled_key(root(&message.original)).is_some() {
            return;
        }
        // Waited for, so that the server sees it before whatever the client sends next.
        if let Ok(Err(failure)) = timeout(IN_ORDER, self.post(&message, &session)).await {
            notice(failure);
        }
        if is_method(&message, "notifications/initialized") {
            self.listen(session);
        }
    }

    /// Sends a call, relays what comes back, and answers it itself if the server does not.
    async fn call(self, message: ToServer, tickets: Vec<Ticket>, _memory: Claim) {
        let failure = self.exchange(message, &tickets).await.err().unwrap_or(HttpError::Unanswered);
        self.relay.close(&tickets, &Fault::from(failure)).await;
    }

    async fn exchange(&self, message: ToServer, tickets: &[Ticket]) -> Result<(), HttpError> {
        let mut answer = self.post_with_recovery(&message).await?;
        if is_method(&message, "initialize") {
            lock(&self.endpoint.session).extend(answer.session());
        }
        // The server has taken the call, so its memory can go to the next.
        drop(message);
        if !answer.is_stream() {
            self.relay.take_message(Ok(answer.message().await?)).await;
            return Ok(());
        }
        let is_done = || !self.relay.calls.is_any_waiting(tickets);
        let (session, mut events) = (self.endpoint.session(), EventReader::default());
        for _ in 0..MAX_RESUMPTIONS {
            let ended = self.relay_events(&mut answer, &mut events, is_done).await;
            // With sessions, a server may close the stream and expect to be asked for the rest.
            if is_done() || events.last_id.is_none() || session.is_empty() {
                return ended;
            }
            answer = self.resume(&mut events, &session).await?;
        }
        Ok(())
    }

    async fn resume(
        &self,
        events: &mut EventReader,
        session: &HeaderMap,
    ) -> Result<Answer, HttpError> {
        let mut tries = 0;
        loop {
            pause(events).await;
            tries += 1;
            match self.reopen(events, session).await {
                Err(failure) if failure.is_transient() && tries < MAX_TRIES => {}
                answer => return answer,
            }
        }
    }

    /// Posts a message, and recovers from two errors that our client cannot see over stdio: a lost
    /// session, and headers that do not match the body. Both mean that the call was not run, so it
    /// is safe to send again.
    async fn post_with_recovery(&self, message: &ToServer) -> Result<Answer, HttpError> {
        let session = self.endpoint.session();
        match self.post(message, &session).await {
            Err(HttpError::Refused(StatusCode::NOT_FOUND, _)) if session.contains_key(SESSION) => {
                self.renew(&session).await?
            }
            Err(failure @ HttpError::Refused(status, None))
                if status.is_client_error() && is_method(message, "initialize") =>
            {
                return Err(if self.has_old_transport().await {
                    HttpError::OldTransport
                } else {
                    failure
                });
            }
            // A tool's definition says which arguments go in headers.
            Err(failure) if failure.is_header_mismatch() && is_method(message, "tools/call") => {
                self.relay.list_tools(root(&message.original)).await
            }
            answer => return answer,
        }
        self.post(message, &self.endpoint.session()).await
    }

    /// A server of 2024-11-05 takes no POST at its URL, and answers a GET with a stream.
    async fn has_old_transport(&self) -> bool {
        let mut events = EventReader::default();
        matches!(timeout(IN_ORDER, self.reopen(&mut events, &HeaderMap::new())).await, Ok(Ok(_)))
    }

    /// Replaces a session that the server has forgotten, unless another call has done so.
    async fn renew(&self, lost: &HeaderMap) -> Result<(), HttpError> {
        let handshake = self.endpoint.handshake.lock().await;
        if self.endpoint.session() != *lost {
            return Ok(());
        }
        let answer = self.post(&handshake.clone().into(), &HeaderMap::new()).await?;
        let mut session = HeaderMap::from_iter(answer.session());
        session.extend(version(root(&answer.result().await?)));
        self.post(&INITIALIZED.into(), &session).await?;
        notice("the MCP server has ended its session, so a new one has begun");
        lock(&self.endpoint.session).clone_from(&session);
        self.clone().listen(session);
        Ok(())
    }

    /// Follows the stream on which a server sends requests and notifications of its own.
    fn listen(self, session: HeaderMap) {
        tokio::spawn(async move {
            let mut events = EventReader::default();
            while self.endpoint.session() == session {
                match self.reopen(&mut events, &session).await {
                    Ok(mut stream) => {
                        _ = self.relay_events(&mut stream, &mut events, || false).await
                    }
                    // After 409, the server has yet to notice that our last stream has ended.
                    Err(HttpError::Refused(StatusCode::CONFLICT, _)) => {}
                    Err(failure) if failure.is_transient() => {}
                    // A server need not offer one.
                    Err(_) => return,
                }
                pause(&events).await;
            }
        });
    }

    async fn relay_events(
        &self,
        stream: &mut Answer,
        events: &mut EventReader,
        is_done: impl Fn() -> bool,
    ) -> Result<(), HttpError> {
        loop {
            // Reading to the end lets the connection be used again, but the end may never come.
            let event = match is_done() {
                true => timeout(RETRY, stream.next_event(events)).await.unwrap_or(Ok(None)),
                false => stream.next_event(events).await,
            };
            let Some(message) = event? else { return Ok(()) };
            self.relay.take_message(message).await;
        }
    }

    async fn post(&self, message: &ToServer, session: &HeaderMap) -> Result<Answer, HttpError> {
        let request = || {
            let pieces = message.pieces.clone().into_iter().map(Ok::<_, Infallible>);
            self.endpoint
                .request(Method::POST, session)
                .header(ACCEPT, "application/json, text/event-stream")
                .header(CONTENT_TYPE, "application/json")
                .header(CONTENT_LENGTH, message.pieces.iter().map(Bytes::len).sum::<usize>())
                .headers(routing::headers(root(&message.original), &self.relay.tools))
                .body(Body::wrap_stream(stream::iter(pieces)))
        };
        self.endpoint.ask(request, &self.relay.from_server).await
    }

    /// Opens the server's own stream, or takes up a broken one where `events` left it.
    async fn reopen(
        &self,
        events: &mut EventReader,
        session: &HeaderMap,
    ) -> Result<Answer, HttpError> {
        events.restart();
        let last_id = events.last_id.as_ref();
        let request = || {
            let request = self.endpoint.request(Method::GET, session).header(ACCEPT, EVENT_STREAM);
            last_id.iter().fold(request, |request, id| request.header("last-event-id", &id[..]))
        };
        let answer = self.endpoint.ask(request, &self.relay.from_server).await?;
        if answer.is_stream() { Ok(answer) } else { Err(HttpError::Unanswered) }
    }
}

fn is_method(message: &ToServer, name: &str) -> bool {
    calls::is_method(root(&message.original), name)
}

/// The header that the result of `initialize` calls for.
fn version(result: Node) -> Option<(HeaderName, HeaderValue)> {
    Some((VERSION, result.get_str("protocolVersion")?.parse().ok()?))
}

async fn pause(events: &EventReader) {
    sleep(events.retry.unwrap_or(RETRY).clamp(RETRY / 10, MAX_RETRY)).await;
}

const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
/// A connection, its read buffer, and the start of an answer.
const CALL_COST: usize = 256 << 10;
/// How long one message may hold back the next.
const IN_ORDER: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(30);
const MAX_RESUMPTIONS: usize = 1000;
const MAX_TRIES: usize = 3;
const MAX_REDIRECTS: usize = 5;
