//! A file under inspection, wherever it came from: its checks, and room to hold it meanwhile.

mod checks;
pub mod directory;
mod disk;
mod held;
mod inspect;
mod intake;
mod spool;
mod withhold;

pub use checks::Checks;
pub use disk::{DiskFile, private_folder};
pub use held::Held;
pub use inspect::{Facts, Inspector};
pub use intake::{Intake, Verified};
pub use spool::Spool;
pub use withhold::withhold_last;
