//! One attempt at a backup: the state that its tasks share, and how they end it to start over.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use pg_core::{Failure, Reason};
use pg_repository::BackupWriter;

use super::request::Request;
use super::reuse::ReuseCounts;
use super::throttle::Throttle;
use crate::postgres::errors;
use crate::tracker::Tracker;

pub struct Attempt {
    pub request: Request,
    pub tracker: Arc<Tracker>,
    pub folder: BackupWriter,
    pub throttle: Throttle,
    pub reuse_counts: Mutex<ReuseCounts>,
    /// Set when a range that looked unchanged turns out to differ. Later attempts share it.
    pub reuse_disabled: Arc<AtomicBool>,
}

impl Attempt {
    pub fn is_reuse_disabled(&self) -> bool {
        self.reuse_disabled.load(Ordering::Relaxed)
    }

    pub fn disable_reuse(&self) {
        self.reuse_disabled.store(true, Ordering::Relaxed);
    }
}

/// A failure that ends this attempt, and asks for another.
pub fn start_over(cause: String) -> Failure {
    Failure::new(Reason::ConcurrentChange, cause, errors::BUSY_SCHEMA)
}
