//! Why a backup is kept, according to the retention rules that the controller applies.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::health::History;
use pg_api::retention::Retention;
use pg_api::retention::{self, Situation};
use pg_api::{Backup, BackupSchedule, BackupStore, Restore, WalArchive, archive, cron};

use crate::error::Result;
use crate::kubernetes::{Scope, Session};

pub struct KeptBackup {
    pub backup: Backup,
    pub reason: String,
}

/// The schedule's backups, newest first, and then its copies.
pub async fn of_schedule(session: &Session, schedule: &BackupSchedule) -> Result<Vec<KeptBackup>> {
    let (backups, stores, restores) = tokio::try_join!(
        session.list::<Backup>(),
        session.list::<BackupStore>(),
        session.list::<Restore>()
    )?;
    let newest_first = History::new(backups.iter().filter(|backup| schedule.has_made(backup))).0;
    let installation = installation(&newest_first);
    let situation = Situation {
        retention: &schedule.spec.retention,
        zone: cron::zone(&schedule.spec.time_zone)?,
        stores: &Vec::from_iter(&stores),
        restores: &Vec::from_iter(&restores),
        installation: Some(installation),
        now: Timestamp::now(),
    };
    let of_archives = match schedule.spec.backup.archive {
        Some(_) => of_archives(session).await?,
        None => Vec::new(),
    };
    let mut plan = retention::plan(newest_first, &situation);
    plan.extend(retention::plan_of_copies(
        schedule,
        &Vec::from_iter(&backups),
        &situation,
    ));
    let mut kept = Vec::new();
    for (backup, reasons) in plan {
        let of_archive = of_archives
            .iter()
            .find(|kept| kept.backup.uid() == backup.uid());
        let reason = if let Some(kept) = of_archive {
            kept.reason.clone()
        } else if reasons.is_empty() {
            "only until the next success".into()
        } else {
            reasons.join(", ")
        };
        kept.push(KeptBackup {
            backup: backup.clone(),
            reason,
        });
    }
    Ok(kept)
}

/// Only the controller knows the installation's id, but each backup that it ran has recorded it.
fn installation<'a>(newest_first: &[&'a Backup]) -> &'a str {
    let mut taken_here = newest_first.iter().filter(|backup| backup.is_original());
    let id = taken_here.find_map(|backup| backup.status.as_ref()?.installation.as_deref());
    id.unwrap_or_default()
}

/// The base backups of all archives in the namespace. Those of one archive come newest first.
pub async fn of_archives(session: &Session) -> Result<Vec<KeptBackup>> {
    let (archives, backups, stores, restores) = tokio::try_join!(
        session.list_if_installed::<WalArchive>(Scope::Namespace),
        session.list::<Backup>(),
        session.list::<BackupStore>(),
        session.list::<Restore>()
    )?;
    let newest_first = History::new(&backups).0;
    let situation = archive::retention::Situation {
        stores: &Vec::from_iter(&stores),
        restores: &Vec::from_iter(&restores),
        installation: Some(installation(&newest_first)),
        now: Timestamp::now(),
    };
    let mut kept = Vec::new();
    for archive in &archives {
        for (backup, reason) in archive::retention::plan(archive, &newest_first, &situation) {
            kept.push(KeptBackup {
                backup: backup.clone(),
                reason: reason.unwrap_or("about to be deleted".into()),
            });
        }
    }
    Ok(kept)
}

/// Empty for a backup that has no data.
pub async fn why_kept(session: &Session, backup: &Backup) -> String {
    if backup.restorable_url().is_err() {
        return String::new();
    }
    match reason_from_schedule(session, backup).await {
        Some(reason) => reason,
        None if backup.spec.keep => "pinned".into(),
        None => "until you delete it: no schedule prunes it".into(),
    }
}

async fn reason_from_schedule(session: &Session, backup: &Backup) -> Option<String> {
    let schedule = session.get(backup.spec.schedule.as_ref()?).await.ok()?;
    let all = of_schedule(session, &schedule).await.ok()?;
    let kept = all
        .into_iter()
        .find(|kept| kept.backup.uid() == backup.uid())?;
    Some(kept.reason)
}

/// The warning if the new rules can delete a backup that the old ones keep. No rule keeps all.
pub fn loss_by_changing(before: &Retention, after: &Retention) -> Option<String> {
    let counts = |rules: &Retention| {
        [
            rules.keep_last,
            rules.keep_hourly,
            rules.keep_daily,
            rules.keep_weekly,
            rules.keep_monthly,
            rules.keep_yearly,
        ]
    };
    let keeps_all = |rules: &Retention| *rules == Retention::default();
    let is_any_lower = counts(after)
        .iter()
        .zip(counts(before))
        .any(|(new, old)| *new < old);
    let keeps_less = !keeps_all(after) && (keeps_all(before) || is_any_lower);
    keeps_less.then(|| {
        format!(
            "It will keep {}, and PERMANENTLY DELETE its other backups.",
            after.describe()
        )
    })
}
