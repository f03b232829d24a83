//! Checks rules against a schema, and finds every problem at once.

mod assignment;
pub mod fit;
mod foreign_keys;
mod unmatched;

use std::collections::{BTreeMap, BTreeSet};

pub use self::assignment::Assignment;
pub use self::unmatched::Unmatched;
use crate::rules::{Rule, Rules};
use crate::schema::{Column, Schema};

pub struct Checked<'a> {
    pub(crate) assignment: Assignment<'a>,
    /// The columns and tables that have no rule.
    pub gaps: Vec<String>,
    pub unmatched: Unmatched,
    /// Each rule that would break something.
    pub conflicts: Vec<String>,
    pub trials: Vec<Trial>,
}

/// A constant of which only a server can tell whether it fits.
#[derive(Debug, PartialEq)]
pub struct Trial {
    pub column: String,
    pub constant: String,
    /// One of PostgreSQL's own types.
    pub type_in_sql: String,
}

impl<'a> Checked<'a> {
    pub fn new(schema: &'a Schema, rules: &'a Rules) -> Self {
        let (assignment, mismatches) = Assignment::new(schema, rules);
        let mut checked = Self {
            gaps: assignment.gaps(),
            unmatched: mismatches.unmatched,
            conflicts: mismatches.conflicts,
            trials: Vec::new(),
            assignment,
        };
        checked.check_columns();
        let of_foreign_keys = foreign_keys::problems(&checked.assignment);
        checked.conflicts.extend(of_foreign_keys);
        checked
    }

    /// A column is named once, however many partitions have it.
    fn check_columns(&mut self) {
        let schema = self.assignment.schema;
        let mut objections = BTreeMap::new();
        let mut tried = BTreeSet::new();
        for (place, table) in schema.tables.iter().enumerate() {
            for column in table.stored_columns() {
                let Some(rule) = self.assignment.rule(place, &column.name) else {
                    continue;
                };
                let origin = (schema.origin_of(place, &column.name), &column.name);
                let label = || format!("{}.{}", schema.tables[origin.0].label(), column.name);
                if let Some(why) = fit::objection(schema, table, column, rule) {
                    let problem = || format!("{}: `{}` {why}", label(), rule.word());
                    objections.entry(origin).or_insert_with(problem);
                } else if matches!(rule, Rule::Constant(_)) && tried.insert(origin) {
                    self.trials.extend(trial(label(), column, rule));
                }
            }
        }
        self.conflicts.extend(objections.into_values());
    }
}

fn trial(label: String, column: &Column, rule: &Rule) -> Option<Trial> {
    let Rule::Constant(constant) = rule else {
        return None;
    };
    let of = &column.r#type;
    let type_in_sql = if fit::is_a_whole_array(constant, of) {
        format!("{}[]", of.in_sql)
    } else if of.kind.is_text() {
        return None;
    } else {
        of.in_sql.clone()
    };
    of.is_built_in.then(|| Trial {
        column: label,
        constant: constant.clone(),
        type_in_sql,
    })
}

#[cfg(test)]
mod tests;
