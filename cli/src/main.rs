//! `kubectl pg`: turns commands into resources, and shows their status.

mod backup;
mod check;
mod cluster;
mod completion;
mod connection;
mod doctor;
mod error;
mod findings;
mod flags;
mod install;
mod kubernetes;
mod output;
mod prompt;
mod reference;
mod removal;
mod restore;
mod run;
#[cfg(test)]
mod samples;
mod schedule;
mod status;
mod store;
mod watch;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::error::Result;
use crate::kubernetes::Session;

const EXAMPLES: &str = "\
A first backup:
  kubectl pg install --image REGISTRY/kubectl-pg:TAG
  kubectl pg connection add db --secret db-app
  kubectl pg store add s3 --url s3://my-bucket/postgres --secret s3-keys
  kubectl pg backup create

And back:
  kubectl pg restore create --backup latest --table orders";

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
    /// Am I safe? Each connection's backups, and what is wrong.
    #[command(after_help = status::HELP)]
    Status,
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
    /// Replicated PostgreSQL servers that heal themselves.
    #[command(subcommand, alias = "clusters")]
    Cluster(cluster::Command),
    /// Check the installation and your rights, and try each connection and store from a Job.
    #[command(after_help = doctor::HELP)]
    Doctor,
    /// Install or upgrade the controller and the resource definitions.
    Install(install::Install),
    /// Remove the controller. The definitions, the objects and all data stay.
    Uninstall(install::Uninstall),
    /// Show the versions of this plugin and of the controller.
    Version {
        /// Only the plugin's, with no cluster.
        #[arg(long)]
        client: bool,
    },
    /// Print the script that gives kubectl's completion our commands and names.
    #[command(after_help = completion::HELP)]
    Completion,
    #[command(hide = true)]
    Reference,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    // Words that are still being typed are no command line yet.
    let result = match &Vec::from_iter(
        std::env::args_os().map(|word| word.to_string_lossy().into_owned()),
    )[..]
    {
        [_, first, words @ ..] if first == "__complete" => {
            completion::run(Arguments::command(), words).await
        }
        _ => {
            let Arguments { command, global } = Arguments::parse();
            Box::pin(dispatch(command, &Session::new(global).await)).await
        }
    };
    result.map_or_else(error::Error::report, |()| ExitCode::SUCCESS)
}

async fn dispatch(command: Command, session: &Session) -> Result {
    match command {
        Command::Install(install) => install.run(session).await,
        Command::Uninstall(uninstall) => uninstall.run(session).await,
        Command::Status => status::run(session).await,
        Command::Doctor => doctor::run(session).await,
        Command::Version { client } => doctor::version(session, client).await,
        Command::Completion => output::print(completion::SCRIPT),
        Command::Reference => output::print(&reference::page(Arguments::command())),
        Command::Connection(command) => command.run(session).await,
        Command::Cluster(command) => command.run(session).await,
        Command::Store(command) => command.run(session).await,
        Command::Backup(command) => command.run(session).await,
        Command::Restore(command) => command.run(session).await,
        Command::Schedule(command) => command.run(session).await,
    }
}
