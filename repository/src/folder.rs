//! The folder of one attempt at a backup. It is a backup only once it has a manifest.

use std::fmt;

use chrono::{DateTime, Utc};
use pg_core::{Failure, Result};
use serde_json::json;

use crate::format::layout::{self, COPIED, MANIFEST, MARKS, STARTED, SWEPT};
use crate::format::manifest::Started;
use crate::marks::{self, Mark, Verdict};
use crate::store::Location;

pub(crate) const MAX_STARTED_BYTES: usize = 1 << 20;
const MAX_VERDICT_BYTES: usize = 4096;

/// It is displayed as its URL.
#[derive(Clone)]
pub struct BackupFolder {
    pub(crate) location: Location,
}

impl fmt::Display for BackupFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location.fmt(f)
    }
}

impl BackupFolder {
    pub fn new(location: Location) -> Self {
        Self { location }
    }

    /// The same folder, for requests that should fail within seconds if the store does not answer.
    pub fn impatient(&self) -> Self {
        Self::new(self.location.impatient())
    }

    pub fn name(&self) -> &str {
        self.location.name()
    }

    /// When the attempt started, to the second, as its name says.
    pub fn time_in_name(&self) -> Option<DateTime<Utc>> {
        layout::folder_time(self.name())
    }

    /// The paths of all of its objects.
    pub async fn paths(&self) -> Result<Vec<String>> {
        self.location.paths("").await
    }

    pub async fn has_manifest(&self) -> Result<bool> {
        let paths = self.location.paths(MANIFEST).await?;
        Ok(paths.iter().any(|path| path == MANIFEST))
    }

    /// The start marker. `None` if it is missing or cannot be parsed.
    pub async fn started(&self) -> Result<Option<Started>> {
        self.marker(STARTED).await
    }

    /// The run that copied the backup here, if one did.
    pub async fn copied(&self) -> Result<Option<Started>> {
        self.marker(COPIED).await
    }

    async fn marker(&self, name: &str) -> Result<Option<Started>> {
        let json = self.location.join(name).read(MAX_STARTED_BYTES).await?;
        Ok(json.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    /// True if a sweep of this attempt has begun or is over.
    pub(crate) async fn is_swept(&self) -> Result<bool> {
        // A sweep deletes the start marker first. Reading in the reverse order cannot miss both.
        if self.location.join(SWEPT).exists().await? {
            return Ok(true);
        }
        let has_start_marker = self.location.join(STARTED).exists().await?;
        Ok(!has_start_marker)
    }

    /// Records that the backup must be kept, or that it need not be any longer.
    pub async fn mark_kept(&self, keep: bool) -> Result<()> {
        let mark = if keep { Mark::Kept } else { Mark::Released };
        let now = Utc::now();
        let content = json!({"at": now}).to_string();
        self.location
            .join(&mark.path(now))
            .put_metadata(content)
            .await
    }

    pub async fn mark_verdict(&self, verdict: &Verdict) -> Result<()> {
        let content = serde_json::to_vec(verdict).map_err(Failure::internal)?;
        let path = Mark::Verified.path(Utc::now());
        self.location.join(&path).put_metadata(content).await
    }

    /// The result of the newest verification.
    pub async fn verdict(&self) -> Result<Option<Verdict>> {
        let paths = self.location.paths(MARKS).await?;
        self.verdict_among(&paths).await
    }

    /// Like [`Self::verdict`], for a caller that has listed the folder already.
    pub async fn verdict_among(&self, paths: &[String]) -> Result<Option<Verdict>> {
        let Some(path) = marks::newest_verdict(paths) else {
            return Ok(None);
        };
        let json = self.location.join(path).read(MAX_VERDICT_BYTES).await?;
        Ok(json.and_then(|json| serde_json::from_slice(&json).ok()))
    }
}
