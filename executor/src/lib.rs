//! Turns a Job's task or a command line into a request to the engine, and reports the result.

mod job;
mod standalone;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use pg_api::task;
use pg_core::retry::DEFAULT_PATIENCE;
use pg_core::{Failure, Reason, Result, text};
use pg_engine::workers;
/// A release exported the bucket format under this path.
pub use pg_repository::format;

/// Backs up PostgreSQL to S3, and restores it, without Kubernetes.
///
/// S3 settings come from the usual AWS_* variables. Wherever s3://BUCKET is taken, so is
/// az://CONTAINER, with AZURE_STORAGE_ACCOUNT, and AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN.
/// Progress goes to standard error. The result goes to standard output, as one JSON object.
#[derive(Parser)]
#[command(name = "pg-executor", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// How long to wait for S3 or PostgreSQL when it stops answering during a run.
    #[arg(long, hide = true, env = "PG_EXECUTOR_PATIENCE_SECONDS")]
    #[arg(default_value_t = DEFAULT_PATIENCE.as_secs())]
    patience_seconds: u64,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Standalone(Box<standalone::Command>),
    /// Carry out the task that the controller gave this pod.
    #[command(hide = true)]
    Job,
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let is_job = matches!(arguments.command, Command::Job);
    let Err(failure) = run(arguments) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {}", text::printable_lines(&failure.to_string()));
    if is_job && failure.reason == Reason::Interrupted {
        ExitCode::from(task::INTERRUPTED)
    } else {
        ExitCode::FAILURE
    }
}

fn run(arguments: Arguments) -> Result<()> {
    let patience = Duration::from_secs(arguments.patience_seconds);
    // A node may have a hundred cores, and each thread costs memory.
    let threads = workers::cpus().clamp(2, 16);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build()
        .map_err(Failure::internal)?;
    let result = match arguments.command {
        Command::Standalone(command) => {
            runtime.block_on(Box::pin(standalone::run(*command, patience)))
        }
        Command::Job => runtime.block_on(Box::pin(job::run(patience))),
    };
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    result
}
