//! Which rule each column has. A partition, or a table that inherits, has its parents' rules.

use std::collections::HashMap;

use pg_core::patterns;

use super::Unmatched;
use crate::rules::{Rule, Rules, TableRules};
use crate::schema::{Column, Schema, Table};

/// A name is suggested if it differs from the typed one in at most this many characters.
const MAX_TYPOS: usize = 2;
/// With more names than this that match nothing, the rules are for another database.
const MAX_SUGGESTIONS: usize = 50;

pub struct Assignment<'a> {
    pub schema: &'a Schema,
    /// In the order of the schema's tables.
    tables: Vec<Assigned<'a>>,
}

#[derive(Default)]
struct Assigned<'a> {
    /// The file's own entry for the table.
    own: Option<&'a TableRules>,
    is_empty: bool,
    /// With the inherited ones. A rule that cannot be read is `None`.
    columns: HashMap<&'a str, Option<&'a Rule>>,
}

#[derive(Default)]
pub struct Mismatches {
    pub unmatched: Unmatched,
    pub conflicts: Vec<String>,
}

impl<'a> Assignment<'a> {
    pub fn new(schema: &'a Schema, rules: &'a Rules) -> (Self, Mismatches) {
        let mut mismatches = Mismatches::default();
        let entries = match_tables(schema, rules, &mut mismatches);
        let mut assignment = Self {
            schema,
            tables: Vec::new(),
        };
        for (place, table) in schema.tables.iter().enumerate() {
            let entry = entries.get(&place).copied();
            let assigned = assignment.assign(table, entry, &mut mismatches);
            assignment.tables.push(assigned);
        }
        (assignment, mismatches)
    }

    fn assign(
        &self,
        table: &'a Table,
        entry: Option<&'a (String, TableRules)>,
        mismatches: &mut Mismatches,
    ) -> Assigned<'a> {
        let own = entry.map(|(_, own)| own);
        let mut assigned = Assigned {
            own,
            ..Default::default()
        };
        let parents = table.parents.iter().map(|&parent| &self.tables[parent]);
        let has_only_empty_parents =
            !table.parents.is_empty() && parents.clone().all(|parent| parent.is_empty);
        assigned.is_empty = match own {
            Some(own) => *own == TableRules::Empty,
            None => has_only_empty_parents,
        };
        if assigned.is_empty {
            return assigned;
        }
        let is_partitioned = |&parent: &usize| !self.schema.tables[parent].partition_key.is_empty();
        if has_only_empty_parents && table.parents.iter().any(is_partitioned) {
            mismatches.conflicts.push(format!(
                "{}: it is a partition of an `empty` table, so leave it out",
                table.label()
            ));
        }

        let mut given = match entry {
            Some((typed, TableRules::Columns(columns))) => {
                match_columns(table, typed, columns, mismatches)
            }
            _ => Vec::new(),
        };
        for parent in parents {
            given.extend(parent.columns.iter().map(|(name, rule)| (*name, *rule)));
        }
        for (name, rule) in given {
            let earlier = *assigned.columns.entry(name).or_insert(rule);
            if earlier.is_some() && rule.is_some() && earlier != rule {
                mismatches.conflicts.push(format!(
                    "{}.{name}: it has two different rules; list it once, and only in its parent \
                     if it is inherited",
                    table.label()
                ));
            }
        }
        assigned
    }

    pub fn is_empty(&self, table: usize) -> bool {
        self.tables[table].is_empty
    }

    pub fn own_entry(&self, table: usize) -> Option<&'a TableRules> {
        self.tables[table].own
    }

    pub fn rule(&self, table: usize, column: &str) -> Option<&'a Rule> {
        *self.tables[table].columns.get(column)?
    }

    /// The columns that need a rule in this table's own entry, and have none.
    pub fn columns_without_a_rule(&self, place: usize) -> Vec<&'a Column> {
        let assigned = &self.tables[place];
        if assigned.is_empty || assigned.own == Some(&TableRules::Unreadable) {
            return Vec::new();
        }
        let columns = self.schema.tables[place].stored_columns();
        columns
            .filter(|column| !assigned.columns.contains_key(column.name.as_str()))
            .filter(|column| self.giver_of(place, &column.name) == place)
            .collect()
    }

    /// The table whose entry should have the column's rule.
    pub fn giver_of(&self, table: usize, column: &str) -> usize {
        let passes_it_on = |&&parent: &&usize| {
            let mut columns = self.schema.tables[parent].stored_columns();
            !self.is_empty(parent) && columns.any(|stored| stored.name == column)
        };
        match self.schema.tables[table].parents.iter().find(passes_it_on) {
            Some(&parent) => self.giver_of(parent, column),
            None => table,
        }
    }

    pub fn gaps(&self) -> Vec<String> {
        let mut gaps = Vec::new();
        for (place, table) in self.schema.tables.iter().enumerate() {
            let columns = self.columns_without_a_rule(place);
            let names = Vec::from_iter(columns.iter().map(|column| column.name.as_str()));
            if !names.is_empty() {
                gaps.push(format!(
                    "{}: no rule for {}",
                    table.label(),
                    names.join(", ")
                ));
            }
        }
        gaps
    }
}

/// A name is looked for exactly as it is typed, and then as SQL would read it.
fn match_tables<'a>(
    schema: &Schema,
    rules: &'a Rules,
    mismatches: &mut Mismatches,
) -> HashMap<usize, &'a (String, TableRules)> {
    let mut by_label = HashMap::new();
    let mut by_name = HashMap::new();
    for (place, table) in schema.tables.iter().enumerate() {
        by_label.insert(table.label(), place);
        by_name.insert((Some(table.schema.clone()), table.name.clone()), place);
    }
    let mut entries = HashMap::new();
    for entry in &rules.tables {
        let (typed, _) = entry;
        let as_in_sql = || by_name.get(&patterns::name(typed.trim())?);
        let Some(&place) = by_label.get(typed).or_else(as_in_sql) else {
            let mut problem = format!("{typed}: the backup has no such table");
            if mismatches.unmatched.len() < MAX_SUGGESTIONS {
                problem += &suggest_a_table(schema, typed);
            }
            mismatches.unmatched.add(typed, None, problem);
            continue;
        };
        if entries.insert(place, entry).is_some() {
            let label = schema.tables[place].label();
            mismatches
                .conflicts
                .push(format!("{label}: it is listed twice"));
        }
    }
    entries
}

fn suggest_a_table(schema: &Schema, typed: &str) -> String {
    let has_this_name = |table: &&Table| table.name.eq_ignore_ascii_case(typed);
    match schema.tables.iter().find(has_this_name) {
        Some(table) => format!("; write {}", table.label()),
        None => suggest(typed, schema.tables.iter().map(Table::label)),
    }
}

fn suggest(typed: &str, names: impl Iterator<Item = String>) -> String {
    let typed = typed.to_lowercase();
    let distances = names.map(|name| (strsim::osa_distance(&typed, &name.to_lowercase()), name));
    match distances.min() {
        Some((distance, name)) if distance <= MAX_TYPOS => format!("; is it {name}?"),
        _ => String::new(),
    }
}

fn match_columns<'a>(
    table: &'a Table,
    typed_table: &str,
    entries: &'a [(String, Option<Rule>)],
    mismatches: &mut Mismatches,
) -> Vec<(&'a str, Option<&'a Rule>)> {
    let mut given = Vec::new();
    if table.is_of_an_extension && table.columns.is_empty() {
        return given;
    }
    for (typed, rule) in entries {
        let label = || format!("{}.{typed}", table.label());
        let Some(column) = table.column_as_typed(typed) else {
            let names = table.columns.iter().map(|column| column.name.clone());
            let suggestion = suggest(typed, names);
            let problem = format!("{}: the table has no such column{suggestion}", label());
            mismatches.unmatched.add(typed_table, Some(typed), problem);
            continue;
        };
        if column.generated_from.is_none() {
            given.push((column.name.as_str(), rule.as_ref()));
        } else if rule.as_ref().is_some_and(|rule| *rule != Rule::Keep) {
            mismatches.conflicts.push(format!(
                "{}: it is generated from other columns, so mask those, and leave this one out",
                label()
            ));
        }
    }
    given
}
