//! A cluster in a list, and in full.

use kube::ResourceExt;
use pg_api::cluster::{Member, SYNCHRONOUS};
use pg_api::{Failure, PostgresCluster, condition, text};
use serde_json::json;

use crate::error::Result;
use crate::kubernetes::Session;
use crate::output::{self, Row};
use crate::run::describe::events;

impl Row for PostgresCluster {
    const COLUMNS: &'static [&'static str] = &[
        "STATE",
        "READY",
        "PRIMARY",
        "VERSION",
        "LAST-BACKUP",
        "AGE",
        "STORAGE",
        "IMAGE",
    ];
    const WIDE: usize = 2;

    fn cells(&self) -> Vec<String> {
        let status = self.status.clone().unwrap_or_default();
        vec![
            condition::find_ready(&status.conditions)
                .map(|ready| ready.reason.clone())
                .unwrap_or_default(),
            format!("{}/{}", status.ready_instances, self.spec.instances),
            status.primary.unwrap_or_default(),
            status.version.unwrap_or_default(),
            output::age(status.last_backup.map(|last| last.at)),
            output::age(self.creation_timestamp()),
            self.spec.storage_size.clone(),
            self.spec.image(),
        ]
    }
}

pub async fn print(session: &Session, cluster: &PostgresCluster) -> Result {
    if output::formatted(session, &[json!(cluster)], false)? {
        return Ok(());
    }
    let (name, spec, status) = (
        cluster.name_any(),
        &cluster.spec,
        cluster.status.clone().unwrap_or_default(),
    );
    let ready = condition::find_ready(&status.conditions);
    let (cause, hint) = Failure::split_message(
        ready.map_or("the controller has not taken it up", |ready| &ready.message),
    );
    let row = |member: &Member| {
        let (timeline, lag) = (
            member.timeline.map(|timeline| timeline.to_string()),
            member.lag_bytes.map(text::size),
        );
        vec![
            member.name.clone(),
            member.role.clone(),
            if member.ready { "yes" } else { "NO" }.into(),
            timeline.unwrap_or_default(),
            lag.or(member
                .wal_end
                .as_ref()
                .map(|end| format!("WAL ends at {end}")))
                .unwrap_or_default(),
        ]
    };
    let header = (!status.members.is_empty()).then(|| {
        ["NAME", "ROLE", "READY", "TIMELINE", "LAG"]
            .map(String::from)
            .to_vec()
    });
    let last_backup = status
        .last_backup
        .map(|last| format!("{}, {}", last.backup, output::moment(Some(last.at))));
    output::print(&output::fields(&[
        ("Name", name.clone()),
        ("Namespace", cluster.namespace().unwrap_or_default()),
        (
            "State",
            ready.map_or(cause.into(), |ready| format!("{}: {cause}", ready.reason)),
        ),
        (
            "Hint",
            hint.filter(|hint| !hint.contains("cluster describe"))
                .unwrap_or_default()
                .into(),
        ),
        (
            "Connect",
            format!("{name}-rw, or {name}-ro to read, with the Secret {name}-app"),
        ),
        (
            "Version",
            status.version.map_or(spec.image(), |version| {
                format!("{version} ({})", spec.image())
            }),
        ),
        (
            "Storage",
            format!(
                "{} for each instance; deletionPolicy {:?}",
                spec.storage_size, spec.deletion_policy
            ),
        ),
        (
            "Commits",
            output::said(condition::find(&status.conditions, SYNCHRONOUS)),
        ),
        (
            "Instances",
            output::table(
                header
                    .into_iter()
                    .chain(status.members.iter().map(row))
                    .collect(),
            ),
        ),
        (
            "Parameters",
            spec.parameters
                .iter()
                .map(|(name, value)| format!("{name} = {value}\n"))
                .collect(),
        ),
        ("Schedule", spec.backup_schedule.clone().unwrap_or_default()),
        ("Last backup", last_backup.unwrap_or("none".into())),
        ("Events", events(session, cluster).await?),
    ]))
}
