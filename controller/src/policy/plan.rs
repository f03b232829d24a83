//! Decides what a policy must create, change and delete in one namespace.

use kube::ResourceExt;
use pg_api::cluster::names::LABEL_CLUSTER;
use pg_api::condition::{self, READY};
use pg_api::{
    Backup, BackupPolicy, BackupSchedule, BackupStore, Object, PostgresCluster, PostgresConnection,
    WalArchive, names,
};
use pg_core::{Failure, Reason};

/// The objects of one namespace.
#[derive(Default)]
pub struct Tenant<'a> {
    pub connections: Vec<&'a PostgresConnection>,
    pub stores: Vec<&'a BackupStore>,
    pub schedules: Vec<&'a BackupSchedule>,
    pub archives: Vec<&'a WalArchive>,
    pub clusters: Vec<&'a PostgresCluster>,
    pub backups: Vec<&'a Backup>,
}

pub enum Change<K> {
    Create(K),
    /// Whatever anyone has added to the spec goes too: a filter would make the backups partial.
    Reset(K),
}

#[derive(Default)]
pub struct Changes {
    pub schedule: Option<Change<BackupSchedule>>,
    pub archive: Option<Change<WalArchive>>,
    pub first_backup: Option<Backup>,
}

pub fn named<'a, K: Object>(objects: &[&'a K], name: &str) -> Option<&'a K> {
    let has_name = |object: &&K| object.meta().name.as_deref() == Some(name);
    objects.iter().copied().find(has_name)
}

impl<'a> Tenant<'a> {
    /// The connections that have not opted out.
    pub fn enrolled(&self) -> impl Iterator<Item = &'a PostgresConnection> {
        let connections = self.connections.iter().copied();
        connections.filter(|connection| connection.spec.opt_out.is_none())
    }

    /// A namespace gets no store until it has something to back up.
    pub fn stores(
        &self,
        policy: &BackupPolicy,
        namespace: &str,
    ) -> Result<Vec<Change<BackupStore>>, Failure> {
        let mut changes = Vec::new();
        if self.enrolled().next().is_some() {
            for store in policy.stores(namespace) {
                changes.extend(change(policy, store, &self.stores, |a, b| {
                    a.spec == b.spec
                })?);
            }
        }
        Ok(changes)
    }

    pub fn changes(
        &self,
        policy: &BackupPolicy,
        connection: &PostgresConnection,
    ) -> Result<Changes, Failure> {
        let schedule = policy.schedule(connection)?;
        let existing = named(&self.schedules, &schedule.name_any());
        let mut changes = Changes {
            schedule: change(policy, schedule, &self.schedules, |a, b| a.spec == b.spec)?,
            ..Default::default()
        };
        let is_serving = self.is_serving(connection);
        if existing.is_none() && !is_serving {
            return Ok(Changes::default());
        }
        if changes.schedule.is_none() && is_serving {
            changes.first_backup = existing.and_then(|schedule| self.first_backup(schedule));
        }
        if let Some(mut archive) = policy.archive(connection)? {
            let existing = named(&self.archives, &archive.name_any());
            // Only the team knows whether its server can afford that.
            archive.spec.allow_unbounded_slot =
                existing.is_some_and(|one| one.spec.allow_unbounded_slot);
            let has_folder = self
                .archives
                .iter()
                .any(|other| other.has_the_folder_of(&archive));
            let may_create = is_serving && connection.admit_physical().is_ok() && !has_folder;
            if existing.is_some() || may_create {
                changes.archive = change(policy, archive, &self.archives, |a, b| a.spec == b.spec)?;
            }
        }
        Ok(changes)
    }

    /// False while a new cluster is being started or filled. A backup of it would be empty.
    fn is_serving(&self, connection: &PostgresConnection) -> bool {
        let Some(name) = connection.labels().get(LABEL_CLUSTER) else {
            return true;
        };
        named(&self.clusters, name)
            .is_some_and(|cluster| condition::is_true(cluster.conditions(), READY))
    }

    /// It waits for the checks of the connection and the store, so that a Secret may come later.
    fn first_backup(&self, schedule: &BackupSchedule) -> Option<Backup> {
        let status = schedule.status.as_ref()?;
        let has_run = status.last_failure.is_some()
            || self.backups.iter().any(|backup| schedule.has_made(backup));
        if has_run || schedule.spec.suspend || !condition::is_true(&status.conditions, READY) {
            return None;
        }
        let suffix = names::digest(&schedule.uid().unwrap_or_default(), 5);
        Some(schedule.backup(&format!("{}-first-{suffix}", schedule.name_any())))
    }

    /// The policy's schedules and archives that no connection needs. Stores and backups always stay.
    pub fn leftovers(
        &self,
        policy: &BackupPolicy,
        matches: bool,
    ) -> (Vec<&'a BackupSchedule>, Vec<&'a WalArchive>) {
        let enrolled = self.enrolled().filter(|_| matches);
        let needed = Vec::from_iter(enrolled.map(|connection| policy.name_for(connection)));
        let wants_archives = policy.spec.archive.is_some();
        let needed_archives = if wants_archives { &needed[..] } else { &[] };
        let mut archives = leftovers(policy, &self.archives, needed_archives);
        // Without its connection, nothing could drop an archive's slot. So it stays, and says so.
        archives.retain(|archive| named(&self.connections, &archive.spec.connection).is_some());
        (leftovers(policy, &self.schedules, &needed), archives)
    }
}

fn leftovers<'a, K: Object>(
    policy: &BackupPolicy,
    objects: &[&'a K],
    needed: &[String],
) -> Vec<&'a K> {
    let mut objects = objects.to_vec();
    objects.retain(|object| policy.has_made(*object) && !needed.contains(&object.name_any()));
    objects.retain(|object| object.meta().deletion_timestamp.is_none());
    objects
}

/// An object that someone else has made is never touched.
fn change<K: Object>(
    policy: &BackupPolicy,
    mut wanted: K,
    existing: &[&K],
    has_same_spec: fn(&K, &K) -> bool,
) -> Result<Option<Change<K>>, Failure> {
    let name = wanted.name_any();
    let Some(live) = named(existing, &name) else {
        return Ok(Some(Change::Create(wanted)));
    };
    if !policy.has_made(live) {
        return Err(Failure::new(
            Reason::InvalidConfiguration,
            format!(
                "there is a {} {name:?} already, which is not the policy's",
                K::kind(&())
            ),
            "delete that, or give the policy another name",
        ));
    }
    let has_owner = wanted
        .owner_references()
        .iter()
        .all(|owner| live.owner_references().contains(owner));
    if live.meta().deletion_timestamp.is_some() || (has_same_spec(live, &wanted) && has_owner) {
        return Ok(None);
    }
    wanted.meta_mut().resource_version = live.resource_version();
    Ok(Some(Change::Reset(wanted)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn policy() -> BackupPolicy {
        let spec = json!({
            "namespaceSelector": {},
            "store": {"bucket": "pg", "secret": {"name": "keys"}},
            "schedule": {"cron": "@daily"},
            "archive": {},
        });
        let mut policy = BackupPolicy::new("all", serde_json::from_value(spec).unwrap());
        policy.metadata.uid = Some("policy".into());
        policy
    }

    fn connection(spec: serde_json::Value) -> PostgresConnection {
        let mut object = json!({"metadata": {"name": "db", "namespace": "shop"}, "spec": spec});
        object["spec"]["secret"] = json!({"name": "db"});
        serde_json::from_value(object).unwrap()
    }

    #[test]
    fn only_a_connection_with_a_replication_login_gets_an_archive() {
        let tenant = Tenant::default();
        let plain = tenant.changes(&policy(), &connection(json!({}))).unwrap();
        assert!(plain.schedule.is_some() && plain.archive.is_none());
        let allowed = connection(json!({"replication": {"secret": {"name": "r"}}}));
        let changes = tenant.changes(&policy(), &allowed).unwrap();
        assert!(matches!(changes.archive, Some(Change::Create(_))));
    }

    #[test]
    fn a_teams_own_store_of_the_same_name_is_neither_changed_nor_used() {
        let connection = connection(json!({}));
        let theirs = BackupStore::new("all", Default::default());
        let tenant = Tenant {
            connections: vec![&connection],
            stores: vec![&theirs],
            ..Default::default()
        };
        let failure = tenant.stores(&policy(), "shop").err().unwrap();
        assert!(failure.cause.contains("not the policy's"), "{failure}");
    }

    #[test]
    fn a_cluster_that_is_not_ready_gets_no_schedule_yet() {
        let mut connection = connection(json!({}));
        connection
            .labels_mut()
            .insert(LABEL_CLUSTER.into(), "db".into());
        let changes = Tenant::default().changes(&policy(), &connection).unwrap();
        assert!(changes.schedule.is_none());
    }

    #[test]
    fn opting_out_or_losing_the_label_removes_only_what_the_policy_made() {
        let enrolled = connection(json!({}));
        let opted_out = connection(json!({"optOut": "scratch data"}));
        let ours = policy().schedule(&enrolled).unwrap();
        let theirs = BackupSchedule::new("nightly", Default::default());
        for (connection, matches, removed) in [
            (&enrolled, true, 0),
            (&enrolled, false, 1),
            (&opted_out, true, 1),
        ] {
            let tenant = Tenant {
                connections: vec![connection],
                schedules: vec![&ours, &theirs],
                ..Default::default()
            };
            let (schedules, _) = tenant.leftovers(&policy(), matches);
            assert_eq!(schedules.len(), removed);
            assert!(
                schedules
                    .iter()
                    .all(|schedule| schedule.name_any() == "all-db")
            );
        }
    }

    #[test]
    fn an_archive_stays_while_no_connection_could_drop_its_slot() {
        let opted_out = connection(json!({"optOut": "scratch data"}));
        let archive = policy().archive(&opted_out).unwrap().unwrap();
        for (connections, removed) in [(vec![&opted_out], 1), (vec![], 0)] {
            let tenant = Tenant {
                connections,
                archives: vec![&archive],
                ..Default::default()
            };
            let (_, archives) = tenant.leftovers(&policy(), true);
            assert_eq!(archives.len(), removed);
        }
    }
}
