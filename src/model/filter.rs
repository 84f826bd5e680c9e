//! The filter between the agent and its model's provider.

use std::collections::HashSet;
use std::net::IpAddr;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::CONTENT_ENCODING;
use http::{Method, Request, StatusCode, request};
use hyper::body::Body;

use super::attachments::{Attachments, parse_url};
use super::keys::ambiguous;
use super::reader::Reading;
use super::route::Route;
use super::secrets::{is_signed, remove_other_keys, states_its_hash, without_key};
use super::{errors, inline};
use crate::config::Deliver;
use crate::files::download::codings;
use crate::files::store::{FileId, Output};
use crate::files::{Allowance, Caller, Files};
use crate::forward::{Exchange, Filter, Rewritten};
use crate::net::{IdleTimer, Reply, Upload, headers};
use crate::policy::{Ask, Effect, Mode, Permit, Purpose, Target};
use crate::refusal::{Code, Refusal};

#[derive(Clone)]
struct ModelFilter {
    files: Files,
    caller: Caller,
    permit: Permit,
    route: Route,
    /// Whether its body is read.
    reads: bool,
    is_signed: bool,
    /// Whether the request has got past us, so that a failure is the provider's.
    has_passed: bool,
}

pub async fn forward<E, S>(
    exchange: Exchange<'_, E>,
    mut request: Request<Upload>,
) -> Result<Reply, Refusal>
where
    E: Fn(&IdleTimer, Option<IpAddr>) -> S + Sync,
    S: Future<Output = Refusal> + Send + 'static,
{
    let Exchange { files, caller, permit, target, .. } = exchange;
    let head = request.headers();
    let is_form = headers::media_type(head).is_some_and(|label| label.starts_with("multipart/"));
    let route = Route::of(target.path(), is_form);
    let reads = route.places().is_some() && codings(head).is_ok();
    let is_signed = is_signed(head);
    let (files, caller, permit) = (files.clone(), caller.clone(), permit.clone());
    let filter = ModelFilter { files, caller, permit, route, reads, is_signed, has_passed: !reads };
    if !reads && !request.body().is_end_stream() && !request.body_mut().is_empty().await {
        filter.caller.audit.unread();
        if let Err(refusal) = filter.check_unread(request.method(), target) {
            return filter.refuse(refusal).await;
        }
    }
    let target = &without_key(target, &filter.permit);
    Exchange { target, ..exchange }.forward(request, filter).await
}

impl ModelFilter {
    /// Under a policy that denies by default, a body that we cannot read could name any host.
    fn check_unread(&self, method: &Method, target: &Target) -> Result<(), Refusal> {
        if self.route == Route::Ambiguous {
            let message = "the path holds a dot segment, a backslash or a semicolon";
            let refusal =
                Refusal::new(Code::InvalidUrl, message).hint("Write it in its plain form.");
            return self.unless_reported(refusal);
        }
        if self.route == Route::Plain
            || self.files.config().policy.web(self.caller.client()).is_open()
        {
            return Ok(());
        }
        let message = "this request to the model is in a format that cannot be checked";
        let refusal = Refusal::new(Code::InvalidRequest, message);
        let ask = Ask::new(target, method, self.caller.client(), Purpose::Service);
        let ask = Ask { effect: Some(&Effect::Write), ..ask };
        self.unless_reported(self.files.config().policy.advise(refusal, self.permit.rule(), &ask))
    }

    fn is_reporting(&self) -> bool {
        let rules = [self.permit.rule(), self.files.config().policy.fallback()];
        rules.iter().any(|rule| rule.settings.mode == Mode::Report)
    }

    fn unless_reported(&self, refusal: Refusal) -> Result<(), Refusal> {
        if !self.is_reporting() {
            return Err(refusal);
        }
        self.caller.audit.waived(refusal);
        Ok(())
    }

    /// `None` if nothing has to change.
    async fn rewrite(self, body: Bytes) -> Result<Option<Output>, Refusal> {
        let Self { files, caller, permit, route, .. } = &self;
        let (config, mut meter) = (files.config(), files.meter());
        let web = config.policy.web(caller.client());
        if self.is_reporting() {
            let notices = Reading::of(&body, *route, &web, &mut meter).map(|it| it.notices);
            notices.into_iter().flatten().for_each(|notice| caller.audit.waived(notice));
        }
        let Reading { root, files: found, servers, edits, notices } =
            match Reading::of(&body, *route, &web.enforced(), &mut meter) {
                Ok(reading) => reading,
                Err(refusal) => return self.unless_reported(refusal).map(|()| None),
            };
        let allowance = Allowance::new(&config.limits);
        let attachments = &Attachments { files, caller, provider: permit.origin(), allowance };
        if config.a2a.deliver == Deliver::Deferred {
            let ids: HashSet<_> = FileId::in_decoded_handles(&body).take(MAX_DECODED).collect();
            for id in ids {
                attachments.check_decoded(id).await?;
            }
        }
        for server in servers {
            match parse_url(server) {
                Ok(url) => attachments.judge_server(url).await?,
                Err(refusal) => self.unless_reported(refusal)?,
            }
        }
        let mut jobs = Vec::new();
        for file in &found {
            meter.consume(file.value.text().len())?;
            match attachments.reference(file) {
                Ok(reference) => jobs.push(async move {
                    Ok::<_, Refusal>(attachments.judge(file, reference).await?.map(|it| (file, it)))
                }),
                Err(refusal) => self.unless_reported(refusal)?,
            }
        }
        let judged: Vec<_> =
            meter.pause(stream::iter(jobs).buffered(AT_ONCE).try_collect()).await?;

        for notice in notices {
            caller.audit.tell_once(&format!("{}. {}", notice.message, notice.hint));
        }
        let mut edits: Vec<_> =
            edits.into_iter().map(|(range, text)| (range, text.into())).collect();
        for (file, attachment) in judged.into_iter().flatten() {
            edits.push(inline::write(files, root, file, attachment, &mut meter).await?);
        }
        if edits.is_empty() {
            return Ok(None);
        }
        edits.sort_by_key(|(range, _)| range.start);
        if edits.windows(2).any(|pair| pair[1].0.start < pair[0].0.end) {
            return Err(ambiguous("one object is two files or tools at once".into()));
        }
        if self.is_signed || states_its_hash(root) {
            return Err(Refusal::new(
                Code::InvalidRequest,
                "the body is signed, and would have to be changed",
            )
            .hint("Put its files inline, and leave out the hosted tools that the policy limits."));
        }
        Ok(Some(Output::spliced(&body.slice_ref(root.text().as_bytes()), edits, meter)))
    }
}

impl Filter for ModelFilter {
    fn request(&mut self, head: &mut request::Parts) -> bool {
        remove_other_keys(&mut head.headers, &self.permit);
        self.reads
    }

    async fn request_body(
        &mut self,
        head: &mut request::Parts,
        mut body: Bytes,
    ) -> Result<Rewritten, Refusal> {
        let codings = codings(&head.headers)?;
        if !codings.is_empty() && !body.is_empty() {
            body = self.files.decode_document(&self.caller, body, codings).await?;
        }
        let (pool, size) = (&self.files.budget().pool, body.len());
        let new = if size == 0 {
            None
        } else {
            pool.offload_if_large(size, self.clone().rewrite(body)).await?
        };
        self.has_passed = true;
        let Some(new) = new else { return Ok(Rewritten::Same) };
        head.headers.remove(CONTENT_ENCODING);
        Ok(Rewritten::New(new))
    }

    async fn refuse(self, refusal: Refusal) -> Result<Reply, Refusal> {
        self.caller.audit.end(Err(&refusal));
        let refusal = self.caller.audit.with_offer(refusal);
        // SDKs and agents send a request again on most other statuses.
        let is_final = !refusal.retryable && (!self.has_passed || !refusal.code.is_failure());
        Ok(errors::reply(
            self.route,
            &refusal,
            if is_final { StatusCode::BAD_REQUEST } else { refusal.status },
        ))
    }
}

const AT_ONCE: usize = 8;
const MAX_DECODED: usize = 1000;
