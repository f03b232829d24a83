//! Which of an archive's base backups stay, and why. The archiver deletes the WAL of those that go.
//!
//! Only the bucket shows whether the WAL follows a base backup. So the archiver names the oldest one that
//! is needed in each lineage, and this module decides whether that one is good enough to rely on.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pg_core::text;

use super::WalArchive;
use crate::backup::Backup;
use crate::condition::{self, READY, VERIFIED};
use crate::history::History;
use crate::restore::Restore;
use crate::retention::{is_being_restored, refusal_of_store};
use crate::store::BackupStore;

/// Everything that the plan depends on, other than the archive and the backups.
pub struct Situation<'a> {
    pub stores: &'a [&'a BackupStore],
    pub restores: &'a [&'a Restore],
    pub installation: Option<&'a str>,
    pub now: Timestamp,
}

/// The base backups in its folder, newest first, each with the reason to keep it. One without a reason is
/// deleted.
pub fn plan<'a>(
    archive: &WalArchive,
    backups: &[&'a Backup],
    situation: &Situation,
) -> Vec<(&'a Backup, Option<String>)> {
    let has_data = |backup: &&Backup| {
        archive.has_base(backup)
            && backup.restorable_url().is_ok()
            && backup.metadata.deletion_timestamp.is_none()
    };
    let bases = History::new(backups.iter().copied().filter(has_data));
    let halt = reason_to_halt(archive, &bases);
    let reason_to_keep = |backup: &Backup| {
        if backup.spec.keep {
            Some("pinned".into())
        } else if backup.spec.archive.is_none() {
            Some("no archive took it".into())
        } else if is_being_restored(backup, situation.restores) {
            Some("being recovered or verified".into())
        } else if !bases
            .0
            .iter()
            .any(|newer| replaces(archive, newer, backup, situation))
        {
            let keep_for = text::duration(archive.spec.settings.keep_for_seconds);
            Some(format!("for the last {keep_for} of its lineage"))
        } else {
            halt.clone().or_else(|| {
                refusal_of_store(
                    backup,
                    situation.stores,
                    situation.installation,
                    situation.now,
                )
            })
        }
    };
    bases
        .0
        .iter()
        .map(|&backup| (backup, reason_to_keep(backup)))
        .collect()
}

fn reason_to_halt(archive: &WalArchive, bases: &History) -> Option<String> {
    if let Some((failed, _)) = bases.failed_verification() {
        let name = failed.name_any();
        return Some(format!(
            "nothing is pruned: backup {name:?} failed its verification"
        ));
    }
    let is_current = |status: &super::ArchiveStatus| {
        let listed = status.archiver.as_ref().map(|report| &report.listed_bases);
        listed == Some(&status.bases)
    };
    let is_healthy = condition::is_true(archive.conditions(), READY)
        && condition::find(archive.conditions(), VERIFIED).is_none();
    if !is_healthy {
        Some("nothing is pruned while the archive is not healthy".into())
    } else if !archive.status.as_ref().is_some_and(is_current) {
        Some("until the archiver has listed the bucket".into())
    } else {
        None
    }
}

fn replaces(archive: &WalArchive, newer: &Backup, older: &Backup, situation: &Situation) -> bool {
    let Some((newer_base, older_base)) = newer.base().zip(older.base()) else {
        return false;
    };
    let settings = &archive.spec.settings;
    let folder = newer
        .written_folder()
        .and_then(|path| path.rsplit('/').next());
    let mut named = archive
        .report()
        .into_iter()
        .flat_map(|report| &report.oldest_needed_bases);
    let oldest_moment = situation.now - SignedDuration::from_secs(settings.keep_for_seconds);
    let is_trusted = newer.is_good()
        && newer.verification_failure().is_none()
        && (!settings.verify || newer.verified_at().is_some());
    named.any(|name| Some(name.as_str()) == folder)
        && is_trusted
        && newer_base.lineage == older_base.lineage
        && older_base.consistent_at < newer_base.consistent_at
        && newer_base.consistent_at.0 <= oldest_moment
}

#[cfg(test)]
mod tests {
    use pg_core::store::StoreMode;
    use pg_core::{Failure, Reason};

    use super::*;
    use crate::archive::samples::{self, base, hour};
    use crate::archive::{ArchiveStatus, ArchiverReport};
    use crate::condition::Statement;

    /// It is hour 100. The archive keeps 10 hours, and the archiver names `c` as the oldest that it needs.
    struct Scene {
        archive: WalArchive,
        store: BackupStore,
        bases: Vec<Backup>,
    }

    impl Scene {
        fn new() -> Self {
            let mut archive = samples::archive();
            archive.spec.settings.keep_for_seconds = 10 * 3600;
            let ready = Statement::new(READY, Some(true), "Healthy", "");
            archive.status = Some(ArchiveStatus {
                conditions: vec![ready.condition(&[], None, hour(0))],
                archiver: Some(ArchiverReport {
                    oldest_needed_bases: vec!["c".into()],
                    ..Default::default()
                }),
                ..Default::default()
            });
            Self {
                archive,
                store: BackupStore::new("s3", Default::default()),
                bases: vec![base("a", 40), base("b", 60), base("c", 80), base("d", 95)],
            }
        }

        fn pruned_after(change: impl FnOnce(&mut Self)) -> Vec<String> {
            let mut scene = Self::new();
            change(&mut scene);
            let situation = Situation {
                stores: &[&scene.store],
                restores: &[],
                installation: None,
                now: hour(100),
            };
            let mut plan = plan(&scene.archive, &Vec::from_iter(&scene.bases), &situation);
            plan.retain(|(_, reason)| reason.is_none());
            plan.iter().map(|(backup, _)| backup.name_any()).collect()
        }

        fn status(&mut self) -> &mut ArchiveStatus {
            self.archive.status.as_mut().unwrap()
        }
    }

    #[test]
    fn only_what_is_older_than_the_oldest_needed_base_backup_goes() {
        assert_eq!(Scene::pruned_after(|_| {}), ["b", "a"]);
    }

    #[test]
    fn a_pinned_a_manual_and_a_young_base_backup_stay() {
        assert_eq!(
            Scene::pruned_after(|scene| scene.bases[0].spec.keep = true),
            ["b"]
        );
        assert_eq!(
            Scene::pruned_after(|scene| scene.bases[0].spec.archive = None),
            ["b"]
        );
        let with_minimum_age =
            |scene: &mut Scene| scene.store.spec.minimum_age_seconds = Some(50 * 3600);
        assert_eq!(Scene::pruned_after(with_minimum_age), ["a"]);
    }

    #[test]
    fn a_newer_lineage_replaces_nothing_of_an_older_one() {
        let after_an_upgrade = |scene: &mut Scene| {
            let status = scene.bases[0].status.as_mut().unwrap();
            status.base.as_mut().unwrap().lineage = "6-1-1".into();
        };
        assert_eq!(Scene::pruned_after(after_an_upgrade), ["b"]);
    }

    #[test]
    fn in_any_doubt_nothing_goes() {
        let doubts: [fn(&mut Scene); 6] = [
            |scene| scene.status().conditions[0].status = "False".into(),
            |scene| scene.status().bases = Some("not listed yet".into()),
            |scene| scene.store.spec.mode = StoreMode::AppendOnly,
            |scene| scene.archive.spec.settings.keep_for_seconds = 30 * 3600,
            |scene| scene.archive.spec.settings.verify = true,
            |scene| {
                let failure = Failure::new(Reason::CheckFailed, "", "");
                let failed = Statement::denied(VERIFIED, &failure).condition(&[], None, hour(0));
                scene.bases[3].status.as_mut().unwrap().run.conditions = vec![failed];
            },
        ];
        for (number, doubt) in doubts.into_iter().enumerate() {
            assert!(Scene::pruned_after(doubt).is_empty(), "{number}");
        }
    }
}
