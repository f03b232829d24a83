//! From a file's YAML to its rules, and to a list of its mistakes.

use super::yaml::Yaml;
use super::{Paths, Rule, Rules, TableRules, UNDECIDED};

const ALL_RULES: &str = "keep, clear, constant, name, email, token, scramble, date and json";
const HOW_TO_WRITE_A_TABLE: &str = "write `empty`, or `columns:` with a rule for each column";

pub fn rules(file: Yaml) -> Rules {
    let mut rules = Rules::default();
    let fields = match file {
        Yaml::Map(fields) => fields,
        _ => Vec::new(),
    };
    for (field, value) in fields {
        match (word(&field).as_str(), value) {
            ("tables", Yaml::Map(tables)) => {
                for (name, value) in tables {
                    let table = table(&name, value, &mut rules.problems);
                    rules.tables.push((name, table));
                }
            }
            ("tables", _) => {}
            _ => rules.problems.push(format!(
                "the field {field:?} is unknown: the file has only `tables`"
            )),
        }
    }
    if rules.tables.is_empty() {
        let problem = "the file has no table: under `tables:`, write SCHEMA.TABLE and its rules";
        rules.problems.push(problem.into());
    }
    rules
}

fn word(typed: &str) -> String {
    typed.trim().to_lowercase()
}

fn table(name: &str, value: Yaml, problems: &mut Vec<String>) -> TableRules {
    let fields = match value {
        Yaml::Text(text) if word(&text) == "empty" => return TableRules::Empty,
        Yaml::Map(fields) if !fields.is_empty() => fields,
        _ => {
            problems.push(format!("{name}: {HOW_TO_WRITE_A_TABLE}"));
            return TableRules::Unreadable;
        }
    };
    let is_a_rule = |(_, value): &(String, Yaml)| matches!(value, Yaml::Text(_));
    if fields.iter().all(|(field, _)| word(field) != "columns") && fields.iter().any(is_a_rule) {
        problems.push(format!("{name}: put its columns under `columns:`"));
        return TableRules::Unreadable;
    }

    let mut columns: Option<Vec<_>> = None;
    for (field, value) in fields {
        match (word(&field).as_str(), value) {
            ("columns", Yaml::Map(entries)) => {
                let read = |(column, value): (String, Yaml)| {
                    let rule = rule(&format!("{name}.{column}"), value, problems);
                    (column, rule)
                };
                columns
                    .get_or_insert_default()
                    .extend(entries.into_iter().map(read));
            }
            ("columns", _) => {
                problems.push(format!("{name}: under `columns:`, write COLUMN: RULE"));
            }
            _ => problems.push(format!(
                "{name}: the field {field:?} is unknown: {HOW_TO_WRITE_A_TABLE}"
            )),
        }
    }
    columns.map_or(TableRules::Unreadable, TableRules::Columns)
}

/// `subject` is the column, for messages.
fn rule(subject: &str, value: Yaml, problems: &mut Vec<String>) -> Option<Rule> {
    let read = match value {
        Yaml::Text(text) => plain_rule(&text),
        Yaml::Null => Err("it has no rule; the rule that gives NULL is `clear`".into()),
        Yaml::Map(mut fields) if fields.len() == 1 => match fields.remove(0) {
            (field, Yaml::Map(paths)) if word(&field) == "json" => {
                return json_rule(subject, paths, problems);
            }
            (field, value) => rule_with_a_value(&field, value),
        },
        _ => Err(format!("write one of the rules {ALL_RULES}")),
    };
    read.map_err(|why| problems.push(format!("{subject}: {why}")))
        .ok()
}

fn plain_rule(typed: &str) -> Result<Rule, String> {
    match word(typed).as_str() {
        "keep" => Ok(Rule::Keep),
        "clear" => Ok(Rule::Clear),
        "name" => Ok(Rule::Name),
        "email" => Ok(Rule::Email),
        "token" => Ok(Rule::Token),
        "scramble" => Ok(Rule::Scramble),
        "date" => Ok(Rule::Date),
        "json" => Ok(Rule::Json(Paths::default())),
        "constant" => Err("write {constant: VALUE}".into()),
        "empty" => Err("`empty` is for a table; the rule that gives NULL is `clear`".into()),
        UNDECIDED => Err("its rule is still undecided".into()),
        _ => Err(format!("there is no rule {typed:?}, only {ALL_RULES}")),
    }
}

fn rule_with_a_value(field: &str, value: Yaml) -> Result<Rule, String> {
    match (word(field).as_str(), value) {
        ("constant", Yaml::Text(text)) => Ok(Rule::Constant(text)),
        ("constant", _) => Err("the constant has no value; for NULL, write `clear`".into()),
        ("json", _) => Err("write {json: {PATH: RULE, ...}}".into()),
        _ => Err(format!(
            "the field {field:?} is unknown: only `constant` and `json` take a value"
        )),
    }
}

fn json_rule(
    subject: &str,
    entries: Vec<(String, Yaml)>,
    problems: &mut Vec<String>,
) -> Option<Rule> {
    let problems_before = problems.len();
    let mut paths = Paths::default();
    for (path, value) in entries {
        let subject = format!("{subject}, path {path}");
        if let Some(rule) = rule(&subject, value, problems)
            && let Err(why) = paths.add(path, rule)
        {
            problems.push(format!("{subject}: {why}"));
        }
    }
    (problems.len() == problems_before).then_some(Rule::Json(paths))
}
