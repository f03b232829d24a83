//! The flags that every command takes, and parsers that several share.

use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use pg_api::names;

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
    #[arg(default_value = "none", default_missing_value = "client", hide_default_value = true)]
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
    if names::is_object_name(name) { Ok(name.into()) } else { Err(rule.into()) }
}

/// One of an API enum's values, which the help then lists.
pub fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: strum::VariantNames + FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS).try_map(|value| value.parse())
}
