//! The flags that every command takes, and parsers that several share.

use std::ffi::OsStr;
use std::fmt::Display;
use std::num::IntErrorKind;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use k8s_openapi::api::core::v1::LocalObjectReference;
use pg_core::names::is_object_name;

use crate::output::jsonpath::Template;

/// kubectl refuses flags before a plugin's name, so these are accepted anywhere after it.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The namespace to use [default: the one of the kubeconfig's context]
    #[arg(long, short, global = true)]
    pub namespace: Option<String>,
    /// List across all namespaces.
    #[arg(long, short = 'A', global = true)]
    pub all_namespaces: bool,
    /// The output format.
    #[arg(long, short, global = true, value_name = "FORMAT", value_parser = FormatParser)]
    pub output: Option<Format>,
    /// Change nothing. With --dry-run=server, the API server also checks the request.
    #[arg(long, global = true, value_name = "WHERE", num_args = 0..=1, require_equals = true)]
    #[arg(
        default_value = "none",
        default_missing_value = "client",
        hide_default_value = true
    )]
    pub dry_run: DryRun,
    /// The kubeconfig file to use.
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use.
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The kubeconfig cluster to use. This is a Kubernetes cluster, not a PostgreSQL one.
    #[arg(long, global = true, value_name = "NAME")]
    pub cluster: Option<String>,
    /// The kubeconfig user to use.
    #[arg(long, global = true, value_name = "NAME")]
    pub user: Option<String>,
    /// A user to impersonate.
    #[arg(long = "as", global = true, value_name = "USER")]
    pub as_user: Option<String>,
    /// A group to impersonate. It can be repeated.
    #[arg(long, global = true, value_name = "GROUP")]
    pub as_group: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub enum Format {
    Json,
    Yaml,
    Name,
    Wide,
    JsonPath(Template),
}

const FORMATS: [&str; 5] = ["json", "yaml", "name", "wide", "jsonpath=TEMPLATE"];

fn format(typed: &str) -> Result<Format, String> {
    match typed {
        "json" => Ok(Format::Json),
        "yaml" => Ok(Format::Yaml),
        "name" => Ok(Format::Name),
        "wide" => Ok(Format::Wide),
        _ => match typed.strip_prefix("jsonpath=") {
            Some(template) => Ok(Format::JsonPath(Template::parse(template)?)),
            None => Err(format!("write one of: {}", FORMATS.join(", "))),
        },
    }
}

/// It also tells the formats to the help and to shell completion.
#[derive(Clone)]
struct FormatParser;

impl TypedValueParser for FormatParser {
    type Value = Format;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        typed: &OsStr,
    ) -> Result<Format, clap::Error> {
        format.parse_ref(command, flag, typed)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(FORMATS.into_iter().map(PossibleValue::new)))
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum DryRun {
    None,
    Client,
    Server,
}

/// Accepts a valid name of a Kubernetes object. For an invalid one, it suggests a correction.
pub fn object_name(name: &str) -> Result<String, String> {
    if is_object_name(name) {
        return Ok(name.into());
    }
    let rule = "a name has only lower-case letters, digits, '-' and '.', \
                and starts and ends with a letter or a digit";
    let corrected = name.trim().to_lowercase().replace(['_', ' '], "-");
    if is_object_name(&corrected) {
        Err(format!("{rule}: try {corrected}"))
    } else {
        Err(rule.into())
    }
}

/// Parses the name of a pull Secret.
pub fn object_reference(name: &str) -> Result<LocalObjectReference, String> {
    let name = object_name(name)?;
    Ok(LocalObjectReference { name })
}

/// A parser for a whole number within the range. Its error names the limit that was crossed.
pub fn number_in<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> Result<T, String> + Clone
where
    T: Copy + Display + Into<i64> + TryFrom<i64>,
{
    move |typed| {
        let too_small = format!("must be at least {}", range.start());
        let too_large = format!("must be at most {}", range.end());
        let number = match typed.parse::<i64>() {
            Ok(number) => number,
            Err(error) if *error.kind() == IntErrorKind::PosOverflow => return Err(too_large),
            Err(error) if *error.kind() == IntErrorKind::NegOverflow => return Err(too_small),
            Err(_) => return Err("must be a whole number".into()),
        };
        if number < (*range.start()).into() {
            return Err(too_small);
        }
        if number > (*range.end()).into() {
            return Err(too_large);
        }
        T::try_from(number).map_err(|_| too_large)
    }
}

/// A parser for the values of an API enum. The help lists them.
pub fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: strum::VariantNames + FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS).try_map(|value| value.parse())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_outside_its_range_is_refused_with_the_limit() {
        let parse = number_in(1..=5_u16);
        assert_eq!(parse("1"), Ok(1));
        assert_eq!(parse("5"), Ok(5));
        assert_eq!(parse("0").unwrap_err(), "must be at least 1");
        assert_eq!(parse("-1").unwrap_err(), "must be at least 1");
        assert_eq!(parse("6").unwrap_err(), "must be at most 5");
        assert_eq!(parse(&"9".repeat(30)).unwrap_err(), "must be at most 5");
        assert_eq!(parse("1.5").unwrap_err(), "must be a whole number");
    }
}
