//! One line for each request or tunnel, written however it ends.

use std::io::Write;
use std::net::IpAddr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use http::{HeaderValue, Method, StatusCode};
use jiff::Timestamp;
use serde::Serialize;

use super::offers::is_routine;
use super::{Audience, Observer, Offer, Printable};
use crate::policy::{
    Action, Decision, DecisionLog, Digest, Effect, MediaType, Origin, Protocol, Rule, Target,
    repository,
};
use crate::refusal::{Code, Refusal};
use crate::sync::lock;

/// A shared note of one request. The line is written when the last clone is dropped, so a request
/// that is abandoned halfway is logged too, as `cancelled`.
#[derive(Clone)]
pub struct Audit(Arc<Entry>);

struct Entry {
    observer: Arc<Observer>,
    id: String,
    started: Instant,
    method: Method,
    fields: Mutex<Fields>,
}

#[derive(Default)]
struct Fields {
    client: Option<String>,
    peer: Option<IpAddr>,
    a2a_method: Option<String>,
    task: Option<String>,
    target: Option<Target>,
    effect: Option<Effect>,
    is_own_route: bool,
    is_skipped: bool,
    is_abandoned: bool,
    is_unread: bool,
    rule: Option<Arc<Rule>>,
    action: Option<Action>,
    address: Option<IpAddr>,
    status: Option<StatusCode>,
    bytes: u64,
    sent: u64,
    media_type: Option<MediaType>,
    sha256: Option<Digest>,
    /// One for each code.
    waived: Vec<Refusal>,
    redirects: Vec<Origin>,
    file_size: Option<u64>,
    ending: Option<Result<(), Refusal>>,
}

impl Audit {
    pub fn begin(observer: &Arc<Observer>, method: Method) -> Self {
        let id = hex::encode(rand::random::<[u8; 12]>());
        Self::with_id(observer.clone(), id, method, Fields::default())
    }

    /// A line of its own, under the same request id, for a download or a swap that this request causes.
    pub fn part(&self, method: Method) -> Self {
        let own = lock(&self.0.fields);
        let (client, a2a_method, task) =
            (own.client.clone(), own.a2a_method.clone(), own.task.clone());
        let fields = Fields { client, peer: own.peer, a2a_method, task, ..Fields::default() };
        Self::with_id(self.0.observer.clone(), self.0.id.clone(), method, fields)
    }

    pub fn observer(&self) -> &Arc<Observer> {
        &self.0.observer
    }

    fn with_id(observer: Arc<Observer>, id: String, method: Method, fields: Fields) -> Self {
        Self(Arc::new(Entry {
            observer,
            id,
            started: Instant::now(),
            method,
            fields: Mutex::new(fields),
        }))
    }

    pub fn id(&self) -> &str {
        &self.0.id
    }

    pub fn id_header(&self) -> HeaderValue {
        HeaderValue::from_str(self.id()).unwrap_or(HeaderValue::from_static(""))
    }

    pub fn started(&self) -> Instant {
        self.0.started
    }

    pub fn client(&self, client: Option<&str>) {
        lock(&self.0.fields).client = client.map(str::to_owned);
    }

    pub fn peer(&self, address: IpAddr) {
        lock(&self.0.fields).peer = Some(address);
    }

    pub fn a2a_method(&self, method: Option<&str>) {
        lock(&self.0.fields).a2a_method = method.map(str::to_owned);
    }

    /// The first task that is named stands.
    pub fn task(&self, id: Option<&str>) {
        let task = &mut lock(&self.0.fields).task;
        *task = task.take().or(id.map(str::to_owned));
    }

    pub fn target(&self, target: &Target) {
        lock(&self.0.fields).target = Some(target.clone());
    }

    pub fn effect(&self, effect: &Effect) {
        lock(&self.0.fields).effect = Some(effect.clone());
    }

    /// Notes a request to one of fetchgate's own routes.
    pub fn route(&self, target: &Target) {
        self.target(target);
        lock(&self.0.fields).is_own_route = true;
    }

    /// Writes no line: for probes, and for a CONNECT whose requests get lines of their own.
    pub fn skip(&self) {
        lock(&self.0.fields).is_skipped = true;
    }

    /// Notes that a request to a model passes with a body that was not read.
    pub fn unread(&self) {
        lock(&self.0.fields).is_unread = true;
    }

    /// Notes a refusal that report mode let through.
    pub fn waived(&self, refusal: Refusal) {
        let waived = &mut lock(&self.0.fields).waived;
        if waived.iter().all(|earlier| earlier.code != refusal.code) {
            waived.push(refusal);
        }
    }

    pub fn redirected(&self, to: &Origin) {
        lock(&self.0.fields).redirects.push(to.clone());
    }

    /// Notes a length that the whole file is said to have. The largest stands.
    pub fn file_size(&self, size: u64) {
        let file_size = &mut lock(&self.0.fields).file_size;
        *file_size = Some(size).max(*file_size);
    }

    pub fn address(&self, address: Option<IpAddr>) {
        lock(&self.0.fields).address = address;
    }

    pub fn status(&self, status: StatusCode) {
        lock(&self.0.fields).status = Some(status);
    }

    pub fn delivered(&self, bytes: u64) {
        lock(&self.0.fields).bytes += bytes;
    }

    /// Of bodies, towards the origin.
    pub fn sent(&self, bytes: u64) {
        lock(&self.0.fields).sent += bytes;
    }

    pub fn media_type(&self, media_type: &MediaType) {
        lock(&self.0.fields).media_type = Some(media_type.clone());
    }

    pub fn sha256(&self, sha256: Digest) {
        lock(&self.0.fields).sha256 = Some(sha256);
    }

    pub fn file(&self, sha256: Digest, media_type: &MediaType) {
        self.sha256(sha256);
        self.media_type(media_type);
    }

    /// Ends a download that was held whole, with its size or its refusal.
    pub fn end_download(&self, ending: Result<u64, &Refusal>) {
        match ending {
            Ok(size) => self.delivered(size),
            Err(refusal) => self.status(refusal.status),
        }
        self.end(ending.map(drop));
    }

    /// Notes that the client gave up, so that what fails because of it is blamed on nobody else.
    pub fn abandoned(&self) {
        let mut fields = lock(&self.0.fields);
        fields.is_abandoned = fields.ending.is_none();
    }

    /// Tells the operator of something that went wrong, although the request goes on.
    pub fn warn(&self, refusal: &Refusal) {
        self.0.observer.warn(refusal);
    }

    pub fn tell_once(&self, message: &str) {
        self.0.observer.tell_once(message);
    }

    /// Ends it with a failure that the operator has to mend, and may not be reading audit lines for.
    pub fn end_loudly(&self, refusal: &Refusal) {
        self.end(Err(refusal));
        // Under `run`, every refusal is printed anyway.
        if self.0.observer.audience == Audience::Daemon {
            self.warn(refusal);
        }
    }

    /// The refusal as the agent gets it: if a rule could lift it, with what its user has to run.
    pub fn with_offer(&self, refusal: Refusal) -> Refusal {
        let fields = lock(&self.0.fields);
        let offers = self.0.observer.offers.get().filter(|_| fields.peer.is_none());
        let offer = Offer::of(&refusal, self.id(), &self.0.method, fields.target.as_ref());
        let Some((offers, offer)) = offers.zip(offer) else { return refusal };
        offers.add(offer);
        let command = offers.command(self.id());
        refusal.also(format_args!("Ask your user to run `{command}` in another terminal."))
    }

    /// The first ending stands.
    pub fn end(&self, ending: Result<(), &Refusal>) {
        lock(&self.0.fields).ending.get_or_insert_with(|| ending.map_err(Refusal::clone));
    }
}

/// The line names the first decision's rule. Those on later hops add only what they waive.
impl DecisionLog for Audit {
    fn decided(&self, decision: &Decision) {
        let mut fields = lock(&self.0.fields);
        fields.rule.get_or_insert_with(|| decision.rule.clone());
        fields.action.get_or_insert(decision.action);
        drop(fields);
        decision.verdict.iter().flatten().for_each(|waived| self.waived(waived.clone()));
    }
}

#[derive(Serialize)]
struct Line<'a> {
    time: Timestamp,
    request_id: &'a str,
    client: Option<&'a str>,
    method: &'a str,
    url: Option<String>,
    rule: Option<&'a str>,
    action: Option<&'static str>,
    address: Option<IpAddr>,
    outcome: &'static str,
    code: Option<&'static str>,
    status: Option<u16>,
    bytes: u64,
    sent: u64,
    media_type: Option<&'a MediaType>,
    sha256: Option<Digest>,
    duration_ms: f64,
    objections: Vec<&'static str>,
    redirects: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    protocol: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    effect: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    repository: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    refs: Option<&'a [String]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    a2a_method: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unread: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    allow: Option<&'a str>,
}

impl Drop for Entry {
    fn drop(&mut self) {
        let fields = self.fields.get_mut().unwrap_or_else(PoisonError::into_inner);
        if fields.is_skipped {
            return;
        }
        let ending = fields.ending.as_ref().filter(|_| !fields.is_abandoned);
        let (outcome, refusal) = match (ending, fields.waived.first()) {
            (Some(Err(refusal)), _) if !refusal.code.is_failure() => ("refused", Some(refusal)),
            (_, Some(waived)) => ("would_refuse", Some(waived)),
            (Some(Err(failure)), None) => ("failed", Some(failure)),
            (Some(Ok(())), None) => ("allowed", None),
            (None, None) => ("cancelled", None),
        };
        let protocol = fields.target.as_ref().and_then(|url| Protocol::of(&self.method, url));
        let refs = fields.effect.as_ref().and_then(Effect::refs);
        let is_service = fields.rule.as_deref().is_none_or(Rule::is_service);
        // A service's paths can be secrets, as webhook URLs are. So can a refused call's.
        let shows_path = match fields.action {
            _ if refs.is_some() || (protocol.is_some() && !is_service) => true,
            Some(Action::Api | Action::A2a | Action::Model | Action::Tunnel) => false,
            Some(_) => matches!(self.method, Method::GET | Method::HEAD),
            None => fields.is_own_route,
        };
        let ended_by = ending.and_then(|ending| ending.as_ref().err());
        let objections =
            fields.waived.iter().chain(ended_by.filter(|last| !last.code.is_failure()));
        let shown =
            |url: &Target| if shows_path { url.to_string() } else { url.origin.to_string() };
        let allow = ended_by.zip(self.observer.offers.get()).and_then(|(refusal, offers)| {
            Some(offers.add(Offer::of(refusal, &self.id, &self.method, fields.target.as_ref())?))
        });
        let duration = self.started.elapsed();
        let now = Timestamp::now();
        let line = Line {
            time: Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now),
            request_id: &self.id,
            client: fields.client.as_deref(),
            method: self.method.as_str(),
            url: fields.target.as_ref().map(shown),
            rule: fields.rule.as_deref().map(Rule::label),
            action: fields.action.map(Action::as_str),
            address: refusal.and_then(|refusal| refusal.address).or(fields.address),
            outcome,
            code: refusal.map(|refusal| refusal.code).map(Code::as_str),
            status: fields.status.map(|status| status.as_u16()),
            bytes: fields.bytes,
            sent: fields.sent,
            media_type: fields.media_type.as_ref(),
            sha256: fields.sha256,
            duration_ms: duration.as_micros() as f64 / 1000.0,
            objections: objections.map(|refusal| refusal.code.as_str()).collect(),
            redirects: fields.redirects.iter().map(Origin::to_string).collect(),
            file_size: fields.file_size.filter(|&size| size != fields.bytes),
            protocol: protocol.map(Protocol::as_str),
            effect: fields.effect.as_ref().map(Effect::as_str),
            repository: refs.and(fields.target.as_ref()).and_then(|url| repository(url.path())),
            refs,
            peer: fields.peer,
            a2a_method: fields.a2a_method.as_deref(),
            task: fields.task.as_deref(),
            hint: refusal.map(Refusal::logged_hint),
            unread: fields.is_unread.then_some(true),
            allow: allow.as_deref(),
        };

        let observer = &self.observer;
        let (action, code) = (line.action.unwrap_or("none"), line.code.unwrap_or("none"));
        observer.metrics.record(action, outcome, code, line.bytes, duration);
        observer.lines.push(|buffer| {
            // Writing to a `Vec` cannot fail.
            if observer.is_text.load(Ordering::Relaxed) {
                _ = write!(buffer, "{}", Printable(&line.to_text(refusal)));
            } else {
                _ = serde_json::to_writer(&mut *buffer, &line);
            }
            buffer.push(b'\n');
        });
        if let Some(kept) = observer.kept.get() {
            kept.push(|buffer| {
                _ = serde_json::to_writer(&mut *buffer, &line);
                buffer.push(b'\n');
            });
        }
        let is_news = refusal.is_some_and(|it| !is_routine(it))
            && !fields.rule.as_ref().is_some_and(|rule| rule.settings.quiet);
        if is_news && observer.audience == Audience::Wrapper {
            let origin = fields.target.as_ref().map(|url| &url.origin);
            let kind = (&self.method, origin, line.protocol, line.effect, line.repository, refs);
            let last = ended_by
                .map(|last| (if last.code.is_failure() { "failed" } else { "refused" }, last));
            let mut notices = lock(&observer.refusals);
            for (outcome, refusal) in
                fields.waived.iter().map(|waived| ("would_refuse", waived)).chain(last)
            {
                let allow = line.allow.filter(|_| outcome == "refused");
                notices.record(
                    outcome,
                    &line.request(),
                    (kind, fields.redirects.last()),
                    refusal,
                    allow,
                );
            }
        }
    }
}

impl Line<'_> {
    fn request(&self) -> String {
        let address = self.address.map(|ip| format!(" at {ip}")).unwrap_or_default();
        format!("{} {}{address}", self.method, self.url.as_deref().unwrap_or("-"))
    }

    fn to_text(&self, refusal: Option<&Refusal>) -> String {
        let Self { outcome, bytes, duration_ms, request_id, .. } = self;
        let status = self.status.map_or("-".to_owned(), |status| status.to_string());
        let mut text = format!(
            "{:.0} {outcome} {status} {} {bytes}B {duration_ms:.0}ms id={request_id}",
            self.time,
            self.request()
        );
        let sha256 = self.sha256.map(|sha256| sha256.to_string());
        let media_type = self.media_type.map(MediaType::as_str);
        let (peer, sent) = (self.peer.map(|peer| peer.to_string()), format!("{}B", self.sent));
        let refs = self.refs.map(|refs| refs.join(","));
        let optional = [
            ("sent", Some(&*sent).filter(|_| self.sent > 0)),
            ("client", self.client),
            ("peer", peer.as_deref()),
            ("a2a_method", self.a2a_method),
            ("task", self.task),
            ("refs", refs.as_deref()),
            ("rule", self.rule),
            ("unread", self.unread.map(|_| "true")),
            ("type", media_type),
            ("sha256", sha256.as_deref()),
        ];
        text.extend(
            optional.iter().filter_map(|(name, value)| Some(format!(" {name}={}", (*value)?))),
        );
        text.extend(refusal.map(|refusal| format!(" {refusal}. {}", refusal.logged_hint())));
        text.extend(self.allow.map(|command| format!(" Or run `{command}`.")));
        text
    }
}
