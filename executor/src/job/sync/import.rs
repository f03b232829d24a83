//! Looking at one folder, and giving its backup a Backup resource if it has none.

use std::collections::HashSet;

use chrono::Utc;
use kube::Api;
use kube::api::PostParams;
use pg_api::backup::{BackupSpec, BackupStatus};
use pg_api::condition::Readiness;
use pg_api::names::LATEST;
use pg_api::{Backup, Phase, Run};
use pg_core::{Failure, Reason, Result, names, text};
use pg_repository::format::manifest::{Manifest, Origin};
use pg_repository::marks::{self, Verdict};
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

pub struct Importer<'a> {
    pub context: &'a Context,
    pub catalog: &'a Catalog,
    pub api: &'a Api<Backup>,
    pub known: &'a KnownBackups,
}

impl Importer<'_> {
    /// `path` is `NAMESPACE/CONNECTION/FOLDER`.
    pub async fn look_at(&self, path: &str) -> Result<Found> {
        let folder = self.catalog.folder(path);
        if !folder.has_manifest().await? {
            return Ok(Found::NoBackup);
        }
        let need = Need::of(self.known.by_folder.get(path));
        if need == Need::Nothing {
            return Ok(Found::Known);
        }
        let failure = match BackupReader::open(folder.clone()).await {
            Ok(reader) => return self.import(path, &reader, need).await,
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

    async fn import(&self, path: &str, reader: &BackupReader, need: Need) -> Result<Found> {
        let BackupReader {
            folder, manifest, ..
        } = reader;
        let origin = manifest.started.origin.as_ref();
        if origin.is_some_and(|origin| self.known.unfinished.contains(&origin.uid)) {
            // Its own executor is about to report it.
            return Ok(Found::Known);
        }
        let objects = folder.paths().await?;
        let damage = missing_objects(manifest, &objects);
        if need == Need::SecondLook && damage.is_some() {
            return Ok(Found::Known);
        }

        let is_kept = marks::is_kept(&objects);
        let backup = match self.known.by_folder.get(path) {
            Some(backup) => backup.clone(),
            None => self.create(path, manifest, is_kept).await?,
        };
        let mut status = imported_status(folder, manifest, &backup, is_kept);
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
    async fn create(&self, path: &str, manifest: &Manifest, keep: bool) -> Result<Backup> {
        let origin = manifest.started.origin.as_ref();
        let connection = path.split('/').nth(1).unwrap_or_default();
        let is_usable = |name: &&str| names::is_object_name(name) && *name != LATEST;
        let schedule = origin.and_then(Origin::schedule).filter(is_usable);
        let mut spec = BackupSpec {
            connection: connection.into(),
            store: self.context.task.name.clone(),
            folder: Some(path.into()),
            schedule: schedule.map(String::from),
            keep,
            ..Default::default()
        };
        spec.reading.incremental = manifest.started.incremental;

        let old_name = origin
            .map(|origin| origin.name.as_str())
            .filter(is_usable)
            .unwrap_or(connection);
        let url_digest = names::digest(&self.catalog.folder(path).to_string(), 8);
        let distinct_name = format!("{}-{url_digest}", names::shorten(old_name, 240));
        for name in [old_name, &distinct_name] {
            let wanted = Backup::new(name, spec.clone());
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

fn imported_status(
    folder: &BackupFolder,
    manifest: &Manifest,
    backup: &Backup,
    is_kept: bool,
) -> BackupStatus {
    let generation = backup.metadata.generation;
    let ready = Readiness::Succeeded(status::summary(folder, manifest));
    let completed_at = status::time(manifest.completed_at).0;
    let mut status = status::of_manifest(folder, manifest);
    status.run.phase = Some(Phase::Succeeded);
    status.run.conditions = vec![ready.condition(&[], generation, completed_at)];
    // A Backup that was saved before the bucket got its mark must not take that mark away.
    status.kept_in_bucket = Some(is_kept && backup.spec.keep);
    status.kept_generation = if is_kept { generation } else { None };
    status
}

/// `objects` are the paths in the backup's folder.
fn missing_objects(manifest: &Manifest, objects: &[String]) -> Option<Failure> {
    let present: HashSet<_> = objects.iter().collect();
    let expected = manifest.objects().map(|(path, _)| path);
    let missing: Vec<_> = expected.filter(|path| !present.contains(path)).collect();
    if missing.is_empty() {
        return None;
    }
    Some(Failure::new(
        Reason::BackupDamaged,
        format!("the bucket lacks {}", text::some_of(&missing)),
        "if the folder was still being copied, sync again once that is done",
    ))
}
