//! The types of the tables' columns, at every depth, and what decides how their values print.
//!
//! A table's lock does not prevent the renaming of an enum's label or a change to a composite type.
//! COPY prints values by the newest catalog, whatever its snapshot.

use std::collections::{BTreeMap, BTreeSet};

use pg_core::Result;

use super::attempt::start_over;
use crate::postgres::Session;
use crate::postgres::errors::Doing;

const MONEY: u32 = 790;

/// The output of a type is unstable in two cases. `reg*` and `aclitem` values print the present
/// name of some other object. And for a base type that is neither built in nor an extension's,
/// nothing shows when its output function has changed.
const TYPES: &str = "
    SELECT t.oid, t.typname::text,
           t.typtype = 'b' AND t.typcategory <> 'A' AND CASE
               WHEN t.oid < 16384 THEN t.typname ~ '^reg' OR t.typname = 'aclitem'
               ELSE NOT EXISTS (
                   SELECT FROM pg_depend
                   WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e')
           END AS has_unstable_output,
           array_remove(ARRAY[t.typelem, t.typbasetype]
               || ARRAY(SELECT rngsubtype FROM pg_range r
                        WHERE t.typtype IN ('r', 'm')
                          AND t.oid IN (r.rngtypid, (to_jsonb(r) ->> 'rngmultitypid')::oid))
               || ARRAY(SELECT atttypid FROM pg_attribute
                        WHERE attrelid = t.typrelid AND attnum > 0), 0::oid) AS inner_types,
           ARRAY(SELECT concat_ws(' ', oid, xmin, md5(enumlabel))
                 FROM pg_enum WHERE enumtypid = t.oid)
               || (SELECT concat_ws(' ', t.typoutput::oid,
                       string_agg(concat_ws(':', attnum, atttypid, xmin), ',' ORDER BY attnum))
                   FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0) AS facts
    FROM pg_type t WHERE t.oid IN (SELECT unnest($1::oid[]))";

#[derive(Clone, Debug, Default)]
struct Type {
    name: String,
    has_unstable_output: bool,
    inner: Vec<u32>,
    /// One for each of an enum's labels, and one for all of a composite's attributes.
    facts: BTreeSet<String>,
}

#[derive(Debug, Default)]
pub struct Types(BTreeMap<u32, Type>);

impl Types {
    /// These types and all that they are made of.
    pub async fn read(session: &Session, mut wanted: BTreeSet<u32>) -> Result<Self> {
        let mut types = BTreeMap::new();
        while !wanted.is_empty() {
            let batch = Vec::from_iter(std::mem::take(&mut wanted));
            let rows = session
                .query(TYPES, &[&batch])
                .await
                .doing("read the columns' types")?;
            for row in rows {
                let facts: Vec<String> = row.get("facts");
                let found = Type {
                    name: row.get("typname"),
                    has_unstable_output: row.get("has_unstable_output"),
                    inner: row.get("inner_types"),
                    facts: facts.into_iter().collect(),
                };
                wanted.extend(&found.inner);
                types.insert(row.get("oid"), found);
            }
            wanted.retain(|oid| !types.contains_key(oid));
        }
        Ok(Self(types))
    }

    pub fn has_money(&self) -> bool {
        self.0.contains_key(&MONEY)
    }

    /// Whether some values may print as the present name of another object.
    pub fn may_print_names(&self) -> bool {
        self.0.values().any(|found| found.has_unstable_output)
    }

    /// Text that is the same for two snapshots only if stored values of these types print the same
    /// in both. `None` where that cannot be told.
    pub fn describe(&self, columns: &[u32]) -> Option<String> {
        let mut reached = BTreeMap::new();
        let mut next = columns.to_vec();
        while let Some(oid) = next.pop() {
            let found = self
                .0
                .get(&oid)
                .filter(|found| !found.has_unstable_output)?;
            if reached.insert(oid, &found.facts).is_none() {
                next.extend(&found.inner);
            }
        }
        Some(serde_json::json!(reached).to_string())
    }

    /// `session` must be outside the snapshot.
    pub async fn check_unchanged(&self, session: &Session) -> Result<()> {
        let oids = self.0.keys().copied().collect();
        let newest = Self::read(session, oids).await?;
        match self.first_change(&newest) {
            Some(name) => Err(start_over(format!(
                "type {name:?} was changed during the backup"
            ))),
            None => Ok(()),
        }
    }

    /// A new label harms nothing, since no row of the snapshot has it. Nor does a type that is
    /// gone, since it could only be dropped after its tables were read.
    fn first_change(&self, later: &Self) -> Option<&str> {
        for (oid, then) in &self.0 {
            if let Some(now) = later.0.get(oid)
                && !then.facts.is_subset(&now.facts)
            {
                return Some(&then.name);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An array (1) of a composite (2) of an enum (3), and an array (4) of regclass (5).
    fn types(labels: &[&str]) -> Types {
        let holding = |inner: u32| Type {
            inner: vec![inner],
            ..Default::default()
        };
        let mood = Type {
            name: "mood".into(),
            facts: labels.iter().map(ToString::to_string).collect(),
            ..Default::default()
        };
        let regclass = Type {
            has_unstable_output: true,
            ..Default::default()
        };
        Types(
            [
                (1, holding(2)),
                (2, holding(3)),
                (3, mood),
                (4, holding(5)),
                (5, regclass),
            ]
            .into(),
        )
    }

    #[test]
    fn a_description_reaches_every_depth() {
        assert_eq!(
            types(&["sad"]).describe(&[1]),
            types(&["sad"]).describe(&[1])
        );
        assert_ne!(
            types(&["sad"]).describe(&[1]),
            types(&["glad"]).describe(&[1])
        );
        assert_eq!(
            [4, 99].map(|other| types(&[]).describe(&[1, other])),
            [None, None]
        );
    }

    #[test]
    fn a_renamed_label_spoils_a_running_backup_and_a_new_one_does_not() {
        assert_eq!(
            types(&["sad"]).first_change(&types(&["glad"])),
            Some("mood")
        );
        assert_eq!(types(&["sad"]).first_change(&types(&["sad", "glad"])), None);
    }
}
