//! The warning that a connection's backups come from a new server. After a disaster, the newest
//! backup may be of an empty database, and an older one has the real data.

use kube::ResourceExt;
use pg_api::Backup;
use pg_api::backup::last_of_another_server;
use pg_api::health::History;

use crate::terminal;

/// Warns if any older good backup is of another server.
pub fn warn_if_ever(backup: &Backup, all: &[Backup]) {
    warn(&good_backups_up_to(backup, all));
}

/// Warns only if this is the first backup of a new server.
pub fn warn_if_since_previous(backup: &Backup, all: &[Backup]) {
    let mut backups = good_backups_up_to(backup, all);
    backups.truncate(2);
    warn(&backups);
}

/// `backup`, and then the older good backups of its connection, newest first.
fn good_backups_up_to<'a>(backup: &Backup, all: &'a [Backup]) -> Vec<&'a Backup> {
    let is_comparable = |other: &&Backup| {
        let is_same_source =
            !backup.is_foreign() || other.source_namespace() == backup.source_namespace();
        other.spec.connection == backup.spec.connection && is_same_source && other.is_good()
    };
    let newest_first = History::new(all.iter().filter(is_comparable)).0;
    newest_first
        .into_iter()
        .skip_while(|other| other.uid() != backup.uid())
        .collect()
}

fn warn(newest_first: &[&Backup]) {
    if let Some(newest) = newest_first.first()
        && let Some(older) = last_of_another_server(newest_first)
    {
        terminal::warn(&format!(
            "backup {:?} is of ANOTHER SERVER than backup {:?}: the system identifier changed. \
             If the database was lost and set up again, your data is in the older backup.",
            newest.name_any(),
            older.name_any()
        ));
    }
}
