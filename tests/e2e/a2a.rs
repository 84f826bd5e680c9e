//! A2A documents through the API.

mod captures;
mod chunks;
mod ingest;
mod inline;
mod publish;
