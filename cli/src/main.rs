//! `kubectl pg`: turns commands into resources, and shows their status.

mod backup;
mod cluster;
mod connection;
mod error;
mod flags;
mod install;
mod output;
mod prompt;
mod restore;
mod run;
mod schedule;
mod store;
mod watch;

use std::process::ExitCode;

use clap::Parser;

use crate::cluster::Cluster;
use crate::error::Result;

const EXAMPLES: &str = "\
A first backup:
  kubectl pg install --image REGISTRY/kubectl-pg:TAG
  kubectl pg connection add db --secret db-app
  kubectl pg store add s3 --url s3://my-bucket/postgres --secret s3-keys
  kubectl pg backup create

And back:
  kubectl pg restore create --backup latest --database copy";

/// Back up PostgreSQL to S3, and restore it, from Kubernetes.
#[derive(Parser)]
#[command(name = "kubectl-pg", bin_name = "kubectl pg", version, after_help = EXAMPLES, max_term_width = 110)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: flags::Global,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Install or upgrade the controller and the resource definitions.
    Install(install::Install),
    /// PostgreSQL servers, and how to log in to them.
    #[command(subcommand, alias = "connections")]
    Connection(connection::Command),
    /// Buckets that hold backups.
    #[command(subcommand, alias = "stores")]
    Store(store::Command),
    /// Take backups, and look at them.
    #[command(subcommand, alias = "backups")]
    Backup(backup::Command),
    /// Bring a backup's data back.
    #[command(subcommand, alias = "restores")]
    Restore(restore::Command),
    /// Backups at set times, with retention and verification.
    #[command(subcommand, alias = "schedules")]
    Schedule(schedule::Command),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Arguments { command, global } = Arguments::parse();
    match dispatch(command, &Cluster::new(global).await).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => error.report(),
    }
}

async fn dispatch(command: Command, cluster: &Cluster) -> Result {
    match command {
        Command::Install(install) => install.run(cluster).await,
        Command::Connection(command) => command.run(cluster).await,
        Command::Store(command) => command.run(cluster).await,
        Command::Backup(command) => command.run(cluster).await,
        Command::Restore(command) => command.run(cluster).await,
        Command::Schedule(command) => command.run(cluster).await,
    }
}
