//! The file parts of A2A documents: finding, decoding, joining and rewriting them.
//!
//! Only `dialect` and `part` know the protocol's versions. The rest sees one kind of part.

mod assembly;
mod card;
mod chunks;
mod data;
mod delivery;
mod dialect;
mod document;
mod join;
mod joining;
mod part;
mod partial;
mod rejection;
mod strict;
mod webhook;

pub use assembly::Assembly;
pub use card::{find_card, relayed_url, rewrite_card};
pub use chunks::Chunking;
pub use data::decode_data_url;
pub use dialect::Dialect;
pub use document::{Document, too_many};
pub use join::{Joined, Joiner};
pub use part::{About, Content, Declared, Part, invalid, stamped};
pub use partial::PartialArtifacts;
pub use rejection::Rejection;
pub use strict::parse_strictly;
pub use webhook::{is_about_webhooks, is_notification, webhook_urls};

/// How much of a peer's id is repeated in an answer.
pub const MAX_ID: usize = 1024;
