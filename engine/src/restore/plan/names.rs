//! Finds the table or schema that a user typed among those of a backup.

use std::collections::BTreeMap;
use std::fmt;

use pg_core::patterns::{self, Pattern};
use pg_core::{Failure, Reason, Result, text};
use pg_repository::format::outline::Ids;

use crate::postgres::sql;

/// The name of a relation. For the name of a schema, `schema` is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub schema: String,
    pub name: String,
}

impl Name {
    pub fn new(schema: &str, name: &str) -> Self {
        Self {
            schema: schema.into(),
            name: name.into(),
        }
    }

    pub fn in_sql(&self) -> String {
        sql::qualified(&self.schema, &self.name)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.schema.is_empty() {
            write!(formatter, "{}.", self.schema)?;
        }
        formatter.write_str(&self.name)
    }
}

/// The names in a table of contents, as UTF-8, by the id of their object.
#[derive(Default)]
pub struct Names {
    pub relations: BTreeMap<i32, Name>,
    /// The schema that each object is in. A schema counts as being in itself.
    schemas: BTreeMap<i32, Name>,
}

impl Names {
    pub fn add_relation(&mut self, id: i32, name: Name) {
        self.relations.insert(id, name);
    }

    pub fn add_to_schema(&mut self, id: i32, schema: &str) {
        if !schema.is_empty() {
            self.schemas.insert(id, Name::new("", schema));
        }
    }

    pub fn find_relation(&self, typed: &str) -> Result<Ids> {
        find(typed, &self.relations, "table")
    }

    /// `None` unless the text is a pattern, and no relation's own name.
    pub fn match_relations(&self, typed: &str) -> Option<Result<Ids>> {
        let pattern = Pattern::new(typed);
        if !pattern.has_wildcard() || self.find_relation(typed).is_ok() {
            return None;
        }
        let found = all_where(&self.relations, |one| {
            pattern.matches(&one.schema, &one.name)
        });
        if found.is_empty() {
            return Some(Err(not_found(typed, &self.relations, "table")));
        }
        Some(Ok(found.into_keys().collect()))
    }

    /// The schema, and every object in it.
    pub fn find_schema(&self, typed: &str) -> Result<Ids> {
        find(typed, &self.schemas, "schema")
    }
}

/// Looks for the name exactly as it is typed, and then as SQL would read it.
fn find(typed: &str, all: &BTreeMap<i32, Name>, noun: &str) -> Result<Ids> {
    let mut found = all_where(all, |one| one.name == typed || one.to_string() == typed);
    if found.is_empty()
        && let Some((schema, name)) = patterns::name(typed)
    {
        let is_in_schema = |one: &Name| schema.as_ref().is_none_or(|schema| *schema == one.schema);
        found = all_where(all, |one| one.name == name && is_in_schema(one));
    }
    let Some(first) = found.values().next() else {
        return Err(not_found(typed, all, noun));
    };
    if found.values().any(|other| other != first) {
        return Err(ambiguous(typed, found.values().copied()));
    }
    Ok(found.into_keys().collect())
}

fn all_where(all: &BTreeMap<i32, Name>, matches: impl Fn(&Name) -> bool) -> BTreeMap<i32, &Name> {
    all.iter()
        .filter(|(_, name)| matches(name))
        .map(|(id, name)| (*id, name))
        .collect()
}

fn ambiguous<'a>(typed: &str, found: impl Iterator<Item = &'a Name>) -> Failure {
    let spellings: Vec<_> = found.map(|name| format!("'{}'", name.in_sql())).collect();
    Failure::new(
        Reason::InvalidConfiguration,
        format!("the backup has several tables that {typed:?} could mean"),
        format!("write one of {}", text::some_of(&spellings)),
    )
}

/// The hint lists the backup's names, with the most similar first.
fn not_found(typed: &str, all: &BTreeMap<i32, Name>, noun: &str) -> Failure {
    let last_part = typed.rsplit('.').next().unwrap_or(typed);
    let meant = last_part.trim_matches('"').to_lowercase();
    let distance = |one: &Name| strsim::levenshtein(&one.name.to_lowercase(), &meant);
    let mut by_distance: Vec<_> = all
        .values()
        .map(|one| (distance(one), one.to_string()))
        .collect();
    by_distance.sort();
    by_distance.dedup();
    let names: Vec<_> = by_distance.into_iter().map(|(_, name)| name).collect();
    let names = text::some_of(&names);
    let advice = if typed.contains(',') {
        "give one name, and repeat the flag for each further one"
    } else {
        "if it was lost earlier, or a filter left it out, choose another backup, \
         such as an older one with --before, or an earlier time with --at"
    };
    Failure::new(
        Reason::NoMatch,
        format!("the backup has no {noun} {typed:?}"),
        format!("{advice}; this backup has: {names}"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_gets_a_hint_of_its_own() {
        let hint = |typed| not_found(typed, &BTreeMap::new(), "table").hint;
        assert!(hint("payment,rental").contains("repeat the flag"));
        assert!(hint("actor").contains("--before"));
    }

    #[test]
    fn a_name_is_found_as_typed_or_as_sql_reads_it_and_never_guessed() {
        let mut names = Names::default();
        names.add_relation(0, Name::new("public", "users"));
        names.add_relation(1, Name::new("public", "Users"));
        names.add_relation(2, Name::new("a", "b.c"));
        names.add_relation(3, Name::new("a.b", "c"));
        names.add_relation(4, Name::new("public", "orders"));
        for (typed, id) in [
            ("users", 0),
            ("public.Users", 1),
            ("\"Users\"", 1),
            ("\"a.b\".c", 3),
            ("Public.ORDERS", 4),
        ] {
            assert_eq!(names.find_relation(typed), Ok([id].into()), "{typed}");
        }
        let ambiguous = names.find_relation("a.b.c").unwrap_err();
        assert!(ambiguous.cause.contains("several"));
        let misspelt = names.find_relation("order").unwrap_err();
        assert!(misspelt.hint.contains("has: public.orders, "));
    }
}
