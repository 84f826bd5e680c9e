//! Drives the real binary against DNS servers and origins of its own, on loopback.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a panic is how a test fails")]

mod harness;

mod a2a;
mod a2a_relay;
mod api;
mod bounds;
mod cli;
mod daemon;
mod fetch;
mod forge;
mod forwarding;
mod mcp;
mod model;
mod policy;
mod proxy;
