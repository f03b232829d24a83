//! Gathers every problem of the rules, in all the databases that are to be restored.

use std::sync::Arc;

use pg_core::{Result, text};
use pg_masking::{Checked, Trial, Unmatched};
use pg_repository::BackupReader;
use pg_repository::format::manifest::Database;

use super::{DatabaseMask, Mask, Scope};
use crate::postgres::errors;
use crate::restore::claim;
use crate::restore::request::Request;
use crate::tables;
use crate::tracker::Tracker;

const HINT: &str = "nothing was changed; remove or correct each rule that is named, and add those that \
                    are missing, which kubectl pg connection mask-draft prints from a backup that \
                    has their columns";

/// `chosen` has each database with the name of its target. Returns a mask for each, if the request
/// has rules.
pub async fn check(
    request: &Request,
    backup: &BackupReader,
    chosen: &[(&Database, String)],
    tracker: &Tracker,
) -> Result<Vec<Option<Arc<DatabaseMask>>>> {
    let Some(mask) = &request.mask else {
        return Ok(vec![None; chosen.len()]);
    };
    tracker.step("checking the masking rules");
    let mut problems = mask.rules.problems.clone();
    let mut unmatched: Option<Unmatched> = None;
    let mut masks = Vec::new();
    for (database, target) in chosen {
        let toc = backup.toc(database).await?;
        let schema = tables::read(&toc, database);
        let checked = Checked::new(&schema, &mask.rules);
        let mut own = checked.conflicts.clone();
        if mask.scope != Scope::SomeTables {
            own.extend_from_slice(&checked.gaps);
        }
        own.extend(try_constants(request, target, &checked.trials).await?);
        if chosen.len() > 1 {
            for problem in &mut own {
                problem.insert_str(0, &format!("database {:?}: ", database.name));
            }
        }
        problems.extend(own);
        if problems.is_empty() {
            let masked = DatabaseMask::new(mask, &schema, &checked, &toc, database)?;
            masks.push(Some(Arc::new(masked)));
        }
        unmatched = Some(match unmatched {
            Some(earlier) => earlier.also_in(checked.unmatched),
            None => checked.unmatched,
        });
    }

    let unmatched = in_no_database(mask, backup, unmatched.unwrap_or_default()).await?;
    let may_lack_tables = backup.manifest.partial || mask.scope != Scope::Backup;
    if may_lack_tables && !unmatched.is_empty() {
        tracker.warn(format!(
            "some masking rules match nothing in what is restored from: {}",
            text::some_of(&unmatched)
        ));
    } else {
        problems.splice(0..0, unmatched);
    }
    if problems.is_empty() {
        return Ok(masks);
    }
    let failure = pg_masking::refusal(&problems, HINT);
    if !problems.iter().all(|one| failure.cause.contains(one)) {
        problems.iter().for_each(|problem| tracker.say(problem));
    }
    Err(failure)
}

/// One file has the rules of all the backup's databases, whichever of them is restored.
async fn in_no_database(
    mask: &Mask,
    backup: &BackupReader,
    mut unmatched: Unmatched,
) -> Result<Vec<String>> {
    let databases = &backup.manifest.databases;
    for database in databases.iter().filter(|_| databases.len() > 1) {
        if unmatched.is_empty() {
            break;
        }
        let schema = tables::of_backup(backup, database).await?;
        unmatched = unmatched.also_in(Checked::new(&schema, &mask.rules).unmatched);
    }
    Ok(unmatched.into_problems())
}

async fn try_constants(request: &Request, target: &str, trials: &[Trial]) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    if trials.is_empty() {
        return Ok(problems);
    }
    let (session, _) = claim::connect(&request.server, target, &request.options).await?;
    for trial in trials {
        let cast = format!("SELECT CAST($1::text AS {})", trial.type_in_sql);
        match session.execute(&cast, &[&trial.constant]).await {
            Ok(_) => {}
            Err(error) if errors::may_pass(&error) => {
                return Err(errors::passing("check the masking rules", &error));
            }
            Err(error) => problems.push(format!(
                "{}: `constant` does not fit: {}",
                trial.column,
                errors::words(&error)
            )),
        }
    }
    Ok(problems)
}
