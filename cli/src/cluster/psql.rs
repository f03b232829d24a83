//! `kubectl pg cluster psql`. It runs `kubectl exec`, which handles the terminal.

use std::io::{IsTerminal, stdin, stdout};
use std::process::Command;

use kube::ResourceExt;
use pg_api::cluster::names::{CONTAINER, mounts};

use super::name::ClusterName;
use super::wait::primary;
use crate::error::{Error, Result};
use crate::flags::Global;
use crate::kubernetes::Session;

const EXAMPLES: &str = "\
Examples:
  kubectl pg cluster psql shop
  kubectl pg cluster psql shop -- -c 'TABLE orders'";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Psql {
    #[command(flatten)]
    cluster: ClusterName,
    /// Arguments that are passed to psql.
    #[arg(last = true)]
    arguments: Vec<String>,
}

impl Psql {
    pub async fn run(self, session: &Session) -> Result {
        let cluster = self.cluster.get(session).await?;
        let Some(primary) = primary(&cluster) else {
            let name = cluster.name_any();
            return Err(Error::new(
                format!("cluster {name:?} has no primary at the moment"),
                session.command(&format!("cluster describe {name}")),
            ));
        };
        let mut kubectl = Command::new("kubectl");
        kubectl.args(["exec", "--stdin", "--namespace", &session.namespace]);
        kubectl.args(["--container", CONTAINER, primary]);
        kubectl.args(kubeconfig_flags(&session.flags));
        if stdin().is_terminal() && stdout().is_terminal() {
            kubectl.arg("--tty");
        }
        let script = format!("PGDATABASE=$(cat {}/dbname) exec psql \"$@\"", mounts::APP);
        kubectl.args(["--", "sh", "-c", &script, "psql"]);
        kubectl.args(self.arguments);

        let status = kubectl.status().map_err(|error| {
            Error::new(format!("cannot run kubectl: {error}"), "put it on the PATH")
        })?;
        if status.success() {
            return Ok(());
        }
        let code = status.code().and_then(|code| u8::try_from(code).ok());
        Err(Error::ProgramFailed(code.unwrap_or(1)))
    }
}

/// The flags that make kubectl reach the same cluster as this plugin, as the same user.
fn kubeconfig_flags(flags: &Global) -> Vec<String> {
    let mut arguments = Vec::new();
    if let Some(path) = &flags.kubeconfig {
        arguments.push(format!("--kubeconfig={}", path.display()));
    }
    for (flag, value) in [
        ("context", &flags.context),
        ("cluster", &flags.cluster),
        ("user", &flags.user),
        ("as", &flags.as_user),
    ] {
        if let Some(value) = value {
            arguments.push(format!("--{flag}={value}"));
        }
    }
    for group in &flags.as_group {
        arguments.push(format!("--as-group={group}"));
    }
    arguments
}
