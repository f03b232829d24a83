//! What a user is told before a database is replaced.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::backup::DatabaseSummary;
use pg_api::condition::SettingsStatus;
use pg_api::coverage::Coverage;
use pg_api::restore::RestoreSpec;
use pg_api::{Backup, PostgresConnection, Restore};
use pg_core::replaced::{self, EarlierCopies};
use pg_core::text;

use crate::connection::complete_filter;
use crate::error::{Error, Result};
use crate::kubernetes::Session;
use crate::output::describe;
use crate::settings::check;

pub struct Replacement<'a> {
    pub spec: &'a RestoreSpec,
    pub backup: &'a Backup,
    /// The database in the backup that is restored.
    pub source: &'a DatabaseSummary,
    /// The name of the database that is replaced.
    pub target: &'a str,
}

impl Replacement<'_> {
    /// For a backup that was chosen as `latest`. If the target database has its own backups, the
    /// user may mean one of those.
    pub fn refuse_if_ambiguous(&self, backups: &[Backup]) -> Result {
        let target = self.target;
        let source = &self.source.name;
        let is_same_connection =
            self.spec.target.connection.as_ref() == Some(&self.backup.spec.connection);
        if source == target || self.spec.source.database.is_some() || !is_same_connection {
            return Ok(());
        }
        let is_of_target = |other: &&Backup| {
            let holds_target =
                Coverage::of(other).is_some_and(|coverage| coverage.database(target).is_some());
            other.source() == self.backup.source()
                && other.is_good()
                && holds_target
                && !other.is_physical()
        };
        let newest = backups
            .iter()
            .filter(is_of_target)
            .max_by_key(|backup| backup.started_at());
        let Some(newest) = newest else {
            return Ok(());
        };
        let newest = newest.name_any();
        let flag = |name: &str| format!("--source-database {}", text::shell_word(name));
        Err(Error::new(
            format!(
                "this would put database {source:?} in the place of {target:?}, \
                 which has a backup of its own: {newest:?}"
            ),
            format!(
                "say which one you mean: {}, or {}",
                flag(target),
                flag(source)
            ),
        ))
    }

    /// What the user is asked to confirm.
    pub async fn warning(
        &self,
        session: &Session,
        connection: &PostgresConnection,
    ) -> Result<String> {
        let checked = match check_now(session, connection).await {
            Ok(status) => Some(status),
            Err(Error::Failed { .. }) => None,
            Err(other) => return Err(other),
        };
        let checked = checked.as_ref();
        let mut lines = self.summary(connection);
        lines.extend(self.other_database_warning(connection, checked));
        match checked.and_then(|status| status.server.as_ref()) {
            Some(server) => lines.extend(self.earlier_copies_warning(&server.replaced_databases)),
            None => {
                let restores = session.list::<Restore>().await.unwrap_or_default();
                let copies = copies_left_by(&restores, &connection.name_any());
                lines.extend(self.earlier_copies_warning(&copies));
                lines.push("Any other such copy that is older than 12 hours is DROPPED.".into());
            }
        }
        if self.backup.is_partial() {
            let partial = complete_filter::describe_partial(self.backup);
            lines.push(format!(
                "The new database will LACK TABLES OR ROWS, because the backup {partial}."
            ));
        }
        if self.spec.manner.schema_only {
            lines.push("The new database will have NO ROWS, because of --schema-only.".into());
        }
        lines.extend(self.slots_warning(checked));
        Ok(lines.join("\n"))
    }

    fn summary(&self, connection: &PostgresConnection) -> Vec<String> {
        let target = self.target;
        let target_connection = connection.name_any();
        let source = &self.source.name;
        let source_connection = self.backup.source();
        let backup = self.backup.name_any();
        let started_at = Time(self.backup.started_at());
        let taken = describe::time_and_age(self.source.snapshot_at.clone().or(Some(started_at)));
        let origin = match &self.spec.source.at {
            Some(moment) => format!("as of {moment}"),
            None => format!("from backup {backup:?}, taken {taken}"),
        };
        vec![
            format!("This REPLACES database {target:?} of connection {target_connection:?}"),
            format!("with database {source:?} of connection {source_connection:?}, {origin}."),
            format!(
                "Its sessions are terminated. \
                 The old database is kept as {target}_pg_replaced_DATE_TIME."
            ),
        ]
    }

    /// Without `--database`, the target has its name from the backup. The user may expect the
    /// connection's database instead.
    fn other_database_warning(
        &self,
        connection: &PostgresConnection,
        checked: Option<&SettingsStatus>,
    ) -> Option<String> {
        let status = checked.or(connection.status.as_ref());
        let server = status.and_then(|status| status.server.as_ref());
        let last_seen = server.map(|server| &server.database);
        let own = connection.spec.database.as_ref().or(last_seen)?;
        if self.spec.target.database.is_some() || own == self.target {
            return None;
        }
        let argument = text::shell_word(own);
        Some(format!(
            "That is NOT the connection's own database, {own:?}. \
             To replace that one, add --database {argument}."
        ))
    }

    /// What happens to the copies that earlier replacements have left.
    fn earlier_copies_warning(&self, names: &[String]) -> Vec<String> {
        let start_before = self.spec.start_before.as_ref().map(|limit| limit.0);
        let asked_at = replaced::asked_at(start_before, Timestamp::now());
        let copies = EarlierCopies::plan(self.target, names, asked_at);
        let mut lines = Vec::new();
        if let Some(name) = copies.kept {
            lines.push(format!("The earlier copy {name:?} is kept too."));
        }
        for name in copies.dropped {
            lines.push(format!("The earlier copy {name:?} is DROPPED."));
        }
        lines
    }

    fn slots_warning(&self, checked: Option<&SettingsStatus>) -> Option<String> {
        let Some(status) = checked else {
            let unknown = "Any logical slots stay with the old database. \
                           The restore lists them when it starts.";
            return Some(unknown.into());
        };
        let names: Vec<_> = status
            .logical_slots
            .iter()
            .filter(|slot| slot.database == self.target)
            .map(|slot| &slot.name)
            .collect();
        if names.is_empty() {
            return None;
        }
        let names = text::some_of(&names);
        Some(format!(
            "These logical slots stay with the old database, and their consumers stop: {names}."
        ))
    }
}

/// Only a Job can query the server, so this requests a check. Only an admin may do that.
async fn check_now(session: &Session, connection: &PostgresConnection) -> Result<SettingsStatus> {
    let requested = check::request(session, connection).await?;
    let checked = check::wait(session, requested).await?;
    check::last_result(&checked)?;
    Ok(checked.status.unwrap_or_default())
}

/// The copies that restores into the connection have kept, and that no restore has dropped.
fn copies_left_by(restores: &[Restore], connection: &str) -> Vec<String> {
    let statuses: Vec<_> = restores
        .iter()
        .filter(|restore| restore.spec.target.connection.as_deref() == Some(connection))
        .filter_map(|restore| restore.status.as_ref())
        .collect();
    let is_dropped = |name: &String| statuses.iter().any(|status| status.dropped.contains(name));
    statuses
        .iter()
        .filter_map(|status| status.kept_as.clone())
        .filter(|name| !is_dropped(name))
        .collect()
}
