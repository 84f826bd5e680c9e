//! Prometheus metrics. Every label value comes from a closed list, never from a request.

use std::time::Duration;

use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

pub struct Metrics {
    pub open_connections: Gauge,
    pub memory_bytes: Gauge,
    pub spool_bytes: Gauge,
    pub(super) dropped_lines: Counter,
    requests: Family<Ending, Counter>,
    bytes: Family<ByAction, Counter>,
    durations: Family<ByAction, Histogram>,
    reloads: Family<ByResult, Counter>,
    registry: Registry,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
pub(super) struct Ending {
    pub action: &'static str,
    pub outcome: &'static str,
    pub code: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ByAction {
    action: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ByResult {
    result: &'static str,
}

impl Metrics {
    pub(super) fn new() -> Self {
        let mut metrics = Self {
            open_connections: Gauge::default(),
            memory_bytes: Gauge::default(),
            spool_bytes: Gauge::default(),
            dropped_lines: Counter::default(),
            requests: Family::default(),
            bytes: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(SECONDS)),
            reloads: Family::default(),
            registry: Registry::with_prefix("fetchgate"),
        };
        let registry = &mut metrics.registry;
        registry.register("requests", "Requests and tunnels that ended", metrics.requests.clone());
        registry.register("bytes", "Body and tunnel bytes delivered", metrics.bytes.clone());
        registry.register("request_duration_seconds", "Time to the end", metrics.durations.clone());
        registry.register(
            "open_connections",
            "Connections from agents",
            metrics.open_connections.clone(),
        );
        registry.register(
            "memory_bytes",
            "Bytes charged to limits.memory",
            metrics.memory_bytes.clone(),
        );
        registry.register(
            "spool_bytes",
            "Bytes held against limits.spool",
            metrics.spool_bytes.clone(),
        );
        registry.register(
            "log_dropped_lines",
            "Audit lines that were lost",
            metrics.dropped_lines.clone(),
        );
        registry.register("reloads", "Config reloads", metrics.reloads.clone());
        metrics
    }

    pub(super) fn record(&self, ending: &Ending, bytes: u64, duration: Duration) {
        let action = ByAction { action: ending.action };
        self.requests.get_or_create(ending).inc();
        self.bytes.get_or_create(&action).inc_by(bytes);
        self.durations.get_or_create(&action).observe(duration.as_secs_f64());
    }

    pub fn record_reload(&self, is_ok: bool) {
        self.reloads.get_or_create(&ByResult { result: if is_ok { "ok" } else { "failed" } }).inc();
    }

    /// In the OpenMetrics text format.
    pub fn render(&self) -> String {
        let mut page = String::new();
        // Writing to a `String` cannot fail.
        _ = text::encode(&mut page, &self.registry);
        page
    }
}

const SECONDS: [f64; 10] = [0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 300.0, 1800.0];
