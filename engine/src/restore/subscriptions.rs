//! Subscriptions in a restored database. Each names a slot on its publisher, which the original
//! subscriber may still be using. Nothing here may touch that slot.

use memchr::{memchr, memmem};
use pg_core::Result;
use pg_repository::format::toc::{Entry, Toc};

use super::claim::Claim;
use crate::postgres::errors::Doing;
use crate::postgres::{Session, sql};

const IN_DATABASE: &str = "
    SELECT subname::text FROM pg_subscription
    WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = $1)";

pub async fn names(session: &Session, database: &str) -> Result<Vec<String>> {
    list(session, IN_DATABASE, database).await
}

async fn list(session: &Session, query: &str, database: &str) -> Result<Vec<String>> {
    let rows = session
        .query(query, &[&database])
        .await
        .doing("list the subscriptions")?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}

/// A plain DROP SUBSCRIPTION would connect to the publisher, and drop the slot there.
pub async fn drop_and_keep_slot(session: &Session, name: &str) -> Result<()> {
    let name = sql::identifier(name);
    let script = format!(
        "ALTER SUBSCRIPTION {name} DISABLE;
         ALTER SUBSCRIPTION {name} SET (slot_name = NONE);
         DROP SUBSCRIPTION {name}"
    );
    session
        .batch_execute(&script)
        .await
        .doing("remove a restored subscription")
}

/// Drops the subscriptions that a restore made and nobody has started. A database cannot be dropped
/// while it has one.
pub async fn drop_unused(claim: &Claim, database: &str) -> Result<()> {
    let query = format!("{IN_DATABASE} AND NOT subenabled AND subslotname IS NULL");
    for name in list(&claim.session, &query, database).await? {
        let session = Session::open(&claim.server, database).await?;
        drop_and_keep_slot(&session, &name).await?;
    }
    Ok(())
}

/// pg_dump writes each subscription as disabled. Without a slot as well, a restored one can be
/// enabled or dropped with no harm to the original. Returns a warning for each.
pub fn remove_slot_names(toc: &mut Toc) -> Vec<String> {
    toc.entries
        .iter_mut()
        .filter(|entry| entry.is("SUBSCRIPTION"))
        .filter_map(remove_slot_name)
        .collect()
}

/// `None` if the subscription has no slot.
fn remove_slot_name(entry: &mut Entry) -> Option<String> {
    const OPTION: &[u8] = b"slot_name = ";
    let definition = entry.definition();
    let value_start = memmem::rfind(definition, OPTION)? + OPTION.len();
    let (before, rest) = definition.split_at(value_start);
    let name_length = memchr(b'\'', rest.strip_prefix(b"'")?)?;
    let (quoted_slot, after) = rest.split_at(name_length + "''".len());

    let name = String::from_utf8_lossy(entry.tag());
    let warning = format!(
        "subscription {name:?} is disabled and has no slot; only if this database takes the \
         original's place, run ALTER SUBSCRIPTION {} SET (slot_name = {}), and enable and \
         refresh it",
        sql::identifier(&name),
        String::from_utf8_lossy(quoted_slot)
    );
    entry.redefine([before, b"NONE", after].concat());
    Some(warning)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subscription_loses_its_slot_and_the_warning_names_it() {
        let with_slot = "CREATE SUBSCRIPTION a WITH (connect = false, slot_name = 'feed', x = 1);";
        let without = "CREATE SUBSCRIPTION a WITH (connect = false, slot_name = NONE, x = 1);";
        let mut toc = Toc::of(&[
            (1, "SUBSCRIPTION", "a", with_slot, &[]),
            (2, "SUBSCRIPTION", "b", without, &[]),
        ]);
        let warnings = remove_slot_names(&mut toc);
        assert_eq!(toc.entries[0].definition(), without.as_bytes());
        assert_eq!(warnings.len(), 1);
        assert!(warnings[0].contains("SET (slot_name = 'feed')"));
    }
}
