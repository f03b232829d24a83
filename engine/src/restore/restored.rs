//! What a restore did.

use chrono::{DateTime, Utc};
use pg_core::options::RestoreOptions;
use pg_core::replaced::EarlierCopies;
use pg_core::text;

use super::masking::DatabaseMask;

#[derive(Default)]
pub struct Restored {
    pub databases: Vec<String>,
    pub rows: i64,
    pub bytes: i64,
    /// How many objects could not be created.
    pub skipped: usize,
    /// The new name of the database that was replaced.
    pub kept_as: Option<String>,
    pub earlier_copies: EarlierCopies,
    /// If one database was restored: its name in the backup, and the time of its snapshot.
    pub source: Option<(String, DateTime<Utc>)>,
    /// That time is the moment of a recovery, and so is always told.
    pub is_as_of: bool,
    pub is_masked: bool,
    /// The plan, what is masked, or what became of the rows of live tables.
    pub changes: Vec<String>,
}

impl Restored {
    pub const ONLY_A_PLAN: &str = "this is only a plan, and nothing was changed";

    pub(crate) fn note_mask(&mut self, mask: &DatabaseMask) {
        self.is_masked = true;
        for line in &mask.report {
            if !self.changes.contains(line) {
                self.changes.push(line.clone());
            }
        }
    }

    pub fn summary(&self, options: &RestoreOptions) -> String {
        if options.plan {
            return Self::ONLY_A_PLAN.into();
        }
        let noun = if options.missing_rows {
            "missing row"
        } else {
            "row"
        };
        let mut summary = format!("restored {}", text::count(self.rows, noun));
        if options.is_part() {
            let part = [&options.tables[..], &options.schemas].concat();
            summary += &format!(" of {}", text::some_of(&part));
        }
        if options.with_children {
            summary += " and their children";
        }
        summary += &format!(" into {}", self.destination(options));
        if let Some((source, snapshot_at)) = &self.source
            && (options.replace || self.is_as_of || !self.databases.contains(source))
        {
            let age = text::duration((Utc::now() - snapshot_at).num_seconds());
            let time = snapshot_at.format("%F %T UTC");
            summary += &format!(", from database {source:?} as it was {age} ago ({time})");
        }
        if self.is_masked {
            summary += ", masked";
        }
        if self.skipped > 0 {
            summary += &format!("; skipped {}", text::count(self.skipped as i64, "object"));
        }
        if let Some(name) = &self.kept_as {
            summary += &format!("; the old one is kept as {name:?}");
        }
        if let Some(name) = &self.earlier_copies.kept {
            summary += &format!("; the earlier copy {name:?} is kept too");
        }
        for name in &self.earlier_copies.dropped {
            summary += &format!("; dropped the earlier copy {name:?}");
        }
        summary
    }

    fn destination(&self, options: &RestoreOptions) -> String {
        let names = text::some_quoted(&self.databases);
        let databases = match self.databases.len() {
            1 => format!("database {names}"),
            _ => format!("databases {names}"),
        };
        match &options.into {
            Some(table) if table.contains('.') => format!("the new table {table} in {databases}"),
            Some(table) => format!("the new table {table}, in the same schema, in {databases}"),
            None => databases,
        }
    }
}
