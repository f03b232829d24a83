//! What a connection's backups do not cover, and how to cover it.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::coverage::{Coverage, Extent};
use pg_api::protection::{Gap, MAINTENANCE_DATABASE, Protection};
use pg_api::{Backup, BackupStore, PostgresConnection, text};

use super::assess::Command;
use crate::connection::complete_filter;
use crate::findings::{Finding, Level};

/// The problem of a connection that has no good backup from the last `limit` seconds, or none that is surely its own.
pub fn missing_backup(
    connection: &PostgresConnection,
    protection: &Protection,
    limit: i64,
    now: Timestamp,
    command: Command,
) -> Option<Finding> {
    let name = connection.name_any();
    let mut hint = command(&format!("backup create --connection {name}"));
    let good = protection.history.last_success();
    let mut message = match good.map(|backup| now.duration_since(backup.started_at()).as_secs()) {
        None => String::from("it has no good backup"),
        Some(age) if age > limit => {
            format!(
                "its last good backup is {} old, and should be at most {}",
                text::duration(age),
                text::duration(limit)
            )
        }
        Some(_) if protection.subject.is_confirmed => return None,
        Some(_) => {
            let message = "its host, database or Secret is new since its last backup, which may be of another database";
            let check = command(&format!("connection check {name}"));
            return Some(Level::Problem.of(&name, message, format!("{check}\nor: {hint}")));
        }
    };
    let is_newer =
        |backup: &Backup| good.is_none_or(|good| good.started_at() < backup.started_at());
    if let Some((backup, gap)) = protection
        .passed_over
        .first()
        .filter(|(backup, _)| is_newer(backup))
    {
        message += &format!(
            ": backup {:?} {}",
            backup.name_any(),
            why_not(backup, *gap, protection)
        );
        if let Some(remedy) = remedy(connection, backup, *gap, command) {
            hint += &format!("\n{remedy}");
        }
    }
    Some(Level::Problem.of(&name, message, hint))
}

/// The problem of a store that has lost a backup, while another still protects the connection.
pub fn lost_backup(
    connection: &PostgresConnection,
    protection: &Protection,
    command: Command,
) -> Option<Finding> {
    let has_no_successor = |lost: &Backup| {
        let mut in_its_store = protection
            .history
            .0
            .iter()
            .filter(|other| other.spec.store == lost.spec.store);
        !in_its_store.any(|other| other.is_good() && other.started_at() >= lost.started_at())
    };
    let (lost, gap) = protection
        .passed_over
        .iter()
        .find(|(backup, gap)| *gap == Gap::NotInBucket && has_no_successor(backup))?;
    let message = format!(
        "backup {:?} {}",
        lost.name_any(),
        why_not(lost, *gap, protection)
    );
    let sync = command(&format!("store sync {}", lost.spec.store));
    Some(Level::Problem.of(
        &connection.name_any(),
        message,
        format!("find out what removed it, and then: {sync}"),
    ))
}

fn why_not(backup: &Backup, gap: Gap, protection: &Protection) -> String {
    let database = protection.subject.database.unwrap_or_default();
    let store = &backup.spec.store;
    match gap {
        Gap::OtherDatabase => {
            let held = Coverage::of(backup)
                .map(|coverage| coverage.database_names())
                .unwrap_or_default();
            format!("is of {held}, and the connection points at database {database:?}")
        }
        Gap::OtherServer => "is of ANOTHER SERVER than the connection points at now".into(),
        Gap::EarlierDatabase => {
            format!("is from before database {database:?} was replaced or made anew")
        }
        Gap::Partial => complete_filter::is_partial(backup),
        Gap::StoreDeleted => format!("is in store {store:?}, which has been deleted"),
        Gap::NotInBucket => format!("was not in the bucket when store {store:?} was last checked"),
        Gap::StoreMoved => {
            format!("is not under the bucket and prefix that store {store:?} now names")
        }
    }
}

/// What can be done beside taking a new backup.
fn remedy(
    connection: &PostgresConnection,
    backup: &Backup,
    gap: Gap,
    command: Command,
) -> Option<String> {
    match (gap, Extent::of(backup)) {
        (Gap::Partial, Extent::Filtered(filter)) => {
            Some(format!("or, {}", complete_filter::hint(connection, filter)))
        }
        (Gap::StoreDeleted, _) => {
            let root = text::shell_word(Coverage::of(backup)?.root);
            let add = command(&format!(
                "store add {} --url {root} --secret SECRET",
                backup.spec.store
            ));
            Some(format!("first add the store again: {add}"))
        }
        (Gap::OtherServer | Gap::EarlierDatabase, _) => {
            let restore = command(&format!("restore create --backup {}", backup.name_any()));
            Some(format!(
                "if the database was lost, that backup can still be restored: {restore}"
            ))
        }
        (Gap::NotInBucket, _) => Some(format!(
            "if it has been copied there since: {}",
            command(&format!("store check {}", backup.spec.store))
        )),
        _ => None,
    }
}

/// A backup of any of the namespace's connections to the same server counts.
pub fn databases_in_no_backup(
    connection: &PostgresConnection,
    protection: &Protection,
    backups: &[&Backup],
    stores: &[&BackupStore],
    command: Command,
) -> Option<Finding> {
    let name = connection.name_any();
    let subject = &protection.subject;
    let is_in_reach = |coverage: &Coverage| {
        stores
            .iter()
            .any(|store| store.name_any() == coverage.store)
    };
    let is_of_this_server = |coverage: &Coverage| {
        coverage.server == subject.server
            && (subject.server.is_some() || coverage.connection == name)
    };
    let mut missing = subject.databases.clone();
    for coverage in backups
        .iter()
        .filter(|backup| backup.is_good())
        .filter_map(|backup| Coverage::of(backup))
    {
        if is_of_this_server(&coverage) && is_in_reach(&coverage) {
            missing.retain(|database| coverage.database(database).is_none());
        }
    }
    if missing.is_empty() {
        return None;
    }
    let all = command(&format!(
        "backup create --connection {name} --all-databases"
    ));
    let wanted = subject
        .database
        .iter()
        .filter(|own| **own != MAINTENANCE_DATABASE)
        .chain(missing.iter().take(8));
    let flags =
        Vec::from_iter(wanted.map(|database| format!("--database {}", text::shell_word(database))));
    let hint = format!("{all}\nor give a backup or a schedule {}", flags.join(" "));
    let message = format!(
        "these databases on its server are in no backup: {}",
        text::some_quoted(&missing)
    );
    let newest = protection.history.last_success().and_then(Coverage::of)?;
    if newest
        .databases
        .iter()
        .all(|database| database.name == MAINTENANCE_DATABASE && database.tables == 0)
    {
        return Some(Level::Problem.of(
            &name,
            format!("its backups hold no table, and {message}"),
            hint,
        ));
    }
    Some(Level::Note.of(&name, message, hint))
}
