//! `kubectl pg status`: whether each connection is safely backed up.

mod archives;
mod assess;
mod failures;
mod gaps;

use console::style;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::{
    Backup, BackupSchedule, BackupStore, Phase, PostgresCluster, PostgresConnection, WalArchive,
};
use serde_json::json;

use self::assess::{Assessment, Objects};
use crate::error::Result;
use crate::install::controller::Controller;
use crate::kubernetes::{Scope, Session};
use crate::output::describe::time_between;
use crate::output::findings::{self, Finding};
use crate::output::list::Row;
use crate::output::table::Table;

pub const HELP: &str = "\
Examples:
  kubectl pg status
  kubectl pg status -A -o json

COPIES is the number of stores that have the last good backup.
RECENT shows the last backups, oldest first: + succeeded, x failed, . not finished.
The exit code is 0 when all is well, 3 when there is a problem, and 1 when it cannot tell.";

pub async fn run(session: &Session) -> Result {
    let now = Timestamp::now();
    let connections = assess_connections(session, now).await?;
    let mut general = Vec::new();
    if connections.is_empty() {
        general.push(no_connection(session));
    }
    general.extend(stopped_controller(session).await);
    let clusters: Vec<PostgresCluster> = session.list_if_installed(session.scope()).await?;
    for cluster in &clusters {
        general.extend(assess::cluster(cluster, &name_of(session, cluster)));
    }
    let archives: Vec<WalArchive> = session.list_if_installed(session.scope()).await?;
    let mut recoverable = String::new();
    for archive in &archives {
        let name = name_of(session, archive);
        let command = |arguments: &str| command_for(session, archive, arguments);
        general.extend(archives::findings(archive, &name, now, &command));
        recoverable += &archives::render(archive, &name);
    }
    general.extend(unreadable_objects(session));

    let all_findings = all_findings(session, &general, &connections);
    let is_safe = !findings::has_problem(&all_findings);
    let conclusion = if is_safe {
        style("Safe: no backup is missing or failing.").green()
    } else {
        style("NOT SAFE.").red().bold()
    };
    let mut sections = vec![
        connections_table(session, &connections, now),
        clusters_table(session, &clusters),
        recoverable,
        all_findings.iter().map(Finding::render).collect(),
        conclusion.to_string(),
    ];
    sections.retain(|section| !section.is_empty());
    let clusters: Vec<_> = clusters.iter().map(cluster_json).collect();
    let report = json!({
        "safe": is_safe,
        "connections": connections,
        "clusters": clusters,
        "archives": Vec::from_iter(archives.iter().map(archives::to_json)),
        "findings": general,
    });
    findings::print(session, &report, &sections.join("\n"))?;
    findings::fail_on_problem(&all_findings)
}

async fn assess_connections(session: &Session, now: Timestamp) -> Result<Vec<Assessment>> {
    let (mut connections, backups, schedules, stores) = tokio::try_join!(
        session.list::<PostgresConnection>(),
        session.list::<Backup>(),
        session.list::<BackupSchedule>(),
        session.list::<BackupStore>()
    )?;
    connections.sort_by_key(|connection| (connection.namespace(), connection.name_any()));
    let objects = Objects {
        backups: &backups,
        schedules: &schedules,
        stores: &stores,
    };
    let assess = |connection: &PostgresConnection| {
        let command = |arguments: &str| command_for(session, connection, arguments);
        assess::connection(connection, &objects, now, &command)
    };
    Ok(connections.iter().map(assess).collect())
}

fn no_connection(session: &Session) -> Finding {
    let place = match session.scope() {
        Scope::AllNamespaces => "the cluster".into(),
        Scope::Namespace => format!("namespace {:?}", session.namespace),
    };
    Finding::problem(
        &place,
        "there is no connection, so nothing is backed up",
        session.create_command::<PostgresConnection>(),
    )
}

fn unreadable_objects(session: &Session) -> Vec<Finding> {
    let finding = |subject: &String| {
        Finding::problem(
            subject,
            "it has a value that cannot be read, so it is ignored",
            "correct that value with kubectl edit, or create the object again without it",
        )
    };
    session.unreadable.borrow().iter().map(finding).collect()
}

async fn stopped_controller(session: &Session) -> Option<Finding> {
    // An error is no finding, because most users may not read the controller's Deployment.
    let controller = Controller::read(session).await.ok()?;
    if controller.is_some_and(|controller| controller.ready_pods > 0) {
        return None;
    }
    Some(Finding::problem(
        "controller",
        "it is not running, so no backup starts",
        session.command("doctor"),
    ))
}

/// The problems come first.
fn all_findings(
    session: &Session,
    general: &[Finding],
    connections: &[Assessment],
) -> Vec<Finding> {
    let mut all = general.to_vec();
    for connection in connections {
        for finding in &connection.findings {
            all.push(Finding {
                subject: session.display_name(&connection.namespace, &connection.name),
                ..finding.clone()
            });
        }
    }
    all.sort_by_key(|finding| !finding.is_problem());
    all
}

fn name_of(session: &Session, object: &impl ResourceExt) -> String {
    let namespace = object.namespace().unwrap_or_default();
    session.display_name(&namespace, &object.name_any())
}

/// A command to suggest for an object, which may be in any namespace.
fn command_for(session: &Session, object: &impl ResourceExt, arguments: &str) -> String {
    let namespace = match session.scope() {
        Scope::AllNamespaces => object.meta().namespace.as_deref(),
        Scope::Namespace => session.flags.namespace.as_deref(),
    };
    session.command_in(namespace, arguments)
}

fn cluster_json(cluster: &PostgresCluster) -> serde_json::Value {
    json!({"namespace": cluster.namespace(), "name": cluster.name_any(), "status": cluster.status})
}

/// The first columns of `cluster list`.
fn clusters_table(session: &Session, clusters: &[PostgresCluster]) -> String {
    let header = ["CLUSTER", "STATE", "READY", "PRIMARY", "VERSION"];
    let mut table = Table::with_header(&header);
    for cluster in clusters {
        let mut row = vec![name_of(session, cluster)];
        row.extend(cluster.cells());
        row.truncate(header.len());
        table.push(row);
    }
    table
        .leaving_out_first(PostgresCluster::LEAST_USEFUL)
        .render_for_terminal()
}

fn connections_table(session: &Session, connections: &[Assessment], now: Timestamp) -> String {
    let ago = |time: Option<Timestamp>| match time {
        Some(time) => format!("{} ago", time_between(time, now)),
        None => "never".into(),
    };
    let symbol = |phase: &Phase| match phase {
        Phase::Succeeded => '+',
        Phase::Failed => 'x',
        Phase::Pending | Phase::Running => '.',
    };
    let mut table = Table::with_header(&[
        "CONNECTION",
        "STATE",
        "LAST GOOD",
        "COPIES",
        "VERIFIED",
        "NEXT",
        "RECENT",
    ]);
    for connection in connections {
        let state = if findings::has_problem(&connection.findings) {
            "PROBLEM"
        } else {
            "ok"
        };
        let next_run = connection
            .next_run_at
            .map(|time| format!("in {}", time_between(now, time)));
        table.push(vec![
            session.display_name(&connection.namespace, &connection.name),
            state.into(),
            ago(connection.last_good_backup_at),
            connection.copies.to_string(),
            ago(connection.last_verified_at),
            next_run.unwrap_or_default(),
            connection.recent.iter().map(symbol).collect(),
        ]);
    }
    table
        .leaving_out_first(&["COPIES", "VERIFIED"])
        .render_for_terminal()
}
