//! A connection's complete filter: the flag that declares it, and what to tell of a backup that it does not cover.

use clap::ValueEnum;
use kube::ResourceExt;
use pg_api::coverage::Extent;
use pg_api::selection::Filter;
use pg_api::{Backup, PostgresConnection, text};

/// The filters of `backup create`.
#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Schema,
    Table,
    ExcludeSchema,
    ExcludeTable,
    ExcludeTableData,
}

#[derive(Clone)]
pub struct Pattern {
    kind: Kind,
    text: String,
}

/// Takes `exclude-table=log`, and also `--exclude-table log` as it is copied from another command.
pub fn parse(typed: &str) -> Result<Pattern, &'static str> {
    let help = "write FILTER=PATTERN, where FILTER is schema, table, exclude-schema, exclude-table or exclude-table-data";
    let (kind, pattern) = typed
        .trim()
        .trim_start_matches('-')
        .split_once(['=', ' '])
        .ok_or(help)?;
    let kind = Kind::from_str(kind, true).map_err(|_| help)?;
    let text = pattern.trim_start_matches(['=', ' ']).to_owned();
    if text.is_empty() {
        Err(help)
    } else {
        Ok(Pattern { kind, text })
    }
}

pub fn of(patterns: &[Pattern]) -> Filter {
    let mut filter = Filter::default();
    for pattern in patterns {
        let list = match pattern.kind {
            Kind::Schema => &mut filter.schemas,
            Kind::Table => &mut filter.tables,
            Kind::ExcludeSchema => &mut filter.exclude_schemas,
            Kind::ExcludeTable => &mut filter.exclude_tables,
            Kind::ExcludeTableData => &mut filter.exclude_table_data,
        };
        list.push(pattern.text.clone());
    }
    filter
}

/// To follow the backup's name.
pub fn is_partial(backup: &Backup) -> String {
    match Extent::of(backup) {
        Extent::Filtered(filter) => format!("is partial ({})", filter.flags()),
        _ => "is partial".into(),
    }
}

/// How to declare this filter complete.
pub fn hint(connection: &PostgresConnection, filter: &Filter) -> String {
    let patch = serde_json::json!([{"op": "add", "path": "/spec/completeFilter", "value": filter}]);
    format!(
        "if that filter leaves out nothing of value, have an admin declare it complete: \
         kubectl patch pgconnection {} -n {} --type json -p {}",
        connection.name_any(),
        connection.namespace().unwrap_or_default(),
        text::shell_word(&patch.to_string())
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_is_read_as_people_type_it() {
        for typed in [
            "exclude-table-data=log",
            "--exclude-table-data log",
            "--exclude-table-data=log",
            "Exclude-Table-Data = log ",
        ] {
            assert_eq!(
                of(&[parse(typed).unwrap()]).flags(),
                r#"--exclude-table-data "log""#,
                "{typed}"
            );
        }
        assert!(
            ["log", "data=log", "table="]
                .iter()
                .all(|typed| parse(typed).is_err())
        );
    }
}
