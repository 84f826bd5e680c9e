//! Who may have how much. Nothing is counted here.
//!
//! Within a part, a caller goes over a quarter only for one file, or while half of the part stays
//! free. The last sixteenth is a reserve for callers that have little.

/// While a listener for peers is open, each resource is halved, and the halves lend each other
/// nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Whole,
    Agents,
    Peers,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Resource {
    Memory,
    Spool,
    Connections,
    Lookups,
    Threads,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Work,
    /// It can be the caller's one file.
    Large,
    /// It is counted apart from the caller's share, so that it never makes real work wait. All of it
    /// takes at most a quarter, and one caller's an eighth.
    Spare,
}

/// The size of one part of one resource.
#[derive(Clone, Copy)]
pub(super) struct Limit {
    pub resource: Resource,
    pub part: Part,
    pub amount: u64,
}

/// What is in use when a claim asks for more.
#[derive(Clone, Copy)]
pub(super) struct Use {
    pub all: u64,
    pub spare: u64,
    /// With its one file, and either all spare or none.
    pub of_caller: u64,
    /// The caller's one file, if that is another claim.
    pub other_file: Option<u64>,
    pub of_claim: u64,
    /// Whether the claim waits if it does not fit, and is not refused.
    pub can_wait: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fit {
    No,
    InShare,
    AsTheOneFile,
}

/// Whether a caller who has `of_caller` may have `more`, apart from its one file.
pub fn is_within_share(part: u64, used: u64, of_caller: u64, more: u64) -> bool {
    of_caller + more <= part.div_ceil(4) || used + more <= part / 2
}

impl Part {
    pub fn of(self, whole: u64) -> u64 {
        if self == Self::Whole { whole } else { whole / 2 }
    }
}

impl Limit {
    pub fn fit(self, kind: Kind, now: Use, more: u64) -> Fit {
        let (limit, after) = (self.amount, now.of_caller + more);
        // Documents that took all the memory would each wait for the little that their work needs.
        // And answers that wait for the spool would leave none to downloads, which cannot.
        let is_roomy = kind != Kind::Work && (self.resource == Resource::Memory || now.can_wait);
        let room = if is_roomy { limit / 8 } else { 0 };
        let has_little = kind != Kind::Spare && after <= limit / LITTLE;
        let is_alone = kind == Kind::Large && now.all - now.of_claim <= limit / LITTLE;
        let used = now.all - now.spare;
        let ceiling = match kind {
            _ if has_little || is_alone => limit,
            Kind::Large if used - now.of_claim <= room => limit - limit / RESERVE,
            _ => limit - limit / RESERVE - room,
        };
        // However a peer's share and its one file add up, they leave a quarter.
        let is_greedy = self.part == Part::Peers && after > limit - limit / 4;
        if now.all + more > ceiling || now.of_claim + more > self.largest(kind) || is_greedy {
            return Fit::No;
        }
        let counted = now.of_caller - now.other_file.unwrap_or(0);
        match kind {
            Kind::Spare if now.spare + more <= limit / 4 && after <= limit / 8 => Fit::InShare,
            Kind::Spare => Fit::No,
            _ if is_within_share(limit, used + room, counted + room, more) => Fit::InShare,
            Kind::Large if now.other_file.is_none() => Fit::AsTheOneFile,
            // Such as the copy that rewriting a large document needs.
            _ if now.of_caller == now.of_claim => Fit::InShare,
            _ => Fit::No,
        }
    }

    /// The most that one claim could get, were there no other.
    pub fn largest(self, kind: Kind) -> u64 {
        match (self.part, kind) {
            (Part::Peers, Kind::Large) => self.amount / 2,
            (_, Kind::Large) => self.amount,
            _ => self.amount - self.amount / RESERVE,
        }
    }
}

/// The reserve is the limit divided by this.
const RESERVE: u64 = 16;
/// A caller has little while it has at most the limit divided by this.
const LITTLE: u64 = 64;
