//! The API, the store behind it, and signed links.

mod files;
mod guards;
mod handles;
mod links;
mod store;
