//! Moves data between PostgreSQL and S3, in a Job or on its own. Only `job` knows of Kubernetes.

mod archive;
mod backup;
mod bucket;
mod check;
mod encryption;
pub mod format;
mod inventory;
mod job;
mod marks;
mod postgres;
mod removal;
mod restore;
mod secret;
mod standalone;
mod tracker;
mod verify;
mod workers;

use std::process::ExitCode;

use clap::Parser;
use pg_api::{Failure, Reason, task, text};

type Result<T, E = Failure> = std::result::Result<T, E>;

/// Backs up PostgreSQL to S3, and restores it, with no Kubernetes.
///
/// S3 settings come from the usual AWS_* variables. Progress goes to standard error, and the result to standard
/// output as one JSON object.
#[derive(Parser)]
#[command(name = "pg-executor", version)]
enum Command {
    #[command(flatten)]
    Standalone(Box<standalone::Command>),
    /// Carry out the task that the controller gave this pod.
    #[command(hide = true)]
    Job,
}

pub fn main() -> ExitCode {
    let command = Command::parse();
    let is_job = matches!(command, Command::Job);
    // A node may have a hundred cores, and each thread costs memory.
    let threads = workers::cpus().clamp(2, 16);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build();
    let result = runtime.map_err(Failure::internal).and_then(|runtime| {
        let result = runtime.block_on(async {
            match command {
                Command::Standalone(command) => Box::pin(standalone::run(*command)).await,
                Command::Job => job::run().await,
            }
        });
        // A name lookup that hangs must not keep the process alive.
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("error: {}", text::printable_lines(&failure.to_string()));
            if is_job && failure.reason == Reason::Interrupted {
                ExitCode::from(task::INTERRUPTED)
            } else {
                ExitCode::FAILURE
            }
        }
    }
}
