//! The API, the store behind it, and signed links.

mod bucket;
mod damage;
mod double_encoding;
mod files;
mod guards;
mod handles;
mod links;
mod store;
mod sweep;
