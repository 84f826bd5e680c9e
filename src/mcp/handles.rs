//! The files in any JSON, and the short handles that stand for them.

mod block;
mod client;
mod document;
mod expand;
mod find;
mod form;
mod inside;
mod likeness;
mod nested;
mod note;
mod position;
mod reference;
mod shorten;
mod stow;
#[cfg(test)]
mod tests;
mod wanted;
mod written;

use std::sync::Arc;

use crate::files::store::{Output, Record};
pub use client::{EXPAND_ROUTE, STOW_ROUTE, expand_in, stow_in};
pub use document::Document;
pub use expand::{Recipient, about_handle, expand, unknown_handle};
pub use find::{Place, Scan, Search};
pub use note::{EMBEDDED_FILES, caption, text_block, with_note};
pub use reference::{Reference, alone_in, may_hold_handle};
pub use shorten::{SHORTEST_LIMIT, Shortened};
pub use stow::{StowOptions, stow};
pub use written::Written;

/// A document whose files or handles have been swapped, and the records of those files.
pub type Swapped = (Output, Vec<Arc<Record>>);
