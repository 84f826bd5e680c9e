//! The routes that fetchgate answers itself. `docs/openapi.json` describes them.

mod answer;
mod documents;
mod files;
mod links;
mod query;
mod route;

use futures_util::future::BoxFuture;
use http::header::{HOST, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode};

use crate::a2a;
use crate::config::Config;
use crate::files::{Caller, Files};
use crate::json::to_json;
use crate::net::{Reply, Upload};
use crate::policy::{Expectation, Host, Target};
use crate::proxy::{self, ApiCall, TrustFile};
use crate::refusal::{Code, Refusal};
pub use answer::{plain, typed};
pub use links::answer_link;
use query::Query;
use route::Route;

pub struct Api;

/// A request that has been let in.
struct Context<'a> {
    files: &'a Files,
    caller: Caller,
    headers: &'a HeaderMap,
    query: Query,
}

async fn answer(request: Request<Upload>, call: ApiCall) -> Result<Reply, Refusal> {
    let ApiCall { generation, audit, client } = call;
    let (head, body) = request.into_parts();
    let (files, config) = (&generation.files, generation.files.config());
    audit.route(&Target::within(config.listen.url(), &head.uri)?);
    check_intent(&head, config)?;
    let route = Route::find(&head.method, head.uri.path())?;
    let client = match route {
        Route::Health | Route::Ca | Route::Bundle => None,
        _ => client.map_err(challenge)?,
    };
    let query = Query::parse(head.uri.query().unwrap_or_default(), route.parameters())?;
    let expect = Expectation::from_headers(&head.headers)?;
    if !expect.is_empty() && !route.carries_a_file() {
        return Err(Refusal::new(Code::InvalidRequest, "this route does not read Fetchgate-Sha256, -Size or -Type")
                .hint("Leave them out. In a document, state sha256 and size in a part's metadata, and the type as its media type."));
    }
    let mut authorization = head.headers.get("fetchgate-authorization").cloned();
    authorization.iter_mut().for_each(|value| value.set_sensitive(true));
    let (retention, accept) = (query.retention, query.accept.clone());
    let caller =
        Caller { retention, accept, authorization, ..Caller::new(client.as_deref(), &audit) };
    // A retention that is too long is refused before any body is read.
    files.store_options(&caller)?;
    let context = Context { files, caller, headers: &head.headers, query };
    match route {
        Route::Health => Ok(plain("ok\n")),
        Route::Ca => answer::trust_file(&generation.trust.path(TrustFile::Ca), expect).await,
        Route::Bundle => {
            answer::trust_file(&generation.trust.path(TrustFile::Bundle), expect).await
        }
        Route::Limits => Ok(answer::json(StatusCode::OK, a2a::limits(config).to_string())),
        Route::Fetch => context.fetch(body).await,
        Route::Ingest => context.ingest(body, &generation.a2a).await,
        Route::Publish => context.publish(body).await,
        Route::Stow => context.stow(body).await,
        Route::Expand => context.expand(body).await,
        Route::Uploads => context.offer_upload(body).await,
        Route::Put => context.put(body, expect).await,
        Route::Get(id) => context.get(id, &head.method, expect).await,
        Route::Delete(id) => context.delete(id).await,
        Route::Link(id) => {
            Ok(answer::json(StatusCode::OK, to_json(&files.link(&context.caller, id).await?)))
        }
        Route::Record(id) => Ok(answer::json(
            StatusCode::OK,
            to_json(&files.store.find(id, client.as_deref()).await?),
        )),
        Route::Chunks(id) => context.chunks(id, body).await,
    }
}

impl proxy::Api for Api {
    fn call(
        &self,
        request: Request<Upload>,
        call: ApiCall,
    ) -> BoxFuture<'_, Result<Reply, Refusal>> {
        Box::pin(answer(request, call))
    }
}

/// Refuses a request that the agent did not mean to send to this API. A peer can make an agent GET
/// any URL, or POST to it as a webhook, and a web page can do the same by DNS rebinding. Neither
/// can add a header or choose the `Host`.
fn check_intent(head: &http::request::Parts, config: &Config) -> Result<(), Refusal> {
    let own = config.listen.url().host;
    let is_own = |value: &HeaderValue| {
        let host = value.to_str().ok().and_then(Host::parse_with_port);
        host.is_some_and(|(host, _)| host.is_loopback() || host == own)
    };
    if !head.headers.get_all(HOST).iter().all(is_own) {
        return Err(Refusal::new(Code::HostMismatch, "the Host header is neither loopback nor fetchgate's own name")
            .hint("Use fetchgate as a proxy for other hosts. If this name is its own, set url under [listen]."));
    }
    let is_read = matches!(head.method, Method::GET | Method::HEAD);
    if !is_read && head.headers.get("fetchgate-api").is_none_or(|value| value != "1") {
        return Err(Refusal::new(
            Code::InvalidRequest,
            "this request lacks the header Fetchgate-Api: 1",
        )
        .hint("Add the header Fetchgate-Api: 1."));
    }
    Ok(())
}

fn challenge(refusal: Refusal) -> Refusal {
    match refusal.code {
        Code::Unauthenticated => {
            refusal.header(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer realm=\"fetchgate\""))
        }
        _ => refusal,
    }
}
