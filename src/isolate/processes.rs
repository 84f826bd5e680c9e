//! The processes of a run, as Linux shows them. Elsewhere none are found.

use std::fs;

/// A process belongs to it if it descends from this one, or has the run's variable, as a daemon
/// does that has left its parent.
#[derive(Clone)]
pub struct Family {
    /// As `NAME=value`.
    variable: String,
}

impl Family {
    pub fn with_variable(name: &str, value: &str) -> Self {
        Self { variable: format!("{name}={value}") }
    }

    pub fn members(&self) -> impl Iterator<Item = u32> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .filter(|&id| self.has(id))
    }

    pub fn has(&self, process: u32) -> bool {
        let mut ancestors = std::iter::successors(parent(process), |&id| parent(id)).take(DEEPEST);
        let has_variable = || {
            let environment = fs::read(format!("/proc/{process}/environ")).unwrap_or_default();
            environment
                .split(|&byte| byte == 0)
                .any(|variable| variable == self.variable.as_bytes())
        };
        ancestors.any(|id| id == std::process::id()) || has_variable()
    }

    pub fn holds_socket(&self, inode: u32) -> bool {
        let socket = std::path::PathBuf::from(format!("socket:[{inode}]"));
        let descriptors =
            |id| fs::read_dir(format!("/proc/{id}/fd")).into_iter().flatten().flatten();
        self.members()
            .flat_map(descriptors)
            .any(|it| fs::read_link(it.path()).is_ok_and(|it| it == socket))
    }

    /// Each as its name and id.
    pub fn describe(&self) -> Vec<String> {
        let name = |id| fs::read_to_string(format!("/proc/{id}/comm")).ok();
        self.members().filter_map(|id| Some(format!("{} ({id})", name(id)?.trim_end()))).collect()
    }
}

fn parent(process: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{process}/stat")).ok()?;
    // The name comes first, in brackets, and may hold anything.
    let fields = str::from_utf8(status.rsplit(|&byte| byte == b')').next()?).ok()?;
    fields.split_whitespace().nth(1)?.parse().ok()
}

/// Ids can be used again while they are read, which could make a cycle.
const DEEPEST: usize = 1000;
