//! `kubectl pg backup contents` and `backup diff`.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use pg_api::Backup;
use pg_api::inspection::{ContentsQuery, Inspection};
use pg_core::contents::Item;
use pg_core::text;
use serde::Serialize;
use serde_json::json;

use super::latest;
use crate::error::Result;
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::output::findings;
use crate::output::table::Table;
use crate::restore::question;
use crate::terminal;

pub async fn print(session: &Session, backup: &Backup) -> Result {
    let mut items = read(session, backup).await?;
    items.sort_by_key(|item| (item.database.clone(), item.kind != "table"));

    let mut table = Table::with_header(&["DATABASE", "KIND", "NAME", "ROWS", "SIZE"]);
    for item in &items {
        table.push(vec![
            item.database.clone(),
            item.kind.clone(),
            item.name.clone(),
            item.rows.map(text::number).unwrap_or_default(),
            item.bytes.map(text::size).unwrap_or_default(),
        ]);
    }
    findings::print(session, &json!({"items": items}), &table.render())
}

async fn read(session: &Session, backup: &Backup) -> Result<Vec<Item>> {
    backup.restorable_url()?;
    backup.admit_logical_restore()?;
    let mut items = Vec::new();
    loop {
        let inspection = Inspection {
            contents: Some(ContentsQuery {
                offset: items.len() as i32,
            }),
            ..Default::default()
        };
        let page = question::inspect(session, backup, inspection).await?;
        items.extend(page.contents);
        if page.more == 0 {
            return Ok(items);
        }
    }
}

#[derive(clap::Args)]
pub struct Diff {
    /// The first backup's name.
    #[arg(value_name = "A", value_parser = object_name)]
    first: String,
    /// The second backup's name, or `latest`.
    #[arg(value_name = "B", value_parser = object_name)]
    second: String,
}

impl Diff {
    pub async fn run(self, session: &Session) -> Result {
        let first = latest::get(session, &self.first).await?;
        let second = latest::get(session, &self.second).await?;
        for backup in [&first, &second]
            .into_iter()
            .filter(|backup| backup.is_partial())
        {
            terminal::warn(&format!(
                "backup {:?} has a filter, so it lacks tables or rows",
                backup.name_any()
            ));
        }
        let differences = compare(
            &read(session, &first).await?,
            &read(session, &second).await?,
        );

        let mut table = Table::with_header(&["DATABASE", "KIND", "NAME", "CHANGE"]);
        for difference in &differences {
            let Difference {
                database,
                kind,
                name,
                ..
            } = difference;
            table.push(vec![
                database.clone(),
                kind.clone(),
                name.clone(),
                difference.describe(),
            ]);
        }
        let screen = match differences.len() {
            0 => "They have the same objects and row counts. The rows' values were not compared."
                .into(),
            _ => table.render(),
        };
        findings::print(session, &json!({"items": differences}), &screen)
    }
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Difference {
    database: String,
    kind: String,
    name: String,
    change: Change,
    rows_before: Option<i64>,
    rows_after: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
enum Change {
    Added,
    Removed,
    /// Its definition or its owner.
    Redefined,
    /// Only the number of its rows.
    Rows,
}

impl Difference {
    fn describe(&self) -> String {
        let count = |rows: Option<i64>| rows.map_or("no".into(), text::number);
        let rows = format!(
            "{} -> {} rows",
            count(self.rows_before),
            count(self.rows_after)
        );
        let with_rows = |word: &str, rows: Option<i64>| match rows {
            Some(rows) => format!("{word}, with {}", text::count(rows, "row")),
            None => word.into(),
        };
        match self.change {
            Change::Added => with_rows("added", self.rows_after),
            Change::Removed => with_rows("REMOVED", self.rows_before),
            Change::Redefined if self.rows_before == self.rows_after => "redefined".into(),
            Change::Redefined => format!("redefined, {rows}"),
            Change::Rows => rows,
        }
    }
}

/// If each backup has one database, those are compared whatever their names.
fn compare(before: &[Item], after: &[Item]) -> Vec<Difference> {
    let has_one_database =
        |items: &[Item]| BTreeSet::from_iter(items.iter().map(|item| &item.database)).len() == 1;
    let ignores_databases = has_one_database(before) && has_one_database(after);

    // Objects can share a name, as two comments can.
    let mut by_name: BTreeMap<_, [Vec<&Item>; 2]> = BTreeMap::new();
    for (side, items) in [before, after].into_iter().enumerate() {
        for item in items {
            let database = Some(&item.database).filter(|_| !ignores_databases);
            by_name
                .entry((database, &item.kind, &item.name))
                .or_default()[side]
                .push(item);
        }
    }
    by_name
        .values()
        .filter_map(|[before, after]| difference(before, after))
        .collect()
}

fn difference(before: &[&Item], after: &[&Item]) -> Option<Difference> {
    let digests =
        |items: &[&Item]| BTreeSet::from_iter(items.iter().map(|item| item.digest.clone()));
    let rows = |items: &[&Item]| items.first().and_then(|item| item.rows);
    let change = if before.is_empty() {
        Change::Added
    } else if after.is_empty() {
        Change::Removed
    } else if digests(before) != digests(after) {
        Change::Redefined
    } else if rows(before) != rows(after) {
        Change::Rows
    } else {
        return None;
    };

    let item = after.first().or(before.first())?;
    Some(Difference {
        database: item.database.clone(),
        kind: item.kind.clone(),
        name: item.name.clone(),
        change,
        rows_before: rows(before),
        rows_after: rows(after),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(database: &str, name: &str, digest: &str, rows: i64) -> Item {
        Item {
            database: database.into(),
            kind: "table".into(),
            name: name.into(),
            rows: Some(rows),
            bytes: Some(rows),
            digest: digest.into(),
        }
    }

    #[test]
    fn each_kind_of_difference_is_told_and_a_renamed_database_is_none() {
        let before = [
            table("a", "gone", "1", 5),
            table("a", "grown", "1", 1),
            table("a", "same", "1", 1),
            table("a", "wider", "1", 1),
        ];
        let after = [
            table("b", "grown", "1", 2000),
            table("b", "new", "1", 1),
            table("b", "same", "1", 1),
            table("b", "wider", "2", 1),
        ];

        let told = Vec::from_iter(compare(&before, &after).iter().map(Difference::describe));

        assert_eq!(
            told,
            [
                "REMOVED, with 5 rows",
                "1 -> 2,000 rows",
                "added, with 1 row",
                "redefined"
            ]
        );
    }
}
