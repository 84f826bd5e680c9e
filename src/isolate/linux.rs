//! The namespaces themselves, and the command's way into them.

mod cellar;
mod confine;
mod enter;
mod forbidden;
mod init;
mod keeper;
mod mounts;
mod network;
mod protect;
mod resets;
mod socket_table;
mod unix_sockets;

pub use enter::{enter, protect_again};
pub use init::init;
pub use keeper::{Keeper, keep};
pub use resets::Resets;
pub use socket_table::SocketTable;
