//! The checks on a download.

mod bodies;
mod cookies;
mod downloads;
pub mod encodings;
mod event_streams;
mod expectations;
mod media_types;
mod origin_failures;
pub mod ranges;
mod redirects;
mod release;
mod signed_links;
mod tolerance;
