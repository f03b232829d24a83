//! The SQL that changes live rows. Nothing here does I/O.
//!
//! In all of it, `live` is a row of the live table, and `staged` is a row of the batch.

use std::ops::Range;

use super::batch::{Action, Batch};
use super::table::{Column, ForeignKey, Table};
use crate::postgres::sql;

pub const UNDONE_XIDS: &str = "pg_temp.kubectl_pg_undone_xids";

/// The live row is still the very version that the undone transaction wrote.
pub const IS_UNCHANGED: &str = "live.tableoid = staged.new_table AND live.ctid = staged.new_tid \
     AND live.xmin = staged.new_xid";

fn is_of_the_undone(row: &str) -> String {
    format!("{row}.xmin IN (SELECT xid FROM {UNDONE_XIDS})")
}

fn list<'a>(
    columns: impl IntoIterator<Item = &'a Column>,
    each: impl Fn(&Column) -> String,
) -> String {
    Vec::from_iter(columns.into_iter().map(each)).join(", ")
}

pub(super) fn is_pending(batch: &Batch, row: &str) -> String {
    format!(
        "NOT EXISTS (SELECT FROM {} done WHERE done.n = {row}.n)",
        batch.done
    )
}

/// True if `live` has the key of `staged`. `None` for a table without a key.
pub fn has_key_of(table: &Table) -> Option<String> {
    let equal = |(column, operator): &(&Column, &str)| {
        format!(
            "live.{} {operator} staged.{}",
            column.in_sql(),
            column.staged()
        )
    };
    Some(Vec::from_iter(table.key()?.iter().map(equal)).join(" AND "))
}

/// True if `staged`, a row of the table `child`, refers to `parent`, a row of that batch. `None` if one of
/// them lacks the columns.
pub fn refers_to(key: &ForeignKey, child: &Table, parent: &Batch) -> Option<String> {
    let mut conditions = Vec::new();
    for pair in &key.pairs {
        let of_parent = parent.table.column(&pair.of_parent)?.staged();
        let of_child = child.column(&pair.of_child)?.staged();
        conditions.push(format!(
            "parent.{of_parent} {} staged.{of_child}",
            pair.operator
        ));
    }
    Some(conditions.join(" AND "))
}

fn has_same_values<'a>(columns: impl IntoIterator<Item = &'a Column> + Clone) -> String {
    let live = list(columns.clone(), |column| {
        format!("live.{}", column.in_sql())
    });
    let old = list(columns, |column| format!("staged.{}", column.staged()));
    format!("ROW({live})::text = ROW({old})::text")
}

/// A row of the undone transaction does not count, because it is about to go or to change.
pub(super) fn mark_those_that_are_back(batch: &Batch) -> Option<String> {
    let Batch {
        table, stage, done, ..
    } = batch;
    let has_key = has_key_of(table).filter(|_| batch.action != Action::Remove)?;
    Some(format!(
        "INSERT INTO {done} SELECT n, true FROM {stage} staged WHERE {} AND EXISTS (
             SELECT FROM {} live WHERE {has_key} AND {} AND NOT {})",
        is_pending(batch, "staged"),
        table.in_sql(),
        has_same_values(&table.columns),
        is_of_the_undone("live"),
    ))
}

/// For a plan.
pub(super) fn mark_those_that_can_change(batch: &Batch) -> String {
    let Batch {
        table, stage, done, ..
    } = batch;
    let live = table.in_sql();
    let condition = match (batch.action, has_key_of(table)) {
        (Action::Insert, None) => "true".into(),
        (Action::Insert, Some(has_key)) => {
            format!(
                "NOT EXISTS (SELECT FROM {live} live WHERE {has_key} AND NOT {})",
                is_of_the_undone("live")
            )
        }
        _ => format!("EXISTS (SELECT FROM {live} live WHERE {IS_UNCHANGED})"),
    };
    format!(
        "INSERT INTO {done} SELECT n FROM {stage} staged WHERE {} AND {condition}",
        is_pending(batch, "staged")
    )
}

pub(super) struct Statements<'a> {
    pub batches: &'a [Batch],
    pub foreign_keys: &'a [ForeignKey],
}

impl Statements<'_> {
    /// One statement for these rows of these batches, so that foreign keys are checked only at its end.
    /// It gives the number of rows that it changed in each.
    pub fn change(&self, parts: &[(&Batch, Range<i64>)]) -> String {
        let mut steps = Vec::new();
        let mut counts = Vec::new();
        for (place, (batch, numbers)) in parts.iter().enumerate() {
            let mut conditions = self.guards(batch);
            conditions.push(is_pending(batch, "staged"));
            if *numbers != batch.numbers {
                conditions.push(format!(
                    "staged.n >= {} AND staged.n < {}",
                    numbers.start, numbers.end
                ));
            }
            let name = format!("changed_{place}");
            steps.push(change(batch, &name, &conditions.join(" AND ")));
            steps.push(format!(
                "noted_{place} AS (INSERT INTO {} SELECT n FROM {name})",
                batch.done
            ));
            counts.push(format!("(SELECT count(*) FROM {name})"));
        }
        format!("WITH {} SELECT {}", steps.join(", "), counts.join(", "))
    }

    /// The conditions without which a row must wait for others, or stay.
    pub fn guards(&self, batch: &Batch) -> Vec<String> {
        let table = &batch.table;
        let mut guards = Vec::new();
        if batch.action == Action::Insert
            && let Some(has_key) = has_key_of(table)
        {
            guards.push(format!(
                "NOT EXISTS (SELECT FROM {} live WHERE {has_key})",
                table.in_sql()
            ));
        }
        for key in self.foreign_keys {
            if key.parent == table.oid && key.changes_children {
                guards.extend(spares_children(batch, key));
            }
            if key.child == table.oid && batch.action != Action::Remove {
                let is_parents = |parents: &&Batch| {
                    parents.table.oid == key.parent && parents.action != Action::Remove
                };
                let of_parents = self.batches.iter().filter(is_parents);
                guards.extend(
                    of_parents.filter_map(|parents| has_its_own_parent(table, key, parents)),
                );
            }
        }
        guards
    }
}

/// If another row has taken the key that a parent had, that parent's children must not become its own.
fn has_its_own_parent(child: &Table, key: &ForeignKey, parents: &Batch) -> Option<String> {
    let mut has_taken_its_key = Vec::new();
    for pair in &key.pairs {
        let column = parents.table.column(&pair.of_parent)?;
        has_taken_its_key.push(format!(
            "other.{} {} parent.{}",
            column.in_sql(),
            pair.operator,
            column.staged()
        ));
    }
    if parents.action == Action::Update {
        let is_another = "(other.tableoid, other.ctid) <> (parent.new_table, parent.new_tid)";
        has_taken_its_key.push(format!("parent.may_change_key AND {is_another}"));
    }
    Some(format!(
        "NOT EXISTS (SELECT FROM {} parent WHERE {} AND {} AND EXISTS (SELECT FROM {} other WHERE {}))",
        parents.stage,
        refers_to(key, child, parents)?,
        is_pending(parents, "parent"),
        parents.table.in_sql(),
        has_taken_its_key.join(" AND "),
    ))
}

/// True if a row that is to get its old key has a child that was written since.
pub(super) fn has_newer_children(batch: &Batch, key: &ForeignKey) -> Option<String> {
    Some(format!(
        "SELECT EXISTS (SELECT FROM {} staged, {} live WHERE {IS_UNCHANGED} AND NOT {})",
        batch.stage,
        batch.table.in_sql(),
        spares_children(batch, key)?
    ))
}

/// A cascade must not reach a child that was written since.
fn spares_children(batch: &Batch, key: &ForeignKey) -> Option<String> {
    let refers_to_it = key.pairs.iter().map(|pair| {
        let of_parent = sql::identifier(&pair.of_parent);
        format!(
            "live.{of_parent} {} child.{}",
            pair.operator,
            sql::identifier(&pair.of_child)
        )
    });
    let children = format!(
        "SELECT FROM {} child WHERE {} AND (child.tableoid, child.ctid) <> (live.tableoid, live.ctid)",
        key.child_in_sql,
        Vec::from_iter(refers_to_it).join(" AND ")
    );
    match batch.action {
        Action::Insert => None,
        Action::Remove => Some(format!("NOT EXISTS ({children})")),
        Action::Update => Some(format!(
            "({} OR NOT EXISTS ({children} AND NOT {}))",
            has_same_values(referenced_columns(&batch.table, key)),
            is_of_the_undone("child")
        )),
    }
}

fn referenced_columns<'a>(table: &'a Table, key: &ForeignKey) -> Vec<&'a Column> {
    key.pairs
        .iter()
        .filter_map(|pair| table.column(&pair.of_parent))
        .collect()
}

/// True if one row's old key is another one's present key. The cascades of the two would then take
/// each other's children.
pub(super) fn exchanges_keys(batch: &Batch, key: &ForeignKey) -> String {
    let columns = referenced_columns(&batch.table, key);
    let table = batch.table.in_sql();
    let other = list(columns.iter().copied(), |column| {
        format!("other.{}", column.in_sql())
    });
    let old = list(columns.iter().copied(), |column| {
        format!("staged.{}", column.staged())
    });
    format!(
        "SELECT EXISTS (SELECT FROM {} staged, {table} live, {table} other
                        WHERE {IS_UNCHANGED} AND NOT {} AND ROW({other})::text = ROW({old})::text AND {})",
        batch.stage,
        has_same_values(columns),
        is_of_the_undone("other")
    )
}

/// The common table expression `name`, with the `n` of each row that is changed.
fn change(batch: &Batch, name: &str, condition: &str) -> String {
    let Batch { table, stage, .. } = batch;
    let live = table.in_sql();
    let written = Vec::from_iter(table.columns.iter().filter(|column| !column.is_generated));
    match batch.action {
        Action::Remove => format!(
            "{name} AS (DELETE FROM {live} live USING {stage} staged WHERE {IS_UNCHANGED} AND \
             {condition} RETURNING staged.n)"
        ),
        Action::Insert => format!(
            "{name} AS MATERIALIZED (SELECT * FROM {stage} staged WHERE {condition}),
             {name}_inserted AS (INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {name})",
            table.name.in_sql(),
            list(written.iter().copied(), Column::in_sql),
            list(written.iter().copied(), Column::staged),
        ),
        Action::Update => {
            // No statement can give such an identity its old value.
            let (fixed, settable): (Vec<_>, Vec<_>) = written.into_iter().partition(|column| column.is_identity_always);
            let assignments = list(settable, |column| format!("{} = staged.{}", column.in_sql(), column.staged()));
            let can_be_set = if fixed.is_empty() { "true".into() } else { has_same_values(fixed) };
            format!(
                "{name} AS (UPDATE {live} live SET {assignments} FROM {stage} staged
                            WHERE {IS_UNCHANGED} AND {can_be_set} AND {condition} RETURNING staged.n)"
            )
        }
    }
}
