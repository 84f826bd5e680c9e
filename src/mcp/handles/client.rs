//! Swaps files and handles for a command, in its own store or at a daemon.

use bytes::Bytes;
use http::{Method, Uri};
use tokio::time::Instant;
use url::form_urlencoded::Serializer;

use super::{Recipient, Scan, Search, StowOptions, Swapped, expand, stow};
use crate::budget::{Holder, Meter};
use crate::files::{Files, Remote, StoreClient};
use crate::json::Node;
use crate::policy::{Size, Target, TypeSet};
use crate::refusal::Refusal;

pub const STOW_ROUTE: &str = "/v1/handles/stow";
pub const EXPAND_ROUTE: &str = "/v1/handles/expand";

/// The message in pieces, with handles in place of its files.
pub async fn stow_in(
    store: &StoreClient,
    message: Bytes,
    options: StowOptions,
) -> Result<Vec<Bytes>, Refusal> {
    match store {
        StoreClient::Local(local) => {
            let stowed = stow(&local.files, &local.caller(), message, options).await?;
            finish(&local.files, store, STOW_ROUTE, stowed).await
        }
        StoreClient::Daemon(daemon) => Ok(vec![stow_at(daemon, message, options).await?]),
    }
}

/// The arguments in pieces, with files in place of their handles. They are whole before any piece
/// is sent on, since half a line cannot be taken back.
pub async fn expand_in(
    files: &Files,
    store: &StoreClient,
    arguments: &Bytes,
    recipient: &dyn Recipient,
) -> Result<Vec<Bytes>, Refusal> {
    finish(files, store, EXPAND_ROUTE, expand(files, store, arguments, recipient).await?).await
}

/// Loads the document. With no daemon, it writes the audit lines that one would have for `route`.
async fn finish(
    files: &Files,
    store: &StoreClient,
    route: &'static str,
    (output, records): Swapped,
) -> Result<Vec<Bytes>, Refusal> {
    let target = Target::within(files.config().listen.url(), &Uri::from_static(route))?;
    let caller = if let StoreClient::Local(local) = store { Some(local.caller()) } else { None };
    for (caller, record) in caller.iter().cycle().zip(records) {
        let audit = caller.audit.part(Method::POST);
        audit.route(&target);
        audit.client(caller.client());
        audit.file(record.sha256, &record.media_type);
        audit.end_download(Ok(record.size));
    }
    let memory = files.budget().large_memory(Holder::of("expanded documents"));
    output.load(&files.store, &memory, Instant::now() + files.config().timeout()).await
}

async fn stow_at(daemon: &Remote, message: Bytes, options: StowOptions) -> Result<Bytes, Refusal> {
    // A message with nothing to store skips the call. The daemon's settings are not known here,
    // so this looks for anything that any settings would store.
    let search = options.search(&daemon.config);
    let search = Search { min_size: Size(1), max_text: Some(Size(0)), document: None, ..search };
    let (json, mut meter) = (message.clone(), Meter::new(&daemon.config, &daemon.budget));
    let scan = async move { Scan::new(Node::parse(&json)?, search, &mut meter) };
    let scan = daemon.budget.pool.offload_if_large(message.len(), scan).await.ok();
    if scan.as_ref().is_some_and(|scan| scan.files.is_empty() && scan.texts.is_empty()) {
        return Ok(message);
    }
    let shown =
        options.show.iter().flat_map(TypeSet::iter).map(|shown| ("show", shown.to_string()));
    let max_text = options.max_text.map(|size| ("maxText", size.0.to_string()));
    let document = options.document.map(|document| ("document", document.name()));
    let query = Serializer::new(String::new())
        .extend_pairs(shown.chain(max_text).chain(document))
        .append_pair("keepStructured", &options.keep_structured.to_string())
        .append_pair("forApp", &options.is_for_app.to_string())
        .finish();
    match daemon.rewrite(STOW_ROUTE, &query, message.clone()).await {
        // If the daemon is down, a message that has only text, with or without files inside it,
        // passes as it is.
        Err(_) if scan.is_some_and(|scan| scan.files.iter().all(|place| place.is_in_text)) => {
            Ok(message)
        }
        stowed => stowed,
    }
}
