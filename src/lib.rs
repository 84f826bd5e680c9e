//! fetchgate is an egress proxy for AI agents.
//!
//! Its interface is the command line, the config file and HTTP, so this crate exports only its
//! entry point. `docs/architecture.md` is the map of what lies behind it.

// A fuzz build leaves `main` out, so that only the parsers are compiled to code.
#![cfg_attr(fuzzing, allow(unused))]

// Each module uses only those above it, and no protocol uses another. `tests/layers.rs` checks that.

// Ground
mod refusal;

mod sync;

mod panics;

mod policy;

mod config;

mod observe;

mod json;

mod budget;

// The network
mod net;

// One exchange
mod files;

mod forward;

// Protocols
mod a2a;

mod mcp;

mod model;

mod forge;

// Entry points
mod proxy;

mod api;

mod isolate;

mod daemon;

mod cli;

#[cfg(all(test, not(fuzzing)))]
mod fuzzing;
#[cfg(fuzzing)]
pub mod fuzzing;

#[cfg(not(fuzzing))]
pub use cli::main;
