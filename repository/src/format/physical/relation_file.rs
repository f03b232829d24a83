//! The files of one table or index.

use serde::{Deserialize, Serialize};

/// All forks and segments that have the same file number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RelationFile {
    /// The database's OID, or 0 for a catalog that all databases share.
    pub database: u32,
    pub number: u32,
}

impl RelationFile {
    /// For `base/DATABASE/NUMBER` or `PG_VERSION/DATABASE/NUMBER`, with any fork and segment.
    pub fn of_path(path: &str) -> Option<Self> {
        let parts = Vec::from_iter(path.trim_start_matches("./").split('/'));
        let (database, name) = match parts[..] {
            ["global", name] => ("0", name),
            [folder, database, name] if folder == "base" || folder.starts_with("PG_") => {
                (database, name)
            }
            _ => return None,
        };
        Some(Self {
            database: database.parse().ok()?,
            number: name.split(['_', '.']).next()?.parse().ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_fork_and_segment_belongs_to_its_relation() {
        let file = RelationFile {
            database: 5,
            number: 16400,
        };
        for path in [
            "base/5/16400",
            "./base/5/16400.2",
            "PG_18_202506291/5/16400_vm.1",
        ] {
            assert_eq!(RelationFile::of_path(path), Some(file));
        }
        for path in [
            "base/5/pg_filenode.map",
            "pg_xact/0000",
            "log/5/16400",
            "base/5/t3_16400",
        ] {
            assert_eq!(RelationFile::of_path(path), None);
        }
    }
}
