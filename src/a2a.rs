//! A2A file parts, in and out. Dialects end at `dialect` and `part`: the rest sees one kind of part.

mod acquire;
mod assembly;
mod chunks;
mod data;
mod dialect;
mod document;
mod ingest;
mod join;
mod part;
mod publish;

use std::sync::Arc;

use http::HeaderValue;

use crate::fetch::Fetcher;
use crate::observe::Audit;
use crate::policy::TypeSet;
use crate::store::{Store, StoreOptions};
pub use chunks::Chunking;
pub use dialect::Dialect;
#[cfg(any(test, fuzzing))]
pub use document::Document;
pub use document::too_many;
pub use ingest::{Ingested, Options, Rejection};
pub use join::Streams;
pub use part::Content;

/// One call's means and terms.
pub struct Desk<'a> {
    pub fetcher: &'a Fetcher,
    pub store: &'a Arc<Store>,
    pub audit: &'a Audit,
    pub terms: StoreOptions,
    /// An Agent Card's input modes.
    pub accept: Option<TypeSet>,
    /// Whether `fileWithBytes` is written as the Python SDKs read it.
    pub encode_twice: bool,
    /// The caller's `Fetchgate-Authorization`.
    pub authorization: Option<HeaderValue>,
}
