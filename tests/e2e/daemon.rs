//! Starting, watching, reloading and stopping the daemon.

mod admin;
mod audit;
mod drain;
mod own_ca;
mod reload;
mod reload_command;
mod start_up;
