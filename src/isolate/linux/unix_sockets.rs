//! Closes the Unix sockets that were made outside. A path leads to one from any network.

use std::io::{self, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr,
};
use rustix::mount::mount_bind;

pub enum UnixSockets {
    /// Landlock tells a socket made outside from the command's own.
    Ruleset(RulesetCreated),
    /// An older kernel cannot, and Landlock forbids mounting. Then those that exist now are covered up.
    Known(Vec<PathBuf>),
}

impl UnixSockets {
    /// Call this while still in the host's network. `open` are canonical paths.
    pub fn all_but(open: &[PathBuf], may_mount: bool) -> io::Result<Self> {
        let accounts = ACCOUNTS.iter().flat_map(std::fs::canonicalize);
        let open: Vec<_> = open.iter().cloned().chain(accounts).collect();
        // Any rule about files forbids moving one between folders, unless that is allowed again.
        let ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::ResolveUnix | AccessFs::Refer);
        let (Ok(ruleset), false) = (ruleset, may_mount) else {
            if !may_mount {
                _ = writeln!(io::stderr(), "fetchgate: warning: {OLD_KERNEL}");
            }
            let is_closed = |path: &PathBuf| !open.iter().any(|open| path.starts_with(open));
            return Ok(Self::Known(existing()?.into_iter().filter(is_closed).collect()));
        };
        let everywhere = (PathBuf::from("/"), AccessFs::Refer);
        let allowed = open.iter().map(|path| (path.clone(), AccessFs::ResolveUnix));
        let rules = allowed.chain([everywhere]).map(|(path, access)| {
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(PathBeneath::new(
                PathFd::new(path)?,
                access,
            ))
        });
        let ruleset = ruleset.create().map_err(io::Error::other)?;
        ruleset.add_rules(rules).map(Self::Ruleset).map_err(io::Error::other)
    }

    pub fn cover(&self) {
        if let Self::Known(paths) = self {
            // One that cannot be covered has gone, or is out of this user's reach.
            paths.iter().for_each(|path| _ = mount_bind("/dev/null", path));
        }
    }

    /// Nothing can be mounted after this.
    pub fn close(self) -> io::Result<()> {
        let Self::Ruleset(ruleset) = self else { return Ok(()) };
        ruleset.restrict_self().map(drop).map_err(io::Error::other)
    }
}

fn existing() -> io::Result<Vec<PathBuf>> {
    let table = std::fs::read("/proc/self/net/unix")?;
    let table = String::from_utf8_lossy(&table);
    let listed = table.lines().filter_map(|line| line.find(" /").map(|at| &line[at + 1..]));
    // A container is often given this one from a network whose table it cannot see.
    let paths = listed.chain(["/var/run/docker.sock"]).flat_map(std::fs::canonicalize);
    let is_socket = |path: &PathBuf| path.metadata().is_ok_and(|it| it.file_type().is_socket());
    let paths: std::collections::BTreeSet<_> = paths.filter(is_socket).collect();
    Ok(paths.into_iter().collect())
}

/// Where systemd and SSSD say who a user is. Without them, an account may have no name.
const ACCOUNTS: [&str; 2] = ["/run/systemd/userdb", "/var/lib/sss/pipes/nss"];
const OLD_KERNEL: &str = "this kernel cannot close every Unix socket, which takes Landlock ABI 9. \
    Most that exist now are closed, but the command can reach any that is made later";
