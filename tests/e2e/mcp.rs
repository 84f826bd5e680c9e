//! The MCP relay.

mod files;
mod http;
mod stdio;
