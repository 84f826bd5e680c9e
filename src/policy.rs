//! Pure decisions: which rule applies, which addresses may be dialled, what a file really is.
//! Nothing here does I/O.

mod address;
mod decision;
mod earlier;
mod expect;
mod expiry;
mod host;
mod media;
mod objection;
mod once;
mod opening;
mod path;
mod permit;
mod protocol;
mod reach;
mod refs;
mod remedy;
mod rule;
mod secret;
mod size;
mod target;
#[cfg(test)]
mod tests;
mod unreachable;
mod web;

pub use address::{Topology, Vetted};
pub use decision::{Ask, Decision, Extra, Policy, Purpose};
pub use expect::{Digest, Expectation};
pub use expiry::{explain_failure, is_signed};
pub use host::{Host, HostPattern};
pub use media::{
    CONTENT_TYPES, Container, Directory, Evidence, Label, MediaType, SNIFF_LEN, TypeSet,
    has_signature, is_text, is_utf8,
};
pub use once::Once;
pub use opening::{Opening, can_be_named};
pub use path::PathPattern;
pub use permit::{DecisionLog, Permit};
pub use protocol::{Effect, Protocol, repository};
pub use refs::{RefPattern, is_ref};
pub use rule::{Action, Credential, Mode, Rule, Settings};
pub use secret::Secret;
pub use size::Size;
pub use target::{Origin, Scheme, Target};
pub use web::Web;
