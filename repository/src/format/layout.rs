//! The names of a backup's folder and objects. They are always computed, and never read from a
//! manifest, so no manifest can point outside of its folder.

use chrono::{DateTime, NaiveDateTime, Utc};
pub use pg_core::names::segment;
use pg_core::names::shorten;

pub const STARTED: &str = "started.json";
pub const MANIFEST: &str = "manifest.json";
pub const SUMS: &str = "SHA256SUMS";
/// Written by a sweep before it removes an attempt, so that a writer that is still alive gives up.
pub const SWEPT: &str = "swept.json";
/// Like `started.json`, for the run that copied the backup here from another store.
pub const COPIED: &str = "copied.json";
pub const MARKS: &str = "marks/";
pub const ROLES: &str = "roles.sql";
/// How `database.sql` names its database. psql fills in the one that it is connected to.
pub const THIS_DATABASE: &str = ":\"DBNAME\"";

const FOLDER_TIME: &str = "%Y%m%dT%H%M%SZ";
const MAX_NAME_IN_FOLDER: usize = 63;

/// The name of an object that holds data.
pub fn as_stored(path: &str, is_encrypted: bool) -> String {
    format!("{path}{}", if is_encrypted { ".age" } else { "" })
}

/// Folders sort by time. The random part keeps any two attempts apart.
pub fn folder(started: DateTime<Utc>, name: &str, random: u32) -> String {
    format!(
        "{}-{}-{random:08x}",
        started.format(FOLDER_TIME),
        shorten(name, MAX_NAME_IN_FOLDER)
    )
}

/// True for a name that [`folder`] could have made. A Backup's `spec.folder` accepts the same.
pub fn is_folder_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    name.len() < 200
        && name.starts_with(|c: char| c.is_ascii_digit())
        && name.bytes().all(is_allowed)
}

/// False if a folder's name rules out that it belongs to the backup called `name`.
pub fn may_be_folder_of(folder: &str, name: &str) -> bool {
    folder.contains(&format!("-{}-", shorten(name, MAX_NAME_IN_FOLDER)))
}

/// When the attempt in a folder started, to the second.
pub fn folder_time(folder: &str) -> Option<DateTime<Utc>> {
    let (time, _) = NaiveDateTime::parse_and_remainder(folder, FOLDER_TIME).ok()?;
    Some(time.and_utc())
}

/// The paths of one database's objects.
#[derive(Clone)]
pub struct DatabasePaths(String);

impl DatabasePaths {
    pub fn new(database: &str) -> Self {
        Self(format!("databases/{}", segment(database)))
    }

    /// True if the path is that of one of this database's objects.
    pub fn has(&self, path: &str) -> bool {
        path.strip_prefix(&self.0)
            .is_some_and(|rest| rest.starts_with('/'))
    }

    pub fn toc(&self) -> String {
        format!("{}/toc.dat", self.0)
    }

    pub fn settings(&self) -> String {
        format!("{}/database.sql", self.0)
    }

    pub fn large_objects(&self) -> String {
        format!("{}/large-objects.dump", self.0)
    }

    pub fn chunk(&self, file: u64) -> String {
        format!("{}/{}.zst", self.0, chunk_in_toc(file))
    }
}

/// pg_restore adds the suffix of whichever compression it finds, so the same name serves after
/// `zstd -d`.
pub fn chunk_in_toc(file: u64) -> String {
    format!("data/{file}.dat")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn plain_names_stay_and_the_rest_is_escaped() {
        let escaped = ["my-app_2", "App", "../é", "nul", "com1", "-rf"].map(segment);
        assert_eq!(
            escaped,
            [
                "my-app_2",
                "%41pp",
                "%2E%2E%2F%C3%A9",
                "%6Eul",
                "%63om1",
                "%2Drf"
            ]
        );
    }

    proptest! {
        #[test]
        fn different_names_never_share_a_segment(a in "[aA%41./]{1,4}", b in "[aA%41./]{1,4}") {
            prop_assert_eq!(segment(&a).eq_ignore_ascii_case(&segment(&b)), a == b);
            prop_assert!(!segment(&a).contains(['/', '.']));
        }
    }
}
