//! Removing folders: a backup that is no longer wanted, and attempts that can never finish.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
use futures::{StreamExt, TryStreamExt};
use pg_core::failure::of_another_installation;
use pg_core::{Failure, Reason, Result, text};

use crate::catalog::ConnectionFolder;
use crate::folder::BackupFolder;
use crate::format::layout::{MANIFEST, STARTED, SUMS, SWEPT};
use crate::format::manifest::Started;
use crate::marks;

/// Added to a deadline, for clocks that differ and for a manifest that is still on its way.
const DEADLINE_MARGIN: TimeDelta = TimeDelta::minutes(30);
const SWEEPS_AT_ONCE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum DeletionOrder {
    /// First, so that what is left never looks like a backup.
    Manifest,
    /// Next, so that a manifest that arrives late is never accepted.
    Sums,
    Data,
    /// After the data, so that what is left can still be recognized as ours.
    StartMarker,
    /// Last, so that a writer always finds either this or no start marker.
    SweepMarker,
}

impl DeletionOrder {
    fn of(path: &str) -> Self {
        match path {
            MANIFEST => Self::Manifest,
            SUMS => Self::Sums,
            STARTED => Self::StartMarker,
            SWEPT => Self::SweepMarker,
            _ => Self::Data,
        }
    }
}

pub(crate) async fn delete_in_order(folder: &BackupFolder, paths: Vec<String>) -> Result<()> {
    let mut groups: BTreeMap<DeletionOrder, Vec<String>> = BTreeMap::new();
    for path in paths {
        groups
            .entry(DeletionOrder::of(&path))
            .or_default()
            .push(path);
    }
    for group in groups.into_values() {
        folder.location.delete_all(group).await?;
    }
    Ok(())
}

/// Who deletes a backup, and under which rule of the store.
pub struct Deletion<'a> {
    pub installation: &'a str,
    pub minimum_age_seconds: i64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Deleted {
    Now,
    Already,
}

impl Deletion<'_> {
    /// Decides by what the bucket says about the backup, whatever its resource in the cluster says.
    fn admit(&self, started: Option<&Started>, paths: &[String], now: DateTime<Utc>) -> Result<()> {
        let Some(started) = started else {
            return Err(of_another_installation(None));
        };
        if started.installation() != Some(self.installation) {
            return Err(of_another_installation(started.installation()));
        }
        let age_seconds = (now - started.started_at).num_seconds();
        if self.minimum_age_seconds > 0 && age_seconds < self.minimum_age_seconds {
            let minimum_age = text::duration(self.minimum_age_seconds);
            return Err(Failure::new(
                Reason::NotAllowed,
                format!("the store deletes nothing younger than {minimum_age}"),
                "wait until the backup is that old",
            ));
        }
        if marks::is_kept(paths) {
            return Err(Failure::new(
                Reason::NotAllowed,
                "it is pinned in the bucket",
                "kubectl pg store sync brings the Backup back, with its pin",
            ));
        }
        Ok(())
    }

    pub async fn delete(&self, folder: &BackupFolder) -> Result<Deleted> {
        let paths = folder.impatient().paths().await?;
        if paths.is_empty() {
            return Ok(Deleted::Already);
        }
        let started = folder.started().await?;
        self.admit(started.as_ref(), &paths, Utc::now())?;
        delete_in_order(folder, paths).await?;
        Ok(Deleted::Now)
    }
}

/// Removes the attempts of one installation that will never get a manifest.
///
/// An earlier pod of the same run may still be writing. So the sweep writes its marker and then
/// looks for a manifest, and the writer writes its manifest and then looks for the marker. At least
/// one of them sees the other, and stops.
pub struct Sweep<'a> {
    pub installation: &'a str,
    /// The UID of the current run. Its backup is over, so its unfinished folders can go at once.
    pub run_uid: &'a str,
}

impl Sweep<'_> {
    fn is_abandoned(&self, started: &Started, now: DateTime<Utc>) -> bool {
        let Some(origin) = &started.origin else {
            return false;
        };
        if origin.installation != self.installation {
            return false;
        }
        origin.uid == self.run_uid || started.is_past_deadline(now - DEADLINE_MARGIN)
    }

    /// Returns the folders that it removed.
    pub async fn run(&self, parent: &ConnectionFolder) -> Result<Vec<BackupFolder>> {
        let folders = parent.impatient().list().await?;
        let removed: Vec<_> = futures::stream::iter(folders)
            .map(|folder| self.remove_if_abandoned(folder))
            .buffer_unordered(SWEEPS_AT_ONCE)
            .try_collect()
            .await?;
        Ok(removed.into_iter().flatten().collect())
    }

    async fn remove_if_abandoned(&self, folder: BackupFolder) -> Result<Option<BackupFolder>> {
        if folder.has_manifest().await? {
            return Ok(None);
        }
        let started = match folder.copied().await? {
            Some(copied) => Some(copied),
            None => folder.started().await?,
        };
        if !started.is_some_and(|started| self.is_abandoned(&started, Utc::now())) {
            return Ok(None);
        }
        Ok(sweep(&folder).await?.then_some(folder))
    }
}

/// Removes an attempt, unless it turns out to be finished. Returns true if it did.
pub(crate) async fn sweep(folder: &BackupFolder) -> Result<bool> {
    // Checked before the marker too, so that a folder that stays gets a marker only in a race.
    if !may_be_swept(&folder.paths().await?) {
        return Ok(false);
    }
    let marker = serde_json::json!({"at": Utc::now()}).to_string();
    folder.location.join(SWEPT).put_metadata(marker).await?;
    let paths = folder.paths().await?;
    if !may_be_swept(&paths) {
        return Ok(false);
    }
    // Some stores cannot list unfinished uploads, and some credentials may not.
    let uploads = folder.location.unfinished_uploads().await;
    for upload in uploads.unwrap_or_default() {
        folder.location.store().abort_upload(&upload).await?;
    }
    delete_in_order(folder, paths).await?;
    Ok(true)
}

fn may_be_swept(paths: &[String]) -> bool {
    // A file such as `manifest.json.bak` shows that the backup was finished, and that someone is
    // working on it by hand.
    let has_manifest = paths.iter().any(|path| path.starts_with(MANIFEST));
    !paths.is_empty() && !has_manifest && !marks::is_kept(paths)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{INSTALLATION, started};

    const START: DateTime<Utc> = DateTime::UNIX_EPOCH;

    #[test]
    fn what_makes_a_folder_a_backup_goes_first_and_its_markers_go_last() {
        let mut paths = [SWEPT, STARTED, "roles.sql", SUMS, MANIFEST];
        paths.sort_by_key(|path| DeletionOrder::of(path));
        assert_eq!(paths, [MANIFEST, SUMS, "roles.sql", STARTED, SWEPT]);
    }

    #[test]
    fn a_backup_is_deleted_only_if_it_is_ours_and_old_enough_and_not_kept() {
        let deletion = Deletion {
            installation: INSTALLATION,
            minimum_age_seconds: 60,
        };
        let ours = started("run", START);
        let old_enough = START + TimeDelta::seconds(60);
        let refusal =
            |started, paths: &[String], now| deletion.admit(started, paths, now).unwrap_err().cause;
        assert_eq!(deletion.admit(Some(&ours), &[], old_enough), Ok(()));

        let too_young = old_enough - TimeDelta::seconds(1);
        assert!(refusal(Some(&ours), &[], too_young).contains("younger than 1m"));

        let kept = ["marks/1-kept.json".to_owned()];
        assert!(refusal(Some(&ours), &kept, old_enough).contains("is pinned"));

        let mut foreign = ours.clone();
        foreign.origin.as_mut().unwrap().installation = "another".into();
        let mut standalone = ours.clone();
        standalone.origin = None;
        for not_ours in [Some(&foreign), Some(&standalone), None] {
            assert!(refusal(not_ours, &[], old_enough).contains("another installation"));
        }
    }

    #[test]
    fn the_attempt_of_another_run_is_abandoned_only_well_after_its_deadline() {
        let sweep = Sweep {
            installation: INSTALLATION,
            run_uid: "own",
        };
        let mut other = started("other", START);
        let margin_ends = START + TimeDelta::hours(1) + DEADLINE_MARGIN;
        let later = margin_ends + TimeDelta::seconds(1);
        assert!(sweep.is_abandoned(&started("own", START), START));
        assert!(!sweep.is_abandoned(&other, margin_ends));
        assert!(sweep.is_abandoned(&other, later));

        other.origin.as_mut().unwrap().installation = "another".into();
        assert!(!sweep.is_abandoned(&other, later));
    }
}
