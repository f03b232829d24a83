//! Whether a rule fits one column: its type, its length, NOT NULL, and the keys of its table.

use crate::encoding::Encoding;
use crate::rules::Rule;
use crate::schema::{Column, Kind, Schema, Table, Type, UniqueKey, Use};
use crate::values;

/// Why the rule does not fit, in words that follow the rule's name.
pub fn objection(schema: &Schema, table: &Table, column: &Column, rule: &Rule) -> Option<String> {
    if *rule == Rule::Keep {
        return None;
    }
    if table.partition_key.contains(&column.name) {
        return Some(
            "would move rows out of their partitions: a partition key needs `keep`".into(),
        );
    }
    if *rule == Rule::Clear && column.is_not_null {
        return Some("gives NULL, and the column is NOT NULL".into());
    }
    if *rule == Rule::Clear
        && let Some(generated) = table
            .columns
            .iter()
            .find(|other| needs_a_value_in(other, column))
    {
        let name = &generated.name;
        return Some(format!(
            "gives NULL in the generated column {name}, which is NOT NULL"
        ));
    }
    of_the_type(&column.r#type, rule)
        .or_else(|| of_the_length(&column.r#type, rule))
        .or_else(|| of_the_encoding(schema, rule))
        .or_else(|| of_unique_keys(table, column, rule))
}

fn needs_a_value_in(generated: &Column, source: &Column) -> bool {
    let mut sources = generated.generated_from.iter().flatten();
    generated.is_not_null && !generated.may_hide_nulls && sources.any(|name| *name == source.name)
}

/// Any other constant takes the place of each element.
pub fn is_a_whole_array(constant: &str, of: &Type) -> bool {
    let is_a_document = of.kind == Kind::Json && constant != "{}";
    of.array_levels > 0 && constant.starts_with('{') && !is_a_document
}

fn of_the_type(of: &Type, rule: &Rule) -> Option<String> {
    let kind = &of.kind;
    let (fits, is_for) = match (rule, kind) {
        (Rule::Constant(value), Kind::Enum(labels)) if !is_a_whole_array(value, of) => {
            let is_a_label = labels.contains(value);
            return (!is_a_label).then(|| format!("{value:?} is no value of {}", of.in_sql));
        }
        (Rule::Keep | Rule::Clear | Rule::Constant(_), _) => return None,
        (Rule::Name | Rule::Email, _) => (kind.is_text(), "text"),
        (Rule::Token, _) => (
            kind.is_text() || matches!(kind, Kind::Uuid | Kind::Bytea | Kind::Inet),
            "text, uuid, bytea and inet",
        ),
        (Rule::Scramble, _) => (
            kind.is_text() || *kind == Kind::Number,
            "text, integers and numeric",
        ),
        (Rule::Date, _) => (*kind == Kind::Date, "dates and timestamps"),
        (Rule::Json(_), _) => (*kind == Kind::Json, "json and jsonb"),
    };
    (!fits).then(|| format!("is for {is_for}, and the type is {}", of.in_sql))
}

fn of_the_length(of: &Type, rule: &Rule) -> Option<String> {
    let Kind::Text {
        max_length: Some(max_length),
        ..
    } = of.kind
    else {
        return None;
    };
    let length = match rule {
        Rule::Constant(value) if is_a_whole_array(value, of) => values::longest_element(value),
        Rule::Constant(value) => value.chars().count(),
        Rule::Name => values::NAME_LENGTH,
        Rule::Email => values::EMAIL_LENGTH,
        Rule::Token => values::TOKEN_LENGTH,
        _ => 0,
    };
    (length > max_length).then(|| {
        format!(
            "needs {length} characters, and the type is {}; `scramble` keeps a value's length",
            of.in_sql
        )
    })
}

fn of_the_encoding(schema: &Schema, rule: &Rule) -> Option<String> {
    match rule {
        Rule::Constant(value) if value.contains('\0') => Some("has a zero byte".into()),
        Rule::Constant(value) => {
            let encoding = &schema.encoding;
            let lacks_a_character = Encoding::named(encoding).encode(value).is_none();
            lacks_a_character.then(|| format!("has a character that {encoding} lacks"))
        }
        Rule::Json(paths) => {
            let mut rules = paths.listed.iter();
            rules.find_map(|(_, rule)| of_the_encoding(schema, rule))
        }
        _ => None,
    }
}

fn of_unique_keys(table: &Table, column: &Column, rule: &Rule) -> Option<String> {
    let mut keys = table.unique_keys.iter();
    let broken = keys.find(|key| {
        let mut uses = uses_of(table, key, &column.name);
        uses.any(|r#use| breaks(key, r#use, rule)) && !follows_from_another(table, key)
    })?;
    Some(format!(
        "could give two rows the same key in {}",
        broken.name
    ))
}

/// With its uses through generated columns.
fn uses_of(table: &Table, key: &UniqueKey, column: &str) -> impl Iterator<Item = Use> {
    key.columns.iter().filter_map(move |(name, r#use)| {
        if name == column {
            return Some(*r#use);
        }
        let sources = table.column(name)?.generated_from.as_ref()?;
        let indirect_use = match r#use {
            Use::Whole | Use::InExpression => Use::InExpression,
            Use::TestedForNull | Use::Compared => Use::Compared,
        };
        let is_a_source = sources.iter().any(|source| source == column);
        is_a_source.then_some(indirect_use)
    })
}

fn breaks(key: &UniqueKey, r#use: Use, rule: &Rule) -> bool {
    match (r#use, rule) {
        (Use::Compared, _) => true,
        (Use::TestedForNull, _) => *rule == Rule::Clear,
        (_, Rule::Clear) => key.nulls_collide,
        // The expression takes some path, whose own rule decides.
        (Use::InExpression, Rule::Json(paths)) => {
            let mut rules = paths.listed.iter();
            !rules.any(|(_, rule)| rule.keeps_values_apart())
        }
        _ => !rule.keeps_values_apart(),
    }
}

/// A key on (id, name) holds as long as one on (id) does.
fn follows_from_another(table: &Table, key: &UniqueKey) -> bool {
    let implies_it = |other: &UniqueKey| {
        let is_in_the_key =
            |part: &(String, Use)| part.1 == Use::Whole && key.columns.contains(part);
        let is_smaller = (1..key.columns.len()).contains(&other.columns.len());
        is_smaller && !other.is_partial && other.columns.iter().all(is_in_the_key)
    };
    !key.nulls_collide && table.unique_keys.iter().any(implies_it)
}
