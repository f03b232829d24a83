//! `kubectl pg`: turns commands into resources, and shows their status.

mod archive;
mod backup;
mod cluster;
mod completion;
mod connection;
mod discover;
mod doctor;
mod error;
mod flags;
mod history;
mod install;
mod kind;
mod kubeconfig;
mod kubernetes;
mod output;
mod overwrite;
mod policy;
mod prompt;
mod reference;
mod restore;
mod run;
#[cfg(test)]
mod samples;
mod schedule;
mod set;
mod settings;
mod status;
mod store;
mod suggestion;
mod terminal;
mod undo;
mod version;
mod watch;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::error::Result;
use crate::kubernetes::Session;

const EXAMPLES: &str = "\
Take a first backup:
  kubectl pg install --image REGISTRY/kubectl-pg:TAG
  kubectl pg connection add db --secret db-app
  kubectl pg store add s3 --url s3://my-bucket/postgres --secret s3-keys
  kubectl pg backup create

Restore a table from it:
  kubectl pg restore create --backup latest --table orders";

/// Back up PostgreSQL to S3, and restore it, from Kubernetes.
#[derive(Parser)]
#[command(name = "kubectl-pg", bin_name = "kubectl pg", version)]
#[command(after_help = EXAMPLES, max_term_width = 110)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: flags::Global,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show whether each connection is safely backed up, and what is wrong.
    #[command(after_help = status::HELP)]
    Status,
    /// List the transactions that dropped or changed much, newest first. It needs an archive.
    History(history::History),
    /// Take back one transaction, and keep all that was written since. It shows its plan, and asks.
    Undo(undo::Undo),
    /// Manage connections: PostgreSQL servers, and how to log in to them.
    #[command(subcommand, alias = "connections")]
    Connection(connection::Command),
    /// Manage stores: the buckets that hold backups.
    #[command(subcommand, alias = "stores")]
    Store(store::Command),
    /// Take, inspect, verify and delete backups.
    #[command(subcommand, alias = "backups")]
    Backup(backup::Command),
    /// Restore data from a backup.
    #[command(subcommand, alias = "restores")]
    Restore(restore::Command),
    /// Manage schedules: backups at set times, with retention and verification.
    #[command(subcommand, alias = "schedules")]
    Schedule(schedule::Command),
    /// Manage archives: WAL and base backups, to recover a server to any second.
    #[command(subcommand, alias = "archives")]
    Archive(archive::Command),
    /// Manage PostgreSQL clusters: replicated servers with automatic failover.
    #[command(subcommand, alias = "clusters")]
    Cluster(cluster::Command),
    /// Manage policies: a store and a schedule for every connection in many namespaces.
    #[command(subcommand, alias = "policies")]
    Policy(policy::Command),
    /// Find PostgreSQL servers that no connection covers. It connects to none of them.
    #[command(after_help = discover::HELP)]
    Discover,
    /// Check the installation, your permissions, and each connection and store.
    #[command(after_help = doctor::HELP)]
    Doctor,
    /// Install or upgrade the controller and the resource definitions (CRDs).
    Install(install::Install),
    /// Remove the controller. The CRDs, your objects and all data stay.
    Uninstall(install::Uninstall),
    /// Show the versions of this plugin and of the controller.
    Version(version::Version),
    /// Print the script that adds this plugin to kubectl's shell completion.
    #[command(after_help = completion::HELP)]
    Completion,
    #[command(hide = true)]
    Reference,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => error.report(),
    }
}

async fn run() -> Result {
    let words: Vec<String> = std::env::args_os()
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    // Completion gets an unfinished command line, which clap would reject.
    if let [_program, first, rest @ ..] = &words[..]
        && first == "__complete"
    {
        return completion::run(Arguments::command(), rest).await;
    }
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => suggestion::remove_if_opposite(error).exit(),
    };
    let session = Session::new(arguments.global);
    Box::pin(dispatch(arguments.command, &session)).await
}

async fn dispatch(command: Command, session: &Session) -> Result {
    match command {
        Command::Status => status::run(session).await,
        Command::History(history) => history.run(session).await,
        Command::Undo(undo) => undo.run(session).await,
        Command::Connection(command) => command.run(session).await,
        Command::Store(command) => command.run(session).await,
        Command::Backup(command) => command.run(session).await,
        Command::Restore(command) => command.run(session).await,
        Command::Schedule(command) => command.run(session).await,
        Command::Archive(command) => command.run(session).await,
        Command::Cluster(command) => command.run(session).await,
        Command::Policy(command) => command.run(session).await,
        Command::Discover => discover::run(session).await,
        Command::Doctor => doctor::run(session).await,
        Command::Install(install) => install.run(session).await,
        Command::Uninstall(uninstall) => uninstall.run(session).await,
        Command::Version(version) => version.run(session).await,
        Command::Completion => output::print(completion::SCRIPT),
        Command::Reference => output::print(&reference::page(Arguments::command())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The help or the usage error that the arguments print. It is empty if they are accepted.
    fn printed_by(arguments: &str) -> String {
        let words = ["kubectl-pg"].into_iter().chain(arguments.split(' '));
        match Arguments::try_parse_from(words) {
            Ok(_) => String::new(),
            Err(error) => suggestion::remove_if_opposite(error).to_string(),
        }
    }

    #[test]
    fn clap_accepts_the_definitions_of_all_commands() {
        Arguments::command().debug_assert();
    }

    #[test]
    fn a_count_of_zero_is_refused_in_plain_words() {
        for arguments in [
            "backup create --jobs 0",
            "cluster create shop --instances 0",
            "cluster scale --instances 0",
            "connection add db --secret db --port 0",
            "install --max-jobs 0",
            "schedule create nightly --cron @daily --verify-every 0",
        ] {
            let printed = printed_by(arguments);
            assert!(printed.contains("must be at least 1"), "{printed}");
        }
    }

    #[test]
    fn a_flag_that_means_the_opposite_is_not_suggested() {
        let printed = printed_by("restore create --backup latest --data-only");
        assert!(
            printed.contains("unexpected argument '--data-only'"),
            "{printed}"
        );
        assert!(!printed.contains("--schema-only"), "{printed}");
    }

    #[test]
    fn a_misspelt_flag_gets_a_suggestion() {
        let printed = printed_by("restore create --backup latest --shema-only");
        assert!(printed.contains("--schema-only"), "{printed}");
    }

    #[test]
    fn schedule_create_accepts_overwrite() {
        let printed = printed_by("schedule create nightly --cron @daily --overwrite");
        assert_eq!(printed, "");
    }

    #[test]
    fn the_help_of_backup_cancel_mentions_neither_latest_nor_restores() {
        let help = printed_by("backup cancel --help");
        assert!(
            help.contains("A finished backup cannot be cancelled"),
            "{help}"
        );
        assert!(!help.contains("latest"), "{help}");
        assert!(!help.contains("restore"), "{help}");
    }
}
