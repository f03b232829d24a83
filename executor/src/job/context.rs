//! What every kind of work in a Job starts from.

use std::sync::Arc;
use std::time::Duration;

use pg_api::task::Task;
use pg_engine::tracker::Tracker;

pub struct Context {
    pub task: Task,
    pub tracker: Arc<Tracker>,
    /// How long to wait for S3 or PostgreSQL when it stops answering.
    pub patience: Duration,
}
