//! The commands.

mod allow;
mod command_line;
mod diagnostics;
mod env;
mod explain;
mod get;
mod run;
mod store_commands;
mod suggest;
mod wrap;
