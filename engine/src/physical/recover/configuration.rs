//! The files that tell PostgreSQL how to recover. No text of a user gets into them.
//!
//! The source's own settings are set aside. They can name libraries that are missing here, commands
//! that write to the source's archive, and files that are not in the data folder.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use pg_core::Result;
use pg_repository::format::malformed;
use pg_repository::format::physical::{BaseManifest, History, Part};

use super::folder::{
    CONTROL_FILE, DataFolder, UNFINISHED_CONTROL_FILE, cannot_write, create_folder,
};
use super::search::Found;

/// The server removes this file when the recovery is over. A standby that was cloned with it would
/// stop at the same target.
const TARGET_FILE: &str = "kubectl_pg_recovery.conf";
const SETTINGS_FILES: [&str; 2] = ["postgresql.conf", "postgresql.auto.conf"];
const SET_ASIDE: &str = ".source";
const LEFT_OUT: [&str; 5] = [
    "standby.signal",
    "recovery.signal",
    "tablespace_map",
    "backup_manifest",
    TARGET_FILE,
];
/// For a source that keeps its own outside of the data folder, as on Debian and in our clusters.
const ACCESS_RULES: &str = "\
local all all peer
host all all 127.0.0.1/32 md5
host all all ::1/128 md5
";
const CATALOG_VERSION_AT: usize = 12;

/// The name that a file of the source's data folder gets. `None` if it is left out.
pub fn name_in_the_copy(name: PathBuf) -> Option<PathBuf> {
    let text = name.to_str().unwrap_or_default();
    let was_set_aside = text
        .strip_suffix(SET_ASIDE)
        .is_some_and(|own| SETTINGS_FILES.contains(&own));
    if LEFT_OUT.contains(&text) || was_set_aside {
        None
    } else if SETTINGS_FILES.contains(&text) {
        Some(format!("{text}{SET_ASIDE}").into())
    } else if text == CONTROL_FILE {
        Some(UNFINISHED_CONTROL_FILE.into())
    } else {
        Some(name)
    }
}

pub fn write(
    folder: &DataFolder,
    base: &BaseManifest,
    history: &History,
    found: &Found,
) -> Result<()> {
    for timeline in history.timelines().skip(1) {
        let text = history.up_to(timeline).map(|history| history.text());
        let name = format!("pg_wal/{}", History::file_name(timeline));
        folder.write(&name, &text.unwrap_or_default())?;
    }
    write_tablespaces(folder, base, found)?;
    let access_rules = fs::read(folder.path.join("pg_hba.conf")).unwrap_or_default();
    if admits_nobody(&String::from_utf8_lossy(&access_rules)) {
        folder.write("pg_hba.conf", ACCESS_RULES)?;
    }
    if !folder.path.join("pg_ident.conf").exists() {
        folder.write("pg_ident.conf", "")?;
    }
    folder.write("postgresql.conf", &settings(base, found))?;
    folder.write("postgresql.auto.conf", "")?;
    folder.write(TARGET_FILE, &target(history, found))?;
    folder.write("recovery.signal", "")
}

fn admits_nobody(access_rules: &str) -> bool {
    access_rules.lines().all(|line| {
        let rule = line.split('#').next().unwrap_or_default();
        rule.split_whitespace()
            .last()
            .is_none_or(|method| method == "reject")
    })
}

/// The sizes of the WAL are those that initdb gives. The defaults are too small for large segments.
fn settings(base: &BaseManifest, found: &Found) -> String {
    let segment_megabytes = base.server.wal_segment_bytes.bytes() >> 20;
    let min_wal_size = 5 * segment_megabytes;
    let max_wal_size = 64 * segment_megabytes;
    format!(
        "\
# The source's own settings are in postgresql.conf.source and postgresql.auto.conf.source.
max_prepared_transactions = {}
max_locks_per_transaction = {}
min_wal_size = {min_wal_size}MB
max_wal_size = {max_wal_size}MB
# A copy must not take the changes that are meant for its source's subscriptions.
max_logical_replication_workers = 0
include_if_exists = '{TARGET_FILE}'
",
        found.max_prepared_transactions, found.max_locks_per_transaction
    )
}

/// A hot standby would need the source's `max_connections` and more, as they were at any time in the WAL.
/// `restore_command` must be set, and when it fails the server reads `pg_wal`.
fn target(history: &History, found: &Found) -> String {
    let position = found.target.map(|lsn| lsn.to_string()).unwrap_or_default();
    format!(
        "\
recovery_target_lsn = '{position}'
recovery_target_timeline = {}
recovery_target_action = promote
hot_standby = off
restore_command = 'exit 1'
recovery_end_command = 'rm {TARGET_FILE}'
",
        history.timeline
    )
}

fn write_tablespaces(folder: &DataFolder, base: &BaseManifest, found: &Found) -> Result<()> {
    let mut oids = BTreeSet::from_iter(found.new_tablespaces.iter().map(|(oid, _)| *oid));
    for stream in &base.streams {
        if let Part::Tablespace(oid) = stream.part {
            oids.insert(oid);
        }
    }
    let control = fs::read(folder.path.join(UNFINISHED_CONTROL_FILE)).unwrap_or_default();
    let version = control
        .get(CATALOG_VERSION_AT..)
        .and_then(<[u8]>::first_chunk);
    let version = version.ok_or_else(|| malformed(format!("it has no {CONTROL_FILE}")))?;
    let own_folder = format!("PG_{}_{}", base.server.major, u32::from_le_bytes(*version));

    for oid in oids {
        let path = folder.tablespace(oid);
        let link = folder.path.join(format!("pg_tblspc/{oid}"));
        let link_to_it = || {
            create_folder(&path.join(&own_folder))?;
            // A tablespace that was made in place has an empty folder there.
            fs::remove_dir(&link).ok();
            std::os::unix::fs::symlink(&path, &link)
        };
        link_to_it().map_err(cannot_write(&link))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rules_that_admit_nobody_are_replaced() {
        assert!(admits_nobody(""));
        assert!(admits_nobody("# trust\n\nlocal all all reject # all\n"));
        assert!(!admits_nobody(
            "local all all reject\nhost all all all md5\n"
        ));
    }
}
