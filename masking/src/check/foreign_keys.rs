//! A foreign key holds if both its ends get the same rule, or if the referring rows get nulls.

use std::collections::BTreeSet;

use super::Assignment;
use crate::rules::Rule;
use crate::schema::{ForeignKey, Kind};

pub fn problems(assignment: &Assignment) -> Vec<String> {
    let with_an_empty_part = tables_with_an_empty_part(assignment);
    let keys = assignment.schema.foreign_keys.iter();
    keys.filter(|key| !assignment.is_empty(key.child) && !is_cleared(assignment, key))
        .filter_map(|key| {
            if with_an_empty_part.contains(&key.parent) {
                Some(refers_to_nothing(assignment, key))
            } else {
                has_unequal_ends(assignment, key).or_else(|| folds_only_one_end(assignment, key))
            }
        })
        .collect()
}

/// The empty tables, and the partitioned tables above them.
fn tables_with_an_empty_part(assignment: &Assignment) -> BTreeSet<usize> {
    let tables = &assignment.schema.tables;
    let mut found = BTreeSet::new();
    for (place, table) in tables.iter().enumerate().rev() {
        if assignment.is_empty(place) || found.contains(&place) {
            let is_partitioned = |parent: &&usize| !tables[**parent].partition_key.is_empty();
            found.insert(place);
            found.extend(table.parents.iter().filter(is_partitioned));
        }
    }
    found
}

fn is_cleared(assignment: &Assignment, key: &ForeignKey) -> bool {
    let columns = key.columns.iter();
    let mut cleared = columns.map(|(own, _)| assignment.rule(key.child, own) == Some(&Rule::Clear));
    if key.matches_fully {
        cleared.all(|is_cleared| is_cleared)
    } else {
        cleared.any(|is_cleared| is_cleared)
    }
}

fn refers_to_nothing(assignment: &Assignment, key: &ForeignKey) -> String {
    let tables = &assignment.schema.tables;
    let columns = Vec::from_iter(key.columns.iter().map(|(own, _)| own.as_str()));
    format!(
        "{}: `empty` would break foreign key {} of {}; make that table empty too, or clear its {}",
        tables[key.parent].label(),
        key.name,
        tables[key.child].label(),
        columns.join(" and ")
    )
}

fn has_unequal_ends(assignment: &Assignment, key: &ForeignKey) -> Option<String> {
    let tables = &assignment.schema.tables;
    key.columns.iter().find_map(|(own, referred_to)| {
        let own_rule = rule_in_effect(assignment, key.child, own)?;
        let other_rule = rule_in_effect(assignment, key.parent, referred_to)?;
        (own_rule != other_rule).then(|| {
            format!(
                "{}.{own}: `{}` would break foreign key {}, because {}.{referred_to} has `{}`; give \
                 both the same rule",
                tables[key.child].label(),
                own_rule.word(),
                key.name,
                tables[key.parent].label(),
                other_rule.word()
            )
        })
    })
}

/// `citext` is masked in lower case, and other text as it is.
fn folds_only_one_end(assignment: &Assignment, key: &ForeignKey) -> Option<String> {
    let child = &assignment.schema.tables[key.child];
    let parent = &assignment.schema.tables[key.parent];
    key.columns.iter().find_map(|(own, referred_to)| {
        let rule = assignment.rule(key.child, own)?;
        let own_is_citext = child.column(own)?.r#type.kind == Kind::Citext;
        let other_is_citext = parent.column(referred_to)?.r#type.kind == Kind::Citext;
        (*rule != Rule::Keep && own_is_citext != other_is_citext).then(|| {
            format!(
                "{}.{own}: `{}` would break foreign key {}, because only one of its ends is citext; \
                 `clear` this column, or `keep` both",
                child.label(),
                rule.word(),
                key.name
            )
        })
    })
}

/// For a generated column, that of its first source that is masked. `None` is reported as a gap.
fn rule_in_effect<'a>(assignment: &Assignment<'a>, table: usize, name: &str) -> Option<&'a Rule> {
    let column = assignment.schema.tables[table].column(name)?;
    let Some(sources) = &column.generated_from else {
        return assignment.rule(table, name);
    };
    let mut rules = sources.iter().filter_map(|one| assignment.rule(table, one));
    rules
        .find(|rule| **rule != Rule::Keep)
        .or(Some(&Rule::Keep))
}
