//! A rules file as a tree that any YAML fits into, so that all its mistakes can be named at once.

use std::fmt;

use pg_core::{Failure, Reason, Result};
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// Enough for a million columns.
const MAX_NODES: usize = 4_000_000;
/// YAML reads these as something else than text.
const SPECIAL_WORDS: &[&str] = &[
    "null", "true", "false", "yes", "no", "on", "off", "y", "n", "nan", "inf", "infinity",
];

#[derive(Debug)]
pub enum Yaml {
    Null,
    Text(String),
    Map(Vec<(String, Yaml)>),
    /// A list, a number or a boolean.
    Other,
}

pub fn parse(text: &str) -> Result<Yaml> {
    let mut budget = serde_saphyr::Budget::default();
    budget.max_nodes = MAX_NODES;
    budget.max_events = 2 * MAX_NODES;
    budget.enforce_alias_anchor_ratio = false;
    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.with_snippet = false;
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let why = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        Failure::new(
            Reason::MaskRejected,
            format!("the masking rules are not valid YAML: {why}"),
            "correct that line: indent with spaces, name each table and column once, and put a \
             name, path or constant that has punctuation in quotes",
        )
    })
}

/// The text in quotes, which YAML never reads as anything else.
pub fn quoted(text: &str) -> String {
    let is_plain_character = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '.');
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(is_plain_character)
        && !SPECIAL_WORDS.contains(&text.to_ascii_lowercase().as_str());
    if is_plain {
        return text.into();
    }
    serde_json::Value::from(text).to_string()
}

/// Where in the file a value is.
#[derive(Clone, Copy)]
enum Place {
    File,
    Tables,
    Table,
    /// The columns of a table, or the paths of a JSON document.
    Names,
    Rule,
}

impl Place {
    fn inner(self) -> Self {
        match self {
            Self::File => Self::Tables,
            Self::Tables => Self::Table,
            Self::Table | Self::Rule => Self::Names,
            Self::Names => Self::Rule,
        }
    }
}

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Place::File)
    }
}

impl<'de> serde::de::DeserializeSeed<'de> for Place {
    type Value = Yaml;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Yaml, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Place {
    type Value = Yaml;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a word or a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Yaml, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = map.next_key::<String>()? {
            // A constant such as 007 or 1.10 must stay as it is typed.
            let is_constant = matches!(self, Self::Rule) && key.eq_ignore_ascii_case("constant");
            let value = if is_constant {
                let text: Option<String> = map.next_value()?;
                text.map_or(Yaml::Null, Yaml::Text)
            } else {
                map.next_value_seed(self.inner())?
            };
            entries.push((key, value));
        }
        Ok(Yaml::Map(entries))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Yaml, A::Error> {
        IgnoredAny.visit_seq(list).map(|_| Yaml::Other)
    }

    fn visit_str<E>(self, text: &str) -> Result<Yaml, E> {
        Ok(Yaml::Text(text.into()))
    }

    fn visit_unit<E>(self) -> Result<Yaml, E> {
        Ok(Yaml::Null)
    }

    fn visit_none<E>(self) -> Result<Yaml, E> {
        Ok(Yaml::Null)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Yaml, E> {
        Ok(Yaml::Other)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Yaml, E> {
        Ok(Yaml::Other)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Yaml, E> {
        Ok(Yaml::Other)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Yaml, E> {
        Ok(Yaml::Other)
    }
}
