//! Running a migration at a chosen step of a backup. A step is a statement that the backup sends.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use super::bucket::Bucket;
use super::postgres::Postgres;
use super::process::Finished;
use super::relay::{Asked, Relay, Verdict};
use super::session::Session;
use super::wait::wait_until;

/// Backs up the database `app` as `role`, and starts the migration just before the first statement
/// that `is_due` chooses. That statement is held until the migration has committed, or waits for a
/// lock.
pub fn back_up_during(
    server: &Postgres,
    bucket: &Bucket,
    role: &str,
    migration: &'static str,
    is_due: impl Fn(&str) -> bool + Send + Sync + 'static,
) -> Finished {
    let sessions = Mutex::new(Some([server.session("app"), server.session("app")]));
    let migrating = Arc::new(Mutex::new(None));
    let started = migrating.clone();
    let relay = Relay::watching(server.port, move |asked| {
        if matches!(asked, Asked::Statement { sql, .. } if is_due(sql)) {
            let unused = sessions.lock().unwrap().take();
            if let Some([migrator, observer]) = unused {
                let mut thread = started.lock().unwrap();
                *thread = Some(start(migration, migrator, observer));
            }
        }
        Verdict::Pass
    });
    let source = relay.route(&server.url_as(role, "app"));
    let backup = bucket.back_up(&source, "").ok();
    let Some(thread) = migrating.lock().unwrap().take() else {
        panic!("the backup never came to the chosen statement");
    };
    thread.join().unwrap();
    backup
}

/// Returns once the migration has committed, or waits for a lock.
fn start(
    migration: &'static str,
    mut migrator: Session,
    mut observer: Session,
) -> JoinHandle<String> {
    let pid = migrator.sql("SELECT pg_backend_pid()");
    let is_waiting = format!("SELECT pg_blocking_pids({pid}) <> '{{}}'");
    let thread = std::thread::spawn(move || migrator.sql(migration));
    wait_until("the migration to commit or to wait", || {
        thread.is_finished() || observer.sql(&is_waiting) == "t"
    });
    thread
}

/// Polls do not count, because their number differs from run to run.
fn is_a_step(sql: &str) -> bool {
    !sql.contains("pg_stat_activity") && !sql.contains("pg_blocking_pids")
}

/// How many steps an undisturbed backup of `app` takes.
pub fn count_steps(server: &Postgres, bucket: &Bucket, role: &str) -> usize {
    let steps = Arc::new(AtomicUsize::new(0));
    let counter = steps.clone();
    back_up_during(server, bucket, role, "SELECT", move |sql| {
        is_a_step(sql) && counter.fetch_add(1, Relaxed) == 0
    });
    steps.load(Relaxed)
}

/// For [`back_up_during`]: chooses the step with this number, counting from 0.
pub fn step(number: usize) -> impl Fn(&str) -> bool + Send + Sync + 'static {
    let taken = AtomicUsize::new(0);
    move |sql| is_a_step(sql) && taken.fetch_add(1, Relaxed) == number
}
