//! A file under inspection, wherever it came from: its checks, and room to hold it meanwhile.

mod inspect;
mod intake;
mod spool;

pub use inspect::{Checks, Facts, Inspector};
pub use intake::{Intake, Verified};
pub use spool::{Claim, Held, Spool, private_folder, read_blocks};
