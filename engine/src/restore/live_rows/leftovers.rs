//! Keeps the old values that could not be put back, in a table beside the live one.

use pg_core::{Result, names};

use super::LiveRows;
use super::batch::Action;
use super::statements::is_pending;
use super::table::Table;
use crate::postgres::Session;
use crate::postgres::errors::Doing;
use crate::restore::plan::Name;
use crate::tracker::Tracker;

const MAX_NAME_BYTES: usize = 63;

/// The statements that give the table `$2` the owner and the readers of `$1`, and no others. So
/// whoever backs up the one can read the other too.
const RIGHTS: &str = "
    WITH grants AS (
        SELECT c.oid, privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text
            END AS role
        FROM pg_class c, aclexplode(relacl) WHERE c.oid IN ($1, $2::text::regclass) AND grantee <> relowner)
    SELECT statement FROM (
        SELECT 1, format('REVOKE ALL ON %s FROM %s', $2, role) FROM grants WHERE oid <> $1
        UNION SELECT 2, format('GRANT SELECT ON %s TO %s', $2, role) FROM grants
              WHERE oid = $1 AND privilege_type = 'SELECT'
        UNION SELECT 3, format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', $2) FROM pg_class
              WHERE oid = $1 AND relrowsecurity
        UNION SELECT 4, format('ALTER TABLE %s OWNER TO %s', $2, relowner::regrole) FROM pg_class
              WHERE oid = $1) AS steps (place, statement)
    ORDER BY place";

pub fn name_of_kept_table(table: &Name, event: &str) -> Name {
    let mut suffix = format!("_undo_{event}");
    if table.name.len() + suffix.len() > MAX_NAME_BYTES {
        suffix = format!("_{}{suffix}", names::digest(&table.name, 4));
    }
    let start = &table.name[..table
        .name
        .floor_char_boundary(MAX_NAME_BYTES - suffix.len())];
    Name::new(&table.schema, &format!("{start}{suffix}"))
}

impl LiveRows<'_> {
    pub async fn keep_leftovers(&self, table: &Table, kept: &Name) -> Result<()> {
        let columns = table
            .columns
            .iter()
            .map(|column| format!("{} AS {}", column.staged(), column.in_sql()));
        let columns = Vec::from_iter(columns).join(", ");
        let mut queries = Vec::new();
        for batch in self
            .batches
            .iter()
            .filter(|batch| batch.table.oid == table.oid && batch.action != Action::Remove)
        {
            queries.push(format!(
                "SELECT {columns} FROM {} staged WHERE {}",
                batch.stage,
                is_pending(batch, "staged")
            ));
        }
        keep_aside(
            self.session,
            table,
            kept,
            &queries.join(" UNION ALL "),
            self.tracker,
        )
        .await
    }
}

/// Makes the table `kept` from the query, which gives old values of `table`.
pub async fn keep_aside(
    session: &Session,
    table: &Table,
    kept: &Name,
    query: &str,
    tracker: &Tracker,
) -> Result<()> {
    let action = format!("keep the old values in {kept}");
    let kept = kept.in_sql();
    let create = format!("CREATE TABLE {kept} AS {query}");
    session.batch_execute(&create).await.doing(&action)?;
    for row in session
        .query(RIGHTS, &[&table.oid, &kept])
        .await
        .doing(&action)?
    {
        session.batch_execute(row.get(0)).await.doing(&action)?;
    }
    let is_published = "
            SELECT EXISTS (SELECT FROM pg_publication_tables
                WHERE format('%I.%I', schemaname, tablename)::regclass = $1::text::regclass)";
    if session.is_true(is_published, &[&kept], &action).await? {
        tracker.warn(format!(
            "a publication includes the new table {kept}, so create \
                 that on each subscriber, or drop it here"
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_stay_apart_and_within_the_limit() {
        let kept = |name: &str| name_of_kept_table(&Name::new("public", name), "3b0012f8").name;
        let long = "ä".repeat(30);

        assert_eq!(kept("orders"), "orders_undo_3b0012f8");
        assert!(kept(&long).len() <= MAX_NAME_BYTES);
        assert_ne!(kept(&format!("{long}a")), kept(&format!("{long}b")));
    }
}
