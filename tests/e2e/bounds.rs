//! Memory, disk, sockets and time stay bounded, and no peer starves another.
//! `benches/hostile` runs these cases at full size, and measures what they cost the others.

mod decoding;
mod documents;
mod endurance;
mod memory;
mod overload;
mod parked;
mod relay;
mod soak;
mod streams;
