//! Memory, disk, sockets and time stay bounded, and no client, origin or peer starves another.

mod decoding;
mod documents;
mod endurance;
mod memory;
mod overload;
mod parked;
mod relay;
mod soak;
mod streams;
