//! Which requests a policy lets through.

mod addresses;
mod credentials;
mod example_policies;
mod false_names;
mod hints;
mod selectors;
mod tokens;
