//! The flags that every command takes, and parsers that several share.

use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use k8s_openapi::jiff::{SignedDuration, Timestamp, civil, tz};
use pg_api::{names, text};

/// kubectl refuses flags before a plugin's name, so these are accepted anywhere after it.
#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The namespace, in place of the context's.
    #[arg(long, short, global = true)]
    pub namespace: Option<String>,
    /// List across all namespaces.
    #[arg(long, short = 'A', global = true)]
    pub all_namespaces: bool,
    /// The output format.
    #[arg(long, short, global = true, value_name = "FORMAT")]
    pub output: Option<Format>,
    /// Change nothing. With =server, the API server checks the request.
    #[arg(long, global = true, value_name = "WHERE", num_args = 0..=1, require_equals = true)]
    #[arg(
        default_value = "none",
        default_missing_value = "client",
        hide_default_value = true
    )]
    pub dry_run: DryRun,
    /// The kubeconfig file.
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context.
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The kubeconfig's cluster.
    #[arg(long, global = true, value_name = "NAME")]
    pub cluster: Option<String>,
    /// The kubeconfig's user.
    #[arg(long, global = true, value_name = "NAME")]
    pub user: Option<String>,
    /// A user to impersonate.
    #[arg(long = "as", global = true, value_name = "USER")]
    pub as_user: Option<String>,
    /// A group to impersonate. It can be repeated.
    #[arg(long, global = true, value_name = "GROUP")]
    pub as_group: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
    Name,
    Wide,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum DryRun {
    None,
    Client,
    Server,
}

pub fn object_name(name: &str) -> Result<String, String> {
    let rule = "a name has only lower-case letters, digits, '-' and '.', and starts and ends with a letter or a digit";
    match name.trim().to_lowercase().replace(['_', ' '], "-") {
        _ if names::is_object_name(name) => Ok(name.into()),
        meant if names::is_object_name(&meant) => Err(format!("{rule}: try {meant}")),
        _ => Err(rule.into()),
    }
}

/// A date, a timestamp, or a duration that has passed. Without a zone it is in UTC, as all times that we print are.
pub fn moment(typed: &str) -> Result<Timestamp, String> {
    let typed = typed
        .trim()
        .trim_end_matches(" ago")
        .trim_end_matches("UTC")
        .trim();
    let in_utc = || {
        typed
            .parse::<civil::DateTime>()
            .ok()?
            .to_zoned(tz::TimeZone::UTC)
            .ok()
            .map(|time| time.timestamp())
    };
    // A bare number could be a year as well as seconds.
    let ago = || {
        text::parse_duration(typed)
            .ok()
            .filter(|_| typed.ends_with(char::is_alphabetic))
    };
    let ago = || {
        Timestamp::now()
            .checked_sub(SignedDuration::from_secs(ago()?))
            .ok()
    };
    typed
        .parse()
        .ok()
        .or_else(in_utc)
        .or_else(ago)
        .ok_or_else(|| "write 2026-12-24, '2026-12-24 15:30', 2026-12-24T15:30+01:00 or 2h".into())
}

/// One of an API enum's values, which the help then lists.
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
    fn a_moment_is_read_as_people_type_it() {
        for typed in [
            "2026-12-24",
            "2026-12-24 00:00",
            "2026-12-24 00:00:00 UTC",
            "2026-12-24T01:00+01:00",
            "2026-12-24T00:00:00Z",
        ] {
            assert_eq!(
                moment(typed).unwrap().to_string(),
                "2026-12-24T00:00:00Z",
                "{typed}"
            );
        }
        assert_eq!(
            moment("2h")
                .unwrap()
                .duration_until(Timestamp::now())
                .as_hours(),
            2
        );
        assert!(
            ["2026", "24.12.2026", "yesterday", "2026-02-30"]
                .map(moment)
                .iter()
                .all(Result::is_err)
        );
    }
}
