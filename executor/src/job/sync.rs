//! Making the namespace's Backup objects agree with the bucket, which is the truth. It only ever reads the bucket.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, PostParams};
use kube::{Api, ResourceExt};
use pg_api::backup::{self, BackupSpec};
use pg_api::condition::Readiness;
use pg_api::store::S3Url;
use pg_api::task::Task;
use pg_api::{Backup, Failure, Phase, Reason, Run, names, text};
use serde_json::json;

use super::cluster::{self, PATIENCE_AT_START, ask, insist};
use super::{status, verify};
use crate::archive::Archive;
use crate::bucket::S3;
use crate::bucket::source::Source;
use crate::format::layout::MANIFEST;
use crate::format::manifest::Manifest;
use crate::marks::Verdict;
use crate::tracker::Tracker;
use crate::{Result, marks};

const AT_ONCE: usize = 16;

/// What became of one folder.
#[derive(Clone, Copy, PartialEq)]
enum Found {
    NoBackup,
    Known,
    Imported,
    Unreadable,
}

struct Syncing<'a> {
    task: &'a Task,
    s3: &'a S3,
    root: S3Url,
    api: Api<Backup>,
    by_folder: HashMap<&'a str, &'a Backup>,
    unfinished: HashSet<String>,
    /// The folders that Backups stand for in other buckets, or under other prefixes.
    elsewhere: HashSet<String>,
    tracker: &'a Tracker,
}

pub async fn run(task: &Task, s3: &S3, namespaces: &[String], tracker: &Tracker) -> Result<String> {
    let (api, root) = (cluster::api::<Backup>(task).await?, task.store.url()?);
    // The objects come first. One that has succeeded by then has its manifest in the listing that follows.
    let backups = list(&api).await?;
    let unfinished = backups
        .iter()
        .filter(|backup| !backup.phase().is_final())
        .filter_map(ResourceExt::uid)
        .collect();
    let is_here = |backup: &Backup| {
        let url = backup
            .status
            .as_ref()
            .and_then(|status| status.url.as_ref());
        url.map_or(backup.spec.store == task.name, |url| {
            *url == root
                .join(backup.written_folder().unwrap_or_default())
                .to_string()
        })
    };
    let (backups, others): (Vec<_>, Vec<_>) = backups.into_iter().partition(is_here);
    let elsewhere = others
        .iter()
        .filter_map(Backup::written_folder)
        .map(String::from)
        .collect();
    let by_folder = backups
        .iter()
        .filter_map(|backup| Some((backup.written_folder().or(backup.folder())?, backup)))
        .collect();
    let sync = &Syncing {
        task,
        s3,
        root: root.clone(),
        api,
        by_folder,
        unfinished,
        elsewhere,
        tracker,
    };

    let folders = sync.folders(namespaces).await?;
    tracker.step_of("reading the bucket", folders.len());
    let each = futures::stream::iter(&folders).map(|folder| async move {
        Ok::<_, Failure>((folder.as_str(), sync.folder(folder).await?))
    });
    let found: HashMap<_, _> = each
        .buffer_unordered(AT_ONCE)
        .inspect(|_| tracker.item_done())
        .try_collect()
        .await?;
    let mut gone = 0;
    for (folder, backup) in &sync.by_folder {
        let was_looked_for = namespaces
            .iter()
            .any(|namespace| folder.split('/').next() == Some(namespace));
        if was_looked_for
            && found
                .get(folder)
                .is_none_or(|found| *found == Found::NoBackup)
            && backup.spec.store == task.name
        {
            gone += sync.mark_gone(backup, folder).await?;
        }
    }
    let count = |kind| found.values().filter(|found| **found == kind).count() as i64;
    let (all, new) = (
        count(Found::Known) + count(Found::Imported),
        count(Found::Imported),
    );
    let mut summary = format!(
        "found {} of {}: {} imported, {gone} newly gone",
        text::count(all, "backup"),
        namespaces.join(", "),
        text::number(new)
    );
    if let Some(first) = tracker.warnings().first() {
        summary += &format!("; {} left out, such as {first}", count(Found::Unreadable));
    } else if all == 0 {
        summary += &format!(
            "; {root} has the folders: {}",
            text::some_of(&s3.folders(&root).await?)
        );
    }
    Ok(summary)
}

async fn list(api: &Api<Backup>) -> Result<Vec<Backup>> {
    let (mut all, mut params) = (Vec::new(), ListParams::default().limit(500));
    loop {
        let page = insist(PATIENCE_AT_START, || ask(api.list(&params))).await?;
        all.extend(page.items.into_iter().map(|mut backup| {
            backup.metadata.managed_fields = None;
            backup
        }));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(all);
        }
    }
}

/// `paths` are those of the backup's folder.
fn missing_objects(manifest: &Manifest, paths: &[String]) -> Option<Failure> {
    let there: HashSet<_> = paths.iter().collect();
    let missing = Vec::from_iter(
        manifest
            .objects()
            .map(|(path, _)| path)
            .filter(|path| !there.contains(path)),
    );
    let cause = format!("the bucket lacks {}", text::some_of(&missing));
    let hint = "if the folder was still being copied, sync again once that is done";
    (!missing.is_empty()).then(|| Failure::new(Reason::BackupDamaged, cause, hint))
}

/// As the schema wants the last part of `spec.folder`.
pub fn is_folder_name(name: &str) -> bool {
    name.len() < 200
        && name.starts_with(|c: char| c.is_ascii_digit())
        && name
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
}

impl Syncing<'_> {
    /// Each as NAMESPACE/CONNECTION/FOLDER.
    async fn folders(&self, namespaces: &[String]) -> Result<Vec<String>> {
        let mut folders = Vec::new();
        for namespace in namespaces {
            let connections = self
                .s3
                .impatient()
                .folders(&self.root.join(namespace))
                .await?;
            for parent in connections
                .iter()
                .filter(|name| names::is_object_name(name))
                .map(|name| format!("{namespace}/{name}"))
            {
                let names = self.s3.folders(&self.root.join(&parent)).await?;
                folders.extend(
                    names
                        .iter()
                        .filter(|name| is_folder_name(name))
                        .map(|name| format!("{parent}/{name}")),
                );
            }
        }
        Ok(folders)
    }

    async fn folder(&self, folder: &str) -> Result<Found> {
        let (url, known) = (self.root.join(folder), self.by_folder.get(folder).copied());
        if !self
            .s3
            .paths(&url, MANIFEST)
            .await?
            .iter()
            .any(|path| path == MANIFEST)
        {
            return Ok(Found::NoBackup);
        }
        // An import that lacked objects may have been seen while it was being copied.
        let is_damaged = |backup: &Backup| {
            backup
                .verification_failure()
                .is_some_and(|found| found.reason == Reason::BackupDamaged)
        };
        let looks_again = known.is_some_and(|backup| {
            backup.is_import() && backup.restorable_url().is_ok() && is_damaged(backup)
        });
        if !looks_again
            && known.is_some_and(|backup| {
                backup.restorable_url().is_ok() || backup.phase() == Phase::Failed
            })
        {
            return Ok(Found::Known);
        }
        let source = Source::Bucket(self.s3.clone(), url.clone());
        let manifest = match Archive::open(source.clone()).await {
            Ok(archive) => archive.manifest,
            Err(Failure {
                reason: Reason::BackupNotFound,
                ..
            }) => return Ok(Found::NoBackup),
            Err(Failure {
                reason: Reason::BackupDamaged | Reason::UnsupportedFormat,
                cause,
                ..
            }) => {
                self.tracker.warn(format!("{url}: {cause}"));
                return Ok(Found::Unreadable);
            }
            Err(failure) => return Err(failure),
        };
        // Its own executor is about to say so.
        if manifest
            .started
            .origin
            .as_ref()
            .is_some_and(|origin| self.unfinished.contains(&origin.uid))
        {
            return Ok(Found::Known);
        }
        let paths = self.s3.paths(&url, "").await?;
        let missing = missing_objects(&manifest, &paths);
        if looks_again && missing.is_some() {
            return Ok(Found::Known);
        }
        let keep = marks::is_kept(&paths);
        let backup = match known {
            Some(backup) => backup.clone(),
            None => self.create(folder, &manifest, keep).await?,
        };
        let mut status = status::of_manifest(&url, &manifest);
        let ready = Readiness::Succeeded(status::summary(&url, &manifest));
        status.run.conditions = vec![ready.condition(
            &[],
            backup.metadata.generation,
            status::time(manifest.completed_at).0,
        )];
        // An object that was saved before the backup was marked must not take the mark away.
        (status.run.phase, status.kept_in_bucket) =
            (Some(Phase::Succeeded), Some(keep && backup.spec.keep));
        status.kept_generation = backup.metadata.generation.filter(|_| keep);
        if let Some(damage) = missing {
            let verdict = Verdict {
                at: chrono::Utc::now(),
                reason: damage.reason.to_string(),
                restore_seconds: None,
                location: None,
            };
            verify::add_verdict(&mut status, &backup, &verdict, damage.to_string());
        } else if let Some(verdict) = marks::verdict(&source, &paths).await?
            && (verdict.is_a_failure() || !looks_again && self.was_read_here(&verdict, folder))
        {
            verify::add_verdict(
                &mut status,
                &backup,
                &verdict,
                "as the bucket records".into(),
            );
        }
        insist(PATIENCE_AT_START, || {
            cluster::apply_status(&self.api, &backup, "run", &status)
        })
        .await
        .map(|()| {
            if looks_again {
                Found::Known
            } else {
                Found::Imported
            }
        })
    }

    /// A failure holds for every copy of a backup, and a success only for the copy that was read.
    fn was_read_here(&self, verdict: &Verdict, folder: &str) -> bool {
        match &verdict.location {
            Some(location) => {
                *location == marks::location(&self.task.store, &self.root.join(folder).to_string())
            }
            None => !self.elsewhere.contains(folder),
        }
    }

    /// It gets its old name where that is free. Of the manifest's spec, only what describes the backup is taken.
    async fn create(&self, folder: &str, manifest: &Manifest, keep: bool) -> Result<Backup> {
        let (origin, connection) = (
            manifest.started.origin.as_ref(),
            folder.split('/').nth(1).unwrap_or_default(),
        );
        let name_in = |value: Option<&str>| {
            value
                .filter(|name| names::is_object_name(name) && *name != names::LATEST)
                .map(String::from)
        };
        let mut spec = BackupSpec {
            connection: connection.into(),
            store: self.task.name.clone(),
            folder: Some(folder.into()),
            keep,
            ..Default::default()
        };
        spec.schedule = name_in(origin.and_then(|origin| origin.spec["schedule"].as_str()));
        spec.reading.incremental = manifest.started.incremental;
        let old = name_in(origin.map(|origin| origin.name.as_str())).unwrap_or(connection.into());
        let distinct = format!(
            "{}-{}",
            names::shorten(&old, 240),
            names::digest(&self.root.join(folder).to_string(), 8)
        );
        for name in [old, distinct] {
            let wanted = Backup::new(&name, spec.clone());
            let create = || async {
                match self.api.create(&PostParams::default(), &wanted).await {
                    Err(kube::Error::Api(status)) if status.is_already_exists() => {
                        self.api.get(&name).await
                    }
                    result => result,
                }
            };
            let backup = insist(PATIENCE_AT_START, || ask(create())).await?;
            if (&backup.spec.folder, &backup.spec.store) == (&spec.folder, &spec.store) {
                return Ok(backup);
            }
        }
        Err(Failure::new(
            Reason::InvalidConfiguration,
            format!("both names for {folder} are taken"),
            "delete one of those Backups",
        ))
    }

    /// Says how many objects it changed. The phase stays, since the folder may yet be found again.
    async fn mark_gone(&self, backup: &Backup, folder: &str) -> Result<i64> {
        if backup.problem() == Some(Reason::BackupGone)
            || backup.metadata.deletion_timestamp.is_some()
        {
            return Ok(0);
        }
        let gone = Readiness::Problem(backup::gone(&self.root.join(folder).to_string()));
        let status = json!({"phase": backup.phase(), "conditions": [gone.condition(backup.conditions(), backup.metadata.generation, Timestamp::now())]});
        match insist(PATIENCE_AT_START, || {
            cluster::apply_status(&self.api, backup, "sync", &status)
        })
        .await
        {
            // It was deleted meanwhile, with its data.
            Err(Failure {
                reason: Reason::Cancelled,
                ..
            }) => Ok(0),
            result => result.map(|()| 1),
        }
    }
}
