//! `kubectl pg status`: am I safe?

mod assess;
mod gaps;

use console::style;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::{
    Backup, BackupSchedule, BackupStore, Phase, PostgresCluster, PostgresConnection, text,
};
use serde_json::json;

use self::assess::{Assessment, Objects};
use crate::cluster;
use crate::error::{Error, Result};
use crate::findings::{self, Finding, Level};
use crate::install::Installed;
use crate::kubernetes::Session;
use crate::output::{self, Row};

pub const HELP: &str = "\
Examples:
  kubectl pg status
  kubectl pg status -A -o json

RECENT has the last backups, oldest first: + succeeded, x failed, . not finished.
The exit code is 0 when all is well, 3 when there is a problem, and 1 when it cannot tell.";

pub async fn run(session: &Session) -> Result {
    let (mut connections, backups, schedules, stores) = tokio::try_join!(
        session.list::<PostgresConnection>(),
        session.list::<Backup>(),
        session.list::<BackupSchedule>(),
        session.list::<BackupStore>()
    )?;
    let objects = Objects {
        backups: &backups,
        schedules: &schedules,
        stores: &stores,
    };
    connections.sort_by_key(|connection| (connection.namespace(), connection.name_any()));
    let (everywhere, now) = (session.flags.all_namespaces, Timestamp::now());
    let assess = |connection: &PostgresConnection| {
        let namespace = if everywhere {
            connection.namespace()
        } else {
            session.flags.namespace.clone()
        };
        assess::connection(connection, &objects, now, &|words| {
            session.command_in(namespace.clone(), words)
        })
    };
    let (all, mut general) = (Vec::from_iter(connections.iter().map(assess)), Vec::new());
    if all.is_empty() {
        let place = if everywhere {
            "the cluster".into()
        } else {
            format!("namespace {:?}", session.namespace)
        };
        general.push(Level::Problem.of(
            &place,
            "there is no connection, so nothing is backed up",
            session.to_make::<PostgresConnection>(),
        ));
    }
    // Most users may not look at the controller.
    if Installed::read(session)
        .await
        .is_ok_and(|installed| installed.is_none_or(|installed| installed.ready == 0))
    {
        general.push(Level::Problem.of(
            "controller",
            "it is not running, so no backup starts",
            session.command("doctor"),
        ));
    }
    let clusters = cluster::list_if_installed(session, everywhere).await?;
    let name = |one: &PostgresCluster| {
        if everywhere {
            format!("{}/{}", one.namespace().unwrap_or_default(), one.name_any())
        } else {
            one.name_any()
        }
    };
    general.extend(
        clusters
            .iter()
            .filter_map(|one| assess::cluster(one, &name(one))),
    );
    let header = (!clusters.is_empty()).then(|| {
        ["CLUSTER", "STATE", "READY", "PRIMARY", "VERSION"]
            .map(String::from)
            .to_vec()
    });
    let rows = header.into_iter().chain(clusters.iter().map(|one| {
        [name(one)]
            .into_iter()
            .chain(one.cells().into_iter().take(4))
            .collect()
    }));
    let of_clusters = output::table(output::fitted(rows.collect(), output::width()));
    let clusters = Vec::from_iter(clusters.iter().map(
        |one| json!({"namespace": one.namespace(), "name": one.name_any(), "status": one.status}),
    ));
    let mut found = general.clone();
    for one in &all {
        let subject = if everywhere {
            format!("{}/{}", one.namespace, one.name)
        } else {
            one.name.clone()
        };
        found.extend(one.findings.iter().map(|finding| Finding {
            subject: subject.clone(),
            ..finding.clone()
        }));
    }
    found.sort_by_key(|finding| finding.level != Level::Problem);
    let is_safe = findings::are_fine(&found);
    let verdict = if is_safe {
        style("Safe: no backup is missing or failing.").green()
    } else {
        style("NOT SAFE.").red().bold()
    };
    let parts = [
        table(&all, everywhere, now),
        of_clusters,
        found.iter().map(Finding::lines).collect(),
        verdict.to_string(),
    ];
    let screen = Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n");
    findings::print(
        session,
        &json!({"safe": is_safe, "connections": all, "clusters": clusters, "findings": general}),
        &screen,
    )?;
    if is_safe { Ok(()) } else { Err(Error::Unwell) }
}

fn table(all: &[Assessment], everywhere: bool, now: Timestamp) -> String {
    let ago = |time: Option<Timestamp>| {
        time.map_or("never".into(), |time| {
            format!("{} ago", text::duration(now.duration_since(time).as_secs()))
        })
    };
    let mark = |phase: &Phase| match phase {
        Phase::Succeeded => '+',
        Phase::Failed => 'x',
        Phase::Pending | Phase::Running => '.',
    };
    let row = |one: &Assessment| {
        vec![
            if everywhere {
                format!("{}/{}", one.namespace, one.name)
            } else {
                one.name.clone()
            },
            if findings::are_fine(&one.findings) {
                "ok"
            } else {
                "PROBLEM"
            }
            .into(),
            ago(one.last_good_backup_at),
            ago(one.last_verified_at),
            one.next_run_at
                .map(|time| format!("in {}", text::duration(now.duration_until(time).as_secs())))
                .unwrap_or_default(),
            one.recent.iter().map(mark).collect(),
        ]
    };
    let header = [
        "CONNECTION",
        "STATE",
        "LAST GOOD",
        "VERIFIED",
        "NEXT",
        "RECENT",
    ]
    .map(String::from)
    .to_vec();
    let rows = (!all.is_empty())
        .then_some(header)
        .into_iter()
        .chain(all.iter().map(row));
    output::table(output::fitted(rows.collect(), output::width()))
}
