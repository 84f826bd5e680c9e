//! The network: HTTP as it is spoken on both sides, the listeners' side, and the way out.

mod http;
mod listen;
mod machine;
mod splice;
mod upstream;
mod wire;

use bytes::Bytes;
use futures_util::stream::BoxStream;

pub use self::http::*;
use crate::refusal::Refusal;
pub use listen::*;
pub use machine::{is_this_machine, own_addresses, own_names};
pub use splice::{IdleTimer, splice};
pub use upstream::*;
pub use wire::Wire;

/// A body, a block at a time.
pub type Blocks = BoxStream<'static, Result<Bytes, Refusal>>;
