//! How a cluster appears in `cluster list` and `cluster describe`.

use kube::ResourceExt;
use pg_api::cluster::{ClusterStatus, Member, PostgresClusterSpec, SYNCHRONOUS};
use pg_api::{PostgresCluster, WalArchive, condition};
use pg_core::{Failure, text};

use crate::archive;
use crate::error::Result;
use crate::kubernetes::Session;
use crate::output::describe::Field;
use crate::output::list::Row;
use crate::output::table::Table;
use crate::output::{self, describe};

impl Row for PostgresCluster {
    const COLUMNS: &[&str] = &["STATE", "READY", "PRIMARY", "VERSION", "LAST-BACKUP", "AGE"];
    const WIDE_COLUMNS: &[&str] = &["STORAGE", "IMAGE"];
    const LEAST_USEFUL: &[&str] = &["AGE", "VERSION", "PRIMARY"];

    fn cells(&self) -> Vec<String> {
        let status = self.status.clone().unwrap_or_default();
        let ready = condition::find_ready(&status.conditions);
        vec![
            ready.map(|ready| ready.reason.clone()).unwrap_or_default(),
            format!("{}/{}", status.ready_instances, self.spec.instances),
            status.primary.unwrap_or_default(),
            status.version.unwrap_or_default(),
            describe::age(status.last_backup.map(|last| last.at)),
            describe::age(self.creation_timestamp()),
            self.spec.storage_size.clone(),
            self.image(),
        ]
    }
}

pub async fn print(session: &Session, cluster: &PostgresCluster) -> Result {
    if !output::is_human_readable(session) {
        return output::print_object(session, cluster);
    }
    let name = cluster.name_any();
    let spec = &cluster.spec;
    let status = cluster.status.clone().unwrap_or_default();
    let connect = format!("{name}-rw, or {name}-ro to read, with the Secret {name}-app");
    let version = match &status.version {
        Some(version) => format!("{version} ({})", cluster.image()),
        None => cluster.image(),
    };
    let storage = format!(
        "{} for each instance; deletionPolicy {:?}",
        spec.storage_size, spec.deletion_policy
    );
    let synchronous = condition::find(&status.conditions, SYNCHRONOUS);
    let parameters = spec
        .parameters
        .iter()
        .map(|(name, value)| format!("{name} = {value}\n"));
    let last_backup = match status.last_backup.clone() {
        Some(last) => format!("{}, {}", last.backup, describe::time_and_age(Some(last.at))),
        None => "none".into(),
    };

    let archive = session
        .get::<WalArchive>(&name)
        .await
        .ok()
        .filter(|archive| archive.spec.connection == name);
    let recoverable = archive.iter().flat_map(archive::describe::recoverable);
    let recoverable = Vec::from_iter(recoverable).join("\n");
    let mut fields = vec![
        ("Name", name),
        ("Namespace", cluster.namespace().unwrap_or_default()),
    ];
    fields.extend(state(&status));
    fields.extend([
        ("Connect", connect),
        ("Version", version),
        ("Storage", storage),
        ("Commits", describe::message(synchronous)),
        ("Instances", instances(&status.members)),
        ("Parameters", parameters.collect()),
        ("Restart for", status.pending_restart.join(", ")),
        ("Warning", status.warnings.join("\n")),
        (
            "Lease",
            spec.lease_seconds
                .map(|seconds| format!("{seconds} seconds"))
                .unwrap_or_default(),
        ),
        (
            "Roles",
            Vec::from_iter(spec.roles.keys().cloned()).join(", "),
        ),
        (
            "Databases",
            Vec::from_iter(spec.databases.keys().cloned()).join(", "),
        ),
        ("Schedule", schedule(spec)),
        ("Last backup", last_backup),
        ("Recoverable", recoverable),
        ("Events", describe::events(session, cluster).await?),
    ]);
    output::print(&describe::fields(&fields))
}

fn schedule(spec: &PostgresClusterSpec) -> String {
    let Some(cron) = &spec.backup_schedule else {
        return String::new();
    };
    let verification = match &spec.backup_verify {
        Some(verify) => format!("; 1 in {} is verified", verify.every),
        None => String::new(),
    };
    format!("{cron} ({}){verification}", spec.time_zone())
}

fn state(status: &ClusterStatus) -> Vec<Field> {
    let Some(ready) = condition::find_ready(&status.conditions) else {
        return vec![("State", "the controller has not seen it yet".into())];
    };
    let (cause, hint) = Failure::split_message(&ready.message);
    let mut fields = vec![("State", format!("{}: {cause}", ready.reason))];
    // A hint to run this very command would not help.
    if let Some(hint) = hint
        && !hint.contains("cluster describe")
    {
        fields.push(("Hint", hint.into()));
    }
    fields
}

fn instances(members: &[Member]) -> String {
    let mut table = Table::with_header(&["NAME", "ROLE", "READY", "TIMELINE", "LAG"]);
    for member in members {
        let ready = if member.ready { "yes" } else { "NO" };
        let timeline = member.timeline.map(|timeline| timeline.to_string());
        let lag = match (member.lag_bytes, &member.wal_end) {
            (Some(bytes), _) => text::size(bytes),
            (None, Some(end)) => format!("WAL ends at {end}"),
            (None, None) => String::new(),
        };
        table.push(vec![
            member.name.clone(),
            member.role.clone(),
            ready.into(),
            timeline.unwrap_or_default(),
            lag,
        ]);
    }
    table.render()
}
