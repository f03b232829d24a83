//! The controller's Prometheus metrics.

mod archive;
mod gauges;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pg_core::sync::lock;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use self::gauges::{Gauges, Labels};
use crate::caches::Caches;

pub struct Metrics {
    is_leader: AtomicBool,
    scopes: Mutex<Vec<Arc<Caches>>>,
    reconciles: Family<Labels, Counter>,
    durations: Family<Labels, Histogram, fn() -> Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        let histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 8));
        Self {
            is_leader: AtomicBool::new(false),
            scopes: Mutex::default(),
            reconciles: Family::default(),
            durations: Family::new_with_constructor(histogram),
        }
    }
}

impl Metrics {
    pub fn mark_as_leader(&self) {
        self.is_leader.store(true, Relaxed);
    }

    /// The caches must be filled. Half-filled ones would show connections without their backups.
    pub fn add_scope(&self, caches: Arc<Caches>) {
        lock(&self.scopes).push(caches);
    }

    /// True if this replica is the leader, and has no filled caches yet.
    pub fn is_loading(&self) -> bool {
        self.is_leader.load(Relaxed) && lock(&self.scopes).is_empty()
    }

    pub fn record_reconcile(&self, kind: &str, has_succeeded: bool, duration: Duration) {
        let result = if has_succeeded { "success" } else { "error" };
        self.reconciles
            .get_or_create(&vec![("kind", kind.into()), ("result", result.into())])
            .inc();
        self.durations
            .get_or_create(&vec![("kind", kind.into())])
            .observe(duration.as_secs_f64());
    }

    pub fn render(&self) -> String {
        let mut registry = Registry::with_prefix("kubectl_pg");
        registry.register(
            "reconciles",
            "Reconciles, by kind and result",
            self.reconciles.clone(),
        );
        registry.register(
            "reconcile_duration_seconds",
            "How long reconciles take",
            self.durations.clone(),
        );

        let mut gauges = Gauges::default();
        gauges.set(
            "leader",
            "1 on the replica that is the leader",
            &Labels::new(),
            self.is_leader.load(Relaxed).into(),
        );
        for caches in lock(&self.scopes).iter() {
            gauges.add_scope(caches);
        }
        gauges.register(&mut registry);

        let mut text = String::new();
        // Writing to a String cannot fail.
        prometheus_client::encoding::text::encode(&mut text, &registry).ok();
        text
    }
}
