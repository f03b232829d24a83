//! When each cluster's unwatched objects, such as its Role and its Secrets, were last checked.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use kube::ResourceExt;
use pg_api::PostgresCluster;
use pg_core::sync::lock;

pub const RESYNC_PERIOD: Duration = Duration::from_secs(20);

/// The last resync of each cluster, by its UID.
#[derive(Default)]
pub struct Resyncs(Mutex<HashMap<String, Resync>>);

struct Resync {
    generation: Option<i64>,
    at: Instant,
}

impl Resync {
    fn is_recent(&self) -> bool {
        self.at.elapsed() < RESYNC_PERIOD
    }
}

impl Resyncs {
    /// A resync is due once in each period, and after each change of the spec.
    pub fn is_due(&self, cluster: &PostgresCluster) -> bool {
        match lock(&self.0).get(&cluster.uid().unwrap_or_default()) {
            Some(last) => last.generation != cluster.metadata.generation || !last.is_recent(),
            None => true,
        }
    }

    pub fn record(&self, cluster: &PostgresCluster) {
        let resync = Resync {
            generation: cluster.metadata.generation,
            at: Instant::now(),
        };
        let mut resyncs = lock(&self.0);
        resyncs.retain(|_, last| last.is_recent());
        resyncs.insert(cluster.uid().unwrap_or_default(), resync);
    }
}
