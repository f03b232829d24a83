//! A connection's complete filter: the flag that declares it, and the messages about a backup that
//! leaves out more.

use clap::ValueEnum;
use kube::ResourceExt;
use pg_api::coverage::Extent;
use pg_api::{Backup, PostgresConnection};
use pg_core::options::Filter;
use pg_core::text;

/// The filters of `backup create`.
#[derive(Clone, Copy, ValueEnum)]
enum FilterFlag {
    Schema,
    Table,
    ExcludeSchema,
    ExcludeTable,
    ExcludeTableData,
}

#[derive(Clone)]
pub struct Pattern {
    flag: FilterFlag,
    text: String,
}

/// Accepts `exclude-table=log`, and also `--exclude-table log` copied from another command.
pub fn parse(typed: &str) -> Result<Pattern, &'static str> {
    let help = "write FILTER=PATTERN, where FILTER is \
                schema, table, exclude-schema, exclude-table or exclude-table-data";
    let (flag, pattern) = typed
        .trim()
        .trim_start_matches('-')
        .split_once(['=', ' '])
        .ok_or(help)?;
    let flag = FilterFlag::from_str(flag, true).map_err(|_| help)?;
    let text = pattern.trim_start_matches(['=', ' ']).to_owned();
    if text.is_empty() {
        Err(help)
    } else {
        Ok(Pattern { flag, text })
    }
}

pub fn of(patterns: &[Pattern]) -> Filter {
    let mut filter = Filter::default();
    for pattern in patterns {
        let list = match pattern.flag {
            FilterFlag::Schema => &mut filter.schemas,
            FilterFlag::Table => &mut filter.tables,
            FilterFlag::ExcludeSchema => &mut filter.exclude_schemas,
            FilterFlag::ExcludeTable => &mut filter.exclude_tables,
            FilterFlag::ExcludeTableData => &mut filter.exclude_table_data,
        };
        list.push(pattern.text.clone());
    }
    filter
}

/// The words that follow a partial backup's name in a message.
pub fn describe_partial(backup: &Backup) -> String {
    match Extent::of(backup) {
        Extent::Filtered(filter) => format!("is partial ({})", filter.flags()),
        _ => "is partial".into(),
    }
}

/// A hint that says how to declare this filter complete.
pub fn hint(connection: &PostgresConnection, filter: &Filter) -> String {
    let patch = serde_json::json!([{"op": "add", "path": "/spec/completeFilter", "value": filter}]);
    format!(
        "if that filter leaves out nothing of value, ask an admin to declare it complete: \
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
        for typed in ["log", "data=log", "table="] {
            assert!(parse(typed).is_err(), "{typed}");
        }
    }
}
