//! A restored subscription still names its slot on the publisher, which the live subscriber may be using.

use memchr::memmem;
use pg_core::Result;
use pg_repository::format::toc::Toc;

use super::target::Target;
use crate::postgres::errors::Doing;
use crate::postgres::{Session, sql};

const IN_DATABASE: &str = "
    SELECT subname::text FROM pg_subscription WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = $1)";

pub async fn names(session: &Session, database: &str) -> Result<Vec<String>> {
    let rows = session
        .query(IN_DATABASE, &[&database])
        .await
        .doing("list the subscriptions")?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}

/// A plain DROP SUBSCRIPTION would connect to the publisher and drop that slot.
pub async fn drop_here_only(session: &Session, name: &str) -> Result<()> {
    let name = sql::identifier(name);
    let script = format!(
        "ALTER SUBSCRIPTION {name} DISABLE; ALTER SUBSCRIPTION {name} SET (slot_name = NONE); DROP SUBSCRIPTION {name}"
    );
    session
        .batch_execute(&script)
        .await
        .doing("remove a restored subscription")
}

/// A database that has a subscription cannot be dropped. Those that a restore made, and nobody has started, can go.
pub async fn drop_idle(target: &Target, database: &str) -> Result<()> {
    let query = format!("{IN_DATABASE} AND NOT subenabled AND subslotname IS NULL");
    for row in target
        .session
        .query(&query, &[&database])
        .await
        .doing("list the subscriptions")?
    {
        drop_here_only(&Session::open(&target.server, database).await?, row.get(0)).await?;
    }
    Ok(())
}

/// pg_dump writes subscriptions disabled. With no slot as well, enabling or dropping a copy's cannot touch the original's.
/// Gives a warning for each.
pub fn disown_slots(toc: &mut Toc) -> Vec<String> {
    const OPTION: &[u8] = b"slot_name = ";
    let disown = |entry: &mut pg_repository::format::toc::Entry| {
        let (before, rest) = entry
            .definition()
            .split_at(memmem::rfind(entry.definition(), OPTION)? + OPTION.len());
        let (slot, after) = rest.split_at(memchr::memchr(b'\'', rest.strip_prefix(b"'")?)? + 2);
        let [name, slot] =
            [entry.tag(), slot].map(|text| String::from_utf8_lossy(text).into_owned());
        entry.redefine([before, b"NONE", after].concat());
        Some(format!(
            "subscription {name:?} is disabled and has no slot; only if this database takes the original's place, run \
             ALTER SUBSCRIPTION {} SET (slot_name = {slot}), and enable and refresh it",
            sql::identifier(&name)
        ))
    };
    toc.entries
        .iter_mut()
        .filter(|entry| entry.is("SUBSCRIPTION"))
        .filter_map(disown)
        .collect()
}
