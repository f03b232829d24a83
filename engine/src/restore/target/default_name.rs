//! A restore that names no database goes to the name that the backup has. The target connection may name another,
//! and then the user may well mean that one.

use pg_core::{Failure, Reason, Result, replaced, text};
use pg_repository::format::manifest::{Database, Manifest};

use super::target::Target;
use crate::inventory;
use crate::tracker::Tracker;

/// Refuses to replace the very database that was backed up, and warns in every other case.
pub async fn check(
    target: &Target,
    manifest: &Manifest,
    source: &Database,
    tracker: &Tracker,
) -> Result<()> {
    let name = &target.name;
    let connections_own = &target.server.database;
    if name == connections_own {
        return Ok(());
    }
    let flag = |database: &str| format!("--database {}", text::shell_word(database));
    if target.replaces && is_the_original(target, manifest, source).await? {
        return Err(Failure::new(
            Reason::InvalidConfiguration,
            format!(
                "this would replace {name:?}, the very database that was backed up, but the target connection's \
                 database is {connections_own:?}; nothing was changed"
            ),
            format!(
                "give {}; or {}, if you really mean to replace the original",
                flag(connections_own),
                flag(name)
            ),
        ));
    }
    tracker.warn(format!(
        "the restore goes into database {name:?}, as the backup names it, and NOT into the connection's own database \
         {connections_own:?}; for that one, give {}",
        flag(connections_own)
    ));
    Ok(())
}

/// A server that hides its identifier may be the same one. An earlier replacement has moved the OID to a copy.
async fn is_the_original(target: &Target, manifest: &Manifest, source: &Database) -> Result<bool> {
    let here = inventory::system_identifier(&target.session).await;
    let there = manifest.server.system_identifier.as_ref();
    if here
        .as_ref()
        .zip(there)
        .is_some_and(|(here, there)| here != there)
    {
        return Ok(false);
    }
    let has_its_name = |name: &str| name == target.name || replaced::is_copy_of(name, &target.name);
    let databases = inventory::databases(&target.session).await?;
    Ok(databases
        .iter()
        .any(|database| database.oid == source.oid && has_its_name(&database.name)))
}
