//! The checks on a download.

mod bodies;
mod downloads;
pub mod encodings;
mod expectations;
mod media_types;
mod origin_failures;
mod redirects;
mod release;
mod signed_links;
