//! The tables that the transaction changed, as the throwaway server has them from just before it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use pg_core::Result;
use pg_masking::RowMask;

use super::accident::{Accident, cannot_undo};
use super::masking;
use super::versions::{Place, Step};
use crate::as_of::needs::is_unlogged;
use crate::physical::events::Effect;
use crate::postgres::Session;
use crate::postgres::errors::Doing;
use crate::restore::live_rows::{Action, Table};
use crate::restore::masking::DatabaseMask;

const ACTION: &str = "look at the recovered tables";

const LEAVES: &str = "
    SELECT oid, oid::regclass::text AS name, pg_relation_filenode(oid) AS file,
           coalesce(pg_partition_root(oid), oid)::oid AS root, relpersistence = 'u' AS is_unlogged
    FROM pg_class WHERE oid = ANY ($1) AND relkind = 'r'";

/// A table that has a file: one that is not partitioned, or a partition.
pub struct Leaf {
    pub oid: u32,
    pub in_sql: String,
    pub root: u32,
    old_file: u32,
    /// The file that it had after the transaction.
    pub new_file: u32,
}

impl Leaf {
    pub fn is_truncated(&self) -> bool {
        self.old_file != self.new_file
    }
}

pub struct Source {
    pub session: Session,
    pub encoding: String,
    pub mask: Option<Arc<DatabaseMask>>,
    pub roots: Vec<Table>,
    pub leaves: Vec<Leaf>,
    /// For each file of the rows' places, its place among the leaves.
    leaf_of_file: Vec<Option<usize>>,
    /// Grouped by their roots, actions and old leaves.
    rows: Vec<Step>,
}

impl Source {
    pub async fn read(session: Session, accident: &mut Accident) -> Result<Self> {
        let leaves = read_leaves(&session, accident).await?;
        let mut roots = BTreeMap::new();
        for leaf in &leaves {
            if let Entry::Vacant(place) = roots.entry(leaf.root) {
                let root = Table::read(&session, leaf.root).await?;
                place
                    .insert(root.ok_or_else(|| cannot_undo("the recovered server lacks a table"))?);
            }
        }

        let versions = std::mem::take(&mut accident.versions);
        let files = Vec::from_iter(versions.files().iter().map(|file| file.number));
        let has_file = |leaf: &Leaf, file: u32| leaf.old_file == file || leaf.new_file == file;
        let leaf_of_file = Vec::from_iter(
            files
                .iter()
                .map(|file| leaves.iter().position(|leaf| has_file(leaf, *file))),
        );
        let leaf = |file: u16| leaf_of_file[usize::from(file)].map(|place| &leaves[place]);
        let mut rows = versions.into_rows(|file| leaf(file).map(|leaf| leaf.root));
        for row in &mut rows {
            // All rows of a truncated table come back anyway, and what it held before that is gone.
            row.old = row
                .old
                .filter(|old| leaf(old.file).is_some_and(|leaf| !leaf.is_truncated()));
            row.new = row.new.filter(|new| {
                leaf(new.file).is_some_and(|leaf| leaf.new_file == files[usize::from(new.file)])
            });
        }
        rows.retain(|row| row.old.is_some() || row.new.is_some());

        // The places come in the order of the pages, and each is fetched by itself.
        let set_up = "SET enable_hashjoin = off; SET enable_mergejoin = off; SET lc_monetary = 'C'";
        session.batch_execute(set_up).await.doing(ACTION)?;
        let mut source = Self {
            encoding: session
                .texts("SELECT current_setting('server_encoding')", ACTION)
                .await?
                .concat(),
            session,
            mask: None,
            roots: roots.into_values().collect(),
            leaves,
            leaf_of_file,
            rows: Vec::new(),
        };
        rows.sort_unstable_by_key(|row| (source.group_of(row), row.old));
        source.rows = rows;
        Ok(source)
    }

    /// For rows that have `other_fields`, and then these columns. `None` if nothing is masked.
    pub fn row_mask(
        &self,
        table: &Table,
        other_fields: usize,
        columns: &[String],
    ) -> Result<Option<RowMask>> {
        let Some(mask) = &self.mask else {
            return Ok(None);
        };
        let of_columns = masking::of_columns(mask, table, columns)?;
        Ok(Some(of_columns.after_other_fields(other_fields)))
    }

    pub fn leaf(&self, place: Option<Place>) -> Option<&Leaf> {
        self.leaves
            .get(self.leaf_of_file[usize::from(place?.file)]?)
    }

    fn group_of(&self, row: &Step) -> (Option<u32>, Action) {
        let action = match (row.old, row.new) {
            (None, _) => Action::Remove,
            (Some(_), None) => Action::Insert,
            (Some(_), Some(_)) => Action::Update,
        };
        (self.leaf(row.old.or(row.new)).map(|leaf| leaf.root), action)
    }

    /// The rows of this table that need this action, in the order of their old places.
    pub fn rows(&self, root: u32, action: Action) -> &[Step] {
        let start = self
            .rows
            .partition_point(|row| self.group_of(row) < (Some(root), action));
        let end = self
            .rows
            .partition_point(|row| self.group_of(row) <= (Some(root), action));
        &self.rows[start..end]
    }

    pub fn leaves_of(&self, root: u32) -> impl Iterator<Item = &Leaf> {
        self.leaves.iter().filter(move |leaf| leaf.root == root)
    }
}

async fn read_leaves(session: &Session, accident: &Accident) -> Result<Vec<Leaf>> {
    let mut new_files = BTreeMap::new();
    for one in &accident.transaction.effects {
        if let Effect::Truncated { new_file } = one.effect {
            new_files.insert(one.table.oid, new_file);
        }
    }
    let mut oids = Vec::from_iter(
        accident
            .written_tables
            .iter()
            .chain(new_files.keys())
            .copied(),
    );
    oids.retain(|oid| !accident.is_dropped(*oid));
    let mut leaves = Vec::new();
    for row in session.query(LEAVES, &[&oids]).await.doing(ACTION)? {
        if row.get("is_unlogged") {
            return Err(is_unlogged(row.get("name")));
        }
        let oid = row.get("oid");
        let old_file = row.get("file");
        leaves.push(Leaf {
            oid,
            in_sql: row.get("name"),
            root: row.get("root"),
            old_file,
            new_file: new_files.get(&oid).copied().unwrap_or(old_file),
        });
    }
    Ok(leaves)
}
