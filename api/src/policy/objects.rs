//! The objects that a policy asks for in one namespace.

use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use pg_core::Failure;

use super::{BackupPolicy, NAMESPACE, delayed};
use crate::archive::{WalArchive, WalArchiveSpec};
use crate::cluster::names::LABEL_CLUSTER;
use crate::connection::PostgresConnection;
use crate::names::{self, ANNOTATION_SKIP_CHECK, LABEL_POLICY};
use crate::schedule::{BackupSchedule, BackupScheduleSpec, Template, Verify};
use crate::store::{BackupStore, BackupStoreSpec};

/// That of an archive's name.
const MAX_NAME_LENGTH: usize = 40;

impl BackupPolicy {
    /// Its store, and then that for the copies if it makes one. The policy does not own them: its
    /// backups must still be restorable once it is deleted.
    pub fn stores(&self, namespace: &str) -> Vec<BackupStore> {
        let store = |name: &str, template: &BackupStoreSpec| {
            let mut store = BackupStore::new(name, template.clone());
            store.metadata = self.metadata_in(namespace, name);
            store.spec.bucket = template.bucket.replace(NAMESPACE, namespace);
            if let Some(value) = self.annotations().get(ANNOTATION_SKIP_CHECK) {
                let annotations = store.annotations_mut();
                annotations.insert(ANNOTATION_SKIP_CHECK.into(), value.clone());
            }
            store
        };
        let mut stores = vec![store(&self.name_any(), &self.spec.store)];
        if let Some(template) = &self.spec.copy_store
            && let Some(copy_to) = &self.spec.schedule.copy_to
        {
            stores.push(store(&copy_to.store, template));
        }
        stores
    }

    /// The name of a connection's schedule, and of its archive.
    pub fn name_for(&self, connection: &PostgresConnection) -> String {
        let name = format!("{}-{}", self.name_any(), connection.name_any());
        // An archive's name has no dot, and its own schedule's name ends with -base.
        if name.contains('.') || name.ends_with("-base") {
            let distinct = format!("{}-{}", name.replace('.', "-"), names::digest(&name, 5));
            return names::shorten(&distinct, MAX_NAME_LENGTH);
        }
        names::shorten(&name, MAX_NAME_LENGTH)
    }

    pub fn schedule(&self, connection: &PostgresConnection) -> Result<BackupSchedule, Failure> {
        let given = self.spec.schedule.clone();
        let is_logical = given.backup.method.is_logical();
        let mut backup = Template {
            connection: connection.name_any(),
            store: self.name_any(),
            method: given.backup.method,
            archive: None,
            selection: given.backup.selection,
            reading: given.backup.reading,
            jobs: given.backup.jobs,
            deadline_seconds: given.backup.deadline_seconds,
        };
        backup.reading.incremental = is_logical && !given.backup.full;
        // A cluster's connection is for the whole server.
        if connection.labels().contains_key(LABEL_CLUSTER) && is_logical {
            backup.selection.all_databases = backup.selection.databases.is_empty();
        }
        let spec = BackupScheduleSpec {
            cron: delayed(&given.cron, self.delay_of(connection))?,
            time_zone: given.time_zone,
            suspend: given.suspend,
            backup,
            retention: given.retention,
            verify: (given.verify_every > 0).then_some(Verify {
                every: given.verify_every,
                depth: given.verify_depth,
            }),
            copy_to: given.copy_to,
        };
        Ok(BackupSchedule {
            metadata: self.owned_metadata(connection),
            spec,
            status: None,
        })
    }

    /// `None` if the policy asks for no archives.
    pub fn archive(&self, connection: &PostgresConnection) -> Result<Option<WalArchive>, Failure> {
        let Some(mut settings) = self.spec.archive.clone() else {
            return Ok(None);
        };
        settings.base_cron = delayed(&settings.base_cron, self.delay_of(connection))?;
        let spec = WalArchiveSpec {
            connection: connection.name_any(),
            store: self.name_any(),
            settings,
            ..Default::default()
        };
        Ok(Some(WalArchive {
            metadata: self.owned_metadata(connection),
            spec,
            status: None,
        }))
    }

    pub fn has_made(&self, object: &impl ResourceExt) -> bool {
        object.labels().get(LABEL_POLICY) == self.metadata.name.as_ref()
    }

    /// In minutes.
    fn delay_of(&self, connection: &PostgresConnection) -> u32 {
        let namespace = connection.namespace().unwrap_or_default();
        let digest = names::digest(&format!("{namespace}/{}", connection.name_any()), 8);
        let hash = u32::from_str_radix(&digest, 16).unwrap_or_default();
        hash % self.spread_minutes().max(1)
    }

    fn owned_metadata(&self, connection: &PostgresConnection) -> ObjectMeta {
        let namespace = connection.namespace().unwrap_or_default();
        ObjectMeta {
            owner_references: self.owner_ref(&()).map(|owner| vec![owner]),
            ..self.metadata_in(&namespace, &self.name_for(connection))
        }
    }

    fn metadata_in(&self, namespace: &str, name: &str) -> ObjectMeta {
        ObjectMeta {
            name: Some(name.into()),
            namespace: Some(namespace.into()),
            labels: Some([(LABEL_POLICY.into(), self.name_any())].into()),
            ..Default::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use k8s_openapi::jiff::Timestamp;
    use serde_json::json;

    use super::*;
    use crate::cron::Cron;

    fn policy(cron: &str, spread_seconds: i64) -> BackupPolicy {
        let spec = json!({
            "namespaceSelector": {},
            "store": {"bucket": "pg-{namespace}", "secret": {"name": "keys"}},
            "schedule": {"cron": cron, "spreadSeconds": spread_seconds},
        });
        BackupPolicy::new("all", serde_json::from_value(spec).unwrap())
    }

    fn connection(namespace: &str, name: &str) -> PostgresConnection {
        let mut connection = PostgresConnection::new(name, Default::default());
        connection.metadata.namespace = Some(namespace.into());
        connection
    }

    #[test]
    fn by_default_a_schedule_is_incremental_and_verifies_its_first_backup() {
        let policy = policy("@daily", 0);
        let schedule = policy.schedule(&connection("shop", "db")).unwrap();
        assert_eq!(schedule.name_any(), "all-db");
        assert!(schedule.spec.backup.reading.incremental);
        assert_eq!(schedule.spec.verify.unwrap().every, 7);
        assert_eq!(policy.stores("shop")[0].spec.bucket, "pg-shop");
    }

    #[test]
    fn a_spread_delays_every_run_of_a_connection_by_the_same_time() {
        let start: Timestamp = "2027-03-01T12:00:00Z".parse().unwrap();
        for cron in [
            "30 22 * * *",
            "@hourly",
            "*/15 * * * *",
            "5 */6 * * *",
            "0 2 * * MON",
        ] {
            let policy = policy(cron, 3 * 3600);
            policy.validate().unwrap();
            let mut delays = BTreeSet::new();
            for team in 0..30 {
                let connection = connection(&format!("team-{team}"), "db");
                let delay = i64::from(policy.delay_of(&connection)) * 60;
                let later = Timestamp::from_second(start.as_second() + delay).unwrap();
                let runs = |cron: Cron, from| {
                    Vec::from_iter(cron.runs_after(from).take(9).map(Timestamp::as_second))
                };
                let plain = runs(Cron::parse(cron, "UTC").unwrap(), start);
                let spread = runs(policy.schedule(&connection).unwrap().cron().unwrap(), later);
                assert_eq!(
                    spread,
                    Vec::from_iter(plain.iter().map(|at| at + delay)),
                    "{cron}"
                );
                assert!(delay < 3 * 3600);
                delays.insert(delay);
            }
            assert!(delays.len() > 20, "{delays:?}");
        }
    }

    #[test]
    fn a_later_release_keeps_each_start_time() {
        let schedule = policy("0 2 * * *", 3 * 3600).schedule(&connection("shop", "db"));
        assert_eq!(schedule.unwrap().spec.cron, "54 4 * * *");
    }

    #[test]
    fn a_spread_that_would_change_the_day_is_refused() {
        for (cron, cause) in [
            ("0 23 * * FRI", "midnight"),
            ("0,30 2 * * *", "several minutes"),
        ] {
            let failure = policy(cron, 2 * 3600).validate().unwrap_err();
            assert!(failure.cause.contains(cause), "{failure}");
        }
    }

    #[test]
    fn no_two_connections_share_a_name() {
        let policy = policy("@daily", 0);
        let long = "x".repeat(60);
        let names = ["db", "db-base", "a.b", "a-b", &long, &format!("{long}y")];
        let given = names.map(|name| policy.name_for(&connection("shop", name)));
        assert_eq!(BTreeSet::from_iter(&given).len(), names.len());
        assert!(
            given
                .iter()
                .all(|name| name.len() <= 40 && !name.ends_with("-base"))
        );
    }
}
