//! `marks/`: what is learned of a backup after it is written. A mark is never changed, so that an append-only
//! bucket can take them too. The newest of its kind counts.

use chrono::{DateTime, Utc};
use pg_api::store::{BackupStoreSpec, S3Url};
use pg_api::{Failure, Reason};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::bucket::S3;
use crate::bucket::source::Source;
use crate::format::layout::MARKS;

const KEPT: &str = "-kept.json";
const RELEASED: &str = "-released.json";
const VERIFIED: &str = "-verified.json";

/// The result of a verification. It has no message, since one may quote what the backup holds.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub at: DateTime<Utc>,
    /// The reason of the `Verified` condition.
    pub reason: String,
    /// Present where it was restored and found equal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore_seconds: Option<i64>,
    /// The [`location`] that was read. A mirror of the bucket has the mark too, though nobody has read its data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
}

impl Verdict {
    pub fn is_a_failure(&self) -> bool {
        self.reason.parse::<Reason>().is_ok()
    }
}

/// Tells a folder from its copies, also from one in a bucket of the same name at another service.
pub fn location(store: &BackupStoreSpec, folder: &str) -> String {
    match &store.endpoint {
        Some(endpoint) => format!("{folder} at {}", endpoint.trim_end_matches('/')),
        None => folder.into(),
    }
}

async fn write(s3: &S3, folder: &S3Url, kind: &str, content: &impl Serialize) -> Result<()> {
    let path = format!("{MARKS}{}{kind}", Utc::now().format("%Y%m%dT%H%M%S%.6fZ"));
    s3.put_record(
        &folder.join(&path),
        serde_json::to_vec(content)
            .map_err(Failure::internal)?
            .into(),
    )
    .await
}

pub async fn write_keep(s3: &S3, folder: &S3Url, keep: bool) -> Result<()> {
    write(
        s3,
        folder,
        if keep { KEPT } else { RELEASED },
        &serde_json::json!({"at": Utc::now()}),
    )
    .await
}

pub async fn write_verdict(s3: &S3, folder: &S3Url, verdict: &Verdict) -> Result<()> {
    write(s3, folder, VERIFIED, verdict).await
}

fn newest<'a>(paths: &'a [String], kinds: &[&str]) -> Option<&'a String> {
    paths
        .iter()
        .filter(|path| path.starts_with(MARKS) && kinds.iter().any(|kind| path.ends_with(kind)))
        .max()
}

/// `paths` are those of a backup's folder.
pub fn is_kept(paths: &[String]) -> bool {
    newest(paths, &[KEPT, RELEASED]).is_some_and(|path| path.ends_with(KEPT))
}

pub async fn verdict(source: &Source, paths: &[String]) -> Result<Option<Verdict>> {
    let Some(path) = newest(paths, &[VERIFIED]).filter(|path| !path.contains("..")) else {
        return Ok(None);
    };
    Ok(source
        .read(path, 4096)
        .await?
        .and_then(|json| serde_json::from_slice(&json).ok()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_newest_mark_decides_whether_a_backup_is_kept() {
        let paths = [
            "manifest.json",
            "marks/1-kept.json",
            "marks/2-verified.json",
            "marks/3-released.json",
            "marks/4-kept.json",
        ];
        let paths = paths.map(String::from);
        assert_eq!(
            [1, 3, 4, 5].map(|count| super::is_kept(&paths[..count])),
            [false, true, false, true]
        );
    }
}
