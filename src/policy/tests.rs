//! Tables and properties for the pure decisions.

mod addresses;
mod decisions;
mod earlier;
mod expectations;
mod expiry;
mod hosts;
mod media;
mod openings;
mod paths;
mod targets;

use proptest::test_runner::{Config, RngSeed};

use super::{Policy, Target};
use crate::config::Source;

fn policy(toml: &str) -> Policy {
    Source { state_dir: Some("state".into()), ..Source::default() }.parse(toml).unwrap().policy
}

fn url(text: &str) -> Target {
    Target::parse(text).unwrap_or_else(|refusal| panic!("{text}: {refusal}"))
}

/// The same cases on every run, so that a failure is never a matter of luck.
fn seeded() -> Config {
    Config {
        cases: 1024,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
