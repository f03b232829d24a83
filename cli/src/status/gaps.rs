//! What a connection's backups do not cover, and how to cover it.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::backup::DatabaseSummary;
use pg_api::coverage::{Coverage, Extent};
use pg_api::protection::{Gap, Protection};
use pg_api::{Backup, BackupStore, PostgresConnection};
use pg_core::names::MAINTENANCE_DATABASE;
use pg_core::text;

use crate::connection::complete_filter;
use crate::output::findings::{Finding, FormatCommand};

/// How many of the missing databases a hint lists.
const DATABASES_IN_HINT: usize = 8;

/// A problem if the connection has no good backup from the last `max_age` seconds, or if its last
/// good backup may be of another database.
pub fn missing_backup(
    connection: &PostgresConnection,
    protection: &Protection,
    store_flag: &str,
    max_age: i64,
    now: Timestamp,
    command: FormatCommand,
) -> Option<Finding> {
    let name = connection.name_any();
    let mut hint = command(&format!("backup create --connection {name}{store_flag}"));
    let last_good = protection.history.last_success();
    let age = last_good.map(|backup| now.duration_since(backup.started_at()).as_secs());
    let mut message = match age {
        None if protection.passed_over.is_empty() => String::from("it has no good backup"),
        None => String::from("no good backup protects it"),
        Some(age) if age > max_age => format!(
            "its last good backup is {} old, and should be at most {}",
            text::duration(age),
            text::duration(max_age)
        ),
        Some(_) if protection.subject.is_confirmed => return None,
        Some(_) => {
            let message = "its host, database or Secret has changed since its last backup, \
                           so that backup may be of another database";
            let check = command(&format!("connection check {name}"));
            let hint = format!("{check}\nor: {hint}");
            return Some(Finding::problem(&name, message, hint));
        }
    };
    // If there is a newer backup that does not count, say why.
    if let Some(&(backup, gap)) = protection.passed_over.first()
        && last_good.is_none_or(|good| good.started_at() < backup.started_at())
    {
        message += &format!(": {}", why_not_counted(backup, gap, protection));
        if let Some(alternative) = alternative_hint(connection, backup, gap, command) {
            hint += &format!("\n{alternative}");
        }
    }
    Some(Finding::problem(&name, message, hint))
}

/// A problem if one store has lost its newest backup, although another store still has one.
pub fn lost_backup(
    connection: &PostgresConnection,
    protection: &Protection,
    command: FormatCommand,
) -> Option<Finding> {
    let has_successor = |lost: &Backup| {
        protection.history.0.iter().any(|other| {
            other.spec.store == lost.spec.store
                && other.is_good()
                && other.started_at() >= lost.started_at()
        })
    };
    let &(lost, gap) = protection
        .passed_over
        .iter()
        .find(|(backup, gap)| *gap == Gap::NotInBucket && !has_successor(backup))?;
    let sync = command(&format!("store sync {}", lost.spec.store));
    Some(Finding::problem(
        &connection.name_any(),
        why_not_counted(lost, gap, protection),
        format!("find out what removed it, and then run: {sync}"),
    ))
}

fn why_not_counted(backup: &Backup, gap: Gap, protection: &Protection) -> String {
    let database = protection.subject.database.unwrap_or_default();
    let store = &backup.spec.store;
    let reason = match gap {
        Gap::OtherDatabase => {
            let held = Coverage::of(backup)
                .map(|coverage| coverage.database_names())
                .unwrap_or_default();
            format!("is of {held}, and the connection points at database {database:?}")
        }
        Gap::OtherServer => "is of ANOTHER SERVER than the connection points at now".into(),
        Gap::EarlierDatabase => {
            format!("is from before database {database:?} was replaced or created again")
        }
        Gap::Partial => complete_filter::describe_partial(backup),
        Gap::StoreDeleted => format!("is in store {store:?}, which has been deleted"),
        Gap::NotInBucket => format!("was not in the bucket when store {store:?} was last checked"),
        Gap::StoreMoved => {
            format!("is not under the bucket and prefix that store {store:?} now names")
        }
    };
    format!("backup {:?} {reason}", backup.name_any())
}

/// What the user can do, apart from taking a new backup.
fn alternative_hint(
    connection: &PostgresConnection,
    backup: &Backup,
    gap: Gap,
    command: FormatCommand,
) -> Option<String> {
    let store = &backup.spec.store;
    match gap {
        Gap::Partial => {
            let Extent::Filtered(filter) = Extent::of(backup) else {
                return None;
            };
            Some(format!("or, {}", complete_filter::hint(connection, filter)))
        }
        Gap::StoreDeleted => {
            let url = text::shell_word(Coverage::of(backup)?.root);
            let add = command(&format!("store add {store} --url {url} --secret SECRET"));
            Some(format!("first add the store again: {add}"))
        }
        Gap::OtherServer | Gap::EarlierDatabase if backup.is_physical() => Some(format!(
            "if the database was lost, {}",
            how_to_recover(&connection.name_any(), command)
        )),
        Gap::OtherServer | Gap::EarlierDatabase => {
            let restore = command(&format!("restore create --backup {}", backup.name_any()));
            Some(format!(
                "if the database was lost, that backup can still be restored: {restore}"
            ))
        }
        Gap::NotInBucket => {
            let check = command(&format!("store check {store}"));
            Some(format!("if it has been copied there since: {check}"))
        }
        Gap::OtherDatabase | Gap::StoreMoved => None,
    }
}

pub fn how_to_recover(connection: &str, command: FormatCommand) -> String {
    let recover = command(&format!("cluster create NEW --from {connection} --at TIME"));
    format!("recover it to its last moment before that: {recover}")
}

/// A note about the server's other databases that no backup has. It is a problem if the
/// connection's own backups hold nothing.
pub fn databases_in_no_backup(
    connection: &PostgresConnection,
    protection: &Protection,
    backups: &[&Backup],
    stores: &[&BackupStore],
    store_flag: &str,
    command: FormatCommand,
) -> Option<Finding> {
    let name = connection.name_any();
    let missing = missing_databases(&name, protection, backups, stores);
    if missing.is_empty() {
        return None;
    }
    let mut databases = Vec::new();
    if let Some(own) = protection.subject.database
        && own != MAINTENANCE_DATABASE
    {
        databases.push(own);
    }
    databases.extend(missing.iter().take(DATABASES_IN_HINT));
    let flags: Vec<_> = databases
        .iter()
        .map(|database| format!("--database {}", text::shell_word(database)))
        .collect();
    let flags = flags.join(" ");
    let back_up_all = command(&format!(
        "backup create --connection {name}{store_flag} --all-databases"
    ));
    let hint = format!("{back_up_all}\nor add these flags to a backup or a schedule: {flags}");
    let missing = text::some_quoted(&missing);
    let message = format!("these databases on its server are in no backup: {missing}");

    let newest = protection.history.last_success().and_then(Coverage::of)?;
    if newest.databases.iter().all(is_empty_maintenance_database) {
        let message = format!("its backups hold no table, and {message}");
        return Some(Finding::problem(&name, message, hint));
    }
    Some(Finding::note(&name, message, hint))
}

/// A problem if the last backup of all databases has gone on without one that older backups have.
pub fn databases_left_out(
    connection: &PostgresConnection,
    protection: &Protection,
    backups: &[&Backup],
    stores: &[&BackupStore],
    command: FormatCommand,
) -> Option<Finding> {
    let name = connection.name_any();
    let newest = protection.history.last_success()?;
    if !newest.spec.selection.all_databases {
        return None;
    }
    let mut since = backups.to_vec();
    since.retain(|backup| backup.started_at() >= newest.started_at());
    let in_no_backup = missing_databases(&name, protection, backups, stores);
    let mut left_out = missing_databases(&name, protection, &since, stores);
    left_out.retain(|database| !in_no_backup.contains(database));
    if left_out.is_empty() {
        return None;
    }
    let message = format!(
        "its last backup of all databases lacks these, which earlier backups have: {}",
        text::some_quoted(&left_out)
    );
    let describe = command(&format!("backup describe {}", newest.name_any()));
    Some(Finding::problem(&name, message, describe))
}

/// A backup counts if it is of the same server, whichever connection of the namespace took it.
fn missing_databases<'a>(
    connection: &str,
    protection: &Protection<'a>,
    backups: &[&Backup],
    stores: &[&BackupStore],
) -> Vec<&'a str> {
    let subject = &protection.subject;
    let mut missing = subject.databases.clone();
    let good = backups.iter().copied().filter(|backup| backup.is_good());
    for coverage in good.filter_map(Coverage::of) {
        let is_same_server = coverage.server == subject.server
            && (subject.server.is_some() || coverage.connection == connection);
        let has_store = stores
            .iter()
            .any(|store| store.name_any() == coverage.store);
        if is_same_server && has_store {
            missing.retain(|database| coverage.database(database).is_none());
        }
    }
    missing
}

fn is_empty_maintenance_database(database: &DatabaseSummary) -> bool {
    database.name == MAINTENANCE_DATABASE && database.tables == 0
}
