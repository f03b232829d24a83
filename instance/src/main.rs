//! Runs one PostgreSQL of a PostgresCluster, as PID 1 of its container.
//!
//! `agent` is the main loop. `protocol` decides, `postgres` acts on the server, `leases` talks to
//! the API server, and `peers` to the other instances.

mod agent;
mod config;
mod control;
mod error;
mod lag;
mod leases;
mod log;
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
mod trial;
mod variables;
mod volume;

use std::process::ExitCode;

use crate::error::Result;
use crate::log::log;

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
        [] if is_pid_1 => run_agent(),
        [command] if command == "try" && is_pid_1 => trial::run(&variables::setup()?),
        [command, file] if command == "copy-to" => {
            std::fs::copy(std::env::current_exe()?, file)?;
            Ok(())
        }
        _ => Err("this runs only as PID 1, in a pod that the controller has made".into()),
    }
}

/// The agent runs on this thread, and everything else on the worker. So a slow disk, which blocks
/// the agent, never delays a promise.
fn run_agent() -> Result {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let result = runtime.block_on(agent::run(variables::setup()?));
    runtime.shutdown_background();
    result
}
