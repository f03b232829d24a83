//! Which of a backup's databases a restore takes, and the names that they get.

use serde::{Deserialize, Serialize};

use crate::names::MAINTENANCE_DATABASE;
use crate::{Failure, Reason, names, text};

/// Which databases of a backup to restore, and under what name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DatabaseChoice {
    pub all: bool,
    pub source: Option<String>,
    pub target: Option<String>,
}

impl DatabaseChoice {
    /// The position in `available` of the named database, or else of the obvious one.
    pub fn one(source: Option<String>, available: &[&str]) -> Result<usize, Failure> {
        let choice = Self {
            source,
            ..Default::default()
        };
        let chosen = choice.resolve(available);
        let chosen =
            chosen.map_err(|failure| failure.with_hint("choose one with --source-database"))?;
        Ok(chosen.first().map_or(0, |(position, _)| *position))
    }

    /// Pairs of a position in `available` and the name to restore that database under.
    pub fn resolve(&self, available: &[&str]) -> Result<Vec<(usize, String)>, Failure> {
        if self.all {
            return Ok(available
                .iter()
                .map(ToString::to_string)
                .enumerate()
                .collect());
        }
        let position = |name: &str| available.iter().position(|database| *database == name);
        let found = match &self.source {
            Some(source) => position(source),
            None => self
                .target
                .as_deref()
                .and_then(position)
                .or(obvious_source(available)),
        };
        let Some(index) = found else {
            let names = text::some_quoted(available);
            let cause = match &self.source {
                Some(source) => format!("the backup has no database {source:?}, only {names}"),
                None => format!("the backup has several databases: {names}"),
            };
            let hint =
                "choose one with --source-database, or restore them all with --all-databases";
            return Err(Failure::new(Reason::InvalidConfiguration, cause, hint));
        };
        let target = self.target.as_deref().unwrap_or(available[index]);
        names::check_database_name(target)?;
        Ok(vec![(index, target.into())])
    }
}

/// The position of a backup's only database, or of its only one besides `postgres`.
fn obvious_source(available: &[&str]) -> Option<usize> {
    match available {
        [_] | [_, MAINTENANCE_DATABASE] => Some(0),
        [MAINTENANCE_DATABASE, _] => Some(1),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(
        source: Option<&str>,
        target: Option<&str>,
        from: &[&str],
    ) -> Result<Vec<(usize, String)>, Failure> {
        DatabaseChoice {
            all: false,
            source: source.map(Into::into),
            target: target.map(Into::into),
        }
        .resolve(from)
    }

    #[test]
    fn the_source_need_not_be_named_where_it_is_obvious() {
        assert_eq!(choose(None, None, &["a"]).unwrap(), [(0, "a".into())]);
        assert_eq!(
            choose(None, Some("copy"), &["a"]).unwrap(),
            [(0, "copy".into())]
        );
        assert_eq!(
            choose(None, Some("b"), &["a", "b"]).unwrap(),
            [(1, "b".into())]
        );
        assert_eq!(
            choose(None, None, &["postgres", "shop"]).unwrap(),
            [(1, "shop".into())]
        );
        assert_eq!(
            choose(Some("a"), Some("b"), &["a", "b"]).unwrap(),
            [(0, "b".into())]
        );
    }

    #[test]
    fn an_unclear_source_is_never_guessed() {
        assert!(
            choose(None, Some("copy"), &["a", "b"])
                .unwrap_err()
                .cause
                .contains(r#"several databases: "a", "b""#)
        );
        assert!(
            choose(Some("x"), None, &["a"])
                .unwrap_err()
                .cause
                .contains(r#"no database "x", only "a""#)
        );
    }
}
