//! The files in any JSON, and the short handles that stand for them.

mod block;
mod find;
mod inside;
mod likeness;
mod nested;
mod position;
mod reference;
mod restore;
mod shorten;
#[cfg(test)]
mod tests;
mod written;

pub use find::{Place, Scan, Search};
pub use reference::{Reference, WholeReference, may_hold_handle};
pub use restore::{Form, TextForm};
pub use shorten::{SHORTEST_LIMIT, Shortened};
pub use written::Written;
