//! A draft of the rules that a schema lacks. It never keeps a column that may be personal.

mod choice;
mod guess;

use pg_core::text;

use self::choice::{Choice, Chooser};
use self::guess::Verdict;
use crate::check::Checked;
use crate::rules::{Rule, Rules, TableRules, UNDECIDED, quoted};
use crate::schema::Schema;

const HEADING: &str = "\
# The rules are guesses from names and types, so read each `keep`. A line with DECIDE needs you.
# Rules: keep, clear, {constant: VALUE}, name, email, token, scramble, date, {json: {PATH: RULE}}
# For a table that needs no rows, write `empty` after its name, in place of its columns.
";

const MATCHES_NOTHING: &str =
    " # DECIDE: not in this backup of this database; remove it if it is gone";

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// Only the columns that have no rule yet.
    Additions,
    /// The present rules too. Those that match nothing may be for another database, and stay.
    WholeFile,
}

#[derive(Default)]
pub struct Draft {
    pub yaml: String,
    pub new_columns: usize,
    pub to_decide: usize,
    /// What is wrong with the present rules, other than what they lack.
    pub problems: Vec<String>,
}

impl Draft {
    pub fn new(schema: &Schema, present: &Rules, extent: Extent) -> Self {
        let checked = Checked::new(schema, present);
        let mut chooser = Chooser::new(&checked.assignment);
        let mut draft = Self::default();
        let mut entries = Vec::new();
        for (place, table) in schema.tables.iter().enumerate() {
            let own = checked.assignment.own_entry(place);
            let own = own.filter(|_| extent == Extent::WholeFile);
            let mut lines = Vec::new();
            if let Some(TableRules::Columns(columns)) = own {
                for (name, rule) in columns {
                    let matches = table.column_as_typed(name).is_some() || table.is_of_an_extension;
                    let remark = if matches { "" } else { MATCHES_NOTHING };
                    lines.push(present_line(name, rule.as_ref(), remark));
                }
            }
            for column in checked.assignment.columns_without_a_rule(place) {
                lines.push(draft.line(&column.name, chooser.choose(place, &column.name)));
            }

            let name = quoted(&table.label());
            if own == Some(&TableRules::Empty) {
                entries.push(format!("  {name}: empty\n"));
            } else if !lines.is_empty() {
                entries.push(format!("  {name}:\n    columns:\n{}", lines.concat()));
            }
        }

        if extent == Extent::WholeFile {
            let tables = present.tables.iter();
            let absent = tables.filter(|(name, _)| checked.unmatched.has_table(name));
            entries.extend(absent.map(|(name, rules)| entry_of_an_absent_table(name, rules)));
        }

        if !entries.is_empty() {
            draft.yaml = format!("{HEADING}tables:\n{}", entries.concat());
        }
        draft.problems.extend(present.problems.iter().cloned());
        draft.problems.extend(checked.unmatched.into_problems());
        draft.problems.extend(checked.conflicts);
        draft
    }

    fn line(&mut self, column: &str, choice: Choice) -> String {
        let remark = match (&choice.rule, choice.verdict) {
            (Ok(_), Verdict::Harmless) => String::new(),
            (Ok(_), Verdict::Personal) => " # looks personal".into(),
            (Ok(_), Verdict::FreeText) => " # DECIDE: it can hold anything".into(),
            (Err(why), _) => format!(" # DECIDE: {}", text::printable(why)),
        };
        self.new_columns += 1;
        if choice.rule.is_err() || choice.verdict == Verdict::FreeText {
            self.to_decide += 1;
        }
        let rule = choice
            .rule
            .map_or(UNDECIDED.into(), |rule| rule.to_string());
        format!("      {}: {rule}{remark}\n", quoted(column))
    }

    /// One line for the user.
    pub fn summary(&self) -> String {
        if self.new_columns == 0 && !self.problems.is_empty() {
            return "No column lacks a rule, but mind the warnings.".into();
        }
        if self.new_columns == 0 {
            return "Every column has a rule already.".into();
        }
        format!(
            "Drafted rules for {}; {} marked DECIDE.",
            text::count(self.new_columns as i64, "column"),
            text::number(self.to_decide as i64)
        )
    }
}

fn present_line(column: &str, rule: Option<&Rule>, remark: &str) -> String {
    let rule = rule.map_or(UNDECIDED.into(), ToString::to_string);
    format!("      {}: {rule}{remark}\n", quoted(column))
}

fn entry_of_an_absent_table(name: &str, rules: &TableRules) -> String {
    let name = quoted(name);
    let TableRules::Columns(columns) = rules else {
        return format!("  {name}: empty{MATCHES_NOTHING}\n");
    };
    let line = |(column, rule): &(String, Option<Rule>)| present_line(column, rule.as_ref(), "");
    let lines = String::from_iter(columns.iter().map(line));
    format!("  {name}:{MATCHES_NOTHING}\n    columns:\n{lines}")
}

#[cfg(test)]
mod tests;
