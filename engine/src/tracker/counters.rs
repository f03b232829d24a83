//! How far a run has come.

use std::sync::Mutex;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use pg_core::progress::Progress;
use pg_core::sync::lock;

/// Rows and bytes change with every batch of rows, so they are counted without a lock.
#[derive(Default)]
pub struct Counters {
    rows: AtomicI64,
    bytes: AtomicI64,
    total_bytes: AtomicI64,
    /// All other fields of the progress.
    activity: Mutex<Progress>,
}

impl Counters {
    pub fn progress(&self) -> Progress {
        let bytes = self.bytes.load(Relaxed);
        // The total is an estimate, and may be too low.
        let total_bytes = self.total_bytes.load(Relaxed).max(bytes);
        Progress {
            rows: self.rows.load(Relaxed),
            bytes,
            total_bytes,
            ..lock(&self.activity).clone()
        }
    }

    pub fn begin_step(&self, step: &str, total_items: usize) {
        let mut activity = lock(&self.activity);
        activity.step = step.into();
        activity.table = None;
        activity.items = 0;
        activity.total_items = total_items as i64;
    }

    pub fn add_item(&self) {
        let mut activity = lock(&self.activity);
        activity.items = activity.total_items.min(activity.items + 1);
    }

    pub fn set_database(&self, name: Option<&str>) {
        lock(&self.activity).database = name.map(Into::into);
    }

    pub fn set_table(&self, name: &str) {
        lock(&self.activity).table = Some(name.into());
    }

    pub fn set_blocking(&self, message: Option<String>) {
        lock(&self.activity).blocking = message;
    }

    pub fn add_done(&self, rows: i64, bytes: i64) {
        self.rows.fetch_add(rows, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub fn add_to_total(&self, bytes: i64) {
        self.total_bytes.fetch_add(bytes, Relaxed);
    }

    pub fn reset(&self) {
        self.rows.store(0, Relaxed);
        self.bytes.store(0, Relaxed);
        self.total_bytes.store(0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_never_exceeds_its_total() {
        let counters = Counters::default();
        counters.add_to_total(10);
        counters.add_done(1, 25);
        counters.begin_step("creating indexes", 1);
        counters.add_item();
        counters.add_item();
        let progress = counters.progress();
        assert_eq!(progress.total_bytes, 25);
        assert_eq!(progress.items, 1);
    }
}
