//! Puts back a dropped column, with its values and with what went with it.

use std::sync::Arc;

use pg_core::{Result, text};

use super::accident::{Accident, cannot_undo};
use super::rows::live_table;
use super::source::Source;
use super::transfer;
use crate::physical::events::Effect;
use crate::postgres::errors::{self, Doing};
use crate::postgres::{Session, sql};
use crate::restore::Worker;
use crate::restore::live_rows::{self, Table, Tense};
use crate::tracker::Tracker;

const READ: &str = "look at the recovered column";
const VALUES: &str = "pg_temp.kubectl_pg_values";

/// A column that is only inherited comes back with its parent's.
const COLUMN: &str = "
    SELECT attname::text AS name, attnotnull, pg_get_expr(adbin, adrelid) AS default,
           format_type(atttypid, atttypmod) || CASE WHEN attcollation <> typcollation
               THEN ' COLLATE ' || attcollation::regcollation ELSE '' END AS type,
           attgenerated <> '' OR pg_get_serial_sequence(attrelid::regclass::text, attname) IS NOT
               NULL AS is_computed,
           relpersistence = 'u' AS is_unlogged
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid JOIN pg_class c ON c.oid = attrelid
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = $1 AND attnum = $2 AND attinhcount = 0 AND NOT attisdropped";

/// What went with the column. There is a statement for each thing that can be put back.
const DEPENDENTS: &str = "
    SELECT DISTINCT replace(pg_describe_object(classid, objid, 0), 'rule _RETURN on ', '') AS label,
           coalesce(contype = 'f', false)
        AS is_last,
           CASE WHEN contype IS NOT NULL
                THEN format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(c.oid))
                WHEN indexrelid IS NOT NULL
                    THEN replace(pg_get_indexdef(objid), ' ON ONLY ', ' ON ') END AS statement
    FROM pg_depend
    LEFT JOIN pg_constraint c ON classid = 'pg_constraint'::regclass AND c.oid = objid
    LEFT JOIN pg_index ON classid = 'pg_class'::regclass AND indexrelid = objid
    WHERE refclassid = 'pg_class'::regclass AND refobjid = $1 AND refobjsubid = $2
      AND classid <> 'pg_attrdef'::regclass AND coalesce(contype <> 'n' AND conparentid = 0, true)
    UNION ALL
    SELECT 'the comment on ' || attname, false,
           format('COMMENT ON COLUMN %s.%I IS %L', attrelid::regclass, attname, comment)
    FROM pg_attribute, col_description(attrelid, attnum) AS comment
    WHERE attrelid = $1 AND attnum = $2 AND comment IS NOT NULL
    UNION ALL
    SELECT 'a grant on ' || attname, false,
           format('GRANT %s (%I) ON %s TO %s', privilege_type, attname, attrelid::regclass,
                  CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
               || CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END
    FROM pg_attribute, aclexplode(attacl) WHERE attrelid = $1 AND attnum = $2";

/// A new column would be merged with that of a table that inherits.
const IS_TAKEN: &str = "
    WITH RECURSIVE family (oid) AS (
        SELECT $1::oid UNION SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = oid)
    SELECT EXISTS (SELECT FROM family JOIN pg_attribute ON attrelid = oid AND attname::text = $2)";

pub struct LostColumn {
    table: Table,
    number: i16,
    name: String,
    type_in_sql: String,
    default: Option<String>,
    is_not_null: bool,
    dependents: Vec<Dependent>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Dependent {
    /// A foreign key needs the index that it refers to.
    is_last: bool,
    label: String,
    statement: Option<String>,
}

pub async fn read(session: &Session, accident: &Accident) -> Result<Vec<LostColumn>> {
    let mut columns = Vec::new();
    for one in &accident.transaction.effects {
        let Effect::DroppedColumn(number) = one.effect else {
            continue;
        };
        let oid = one.table.oid;
        let Some(column) = session
            .query_opt(COLUMN, &[&oid, &number])
            .await
            .doing(READ)?
        else {
            continue;
        };
        let name: String = column.get("name");
        if column.get("is_computed") || column.get("is_unlogged") {
            return Err(cannot_undo(format!(
                "column {name:?} of {} was generated, had a sequence, or was unlogged",
                one.table.label()
            )));
        }
        let dependents = session
            .query(DEPENDENTS, &[&oid, &i32::from(number)])
            .await
            .doing(READ)?;
        let dependent = |row: &tokio_postgres::Row| Dependent {
            is_last: row.get("is_last"),
            label: row.get("label"),
            statement: row.get("statement"),
        };
        columns.push(LostColumn {
            table: Table::read(session, oid)
                .await?
                .ok_or_else(|| cannot_undo("the recovered server lacks a table"))?,
            number,
            name,
            type_in_sql: column.get("type"),
            default: column.get("default"),
            is_not_null: column.get("attnotnull"),
            dependents: dependents.iter().map(dependent).collect(),
        });
    }
    Ok(columns)
}

pub struct Columns<'a> {
    pub source: &'a Source,
    pub lost: &'a [LostColumn],
    pub event: &'a str,
    pub tense: Tense,
    pub tracker: &'a Tracker,
}

impl Columns<'_> {
    /// Returns the number of rows that got values, and what became of each column.
    pub async fn put_back(&self, session: &Arc<Session>) -> Result<(i64, Vec<String>)> {
        let worker = Worker {
            session: session.clone(),
            is_in_transaction: true,
        };
        let mut rows = 0;
        let mut changes = Vec::new();
        for column in self.lost {
            self.tracker
                .step(&format!("putting back column {:?}", column.name));
            let (filled, kept_aside) = self.put_back_one(&worker, column).await?;
            let verb = if self.tense == Tense::Plan {
                "will come"
            } else {
                "came"
            };
            changes.push(format!(
                "Column {:?} of {} {verb} back as its last one, with the values of {}, found by \
                 their keys.",
                column.name,
                column.table.name,
                text::count(filled, "row")
            ));
            changes.extend(kept_aside);
            rows += filled;
        }
        let mut dependents = Vec::from_iter(self.lost.iter().flat_map(|column| &column.dependents));
        dependents.sort();
        dependents.dedup();
        for Dependent {
            label, statement, ..
        } in dependents
        {
            match statement {
                None => self.tracker.warn(format!(
                    "{label} went with the column, and is NOT put back; for that, restore its schema \
                     with --schema, and with --at a time before the event"
                )),
                Some(_) if self.tense == Tense::Plan => changes.push(format!("So will {label}.")),
                Some(statement) => self.try_to(&worker, statement, label).await?,
            }
        }
        Ok((rows, changes))
    }

    /// Also tells of the values that no live row has the key for.
    async fn put_back_one(
        &self,
        worker: &Worker,
        column: &LostColumn,
    ) -> Result<(i64, Option<String>)> {
        let session = &worker.session;
        let table = live_table(session, &column.table).await?;
        let action = format!("put back column {:?} of {}", column.name, table.name);
        if session
            .is_true(IS_TAKEN, &[&table.oid, &column.name], &action)
            .await?
        {
            return Err(cannot_undo(format!(
                "table {}, or one that inherits from it, has a column {:?} now",
                table.name, column.name
            )));
        }
        let is_its_row = self.copy_values(session, &table, column).await?;
        let live = table.name.in_sql();
        if self.tense == Tense::Plan {
            let kept_aside = self
                .keep_other_values(session, &table, column, &is_its_row)
                .await?;
            let count =
                format!("SELECT count(*) FROM {live} live, {VALUES} staged WHERE {is_its_row}");
            let rows = session.query_one(&count, &[]).await.doing(&action)?.get(0);
            session
                .batch_execute(&format!("DROP TABLE {VALUES}"))
                .await
                .doing(&action)?;
            return Ok((rows, kept_aside));
        }
        let name = sql::identifier(&column.name);
        session
            .batch_execute(&format!(
                "ALTER TABLE {live} ADD {name} {}",
                column.type_in_sql
            ))
            .await
            .doing(&action)?;
        let switched_off = live_rows::lock_and_switch_off(session, &[&table]).await?;
        let fill = format!(
            "UPDATE {live} live SET {name} = staged.value FROM {VALUES} staged WHERE {is_its_row}"
        );
        let rows = session.execute(&fill, &[]).await.doing(&action)?;
        if let Some(default) = &column.default {
            let script = format!(
                "ALTER TABLE {live} ALTER {name} SET DEFAULT {default};
                 UPDATE {live} live SET {name} = DEFAULT WHERE NOT EXISTS (SELECT
                     FROM {VALUES} staged WHERE {is_its_row})"
            );
            session.batch_execute(&script).await.doing(&action)?;
        }
        switched_off.switch_on(session).await?;
        let kept_aside = self
            .keep_other_values(session, &table, column, &is_its_row)
            .await?;
        session
            .batch_execute(&format!("DROP TABLE {VALUES}"))
            .await
            .doing(&action)?;
        if column.is_not_null {
            let statement = format!("ALTER TABLE {live} ALTER {name} SET NOT NULL");
            self.try_to(
                worker,
                &statement,
                &format!("NOT NULL of column {:?}", column.name),
            )
            .await?;
        }
        Ok((rows.cast_signed(), kept_aside))
    }

    /// Those of the rows that have since been deleted, or have got another key.
    async fn keep_other_values(
        &self,
        session: &Session,
        table: &Table,
        column: &LostColumn,
        is_its_row: &str,
    ) -> Result<Option<String>> {
        let key = table.key().unwrap_or_default();
        let key: String = key
            .iter()
            .map(|(part, _)| format!("{} AS {}, ", part.staged(), part.in_sql()))
            .collect();
        let query = format!(
            "SELECT {key}value AS {} FROM {VALUES} staged
             WHERE num_nonnulls(value) = 1 AND NOT EXISTS (SELECT FROM {} live WHERE {is_its_row})",
            sql::identifier(&column.name),
            table.name.in_sql()
        );
        let count = format!("SELECT count(*) FROM ({query}) other");
        let rows: i64 = session
            .query_one(&count, &[])
            .await
            .doing("count the column's values")?
            .get(0);
        if rows == 0 {
            return Ok(None);
        }

        let kept = live_rows::name_of_kept_table(
            &table.name,
            &format!("{}_{}", self.event, column.number),
        );
        if self.tense == Tense::Done {
            live_rows::keep_aside(session, table, &kept, &query, self.tracker).await?;
        }
        Ok(Some(format!(
            "The new table {kept} keeps the values of {} whose keys are gone.",
            text::count(rows, "row")
        )))
    }

    /// Returns the condition that matches a live row with its value.
    async fn copy_values(
        &self,
        session: &Session,
        table: &Table,
        column: &LostColumn,
    ) -> Result<String> {
        let (Some(key), Some(has_key)) = (table.key(), live_rows::has_key_of(table)) else {
            return Err(cannot_undo(format!(
                "table {} has no primary key, so nothing tells which row had which value",
                table.name
            )));
        };
        let name = std::slice::from_ref(&column.name);
        let mask = self.source.row_mask(&column.table, key.len() + 1, name)?;
        let mut staged = String::new();
        let mut old_key = String::new();
        for (part, _) in key {
            let old = column
                .table
                .columns
                .iter()
                .filter(|old| old.number == part.number);
            staged += &format!("{} AS {}, ", part.in_sql(), part.staged());
            old_key.extend(old.map(|old| format!("{}, ", old.in_sql())));
        }
        // A domain may allow no null, so the type is given without any value.
        let create = format!(
            "CREATE TEMP TABLE {VALUES} AS SELECT {staged}tableoid AS old_table FROM {} WITH NO DATA;
             ALTER TABLE {VALUES} ADD value {}",
            table.in_sql(),
            column.type_in_sql
        );
        session
            .batch_execute(&create)
            .await
            .doing("prepare the column's values")?;
        let query = format!(
            "SELECT {old_key}tableoid, {} FROM {}",
            sql::identifier(&column.name),
            column.table.name.in_sql()
        );
        transfer::copy(self.source, &query, mask.as_ref(), session, VALUES).await?;
        session
            .batch_execute(&format!("ANALYZE {VALUES}"))
            .await
            .doing("prepare the column's values")?;
        // A key is unique among partitions, but not among tables that inherit.
        Ok(if table.is_partitioned() {
            has_key
        } else {
            format!("{has_key} AND live.tableoid = staged.old_table")
        })
    }

    /// The rows that were written since may not allow it.
    async fn try_to(&self, worker: &Worker, statement: &str, label: &str) -> Result<()> {
        if let Some(refusal) = worker.attempt(statement).await? {
            self.tracker.warn(format!(
                "{label} is NOT put back: {}; when that is mended, run: {statement}",
                errors::words(&refusal)
            ));
        }
        Ok(())
    }
}
