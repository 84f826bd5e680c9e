//! What a budget is spent on and by whom, and how much of it each may take.

use std::hash::{DefaultHasher, Hash, Hasher};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Category {
    /// Memory: a client's connection, or a request on it.
    Client,
    /// Memory: the least that an exchange with another party needs.
    Transfer,
    /// Memory: counted once more for a download that a peer orders, to keep those to a share.
    OrderedTransfer,
    /// Memory: a larger buffer, which only makes something faster. Nobody waits for one.
    Buffer,
    /// Memory: a download that would otherwise wait for its verdict on disk. Nobody waits for it.
    HeldFile,
    /// Memory: the window of a decompressor.
    Decoder,
    /// Memory: a whole JSON document.
    Document,
    /// Memory: what rewriting a document needs besides the document.
    Edits,
    /// Memory: an artifact that waits for its next chunk.
    PartialArtifact,
    /// Spool: bytes that are arriving, or waiting for a verdict.
    Held,
    /// Spool: bytes that a peer can leave there: partial artifacts and uploads.
    Parked,
    /// A thread of the compute pool.
    Compute,
}

/// Whom a claim counts against within its category, such as an origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Holder(Option<u64>);

pub(super) struct Caps {
    /// The category takes at most the limit divided by this.
    pub all: u64,
    /// One holder takes at most the limit divided by this.
    pub each: u64,
    /// Whether a single claim may be larger than a cap, while no other counts against that cap.
    pub allows_one_larger: bool,
    /// Whether a holder that has little may use the reserve.
    pub may_use_reserve: bool,
}

impl Category {
    pub(super) const COUNT: usize = Self::Compute as usize + 1;

    pub(super) fn caps(self) -> Caps {
        let (all, each, allows_one_larger, may_use_reserve) = match self {
            Self::Client | Self::Edits => (1, 1, false, true),
            Self::Transfer => (1, 2, false, true),
            Self::OrderedTransfer => (8, 8, true, false),
            Self::Buffer => (4, 8, false, false),
            Self::HeldFile => (8, 8, false, false),
            Self::Decoder => (2, 4, true, true),
            Self::Document => (1, 4, true, true),
            // These stay for minutes with no request open, so they get little.
            Self::PartialArtifact => (32, 32, false, false),
            Self::Held => (1, 1, true, true),
            Self::Parked => (2, 2, true, false),
            Self::Compute => (1, 4, false, false),
        };
        Caps { all, each, allows_one_larger, may_use_reserve }
    }
}

impl Holder {
    /// Each claim stands for itself.
    pub const NONE: Self = Self(None);

    pub fn of(who: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        who.hash(&mut hasher);
        Self(Some(hasher.finish()))
    }

    /// Documents queue by size, so that a small one never waits behind a large one.
    pub fn for_document(size: u64) -> Self {
        match size {
            _ if size <= 64 << 10 => Self::NONE,
            _ if size <= 8 << 20 => Self::of("medium documents"),
            _ => Self::of("large documents"),
        }
    }
}
