//! What can be seen of a running daemon from outside: its metrics and descriptors.

use std::time::Duration;

use super::{Answer, Connection, Gate, Request, eventually};

/// A line of TOML that opens the admin listener.
pub const ADMIN: &str = "listen.admin = '127.0.0.1:0'\n";

impl Gate {
    pub async fn admin(&self, path: &str) -> Answer {
        Connection::open(self.listener("admin")).await.send(Request::get(path)).await
    }

    /// `series` is a name without `fetchgate_`, with any labels. One that is not there yet is 0.
    pub async fn metric(&self, series: &str) -> u64 {
        let (page, start) = (self.admin("/metrics").await.text(), format!("fetchgate_{series} "));
        page.lines().find_map(|line| line.strip_prefix(&start)).map_or(0, |n| n.parse().unwrap())
    }

    pub async fn metric_reaches(&self, series: &str, value: u64) {
        until(&format!("{series} to be {value}"), async || self.metric(series).await == value)
            .await;
    }

    pub async fn metric_passes(&self, series: &str, value: u64) {
        until(&format!("{series} to pass {value}"), async || self.metric(series).await > value)
            .await;
    }

    pub fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }
}

/// Polls for a state that no event announces.
pub async fn until(what: &str, has_come: impl AsyncFn() -> bool) {
    let poll = async {
        while !has_come().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    eventually(what, poll).await;
}
