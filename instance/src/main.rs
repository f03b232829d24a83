//! Runs one PostgreSQL of a PostgresCluster, as PID 1 of its container.

mod agent;
mod config;
mod lag;
mod leases;
mod needs;
mod overrides;
mod peers;
mod postgres;
mod probe;
mod process;
mod protocol;
mod roles;
mod secrets;
mod trial;
mod trouble;
mod volume;

use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pg_api::cluster::Setup;
use pg_api::cluster::names::SETUP_VARIABLE;

type Result<T = (), E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

/// No lock here guards anything that a panic could leave half-changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Among the server's own lines.
fn say(message: &str) {
    eprintln!(
        "{} pg-instance: {message}",
        k8s_openapi::jiff::Timestamp::now().strftime("%Y-%m-%d %H:%M:%S%.3f UTC")
    );
}

fn variable(name: &str) -> Result<String> {
    Ok(std::env::var(name).map_err(|_| format!("{name} is not set"))?)
}

fn setup() -> Result<Setup> {
    Ok(serde_json::from_str(&variable(SETUP_VARIABLE)?)?)
}

fn main() -> ExitCode {
    let result = match &Vec::from_iter(std::env::args().skip(1))[..] {
        // It ends every other process that it can see, which is right only in a container of its own.
        [] if std::process::id() == 1 => run(),
        [verb] if verb == "try" && std::process::id() == 1 => {
            setup().and_then(|setup| trial::run(&setup))
        }
        [verb, file] if verb == "copy-to" => std::env::current_exe()
            .and_then(|own| std::fs::copy(own, file))
            .map(drop)
            .map_err(Into::into),
        _ => Err("this runs only as PID 1, in a pod that the controller has made".into()),
    };
    result
        .inspect_err(|error| say(&format!("stopping: {error}")))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// The agent has this thread, so that a slow disk never holds up a promise.
fn run() -> Result {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let result = runtime.block_on(agent::run(setup()?));
    runtime.shutdown_background();
    result
}
