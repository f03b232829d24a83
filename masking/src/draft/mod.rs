//! A draft of the rules that a schema lacks. It never keeps a column that may be personal.

mod choice;
mod guess;

use pg_core::text;

use self::choice::{Choice, Chooser};
use self::guess::Verdict;
use crate::check::Checked;
use crate::rules::{Rules, TableRules, UNDECIDED, quoted};
use crate::schema::Schema;

const HEADING: &str = "\
# The rules are guesses from names and types, so read each `keep`. A line with DECIDE needs you.
# Rules: keep, clear, {constant: VALUE}, name, email, token, scramble, date, {json: {PATH: RULE}}
# For a table that needs no rows, write `empty` after its name, in place of its columns.
";

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// Only the columns that have no rule yet.
    Additions,
    /// The present rules too, without those that match nothing.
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
                    if table.column_as_typed(name).is_some() || table.is_of_an_extension {
                        let rule = rule.as_ref().map_or(UNDECIDED.into(), ToString::to_string);
                        lines.push(format!("      {}: {rule}\n", quoted(name)));
                    }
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

#[cfg(test)]
mod tests;
