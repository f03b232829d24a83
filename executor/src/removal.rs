//! Removing folders from the bucket: a backup that is no longer wanted, and attempts that are surely dead.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
use futures::{StreamExt, TryStreamExt};
use pg_api::store::{S3Url, of_another_installation};
use pg_api::{Failure, Reason, text};

use crate::bucket::source::Source;
use crate::bucket::{S3, Upload};
use crate::format::layout::{MANIFEST, STARTED, SUMS, SWEPT};
use crate::format::manifest::Started;
use crate::{Result, marks};

/// For clocks that differ, and for a manifest that is on its way when the deadline comes.
const MARGIN: TimeDelta = TimeDelta::minutes(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum DeletionOrder {
    /// First, so that what is left never looks like a backup.
    Manifest,
    /// Next, so that a manifest that arrives late is never accepted.
    Sums,
    Data,
    /// After the data, so that what is left can still be told to be ours.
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

pub async fn in_order(s3: &S3, folder: &S3Url, paths: &[String]) -> Result<()> {
    let mut turns: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for path in paths {
        turns
            .entry(DeletionOrder::of(path))
            .or_default()
            .push(folder.join(path));
    }
    for urls in turns.into_values() {
        s3.delete_all(urls).await?;
    }
    Ok(())
}

/// Whether a sweep of this attempt has begun or is over. The markers are read in the reverse of their deletion order.
pub async fn is_swept(s3: &S3, folder: &S3Url) -> Result<bool> {
    let source = Source::Bucket(s3.clone(), folder.clone());
    Ok(source.read(SWEPT, 0).await?.is_some() || source.read(STARTED, 0).await?.is_none())
}

pub async fn read_started(s3: &S3, folder: &S3Url) -> Result<Option<Started>> {
    let json = Source::Bucket(s3.clone(), folder.clone())
        .read(STARTED, 1 << 20)
        .await?;
    Ok(json.and_then(|json| serde_json::from_slice(&json).ok()))
}

/// No attempt writes its manifest after this holds.
pub fn is_past_deadline(started: &Started, now: DateTime<Utc>) -> bool {
    let seconds = started
        .origin
        .as_ref()
        .and_then(|origin| origin.spec["deadlineSeconds"].as_i64());
    seconds
        .and_then(TimeDelta::try_seconds)
        .is_some_and(|allowed| now - started.started_at > allowed)
}

/// Goes by what the bucket says of the backup, whatever its object in the cluster does.
pub async fn delete_backup(
    s3: &S3,
    folder: &S3Url,
    installation: &str,
    minimum_age: i64,
) -> Result<String> {
    let paths = s3.impatient().paths(folder, "").await?;
    if paths.is_empty() {
        return Ok(format!("{folder} was gone already"));
    }
    let started = read_started(s3, folder).await?;
    let taken_by = started
        .as_ref()
        .and_then(|started| Some(started.origin.as_ref()?.installation.as_str()));
    let Some(started) = started.as_ref().filter(|_| taken_by == Some(installation)) else {
        return Err(of_another_installation(taken_by));
    };
    if minimum_age > 0 && (Utc::now() - started.started_at).num_seconds() < minimum_age {
        let cause = format!(
            "the store deletes nothing younger than {}",
            text::duration(minimum_age)
        );
        return Err(Failure::new(
            Reason::NotAllowed,
            cause,
            "wait until the backup is that old",
        ));
    }
    if marks::is_kept(&paths) {
        let hint = "kubectl pg store sync brings the object back with that mark";
        return Err(Failure::new(
            Reason::NotAllowed,
            "the bucket has it marked to be kept",
            hint,
        ));
    }
    in_order(s3, folder, &paths)
        .await
        .map(|()| format!("deleted {folder}"))
}

/// Removes this installation's folders in `parent` that will never get a manifest. `run` is the UID of the run that
/// calls this, which is over.
///
/// An earlier pod of that run may still be writing. So the sweep writes its marker and then looks for a manifest, and
/// the writer writes its manifest and then looks for the marker. At least one of them sees the other, and gives way.
pub async fn sweep(s3: &S3, parent: &S3Url, installation: &str, run: &str) -> Result<Vec<S3Url>> {
    let sweep_one = |name: String| async move {
        let folder = parent.join(&name);
        if !s3.paths(&folder, MANIFEST).await?.is_empty() {
            return Ok(None);
        }
        let is_dead = |started: &Started| {
            let origin = started
                .origin
                .as_ref()
                .filter(|origin| origin.installation == installation);
            origin.is_some_and(|origin| {
                origin.uid == run || is_past_deadline(started, Utc::now() - MARGIN)
            })
        };
        if !read_started(s3, &folder)
            .await?
            .as_ref()
            .is_some_and(is_dead)
        {
            return Ok(None);
        }
        // Asked twice, so that a folder that stays gets a marker only in a race.
        if !may_be_swept(&s3.paths(&folder, "").await?) {
            return Ok(None);
        }
        let marker = serde_json::json!({"at": Utc::now()}).to_string();
        s3.put_record(&folder.join(SWEPT), marker.into()).await?;
        let paths = s3.paths(&folder, "").await?;
        if !may_be_swept(&paths) {
            return Ok(None);
        }
        // Not every store, or every key, can list these.
        for upload in Upload::unfinished(s3, &folder).await.unwrap_or_default() {
            upload.abort().await?;
        }
        in_order(s3, &folder, &paths).await.map(|()| Some(folder))
    };
    let swept = futures::stream::iter(s3.folders(parent).await?)
        .map(sweep_one)
        .buffer_unordered(8);
    swept
        .try_filter_map(|folder| std::future::ready(Ok(folder)))
        .try_collect()
        .await
}

fn may_be_swept(paths: &[String]) -> bool {
    !paths.is_empty() && !paths.iter().any(|path| path == MANIFEST) && !marks::is_kept(paths)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_makes_a_folder_a_backup_goes_first_and_its_markers_go_last() {
        let mut paths = [SWEPT, STARTED, "roles.sql", SUMS, MANIFEST];
        paths.sort_by_key(|path| DeletionOrder::of(path));
        assert_eq!(paths, [MANIFEST, SUMS, "roles.sql", STARTED, SWEPT]);
    }
}
