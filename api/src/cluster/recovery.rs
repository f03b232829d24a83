//! A cluster that begins as a copy of another server, and the base backup that it needs.

use std::collections::BTreeSet;

use kube::ResourceExt;
use pg_core::time::{self, Moment};
use pg_core::{Failure, Reason, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backup::Backup;
use crate::names::OBJECT_NAME;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Recovery {
    /// The connection that was archived. It need not exist any more. Leave it out to name one base
    /// backup in `fromBackup`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub connection: Option<String>,
    /// The namespace that archived it, if there are base backups from several.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = OBJECT_NAME))]
    pub namespace: Option<String>,
    /// The BackupStore to read, if several have base backups of the connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub store: Option<String>,
    /// The moment: a time such as 2026-12-24T03:12:40.5Z, or `latest`. By default it is the end of the
    /// base backup in `fromBackup`, or else the latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub at: Option<String>,
    /// Follow this timeline, to get commits that a failover has lost. By default, the one that the
    /// server was last on.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = i32::MAX))]
    pub timeline: Option<i32>,
}

impl Recovery {
    /// A while ago is refused, because it would be another moment for each attempt.
    pub fn moment(&self) -> Result<Option<Moment>, Failure> {
        let at = self.at.as_deref();
        at.map(|at| time::fixed_moment("recovery.at", at))
            .transpose()
    }

    /// The base backup that says which store and which major version the recovery needs. The bucket
    /// decides whether the moment can be had, and may have a better base backup.
    pub fn base<'a>(
        &self,
        from_backup: Option<&str>,
        backups: &[&'a Backup],
    ) -> Result<&'a Backup, Failure> {
        let moment = self.moment()?;
        if let Some(name) = from_backup {
            return named_base(name, backups);
        }
        let mut bases = self.bases_of_the_connection(backups)?;
        let time_of = |backup: &Backup| backup.base().map(|base| base.consistent_at.0);
        bases.sort_by_key(|backup| time_of(backup));
        let is_early_enough = |backup: &&&Backup| match moment {
            Some(Moment::At(time)) => time_of(backup) <= Some(time),
            _ => true,
        };
        let best = bases.iter().rfind(is_early_enough).or(bases.first());
        best.copied().ok_or_else(|| {
            let connection = self.connection.as_deref().unwrap_or_default();
            let mut cause = format!("there is no good base backup of connection {connection:?}");
            let all_bases = backups
                .iter()
                .filter(|backup| backup.base().is_some() && backup.is_good());
            let others = BTreeSet::from_iter(all_bases.map(|base| base.spec.connection.as_str()));
            if !others.is_empty() && !others.contains(connection) {
                cause += &format!(", only of {}", text::some_quoted(others));
            }
            Failure::new(
                Reason::BackupNotFound,
                cause,
                "if it was archived from another Kubernetes cluster, or its namespace was deleted, \
                 first run: kubectl pg store sync",
            )
        })
    }

    fn bases_of_the_connection<'a>(
        &self,
        backups: &[&'a Backup],
    ) -> Result<Vec<&'a Backup>, Failure> {
        let allows = |wanted: &Option<String>, actual: &str| {
            wanted.as_ref().is_none_or(|name| name == actual)
        };
        let mut bases = backups.to_vec();
        bases.retain(|backup| {
            backup.base().is_some()
                && backup.is_good()
                && backup.metadata.deletion_timestamp.is_none()
                && allows(&self.connection, &backup.spec.connection)
                && allows(&self.store, &backup.spec.store)
                && allows(&self.namespace, backup.source_namespace())
        });
        // A copy has no WAL beside it, so it serves only if there is nothing else.
        if bases.iter().any(|base| !base.is_copy()) {
            bases.retain(|base| !base.is_copy());
        }
        require_one(
            "connections",
            "--from",
            bases.iter().map(|base| base.spec.connection.as_str()),
        )?;
        require_one(
            "namespaces",
            "--from-namespace",
            bases.iter().map(|base| base.source_namespace()),
        )?;
        require_one(
            "stores",
            "--from-store",
            bases.iter().map(|base| base.spec.store.as_str()),
        )?;
        Ok(bases)
    }
}

fn named_base<'a>(name: &str, backups: &[&'a Backup]) -> Result<&'a Backup, Failure> {
    let Some(backup) = backups.iter().find(|backup| backup.name_any() == name) else {
        return Err(Failure::new(
            Reason::BackupNotFound,
            format!("there is no backup {name:?}"),
            "kubectl pg backup list, or kubectl pg store sync",
        ));
    };
    backup.restorable_url()?;
    if !backup.is_physical() {
        return Err(Failure::new(
            Reason::InvalidConfiguration,
            format!(
                "backup {name:?} is a logical backup, so it has only the moment that it was taken"
            ),
            "leave out the time, or name a base backup",
        ));
    }
    Ok(backup)
}

fn require_one<'a>(
    what: &str,
    flag: &str,
    names: impl Iterator<Item = &'a str>,
) -> Result<(), Failure> {
    let names = BTreeSet::from_iter(names);
    if names.len() <= 1 {
        return Ok(());
    }
    Err(Failure::new(
        Reason::InvalidConfiguration,
        format!(
            "there are base backups of several {what}: {}",
            text::some_quoted(names)
        ),
        format!("choose one with {flag}, or in the cluster's spec.recovery"),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::archive::samples::base;

    fn at(time: &str) -> Recovery {
        Recovery {
            connection: Some("db".into()),
            at: Some(time.into()),
            ..Default::default()
        }
    }

    #[test]
    fn the_newest_base_backup_before_the_moment_is_taken() {
        let all = [base("b", 2), base("a", 1), base("c", 3)];
        let backups = Vec::from_iter(&all);
        let chosen = |time| at(time).base(None, &backups).unwrap().name_any();
        assert_eq!(chosen("1970-01-01 02:30"), "b");
        assert_eq!(chosen("1970-01-01T02:00:00Z"), "b");
        assert_eq!(chosen("latest"), "c");
        assert_eq!(chosen("1970-01-01"), "a");
    }

    #[test]
    fn a_while_ago_and_several_stores_are_refused() {
        let mut all = [base("a", 1), base("b", 2)];
        all[1].spec.store = "other".into();
        let backups = Vec::from_iter(&all);
        let cause = |recovery: Recovery| recovery.base(None, &backups).unwrap_err().cause;
        assert!(cause(at("5m")).contains("not a time"));
        assert!(cause(at("latest")).contains("several stores"));
        let of_one_store = Recovery {
            store: Some("s3".into()),
            ..at("latest")
        };
        assert_eq!(of_one_store.base(None, &backups).unwrap().name_any(), "a");
    }
}
