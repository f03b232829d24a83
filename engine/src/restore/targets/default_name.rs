//! A restore that names no database goes into the one that the backup names. If the target
//! connection names another database, the user may have meant that one.

use pg_core::{Failure, Reason, Result, replaced, text};

use crate::inventory;
use crate::restore::claim::Claim;
use crate::restore::contents::Contents;
use crate::restore::plan::Target;
use crate::tracker::Tracker;

/// If the names differ, this refuses to replace the database that was backed up, and warns in every
/// other case.
pub async fn check(claim: &Claim, contents: &Contents<'_>, tracker: &Tracker) -> Result<()> {
    let name = &claim.name;
    let connections_own = &claim.server.database;
    if name == connections_own {
        return Ok(());
    }
    let flag = |database: &str| format!("--database {}", text::shell_word(database));
    if claim.target == Target::Replace && is_the_original(claim, contents).await? {
        return Err(Failure::new(
            Reason::InvalidConfiguration,
            format!(
                "this would replace {name:?}, the very database that was backed up, but the target \
                 connection's database is {connections_own:?}; nothing was changed"
            ),
            format!(
                "give {}; or {}, if you really mean to replace the original",
                flag(connections_own),
                flag(name)
            ),
        ));
    }
    tracker.warn(format!(
        "the restore goes into database {name:?}, as the backup names it, and NOT into the \
         connection's own database {connections_own:?}; for that one, give {}",
        flag(connections_own)
    ));
    Ok(())
}

async fn is_the_original(claim: &Claim, contents: &Contents<'_>) -> Result<bool> {
    let target_server = inventory::system_identifier(&claim.session).await;
    let source_server = &contents.backup.manifest.server.system_identifier;
    // A server that hides its identifier may be the same server.
    if target_server.is_some() && source_server.is_some() && target_server != *source_server {
        return Ok(false);
    }
    // After an earlier replacement, the original's OID belongs to the copy that was kept.
    let is_target_or_copy =
        |name: &str| name == claim.name || replaced::is_copy_of(name, &claim.name);
    let databases = inventory::databases(&claim.session).await?;
    Ok(databases
        .iter()
        .any(|database| database.oid == contents.database.oid && is_target_or_copy(&database.name)))
}
