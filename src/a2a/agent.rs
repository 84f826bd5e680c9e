//! The agent behind the relay, as one caller would reach it. The relay asks it things of its own with
//! that caller's headers, so that the agent alone decides what the caller may do.

pub(super) mod failures;

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::uri::PathAndQuery;
use http::{Method, Response, request};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::time::timeout;

use super::wire::{Endpoint, Outcome, Question};
use crate::files::store::Output;
use crate::files::{Caller, Files};
use crate::json::to_json;
use crate::net::{Outgoing, broken, headers};
use crate::observe::Audit;
use crate::policy::{Action, Origin, Permit, Purpose};
use crate::refusal::{Code, Refusal};

#[derive(Clone)]
pub struct Agent {
    pub(super) files: Files,
    pub(super) caller: Caller,
    pub(super) origin: Origin,
    /// The caller's request.
    pub(super) uri: http::Uri,
    method: Method,
    /// As the agent gets them.
    headers: HeaderMap,
}

/// An answer, with no more than [`MAX_ANSWER`] of its body.
pub struct Said {
    pub answer: Response<Bytes>,
    pub is_whole: bool,
}

impl Agent {
    /// `None` if there is no relay. `remote_ip` is that of the caller's connection.
    pub fn new(
        files: &Files,
        head: &request::Parts,
        remote_ip: IpAddr,
        audit: &Audit,
    ) -> Option<Self> {
        let relay = files.config().relay.as_ref()?;
        let mut headers = head.headers.clone();
        headers::strip_hop(&mut headers);
        headers.extend(head.headers.get(header::HOST).map(|host| (header::HOST, host.clone())));
        // Without this header, every caller would seem to the agent to be on its own machine.
        let remote_ip = remote_ip.to_canonical().to_string();
        let chain: Vec<_> = headers::words(&headers, &FORWARDED_FOR).chain([&*remote_ip]).collect();
        if let Ok(chain) = HeaderValue::try_from(chain.join(", ")) {
            headers.insert(&FORWARDED_FOR, chain);
        }
        Some(Self {
            files: files.clone(),
            caller: Caller::new(relay.client.as_deref(), audit).authorized_by(&headers),
            origin: relay.agent.clone(),
            uri: head.uri.clone(),
            method: head.method.clone(),
            headers,
        })
    }

    pub(super) fn permit(&self, action: Action) -> Permit {
        self.files.config().policy.permit_agent(&self.origin, action)
    }

    /// Gives a forwarded request the headers that say who called, and for which host.
    pub(super) fn introduce(&self, headers: &mut HeaderMap) {
        for name in [&header::HOST, &FORWARDED_FOR] {
            if let Some(value) = self.headers.get(name) {
                headers.insert(name, value.clone());
            }
        }
    }

    /// What a link has to state for [`Self::check`] to ask for `task`.
    pub(super) fn condition(endpoint: &Endpoint, task: &str) -> Option<String> {
        endpoint.is_short().then(|| to_json(&(endpoint, task)))
    }

    /// Refuses unless the agent lets the caller read the task in a link's `condition`.
    pub async fn check(agent: Option<&Self>, condition: &str) -> Result<(), Refusal> {
        let denied = || {
            Refusal::new(Code::InvalidLink, "the link needs credentials that can read its task")
                .hint("Send the credentials with which you called the agent.")
        };
        let (agent, (endpoint, task)): (_, (Endpoint, String)) =
            agent.zip(serde_json::from_str(condition).ok()).ok_or_else(denied)?;
        let Said { answer, is_whole } = agent.ask(endpoint.get_task(&task, None), None).await?;
        // A refusal is short, so an answer that is too long to read is the task.
        let is_task = !is_whole
            || Outcome::of(answer.body()).is_some_and(|it| !it.is_error && it.task == Some(task));
        if answer.status().is_success() && headers::is_json(answer.headers()) && is_task {
            return Ok(());
        }
        let challenges = answer.headers().get_all(header::WWW_AUTHENTICATE).into_iter().cloned();
        let refusal =
            challenges.fold(denied(), |it, value| it.header(header::WWW_AUTHENTICATE, value));
        Err(if answer.status() == 401 { refusal.status(answer.status()) } else { refusal })
    }

    /// The headers with which the agent would let a web page read an answer to this request.
    pub async fn cors(&self) -> HeaderMap {
        let mut asked = self.headers.clone();
        headers::remove_if(&mut asked, |name| {
            !matches!(name, "origin" | "host" | "x-forwarded-for")
        });
        let Some(method) = HeaderValue::try_from(self.method.as_str())
            .ok()
            .filter(|_| asked.contains_key(header::ORIGIN))
        else {
            return HeaderMap::new();
        };
        asked.insert(header::ACCESS_CONTROL_REQUEST_METHOD, method);
        let preflight = self.send(Method::OPTIONS, self.uri.path().to_owned(), asked, None);
        let Ok(Ok(said)) = timeout(PREFLIGHT_TIMEOUT, preflight).await else {
            return HeaderMap::new();
        };
        let mut given = said.answer.into_parts().0.headers;
        let of_answers = ["allow-origin", "allow-credentials", "expose-headers"];
        headers::remove_if(&mut given, |name| {
            name != "vary"
                && !name.strip_prefix("access-control-").is_some_and(|it| of_answers.contains(&it))
        });
        given
    }

    /// `query` is for an agent that reads credentials there.
    pub(super) async fn ask(
        &self,
        question: Question,
        query: Option<&str>,
    ) -> Result<Said, Refusal> {
        let Question { method, mut path, version, body } = question;
        let mut headers = self.own_headers();
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        if let Some(version) = version.and_then(|version| HeaderValue::try_from(version).ok()) {
            headers.insert("a2a-version", version);
        }
        if let Some(query) = query {
            path = format!("{path}?{query}");
        }
        self.send(method, path, headers, body.map(Output::from)).await
    }

    /// Sends another body as the caller sent its own.
    pub(super) async fn tell(&self, body: Output) -> Result<Said, Refusal> {
        self.send(self.method.clone(), self.uri.to_string(), self.own_headers(), Some(body)).await
    }

    /// The caller's headers, without those about its own body and without its idempotency key, which
    /// a request of ours would use up.
    fn own_headers(&self) -> HeaderMap {
        let mut headers = self.headers.clone();
        headers::remove_if(&mut headers, |name| {
            ["content-", "if-"].iter().any(|start| name.starts_with(start))
                || name.ends_with("idempotency-key")
                || matches!(name, "digest" | "repr-digest" | "expect" | "range" | "trailer")
        });
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers
    }

    async fn send(
        &self,
        method: Method,
        path: String,
        mut headers: HeaderMap,
        body: Option<Output>,
    ) -> Result<Said, Refusal> {
        let path = PathAndQuery::try_from(path)
            .map_err(|_| Refusal::new(Code::InvalidUrl, "the path is too long"))?;
        let body = body.map(|body| {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
            headers.insert(header::CONTENT_LENGTH, body.len().into());
            StreamBody::new(self.files.render(body).map_ok(Frame::data).map_err(Into::into))
                .boxed_unsync()
        });
        let outgoing = Outgoing {
            method: &method,
            path: &path,
            headers: &headers,
            client: self.caller.client(),
            purpose: Purpose::PeerFile,
            timeout: None,
            is_bulk: false,
        };
        let (upstream, permit) = (&self.files.fetcher.upstream, self.permit(Action::A2a));
        let exchange = async {
            let destination = upstream.resolve(&permit).await?;
            let answer = upstream.send(&destination, outgoing, body, &self.caller.audit).await?;
            let ((mut head, mut body), mut start) = (answer.into_parts(), Vec::new());
            while start.len() <= MAX_ANSWER
                && let Some(frame) = body.frame().await
            {
                let frame = frame.map_err(|error| broken(&self.origin, &error))?;
                start.extend_from_slice(&frame.into_data().unwrap_or_default());
            }
            headers::strip_hop_and(&mut head.headers, |name| name == "content-length");
            Ok(Said {
                is_whole: start.len() <= MAX_ANSWER,
                answer: Response::from_parts(head, start.into()),
            })
        };
        let limit = self.files.config().default_settings().idle_timeout;
        let said = timeout(limit, exchange).await.map_err(|_| failures::silent(limit))?;
        said.map_err(|failure| failures::unanswered(failure, None))
    }
}

pub static FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const MAX_ANSWER: usize = 64 << 10;
const PREFLIGHT_TIMEOUT: Duration = Duration::from_secs(2);
