//! The types of the tables' columns, at every depth, and what decides how their values print.
//!
//! A table's lock stops neither the renaming of an enum's label nor a change to a composite type, and COPY prints
//! by the newest catalog, whatever its snapshot.

use std::collections::{BTreeMap, BTreeSet};

use pg_core::Result;

use super::start_over;
use crate::postgres::Session;
use crate::postgres::errors::Doing;

const MONEY: u32 = 790;

/// `reg*` and `aclitem` values print the present name of some other object. Nothing tells when the output function
/// of a base type that is neither built in nor an extension's has changed.
const TYPES: &str = "
    SELECT t.oid, t.typname::text,
           t.typtype = 'b' AND t.typcategory <> 'A' AND CASE
               WHEN t.oid < 16384 THEN t.typname ~ '^reg' OR t.typname = 'aclitem'
               ELSE NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e')
           END,
           array_remove(ARRAY[t.typelem, t.typbasetype]
               || ARRAY(SELECT rngsubtype FROM pg_range r
                        WHERE t.typtype IN ('r', 'm') AND t.oid IN (r.rngtypid, (to_jsonb(r) ->> 'rngmultitypid')::oid))
               || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0), 0::oid),
           ARRAY(SELECT concat_ws(' ', oid, xmin, md5(enumlabel)) FROM pg_enum WHERE enumtypid = t.oid)
               || (SELECT concat_ws(' ', t.typoutput::oid, string_agg(concat_ws(':', attnum, atttypid, xmin), ',' ORDER BY attnum))
                   FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0)
    FROM pg_type t WHERE t.oid IN (SELECT unnest($1::oid[]))";

#[derive(Clone, Debug, Default)]
struct Type {
    name: String,
    prints_unsteadily: bool,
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
            for row in session
                .query(TYPES, &[&batch])
                .await
                .doing("read the columns' types")?
            {
                let facts = row.get::<_, Vec<String>>(4).into_iter().collect();
                let found = Type {
                    name: row.get(1),
                    prints_unsteadily: row.get(2),
                    inner: row.get(3),
                    facts,
                };
                wanted.extend(&found.inner);
                types.insert(row.get(0), found);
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
        self.0.values().any(|found| found.prints_unsteadily)
    }

    /// Text that is the same for two snapshots only if stored values of these types print the same in both.
    /// `None` where that cannot be told.
    pub fn describe(&self, columns: &[u32]) -> Option<String> {
        let (mut reached, mut next) = (BTreeMap::new(), columns.to_vec());
        while let Some(oid) = next.pop() {
            let found = self.0.get(&oid).filter(|found| !found.prints_unsteadily)?;
            if reached.insert(oid, &found.facts).is_none() {
                next.extend(&found.inner);
            }
        }
        Some(serde_json::json!(reached).to_string())
    }

    /// `session` must be outside the snapshot.
    pub async fn check_unchanged(&self, session: &Session) -> Result<()> {
        match self.first_change(&Self::read(session, self.0.keys().copied().collect()).await?) {
            Some(name) => Err(start_over(format!(
                "type {name:?} was changed during the backup"
            ))),
            None => Ok(()),
        }
    }

    /// A new label harms nothing, since no row of the snapshot has it. Nor does a type that is gone, since it could
    /// only be dropped after its tables were read.
    fn first_change(&self, later: &Self) -> Option<&str> {
        let has_changed = |(oid, then): &(&u32, &Type)| {
            later
                .0
                .get(oid)
                .is_some_and(|now| !then.facts.is_subset(&now.facts))
        };
        self.0
            .iter()
            .find(has_changed)
            .map(|(_, changed)| changed.name.as_str())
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
            prints_unsteadily: true,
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
