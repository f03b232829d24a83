//! `kubectl pg discover`: the servers that no connection covers, from the API alone.

mod coverage;
mod operators;
mod plain;
mod server;
mod survey;

use std::collections::BTreeSet;

use console::style;
use kube::ResourceExt;
use pg_core::text;
use serde_json::json;

use self::coverage::Login;
use self::server::Server;
use self::survey::Survey;
use crate::error::Result;
use crate::kubernetes::{Scope, Session};
use crate::output::findings;
use crate::terminal;

pub const HELP: &str = "\
Examples:
  kubectl pg discover
  kubectl pg discover -A -o json

It knows CloudNativePG, Zalando, Crunchy, Percona, StackGres, Bitnami's chart, PostgresClusters, and
any other Service on port 5432. In a command that it prints, a word in capitals is yours to fill in.";

pub async fn run(session: &Session) -> Result {
    let mut survey = Survey::take(session).await?;
    let mut servers = operators::servers(&survey.resources, &survey.services);
    servers.extend(plain::servers(
        &survey.services,
        &survey.workloads,
        &servers,
    ));
    servers.sort_by_key(|server| (server.namespace.clone(), server.name.clone()));
    let mut logins = Vec::new();
    for connection in &survey.connections {
        logins.push(Login::of(session, connection).await);
    }
    let total = servers.len();
    servers.retain(|server| !logins.iter().any(|login| login.covers(server)));

    let is_in_doubt = |login: &&Login| {
        login.host.is_none()
            && servers
                .iter()
                .any(|server| server.namespace == login.namespace)
    };
    for login in logins.iter().filter(is_in_doubt) {
        let name = session.display_name(&login.namespace, &login.name);
        survey.warnings.push(format!(
            "the host of connection {name:?} is in a Secret that cannot be read, \
             so it may cover one of these"
        ));
    }
    survey
        .warnings
        .iter()
        .for_each(|warning| terminal::warn(warning));

    let taken = survey
        .connections
        .iter()
        .map(|one| (one.namespace().unwrap_or_default(), one.name_any()));
    let mut taken = BTreeSet::from_iter(taken);
    let mut items = Vec::new();
    let mut screen = String::new();
    for server in &servers {
        let command = command(session, server, &mut taken);
        let subject = format!("{}/{} ({})", server.namespace, server.name, server.kind);
        screen += &format!(
            "{}\n  {}\n",
            style(subject).bold(),
            text::printable(&command)
        );
        items.push(json!({
            "namespace": server.namespace,
            "name": server.name,
            "kind": server.kind,
            "services": server.services,
            "command": command,
        }));
    }
    screen += &conclusion(session, total, servers.len());
    let report =
        json!({"items": items, "covered": total - servers.len(), "warnings": survey.warnings});
    findings::print(session, &report, screen.trim_start())
}

/// `taken` has the namespace and the name of each connection that exists, or has been suggested.
fn command(session: &Session, server: &Server, taken: &mut BTreeSet<(String, String)>) -> String {
    let mut name = server.name.clone();
    for number in 2.. {
        if taken.insert((server.namespace.clone(), name.clone())) {
            break;
        }
        name = format!("{}-{number}", server.name);
    }
    let mut arguments = format!("connection add {name}");
    for (flag, value) in &server.flags {
        arguments += &format!(" --{flag} {}", text::shell_word(value));
    }
    session.command_in(Some(&server.namespace), &arguments)
}

fn conclusion(session: &Session, total: usize, uncovered: usize) -> String {
    let (place, status) = match session.scope() {
        Scope::AllNamespaces => ("any namespace".into(), "status -A"),
        Scope::Namespace => (format!("namespace {:?}", session.namespace), "status"),
    };
    if total == 0 {
        return format!("No PostgreSQL server was found in {place}.");
    }
    let servers = text::count(total as i64, "server");
    let status = session.command(status);
    format!(
        "\nFound {servers}, {uncovered} without a connection.\n\
         Whether those with one are backed up: {status}"
    )
}
