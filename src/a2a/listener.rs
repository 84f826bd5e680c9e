//! The listener in front of an A2A agent. Anyone may reach it, so it is neither a proxy nor the
//! API.
//!
//! A request's files are checked before the agent is called, and those in the answer to an A2A call
//! are given digests and links. Everything else passes as it is.

mod card;
mod failed_tasks;
mod filter;
mod format;
mod second_try;

use std::sync::Arc;

use http::{Method, Request, request, response};

use super::agent::failures;
use super::own_urls::relocate;
use super::wire::{Call, error_reply};
use super::{Agent, State};
use crate::forward::{Exchange, Filter, Want};
use crate::net::{IdleTimer, OriginBody, Reply, Upload};
use crate::observe::Audit;
use crate::policy::{Action, Purpose, Target};
use crate::refusal::{Code, ERROR_HEADER, Refusal};
use filter::AgentFilter;

/// For a route that `pass` names.
struct Untouched(Agent);

pub async fn answer(
    request: Request<Upload>,
    agent: Agent,
    state: &Arc<State>,
) -> Result<Reply, Refusal> {
    let (head, body) = request.into_parts();
    let Agent { files, caller, .. } = &agent;
    let config = files.config();
    caller.audit.client(caller.client());
    let target = &match at_agent(&head, &agent) {
        Ok(target) => target,
        Err(refusal) => return Ok(turn_away(&head, refusal, &caller.audit)),
    };
    let is_passed = config.a2a.pass.iter().any(|pattern| pattern.surely_matches(head.uri.path()));
    let permit = &agent.permit(if is_passed { Action::Api } else { Action::A2a });
    let limit = config.default_settings().idle_timeout;
    let ending = |idle: &IdleTimer, _| {
        let idle = idle.clone();
        async move {
            idle.elapsed(limit).await;
            failures::silent(limit)
        }
    };
    let exchange = Exchange { files, caller, permit, target, purpose: Purpose::PeerFile, ending };
    let call = Call::from_head(&head);
    let request = Request::from_parts(head, body);
    let reply = match is_passed {
        true => Box::pin(exchange.forward(request, Untouched(agent.clone()))).await,
        false => match format::check_label(&request) {
            Ok(()) => {
                exchange
                    .forward(request, AgentFilter::new(agent.clone(), call.clone(), state))
                    .await
            }
            Err(refusal) => Err(refusal),
        },
    };
    let mut reply = reply.unwrap_or_else(|refusal| {
        caller.audit.end_loudly(&refusal);
        error_reply(&call, &refusal.into())
    });
    if reply.headers().contains_key(&ERROR_HEADER) {
        reply.headers_mut().extend(agent.cors().await);
    }
    Ok(reply)
}

/// Refuses a request unread, and without asking the agent anything.
pub fn turn_away(head: &request::Parts, refusal: Refusal, audit: &Audit) -> Reply {
    audit.end(Err(&refusal));
    error_reply(&Call::from_head(head), &refusal.into())
}

/// The request's own path and query, at the agent.
fn at_agent(head: &request::Parts, agent: &Agent) -> Result<Target, Refusal> {
    if head.method == Method::CONNECT || head.uri.authority().is_some() {
        return Err(Refusal::new(Code::MethodNotAllowed, "this is an A2A agent, not a proxy")
            .hint("Point HTTPS_PROXY at the proxy port, not at the A2A listener."));
    }
    Target::within(agent.origin.clone(), &head.uri)
}

impl Filter for Untouched {
    fn request(&mut self, head: &mut request::Parts) -> bool {
        self.0.introduce(&mut head.headers);
        false
    }

    async fn answer(
        &mut self,
        head: &mut response::Parts,
        _: &mut OriginBody,
    ) -> Result<Want, Refusal> {
        relocate(&mut head.headers, self.0.files.config());
        Ok(Want::Nothing)
    }

    fn reword(&self, failure: Refusal) -> Refusal {
        failures::unanswered(failure, None)
    }
}
