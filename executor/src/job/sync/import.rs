//! Looking at one folder, and giving its backup a Backup resource if it has none.

use std::collections::HashSet;

use chrono::Utc;
use jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use pg_api::backup::{BackupSpec, BackupStatus, Method};
use pg_api::condition::Readiness;
use pg_api::names::{ANNOTATION_COPIED, LATEST};
use pg_api::{Backup, Phase, Run};
use pg_core::{Failure, Reason, Result, names, text};
use pg_repository::format::manifest::{Origin, Started};
use pg_repository::marks::{self, Verdict};
use pg_repository::physical::BaseReader;
use pg_repository::{BackupFolder, BackupReader, Catalog};

use super::known::KnownBackups;
use crate::job::api_server::{self, PATIENCE_AT_START, retry, send};
use crate::job::context::Context;
use crate::job::{status, verdict};

/// What a folder turned out to be.
#[derive(Clone, Copy, PartialEq)]
pub enum Found {
    NoBackup,
    Known,
    Imported,
    Unreadable,
}

/// What to do about a folder that has a manifest.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    Nothing,
    Import,
    /// Its import lacked objects. The folder may have been half copied then, and whole by now.
    SecondLook,
}

impl Need {
    fn of(known: Option<&Backup>) -> Self {
        let Some(backup) = known else {
            return Self::Import;
        };
        let is_restorable = backup.restorable_url().is_ok();
        let is_damaged = backup
            .verification_failure()
            .is_some_and(|failure| failure.reason == Reason::BackupDamaged);
        if backup.is_import() && is_restorable && is_damaged {
            Self::SecondLook
        } else if is_restorable || backup.phase() == Phase::Failed {
            Self::Nothing
        } else {
            Self::Import
        }
    }
}

/// What an import needs of a manifest of either method.
struct Described {
    method: Method,
    started: Started,
    objects: Vec<String>,
    summary: String,
    status: BackupStatus,
}

impl Described {
    /// A copy has the name and the schedule of the Backup that made it, and not the original's.
    fn origin<'a>(&'a self, copied: Option<&'a Started>) -> Option<&'a Origin> {
        copied.unwrap_or(&self.started).origin.as_ref()
    }

    async fn read(folder: &BackupFolder, method: Method) -> Result<Self> {
        Ok(match method {
            Method::Logical => {
                let manifest = BackupReader::open(folder.clone()).await?.manifest;
                Self {
                    method,
                    started: manifest.started.clone(),
                    objects: manifest.objects().map(|(path, _)| path).collect(),
                    summary: status::summary(folder, &manifest),
                    status: status::of_manifest(folder, &manifest),
                }
            }
            Method::Physical => {
                let manifest = BaseReader::open(folder.clone()).await?.manifest;
                Self {
                    method,
                    started: manifest.started.clone(),
                    objects: manifest.objects().map(|(path, _)| path).collect(),
                    summary: status::summary_of_base(folder, &manifest),
                    status: status::of_base(folder, &manifest),
                }
            }
        })
    }
}

pub struct Importer<'a> {
    pub context: &'a Context,
    pub catalog: &'a Catalog,
    pub api: &'a Api<Backup>,
    pub known: &'a KnownBackups,
}

impl Importer<'_> {
    /// `path` is `NAMESPACE/CONNECTION/FOLDER`.
    pub async fn look_at(&self, path: &str, method: Method) -> Result<Found> {
        let folder = self.catalog.folder(path);
        if !folder.has_manifest().await? {
            return Ok(Found::NoBackup);
        }
        let need = Need::of(self.known.by_folder.get(path));
        if need == Need::Nothing {
            return Ok(Found::Known);
        }
        let failure = match Described::read(&folder, method).await {
            Ok(described) => return self.import(path, &described, need).await,
            Err(failure) => failure,
        };
        match failure.reason {
            Reason::BackupNotFound => Ok(Found::NoBackup),
            Reason::BackupDamaged | Reason::UnsupportedFormat => {
                self.context
                    .tracker
                    .warn(format!("{folder}: {}", failure.cause));
                Ok(Found::Unreadable)
            }
            _ => Err(failure),
        }
    }

    async fn import(&self, path: &str, described: &Described, need: Need) -> Result<Found> {
        let folder = self.catalog.folder(path);
        let copied = folder.copied().await?;
        let origin = described.origin(copied.as_ref());
        if origin.is_some_and(|origin| self.known.unfinished.contains(&origin.uid)) {
            // Its own executor is about to report it.
            return Ok(Found::Known);
        }
        let objects = folder.paths().await?;
        let damage = missing_objects(&described.objects, &objects);
        if need == Need::SecondLook && damage.is_some() {
            return Ok(Found::Known);
        }

        let is_kept = marks::is_kept(&objects);
        let backup = match self.known.by_folder.get(path) {
            Some(backup) => backup.clone(),
            None => {
                self.create(path, described, copied.as_ref(), is_kept)
                    .await?
            }
        };
        let mut status = imported_status(described, &backup, is_kept);
        if let Some(damage) = damage {
            let found = Verdict {
                at: Utc::now(),
                reason: damage.reason.to_string(),
                restore_seconds: None,
                location: None,
            };
            verdict::add_to_status(&mut status, &backup, &found, damage.to_string());
        } else if let Some(marked) = folder.verdict_among(&objects).await?
            && self.holds_for_this_copy(&marked, path, need)
        {
            verdict::add_to_status(
                &mut status,
                &backup,
                &marked,
                "as the bucket records".into(),
            );
        }
        let apply = || api_server::apply_status(self.api, &backup, "run", &status);
        retry(PATIENCE_AT_START, apply).await?;
        Ok(if need == Need::SecondLook {
            Found::Known
        } else {
            Found::Imported
        })
    }

    /// A failure holds for every copy of a backup. A success holds only for the copy that was read,
    /// and only if that has not lacked objects since.
    fn holds_for_this_copy(&self, verdict: &Verdict, path: &str, need: Need) -> bool {
        if verdict.failure_reason().is_some() {
            return true;
        }
        if need == Need::SecondLook {
            return false;
        }
        let url = self.catalog.folder(path).to_string();
        let endpoint = self.context.task.store.endpoint.as_deref();
        match &verdict.location {
            Some(location) => *location == marks::location(&url, endpoint),
            None => !self.known.folders_elsewhere.contains(path),
        }
    }

    /// The Backup gets its old name if that is free. Of the manifest's spec, it gets only what
    /// describes the backup.
    async fn create(
        &self,
        path: &str,
        described: &Described,
        copied: Option<&Started>,
        keep: bool,
    ) -> Result<Backup> {
        let origin = described.origin(copied);
        let connection = path.split('/').nth(1).unwrap_or_default();
        let is_usable = |name: &&str| names::is_object_name(name) && *name != LATEST;
        let schedule = origin.and_then(Origin::schedule).filter(is_usable);
        let mut spec = BackupSpec {
            connection: connection.into(),
            store: self.context.task.name.clone(),
            folder: Some(path.into()),
            schedule: schedule.map(String::from),
            method: described.method,
            archive: origin
                .and_then(Origin::archive)
                .filter(is_usable)
                .map(String::from),
            keep,
            ..Default::default()
        };
        spec.reading.incremental = described.started.incremental;

        let old_name = origin
            .map(|origin| origin.name.as_str())
            .filter(is_usable)
            .unwrap_or(connection);
        let url_digest = names::digest(&self.catalog.folder(path).to_string(), 8);
        let distinct_name = format!("{}-{url_digest}", names::shorten(old_name, 240));
        for name in [old_name, &distinct_name] {
            let mut wanted = Backup::new(name, spec.clone());
            if copied.is_some() {
                wanted
                    .annotations_mut()
                    .insert(ANNOTATION_COPIED.into(), "true".into());
            }
            let create = || send(self.create_or_get(name, &wanted));
            let backup = retry(PATIENCE_AT_START, create).await?;
            if backup.spec.folder == spec.folder && backup.spec.store == spec.store {
                return Ok(backup);
            }
        }
        Err(Failure::new(
            Reason::InvalidConfiguration,
            format!("both names for {path} are taken"),
            "delete one of those Backups",
        ))
    }

    async fn create_or_get(&self, name: &str, wanted: &Backup) -> kube::Result<Backup> {
        match self.api.create(&PostParams::default(), wanted).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => self.api.get(name).await,
            result => result,
        }
    }
}

fn imported_status(described: &Described, backup: &Backup, is_kept: bool) -> BackupStatus {
    let generation = backup.metadata.generation;
    let ready = Readiness::Succeeded(described.summary.clone());
    let mut status = described.status.clone();
    let completed_at = status
        .run
        .completed_at
        .as_ref()
        .map_or(Timestamp::UNIX_EPOCH, |at| at.0);
    status.run.phase = Some(Phase::Succeeded);
    status.run.conditions = vec![ready.condition(&[], generation, completed_at)];
    // A Backup that was saved before the bucket got its mark must not take that mark away.
    status.kept_in_bucket = Some(is_kept && backup.spec.keep);
    status.kept_generation = if is_kept { generation } else { None };
    status
}

/// `objects` are the paths in the backup's folder.
fn missing_objects(expected: &[String], objects: &[String]) -> Option<Failure> {
    let present: HashSet<_> = objects.iter().collect();
    let missing = Vec::from_iter(expected.iter().filter(|path| !present.contains(path)));
    if missing.is_empty() {
        return None;
    }
    Some(Failure::new(
        Reason::BackupDamaged,
        format!("the bucket lacks {}", text::some_of(&missing)),
        "if the folder was still being copied, sync again once that is done",
    ))
}
