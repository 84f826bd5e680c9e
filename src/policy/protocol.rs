//! The POSTs that are known by their path, and what a request of theirs does.

use http::Method;
use percent_encoding::percent_decode_str;

use super::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    GitFetch,
    GitPush,
    LfsBatch,
    /// Lists the locks before a push.
    LfsLocks,
    GraphQl,
    NpmAudit,
}

/// What a request does, where its method does not say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Read,
    /// Creates or moves these refs, or offers LFS objects for them. The list is empty for git's
    /// probe, and for an offer that names no ref.
    Push(Vec<String>),
    /// A push that `push` never admits, and what it does, such as "deletes a ref".
    UnfitPush(Vec<String>, &'static str),
    /// Sends an LFS object where the answer to an admitted offer said to.
    Upload,
    Write,
    /// It may read or write. This says why we cannot tell.
    Unknown(String),
}

impl Protocol {
    pub fn of(method: &Method, target: &Target) -> Option<Self> {
        (*method == Method::POST).then(|| Self::at(target))?
    }

    /// The one that a POST to `target` would belong to.
    pub fn at(target: &Target) -> Option<Self> {
        let path = percent_decode_str(target.path()).decode_utf8_lossy();
        let path = path.strip_suffix('/').unwrap_or(&path);
        let known = ENDINGS.into_iter().find(|(ending, _)| path.ends_with(ending));
        let is_audit = path.starts_with("/-/npm/v1/security/");
        known.map(|(_, protocol)| protocol).or(is_audit.then_some(Self::NpmAudit))
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::GitFetch => "git fetch",
            Self::GitPush => "git push",
            Self::LfsBatch => "LFS batch",
            Self::LfsLocks => "LFS locks",
            Self::GraphQl => "GraphQL",
            Self::NpmAudit => "npm audit",
        }
    }
}

impl Effect {
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Push(_) => "push",
            Self::Upload => "upload",
            Self::UnfitPush(..) | Self::Write => "write",
            Self::Unknown(_) => "unknown",
        }
    }

    pub fn refs(&self) -> Option<&[String]> {
        match self {
            Self::Push(refs) | Self::UnfitPush(refs, _) => Some(refs),
            _ => None,
        }
    }
}

/// The repository that a push or an LFS offer at `path` is for.
pub fn repository(path: &str) -> Option<&str> {
    path.strip_suffix(RECEIVE_PACK).or_else(|| path.strip_suffix(LFS_BATCH))
}

/// The paths that a push to `repository` posts to. git-lfs adds `.git` to a remote that lacks it.
pub(super) fn push_paths(repository: &str) -> [String; 2] {
    let name = repository.strip_suffix(".git").unwrap_or(repository);
    [format!("{repository}{RECEIVE_PACK}"), format!("{name}.git{LFS_BATCH}")]
}

const RECEIVE_PACK: &str = "/git-receive-pack";
const LFS_BATCH: &str = "/info/lfs/objects/batch";

const ENDINGS: [(&str, Protocol); 6] = [
    ("/git-upload-pack", Protocol::GitFetch),
    (RECEIVE_PACK, Protocol::GitPush),
    ("/objects/batch", Protocol::LfsBatch),
    ("/info/lfs/locks/verify", Protocol::LfsLocks),
    ("/graphql", Protocol::GraphQl),
    // For a registry that is not at the root of its host.
    ("/-/npm/v1/security/advisories/bulk", Protocol::NpmAudit),
];
