//! Keys and schemas for tests.

use std::sync::Arc;

use crate::encoding::Encoding;
use crate::key::Key;
use crate::rules::{Rule, Rules, TableRules};
use crate::schema::{Column, Kind, Schema, Table, Type};
use crate::values::Masker;

pub const SECRET: &str = "0123456789abcdef0123456789abcdef";
pub const TEXT: Kind = Kind::Text {
    max_length: None,
    is_padded: false,
};

pub fn masker(secret: &str, encoding: &str) -> Masker {
    Masker {
        key: Arc::new(Key::new(secret.as_bytes(), "a test").unwrap()),
        encoding: Encoding::named(encoding),
        folds_all_letters: true,
    }
}

pub fn rule(yaml: &str) -> Rule {
    let rules = Rules::parse(&format!("tables: {{s.t: {{columns: {{c: {yaml}}}}}}}")).unwrap();
    assert_eq!(rules.problems, [""; 0]);
    match &rules.tables[0].1 {
        TableRules::Columns(columns) => columns[0].1.clone().unwrap(),
        other => unreachable!("{other:?}"),
    }
}

pub fn column(name: &str, kind: Kind) -> Column {
    Column {
        name: name.into(),
        r#type: Type {
            kind,
            ..Default::default()
        },
        ..Default::default()
    }
}

/// Tables in the schema `public`, whose columns are all text.
pub fn schema(tables: &[(&str, &[&str])]) -> Schema {
    let table = |(name, columns): &(&str, &[&str])| Table {
        schema: "public".into(),
        name: name.to_string(),
        columns: columns.iter().map(|name| column(name, TEXT)).collect(),
        ..Default::default()
    };
    Schema {
        encoding: "UTF8".into(),
        tables: tables.iter().map(table).collect(),
        ..Default::default()
    }
}
