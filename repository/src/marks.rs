//! `marks/`: what is learned about a backup after it is written. A mark is never changed, so an
//! append-only bucket can hold marks too. The newest mark of each kind counts.

use chrono::{DateTime, Utc};
use pg_core::Reason;
use serde::{Deserialize, Serialize};

use crate::format::layout::MARKS;

#[derive(Clone, Copy)]
pub(crate) enum Mark {
    Kept,
    Released,
    Verified,
}

impl Mark {
    fn suffix(self) -> &'static str {
        match self {
            Self::Kept => "-kept.json",
            Self::Released => "-released.json",
            Self::Verified => "-verified.json",
        }
    }

    /// Paths sort by time.
    pub fn path(self, time: DateTime<Utc>) -> String {
        format!(
            "{MARKS}{}{}",
            time.format("%Y%m%dT%H%M%S%.6fZ"),
            self.suffix()
        )
    }

    fn newest(self, paths: &[String]) -> Option<&String> {
        let is_this_kind =
            |path: &&String| path.starts_with(MARKS) && path.ends_with(self.suffix());
        paths.iter().filter(is_this_kind).max()
    }
}

/// The result of a verification. It has no message, because a message may quote the backup's data.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub at: DateTime<Utc>,
    /// The reason of the `Verified` condition.
    pub reason: String,
    /// Present if the backup was restored and found equal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore_seconds: Option<i64>,
    /// The [`location`] that was read. A mirror of the bucket has the mark too, although nobody has
    /// read the mirror's data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
}

impl Verdict {
    /// Why the verification failed, if it did.
    pub fn failure_reason(&self) -> Option<Reason> {
        self.reason.parse().ok()
    }
}

/// Tells a folder from its copies, also from one in a bucket of the same name at another service.
pub fn location(folder_url: &str, endpoint: Option<&str>) -> String {
    match endpoint {
        Some(endpoint) => format!("{folder_url} at {}", endpoint.trim_end_matches('/')),
        None => folder_url.into(),
    }
}

/// `paths` are those of a backup's folder.
pub fn is_kept(paths: &[String]) -> bool {
    // `None`, for no such mark, is less than any path.
    Mark::Kept.newest(paths) > Mark::Released.newest(paths)
}

pub(crate) fn newest_verdict(paths: &[String]) -> Option<&String> {
    // A listing must not lead us out of the folder.
    Mark::Verified
        .newest(paths)
        .filter(|path| !path.contains(".."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_mark_decides_whether_a_backup_is_kept() {
        let mut paths = Vec::new();
        for (path, expected) in [
            ("manifest.json", false),
            ("marks/1-kept.json", true),
            ("marks/2-verified.json", true),
            ("marks/3-released.json", false),
            ("marks/4-kept.json", true),
        ] {
            paths.push(path.to_owned());
            assert_eq!(is_kept(&paths), expected, "after {path}");
        }
    }
}
