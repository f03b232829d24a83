//! What a user is told before a database is replaced.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::backup::DatabaseSummary;
use pg_api::condition::SettingsStatus;
use pg_api::coverage::Coverage;
use pg_api::replaced::{self, EarlierCopies};
use pg_api::restore::RestoreSpec;
use pg_api::{Backup, PostgresConnection, Restore, text};

use crate::error::{Error, Result};
use crate::kubernetes::Session;
use crate::{check, output};

pub struct Replacement<'a> {
    pub spec: &'a RestoreSpec,
    pub backup: &'a Backup,
    /// The backup's database that takes the place.
    pub source: &'a DatabaseSummary,
    /// The one that is replaced.
    pub database: &'a str,
}

impl Replacement<'_> {
    /// For a backup that was found as `latest`. If the database has backups of its own, the user may mean those.
    pub fn refuse_if_unclear(&self, backups: &[Backup]) -> Result {
        let Self { database, .. } = *self;
        let source = &self.source.name;
        let is_same_connection =
            self.spec.target.connection.as_ref() == Some(&self.backup.spec.connection);
        if source == database || self.spec.source.database.is_some() || !is_same_connection {
            return Ok(());
        }
        let is_its_own = |other: &&Backup| {
            let holds_it =
                Coverage::of(other).is_some_and(|coverage| coverage.database(database).is_some());
            other.source() == self.backup.source() && other.is_good() && holds_it
        };
        let Some(own) = backups
            .iter()
            .filter(is_its_own)
            .max_by_key(|backup| backup.started_at())
        else {
            return Ok(());
        };
        let flag = |name: &str| format!("--source-database {}", text::shell_word(name));
        Err(Error::new(
            format!(
                "this would put database {source:?} in the place of {database:?}, which has a backup of its own: {:?}",
                own.name_any()
            ),
            format!(
                "say which one you mean: {}, or {}",
                flag(database),
                flag(source)
            ),
        ))
    }

    pub async fn warning(
        &self,
        session: &Session,
        connection: &PostgresConnection,
    ) -> Result<String> {
        let Self {
            database, backup, ..
        } = *self;
        let checked = match check_now(session, connection).await {
            Ok(status) => Some(status),
            Err(Error::Failed { .. }) => None,
            Err(other) => return Err(other),
        };
        let taken = self
            .source
            .snapshot_at
            .clone()
            .unwrap_or(Time(backup.started_at()));
        let mut lines = vec![
            format!(
                "This REPLACES database {database:?} of connection {:?}",
                connection.name_any()
            ),
            format!(
                "with database {:?} of connection {:?}, from backup {:?}, taken {}.",
                self.source.name,
                backup.source(),
                backup.name_any(),
                output::moment(Some(taken))
            ),
            format!("Its sessions are ended. It is kept as {database}_pg_replaced_DATE_TIME."),
        ];
        let last_seen = checked
            .as_ref()
            .or(connection.status.as_ref())
            .and_then(|status| status.server.as_ref());
        let connections_own = connection
            .spec
            .database
            .as_ref()
            .or(last_seen.map(|server| &server.database));
        if let Some(own) =
            connections_own.filter(|own| self.spec.target.database.is_none() && *own != database)
        {
            let flag = format!("--database {}", text::shell_word(own));
            lines.push(format!(
                "That is NOT the connection's own database, {own:?}. For that one, give {flag}."
            ));
        }
        match checked.as_ref().and_then(|status| status.server.as_ref()) {
            Some(server) => lines.extend(self.fate_of_copies(&server.replaced_databases)),
            None => {
                let restores = session.list::<Restore>().await.unwrap_or_default();
                lines.extend(
                    self.fate_of_copies(&copies_left_by(&restores, &connection.name_any())),
                );
                lines.push("Any other such copy that is older than 12 hours is DROPPED.".into());
            }
        }
        if backup.is_partial() || self.spec.manner.schema_only {
            lines.push(
                "The new database will LACK TABLES OR ROWS: the backup is partial, or --schema-only is given.".into(),
            );
        }
        lines.extend(self.fate_of_slots(checked.as_ref()));
        Ok(lines.join("\n"))
    }

    fn fate_of_copies(&self, names: &[String]) -> Vec<String> {
        let asked_at = replaced::asked_at(
            self.spec.start_before.as_ref().map(|limit| limit.0),
            Timestamp::now(),
        );
        let copies = EarlierCopies::plan(self.database, names, asked_at);
        let kept = copies
            .kept
            .map(|name| format!("The earlier copy {name:?} is kept too."));
        let dropped = copies
            .dropped
            .iter()
            .map(|name| format!("The earlier copy {name:?} is DROPPED."));
        kept.into_iter().chain(dropped).collect()
    }

    fn fate_of_slots(&self, checked: Option<&SettingsStatus>) -> Option<String> {
        let Some(status) = checked else {
            return Some("Any logical slots stay with the old database. The restore names them as it begins.".into());
        };
        let slots = status
            .logical_slots
            .iter()
            .filter(|slot| slot.database == self.database);
        let names = Vec::from_iter(slots.map(|slot| &slot.name));
        let line = format!(
            "These logical slots stay with the old database, and their consumers stop: {}.",
            text::some_of(&names)
        );
        (!names.is_empty()).then_some(line)
    }
}

/// Only a Job can ask the server, and only an admin may ask for a check.
async fn check_now(session: &Session, connection: &PostgresConnection) -> Result<SettingsStatus> {
    let checked = check::answer(session, check::ask(session, connection).await?).await?;
    check::verdict(&checked)?;
    Ok(checked.status.unwrap_or_default())
}

/// The copies that the restores into a connection say they kept, and that none says it dropped.
fn copies_left_by(restores: &[Restore], connection: &str) -> Vec<String> {
    let into_it = restores
        .iter()
        .filter(|restore| restore.spec.target.connection.as_deref() == Some(connection));
    let results = Vec::from_iter(into_it.filter_map(|restore| restore.status.as_ref()));
    let is_dropped = |name: &String| results.iter().any(|result| result.dropped.contains(name));
    results
        .iter()
        .filter_map(|result| result.kept_as.clone())
        .filter(|name| !is_dropped(name))
        .collect()
}
