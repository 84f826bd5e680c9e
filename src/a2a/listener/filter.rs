//! The filter between a peer and the agent.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, ETAG};
use http::{HeaderValue, StatusCode, request, response};
use hyper::body::Body;

use super::card::CachedCards;
use super::second_try::SecondTry;
use super::{failed_tasks, format};
use crate::a2a::admission::Admission;
use crate::a2a::agent::failures::{broken_off, too_large, unanswered};
use crate::a2a::chunks::Lookahead;
use crate::a2a::inbound::Brought;
use crate::a2a::own_urls::relocate;
use crate::a2a::rejection::{Fault, Rejection};
use crate::a2a::wire::{
    Call, Dialect, Operation, Outcome, error_reply, may_hold_object, places, says_too_large,
};
use crate::a2a::{Agent, Inbound, InboundOptions, Outbound, Sequel, State, Webhooks};
use crate::files::TakenFiles;
use crate::files::store::Output;
use crate::forward::{Filter, Rewritten, Want};
use crate::net::{Event, OriginBody, Payload, Reply, headers};
use crate::refusal::{Code, ERROR_HEADER, Refusal};

pub struct AgentFilter {
    admission: Arc<Admission>,
    state: Arc<State>,
    outbound: Outbound,
    lookahead: Lookahead,
    cached_cards: Option<CachedCards>,
    stage: Stage,
    /// What the request left in the store, until the agent's answer shows whether that is needed.
    brought: Option<Brought>,
    /// First pieces that wait for their next chunk. The agent may not have been asked to admit their
    /// sender, so they stay only if it takes the request.
    unasked_for: Option<Brought>,
    /// For a request with files that we inlined.
    second_try: Option<SecondTry>,
    /// The size of the request's body, if we made it larger.
    grown_to: Option<u64>,
}

enum Stage {
    /// With what is at fault if the request is refused.
    Checking(Fault),
    /// The caller's answer is settled, and the request goes no further.
    Settled(std::sync::Mutex<Option<Reply>>),
    Asking,
    /// The agent has refused the request as we enlarged it.
    TooLarge,
    Answering,
}

impl AgentFilter {
    pub fn new(agent: Agent, call: Call, state: &Arc<State>) -> Self {
        let Agent { files, caller, .. } = &agent;
        Self {
            outbound: Outbound::relayed(files, caller, files.config().a2a.send),
            admission: Admission::new(agent, call).into(),
            state: state.clone(),
            lookahead: Lookahead::default(),
            cached_cards: None,
            stage: Stage::Checking(Fault::Elsewhere),
            brought: None,
            unasked_for: None,
            second_try: None,
            grown_to: None,
        }
    }

    fn inbound(&self) -> Inbound {
        let Admission { agent: Agent { files, caller, .. }, call, .. } = &*self.admission;
        let webhooks = if call.is_about_webhooks { Webhooks::Bare } else { Webhooks::Named };
        let sender = files.budget().peer().map(|peer| peer.key.to_string()).unwrap_or_default();
        Inbound {
            files: files.clone(),
            caller: caller.clone(),
            state: self.state.clone(),
            options: InboundOptions {
                webhooks,
                ..InboundOptions::relayed(files.config(), &sender)
            },
            waiting: None,
            admission: Some(self.admission.clone()),
        }
    }

    /// Also refuses a body in which a file could hide.
    async fn read_call(&mut self, head: &request::Parts, body: &Bytes) -> Result<(), Refusal> {
        let (agent, call) = (self.admission.agent.clone(), self.admission.call.clone());
        let call = call.with_body(head.uri.path().to_owned(), body.clone());
        let (is_form, text) = (format::is_form(&head.headers), body.clone());
        let read = async move {
            let call = call.await;
            (format::check_body(&text, call.is_json, is_form), call)
        };
        let (checked, call) = agent.files.budget().pool.offload_if_large(body.len(), read).await;
        agent.caller.audit.a2a_method(call.method);
        agent.caller.audit.task(call.task.as_deref());
        self.outbound.endpoint = Some(call.endpoint.clone());
        self.admission = Admission::new(agent, call).into();
        checked
    }

    async fn check_files(&mut self, body: Bytes) -> Result<Rewritten, Refusal> {
        let ingested = self.inbound().rewrite(body.clone(), Sequel::None).await;
        let mut ingested = ingested.map_err(|rejection| {
            self.stage = Stage::Checking(rejection.fault);
            rejection.refusal
        })?;
        let rewritten = ingested.take_rewritten();
        if !matches!(rewritten, Rewritten::Withheld) {
            self.unasked_for = Some(ingested.brought.split_off_chunks());
        }
        self.brought = Some(ingested.brought);
        for earlier in ingested.earlier {
            let answer = self.admission.agent.tell(earlier).await?.answer;
            if !answer.status().is_success() {
                return self.settle_with(answer.map(Payload::Bytes));
            }
        }
        let Rewritten::New(output) = rewritten else { return Ok(rewritten) };
        let (received, sent) = (body.len() as u64, output.len());
        self.grown_to = (sent > received).then_some(sent);
        if !ingested.inlined.is_empty() {
            let patience = self.outbound.files.config().default_settings().read_timeout;
            self.second_try = Some(SecondTry::keep(body, ingested.inlined, patience));
        }
        Ok(match self.admission.call.dialect {
            Dialect::V03 if received <= SDK_LIMIT && sent > SDK_LIMIT => Rewritten::Chunked(output),
            _ => Rewritten::New(output),
        })
    }

    /// The refusal only makes the forwarder call [`Filter::refuse`], which sends `reply`.
    fn settle_with(&mut self, reply: Reply) -> Result<Rewritten, Refusal> {
        self.stage = Stage::Settled(Some(reply).into());
        Err(Refusal::new(Code::UpstreamStatus, "the call was answered before it reached the agent"))
    }

    /// Only a request that we enlarged is ours to answer for.
    fn check_size(&mut self, is_too_large: bool) -> Result<(), Refusal> {
        let Some(size) = self.grown_to.filter(|_| is_too_large) else { return Ok(()) };
        self.stage = Stage::TooLarge;
        Err(too_large(size))
    }

    /// Keeps or frees what the request brought, once `answer` shows which.
    async fn follow(&mut self, answer: &Bytes) {
        let Some(mut brought) = self.brought.take() else { return };
        let (Admission { agent, call, .. }, text) = (&*self.admission, answer.clone());
        let read = async move { Outcome::of(&text) };
        let Some(outcome) = agent.files.budget().pool.offload_if_large(answer.len(), read).await
        else {
            self.brought = Some(brought);
            return;
        };
        self.second_try = None;
        if outcome.is_error {
            return brought.free().await;
        }
        let task = call.task.as_deref().or(outcome.task.as_deref());
        agent.caller.audit.task(task);
        if let Some(task) = task
            && let Err(refusal) = brought.bind(task, outcome.config_id.as_deref()).await
        {
            agent.caller.audit.warn(&refusal);
        }
        self.end_webhook().await;
        if outcome.is_turned_away {
            brought.free().await;
        }
        self.brought = outcome.is_submitted.then_some(brought);
    }

    /// For a call that has succeeded.
    async fn end_webhook(&self) {
        let Admission { agent, call, .. } = &*self.admission;
        // A route that is open to all may answer 200 to anything.
        if let (Some(Operation::DeleteWebhook), Some(task)) = (call.operation, &call.task)
            && self.admission.require().await.is_ok()
            && let Err(refusal) =
                self.state.grants(&agent.files).delete(task, call.config_id.as_deref()).await
        {
            agent.caller.audit.warn(&refusal);
        }
    }

    async fn free(&mut self) {
        if let Some(mut brought) = self.brought.take() {
            brought.free().await;
        }
    }

    fn want(&self, head: &response::Parts) -> Want {
        let (call, labels) = (&self.admission.call, &head.headers);
        let is_json = headers::is_json(labels) || !labels.contains_key(CONTENT_TYPE);
        match headers::check_plain_utf8(labels) {
            Ok(()) if call.asks_for_card() && head.status == StatusCode::OK => Want::Whole,
            _ if !call.is_a2a() => Want::Nothing,
            Ok(()) if headers::is_event_stream(labels) || headers::is_json_lines(labels) => {
                Want::Events(Some(places))
            }
            Ok(()) if is_json => Want::Sections(places),
            _ => Want::Nothing,
        }
    }
}

impl Filter for AgentFilter {
    fn request(&mut self, head: &mut request::Parts) -> bool {
        self.admission.agent.introduce(&mut head.headers);
        true
    }

    async fn request_body(
        &mut self,
        head: &mut request::Parts,
        body: Bytes,
    ) -> Result<Rewritten, Refusal> {
        self.read_call(head, &body).await?;
        let call = &self.admission.call;
        if call.operation.is_some() {
            head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        self.cached_cards = call.asks_for_card().then(|| CachedCards::take_from(&mut head.headers));
        if let Some(reply) = failed_tasks::find(&self.admission).await? {
            return self.settle_with(reply);
        }
        self.brought = Some(Brought::new(&self.outbound.files, &self.state));
        let rewritten =
            if may_hold_object(&body) { self.check_files(body).await? } else { Rewritten::Same };
        self.stage = Stage::Asking;
        Ok(rewritten)
    }

    async fn answer(
        &mut self,
        head: &mut response::Parts,
        body: &mut OriginBody,
    ) -> Result<Want, Refusal> {
        self.stage = Stage::Answering;
        self.check_size(head.status == StatusCode::PAYLOAD_TOO_LARGE)?;
        let is_taken = head.status.is_success() && self.admission.call.is_post;
        if let (Some(chunks), Some(brought)) =
            (self.unasked_for.take().filter(|_| is_taken), &mut self.brought)
        {
            brought.add(chunks);
        }
        relocate(&mut head.headers, self.outbound.files.config());
        let want = self.want(head);
        let is_read = !matches!(want, Want::Nothing) && !body.is_end_stream();
        if !is_read {
            self.second_try = None;
            if head.status.is_success() { self.end_webhook().await } else { self.free().await }
        }
        // In answer to a HEAD: these are not known until the GET's answer has been rewritten.
        if !matches!(want, Want::Nothing) && !is_read {
            head.headers.remove(CONTENT_LENGTH);
            head.headers.remove(ETAG);
        }
        Ok(want)
    }

    async fn answer_body(
        &mut self,
        head: &mut response::Parts,
        body: Bytes,
        taken: &TakenFiles,
    ) -> Result<Rewritten, Refusal> {
        self.check_size(says_too_large(&body))?;
        if !head.status.is_success() {
            self.free().await;
        }
        self.follow(&body).await;
        match self.cached_cards.as_ref().filter(|_| head.status == StatusCode::OK) {
            Some(cached) => Ok(cached.answer(
                &self.admission.agent,
                head,
                &body,
                self.admission.call.rpc_id.is_some(),
            )),
            None => self.outbound.relay(body, taken, Sequel::None).await,
        }
    }

    async fn patience(&mut self, event: &Event) -> Option<Duration> {
        self.lookahead.begin(&self.outbound.files, &event.data).await
    }

    async fn foresee(&mut self, later: &Event) -> bool {
        self.lookahead.foresee(&self.outbound.files, &later.data).await
    }

    async fn event(
        &mut self,
        event: &Event,
        taken: &TakenFiles,
    ) -> Result<(Vec<Output>, Rewritten), Refusal> {
        self.follow(&event.data).await;
        Ok((
            Vec::new(),
            self.outbound.relay(event.data.clone(), taken, self.lookahead.sequel()).await?,
        ))
    }

    fn reword(&self, failure: Refusal) -> Refusal {
        match self.stage {
            Stage::Answering => broken_off(&failure),
            _ => unanswered(failure, self.grown_to),
        }
    }

    async fn again(&mut self, refusal: Refusal) -> Result<Rewritten, Refusal> {
        let second_try = self.second_try.take().filter(|_| matches!(self.stage, Stage::TooLarge));
        let Some(second_try) = second_try else { return Err(refusal) };
        let Some((body, downloads)) = second_try.take().await else { return Err(refusal) };
        let (received, inbound) = (body.len() as u64, self.inbound());
        let mut ingested =
            inbound.relink(body, downloads).await.map_err(|rejection| rejection.refusal)?;
        inbound.caller.audit.warn(&refusal.hint(
            "It was sent again with local links in place of its url parts. To send links at once, \
             set deliver = \"link\" under [a2a]; to keep files inline, raise the agent's own limit.",
        ));
        self.grown_to = Some(ingested.document.len()).filter(|&sent| sent > received);
        let rewritten = ingested.take_rewritten();
        self.brought
            .get_or_insert_with(|| Brought::new(&inbound.files, &inbound.state))
            .add(ingested.brought);
        self.stage = Stage::Asking;
        Ok(rewritten)
    }

    async fn refuse(mut self, refusal: Refusal) -> Result<Reply, Refusal> {
        let stage = std::mem::replace(&mut self.stage, Stage::Answering);
        // An agent that has the request may be working on it, whatever became of its answer.
        let is_with_agent = matches!(stage, Stage::Asking | Stage::Answering)
            && refusal.code != Code::ConnectFailed;
        if !is_with_agent {
            self.free().await;
        }
        let (admission, audit) = (&*self.admission, &self.outbound.caller.audit);
        let mut rejection = match stage {
            Stage::Settled(reply) => return reply.into_inner().ok().flatten().ok_or(refusal),
            Stage::Checking(fault) => Rejection { fault, ..refusal.into() },
            Stage::Asking | Stage::TooLarge | Stage::Answering => refusal.into(),
        };
        if admission.call.starts_task() && rejection.is_final() {
            match failed_tasks::make(admission, &rejection).await {
                Ok(mut reply) => {
                    audit.end(Err(&rejection.refusal));
                    let code = HeaderValue::from_static(rejection.refusal.code.as_str());
                    reply.headers_mut().insert(&ERROR_HEADER, code);
                    return Ok(reply);
                }
                Err(refusal) => rejection = refusal.into(),
            }
        }
        match rejection.fault {
            Fault::Elsewhere => audit.end_loudly(&rejection.refusal),
            _ => audit.end(Err(&rejection.refusal)),
        }
        Ok(admission.take_denial().unwrap_or_else(|| error_reply(&admission.call, &rejection)))
    }
}

/// Version 0.3 of the Python SDK refuses a larger `Content-Length`, and frameworks do not let it be
/// raised. A request that only our inlining made larger is sent in chunks, under our own limits.
const SDK_LIMIT: u64 = 10 << 20;
