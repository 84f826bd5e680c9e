//! Memory, disk, sockets and time stay bounded, and no peer starves another.

mod endurance;
mod memory;
mod overload;
mod soak;
