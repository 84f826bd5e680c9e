//! The `a2a` action's filter: the files in a peer's answers are checked, and those in the agent's
//! requests are made fit to send.
//!
//! The answer to an A2A call is JSON or events, or is refused. But a peer chooses the ids, redirects
//! and card URLs that later requests are built from, so it can make a call look like any other
//! request. Therefore any other answer is read too, if a client could take it for a JSON object.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, HeaderValue, LOCATION};
use http::{Method, request, response};
use hyper::body::Body;

use super::chunks::Lookahead;
use super::wire::{Call, may_hold_object, opens_object};
use super::{Failures, Inbound, InboundOptions, Outbound, Sequel, State};
use crate::budget::Holder;
use crate::config;
use crate::files::store::Output;
use crate::files::{Caller, Files, TakenFiles};
use crate::forward::{Filter, Rewritten, Want};
use crate::json::Node;
use crate::net::{Event, OriginBody, broken, headers};
use crate::policy::Target;
use crate::refusal::{Code, Refusal};

pub struct PeerFilter {
    target: Target,
    call: Call,
    asks_for_events: bool,
    /// A GET on one of A2A's routes may as well be for a file, in a folder called `tasks`.
    is_get: bool,
    /// Whether the answer has to be JSON: that of an A2A call that succeeded, and JSON Lines.
    needs_json: bool,
    inbound: Inbound,
    outbound: Outbound,
    lookahead: Lookahead,
}

impl PeerFilter {
    pub fn new(
        head: &request::Parts,
        target: &Target,
        (files, state): (&Files, &Arc<State>),
        caller: &Caller,
    ) -> Self {
        let holder = Holder::of(("files", &target.origin));
        let caller = &Caller { holder, ..caller.clone() }.authorized_by(&head.headers);
        let options = InboundOptions {
            // The peer has done the work already, so the rest of its answer stands.
            failures: Failures::BecomeText,
            ..InboundOptions::relayed(files.config(), &target.origin.to_string())
        };
        Self {
            target: target.clone(),
            call: Call::from_head(head),
            asks_for_events: headers::asks_for_events(&head.headers),
            is_get: head.method == Method::GET,
            needs_json: false,
            inbound: Inbound {
                files: files.clone(),
                caller: caller.clone(),
                state: state.clone(),
                options,
                waiting: Some(Arc::default()),
                admission: None,
            },
            // A peer with no fetchgate of its own would not follow a link.
            outbound: Outbound::relayed(files, caller, config::Outbound::Inline),
            lookahead: Lookahead::default(),
        }
    }

    async fn check(
        &self,
        body: Bytes,
        sequel: Sequel,
    ) -> Result<(Vec<Output>, Rewritten), Refusal> {
        let mut ingested = self.inbound.rewrite(body, sequel).await.map_err(|rejection| {
            match rejection.refusal {
                refusal if refusal.code == Code::InvalidRequest => {
                    let message =
                        format!("the peer's answer was not accepted: {}", refusal.message);
                    Refusal::new(Code::UpstreamProtocol, message)
                }
                refusal => refusal,
            }
        })?;
        for rejection in &ingested.rejections {
            self.inbound.caller.audit.warn(&rejection.refusal);
        }
        let rewritten = ingested.take_rewritten();
        Ok((ingested.earlier, rewritten))
    }

    fn note_call(&self) {
        let audit = &self.inbound.caller.audit;
        audit.a2a_method(self.call.method);
        audit.task(self.call.task.as_deref());
    }

    /// A client that gives up on an event may do so after the last byte is written, where we cannot see it.
    fn warn_if_grown(&self, before: usize, after: u64) {
        if before as u64 <= JS_EVENT_LIMIT && after > JS_EVENT_LIMIT {
            self.inbound.caller.audit.tell_once(
                "with its files inline, a peer's event is over the 4 MiB that some SDKs read. \
                 If the agent cuts the stream, set deliver = \"link\" under [a2a].",
            );
        }
    }

    /// False once the start of the body shows that no client would read a JSON object from it.
    async fn may_be_object(&self, body: &mut OriginBody) -> Result<bool, Refusal> {
        let cut = |error| broken(&self.target.origin, &error);
        while let Some(start) = body.peek_more().await.map_err(cut)? {
            match opens_object(start) {
                None if start.len() < MAX_SKIPPED => {}
                verdict => return Ok(verdict.unwrap_or(true)),
            }
        }
        Ok(false)
    }

    /// The client would get its answer from a host that this rule may not cover, and so unchecked.
    fn check_redirect(&self, head: &response::Parts) -> Result<(), Refusal> {
        let stays = |to: &HeaderValue| {
            !to.as_bytes().contains(&b'\\')
                && self.target.join(to.as_bytes()).is_ok_and(|to| to.origin == self.target.origin)
        };
        if !head.status.is_redirection() || head.headers.get_all(LOCATION).iter().all(stays) {
            return Ok(());
        }
        let message = format!("the peer {} redirected to another origin", self.target.origin.host);
        Err(Refusal::new(Code::RedirectRefused, message)
            .hint("Call the peer at its final URL, and name that host as a peer."))
    }
}

impl Filter for PeerFilter {
    fn request(&mut self, head: &mut request::Parts) -> bool {
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        // These are what JSON gets from curl and from JavaScript's `fetch` if no label is given.
        let defaults = ["application/x-www-form-urlencoded", "text/plain"];
        self.call.is_a2a()
            || headers::is_json(&head.headers)
            || headers::media_type(&head.headers).is_none_or(|label| defaults.contains(&&*label))
    }

    async fn request_body(
        &mut self,
        head: &mut request::Parts,
        body: Bytes,
    ) -> Result<Rewritten, Refusal> {
        let call = self.call.clone().with_body(head.uri.path().to_owned(), body.clone());
        self.call = self.inbound.files.budget().pool.offload_if_large(body.len(), call).await;
        self.note_call();
        self.outbound.relay(body, &TakenFiles::default(), Sequel::None).await
    }

    async fn answer(
        &mut self,
        head: &mut response::Parts,
        body: &mut OriginBody,
    ) -> Result<Want, Refusal> {
        self.check_redirect(head)?;
        let (is_success, head) = (head.status.is_success(), &head.headers);
        self.needs_json = is_success && self.call.is_a2a() && !self.is_get;
        let expects_events = is_success && (self.asks_for_events || self.call.is_streaming());
        let want = if body.is_end_stream() {
            return Ok(Want::Nothing);
        } else if headers::is_event_stream(head) {
            Want::Events(None)
        } else if self.needs_json || headers::is_json(head) || expects_events {
            // Clients parse such an answer as they expect it, whatever its label says.
            Want::Whole
        } else if headers::is_json_lines(head) {
            self.needs_json = true;
            Want::Events(None)
        } else if !headers::is_ascii_compatible(head) || self.may_be_object(body).await? {
            Want::Whole
        } else {
            return Ok(Want::Nothing);
        };
        headers::check_plain_utf8(head).map(|()| want).map_err(|why| {
            let message = format!("{} sent an answer that {why}", self.target.origin.host);
            Refusal::new(Code::UpstreamProtocol, message)
        })
    }

    async fn answer_body(
        &mut self,
        _: &mut response::Parts,
        body: Bytes,
        _: &TakenFiles,
    ) -> Result<Rewritten, Refusal> {
        // Such as the `true` with which some agents answer a DELETE.
        let is_plain_value =
            || body.len() < MAX_SKIPPED && (body.is_empty() || Node::parse(&body).is_ok());
        match may_hold_object(&body) || (self.needs_json && !is_plain_value()) {
            true => Ok(self.check(body, Sequel::None).await?.1),
            false => Ok(Rewritten::Same),
        }
    }

    async fn patience(&mut self, event: &Event) -> Option<Duration> {
        self.lookahead.begin(&self.inbound.files, &event.data).await
    }

    async fn foresee(&mut self, later: &Event) -> bool {
        self.lookahead.foresee(&self.inbound.files, &later.data).await
    }

    async fn event(
        &mut self,
        event: &Event,
        _: &TakenFiles,
    ) -> Result<(Vec<Output>, Rewritten), Refusal> {
        if !event.is_plain {
            let message = "an event has a line that clients could read in different ways";
            return Err(Refusal::new(Code::UpstreamProtocol, message));
        }
        // Some clients take each line of data for a whole event.
        let mut readings =
            [&*event.data].into_iter().chain(event.data.split(|&byte| byte == b'\n'));
        let needs_check = may_hold_object(&event.data)
            && (self.needs_json || readings.any(|text| opens_object(text) == Some(true)));
        let (earlier, checked) = match needs_check {
            true => self.check(event.data.clone(), self.lookahead.sequel()).await?,
            false => (Vec::new(), Rewritten::Same),
        };
        if let Rewritten::New(data) = &checked {
            self.warn_if_grown(event.data.len(), data.len());
        }
        // Never byte for byte: a client that breaks lines elsewhere would read other events.
        Ok(match checked {
            Rewritten::Same => {
                (earlier, Rewritten::New(Output::default().text(event.data.clone())))
            }
            changed => (earlier, changed),
        })
    }

    fn end_of_events(&self) -> Result<(), Refusal> {
        if !self.inbound.waiting.as_ref().is_some_and(|waiting| waiting.holds_back()) {
            return Ok(());
        }
        Err(Refusal::new(Code::UpstreamProtocol, "the peer's stream ended in the middle of a file")
            .hint("Read the task again. The peer has to set lastChunk, or to end its task in the stream."))
    }
}

/// How much of blanks and comments is read before a body counts as JSON.
const MAX_SKIPPED: usize = 4096;
/// The largest event that the JavaScript SDK reads.
const JS_EVENT_LIMIT: u64 = 4 << 20;
