//! Runs one PostgreSQL of a PostgresCluster, as PID 1 of its container.
//!
//! `agent` is the main loop. `protocol` decides, `postgres` acts on the server, `leases` talks to
//! the API server, and `peers` to the other instances.

mod agent;
mod config;
mod control;
mod declared;
mod error;
mod lag;
mod leases;
mod log;
mod metrics;
mod overrides;
mod peers;
mod postgres;
mod probe;
mod problem;
mod process;
mod protocol;
mod replication;
mod requirements;
mod roles;
mod run_files;
mod secrets;
mod server_log;
mod statistics;
mod trial;
mod upgrade;
mod variables;
mod volume;

use std::process::ExitCode;

use crate::error::Result;
use crate::log::log;

/// Kubernetes copies this file into the pod's status.
const TERMINATION_LOG: &str = "/dev/termination-log";

fn main() -> ExitCode {
    match run_command() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log(&format!("stopping: {error}"));
            ExitCode::FAILURE
        }
    }
}

fn run_command() -> Result {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    // The agent kills every other process that it can see. That is safe only in its own container.
    let is_pid_1 = std::process::id() == 1;
    match &arguments[..] {
        [] if is_pid_1 => block_on(agent::run(variables::setup()?)),
        [command] if is_pid_1 => run_job(command).inspect_err(|error| {
            std::fs::write(TERMINATION_LOG, error.to_string()).ok();
        }),
        [command, file] if command == "copy-to" => {
            std::fs::copy(std::env::current_exe()?, file)?;
            Ok(())
        }
        _ => Err("this runs only as PID 1, in a pod that the controller has made".into()),
    }
}

fn run_job(command: &str) -> Result {
    let setup = variables::setup()?;
    match command {
        "try" => trial::run(&setup),
        "check-upgrade" => block_on(upgrade::check(setup)),
        "upgrade" => block_on(upgrade::run(setup)),
        _ => Err(format!("there is no command {command:?}").into()),
    }
}

/// The agent runs on this thread, and everything else on the worker. So a slow disk, which blocks
/// the agent, never delays a promise.
fn block_on(work: impl Future<Output = Result>) -> Result {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}
