//! What a lineage no longer needs, if only the moments from some time on must be recoverable.

use chrono::{DateTime, Utc};

use super::inventory::{Base, Inventory};
use super::position::Lsn;
use super::wal_object::WalObject;

impl Inventory {
    /// The newest base backup that is not later than `oldest_moment`, and that the archive's WAL can
    /// follow. It makes all older ones unnecessary. One that no archive took may be deleted at any time.
    pub fn oldest_needed_base(&self, oldest_moment: DateTime<Utc>) -> Option<&Base> {
        let history = self.newest_history()?;
        let mut routes = self.routes(Some(&history));
        routes.retain(|route| route.history == history);
        routes.retain(|route| is_of_an_archive(route.base));
        routes.retain(|route| route.chain.complete_until().is_some());
        routes.retain(|route| route.window().from <= oldest_moment);
        let newest = routes.iter().max_by_key(|route| route.window().from)?;
        Some(newest.base)
    }

    /// An archive deletes its base backups first. Until one of them is deleted or pinned, its WAL stays.
    pub fn expired_wal(&self, oldest_moment: DateTime<Utc>) -> Vec<&WalObject> {
        let is_old = |object: &WalObject| object.complete_until < oldest_moment;
        let may_get_a_base = self.bases.is_empty() && !self.wal.iter().all(is_old);
        if may_get_a_base || !self.complaints.is_empty() {
            return Vec::new();
        }
        let oldest_needed = self.oldest_needed_base(oldest_moment);
        let is_replaced = |base: &Base| {
            oldest_needed
                .is_some_and(|needed| base.manifest.consistent_at < needed.manifest.consistent_at)
        };
        let needed_from = self
            .bases
            .iter()
            .filter(|base| !is_replaced(base) || awaits_deletion(base))
            .map(|base| base.manifest.start)
            .min()
            .unwrap_or(Lsn::MAX);
        let is_expired = |object: &&WalObject| object.end < needed_from && is_old(object);
        self.wal.iter().filter(is_expired).collect()
    }
}

fn awaits_deletion(base: &Base) -> bool {
    !base.is_pinned && is_of_an_archive(base)
}

fn is_of_an_archive(base: &Base) -> bool {
    let origin = base.manifest.started.origin.as_ref();
    origin.is_some_and(|origin| origin.archive().is_some())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::manifest::Origin;
    use crate::format::physical::{BaseManifest, History};

    fn second(number: i64) -> DateTime<Utc> {
        DateTime::from_timestamp(number, 0).unwrap()
    }

    /// Ten bytes of WAL in each second, for 100 seconds, and an archive's pinned base backup at each of
    /// these seconds.
    fn lineage(bases: &[i64]) -> Inventory {
        let base = |&at: &i64| {
            let mut manifest = BaseManifest::sample(at as u64 * 10, at);
            manifest.started.origin = Some(Origin {
                installation: "any".into(),
                namespace: "shop".into(),
                name: "base".into(),
                uid: "1".into(),
                spec: serde_json::json!({"archive": "db"}),
            });
            Base {
                name: at.to_string(),
                manifest,
                is_pinned: true,
            }
        };
        let object = |at: u64| WalObject::sample(1, at * 10 - 10, at * 10, at as i64);
        Inventory {
            wal: (1..=100).map(object).collect(),
            bases: bases.iter().map(base).collect(),
            ..Default::default()
        }
    }

    #[test]
    fn every_moment_from_the_oldest_on_stays_recoverable() {
        for oldest in 0..110 {
            let mut inventory = lineage(&[20, 50, 80]);
            let expired =
                Vec::from_iter(inventory.expired_wal(second(oldest)).into_iter().cloned());
            inventory.wal.retain(|object| !expired.contains(object));
            let routes = inventory.routes(Some(&History::first()));
            for moment in oldest.max(20)..=100 {
                let is_covered = routes
                    .iter()
                    .any(|one| one.window().contains(second(moment)));
                assert!(is_covered, "{moment} after pruning to {oldest}");
            }
        }
        assert_eq!(lineage(&[20, 50, 80]).expired_wal(second(60)).len(), 49);
    }

    #[test]
    fn an_archives_base_backup_holds_its_wal_until_it_is_pinned() {
        let mut inventory = lineage(&[20, 50]);
        inventory.bases[0].is_pinned = false;
        assert_eq!(inventory.expired_wal(second(60)).len(), 19);
        inventory.bases[0].is_pinned = true;
        assert_eq!(inventory.expired_wal(second(60)).len(), 49);
    }

    #[test]
    fn a_base_backup_that_a_failover_has_abandoned_replaces_no_other() {
        let mut inventory = lineage(&[20, 50]);
        let history = History::parse(2, "1\t0/1C2\tno recovery target specified").unwrap();
        inventory.histories.insert(2, history);
        inventory.wal.push(WalObject::sample(2, 450, 2000, 200));
        let needed = inventory.oldest_needed_base(second(150)).unwrap();
        assert_eq!(needed.name, "20");
    }

    #[test]
    fn nothing_expires_beside_a_base_backup_that_cannot_be_read_or_before_the_first_one() {
        let mut inventory = lineage(&[50]);
        inventory.complaints.push("it is damaged".into());
        assert!(inventory.expired_wal(second(60)).is_empty());
        assert!(lineage(&[]).expired_wal(second(60)).is_empty());
        assert_eq!(lineage(&[]).expired_wal(second(101)).len(), 100);
    }

    #[test]
    fn a_base_backup_that_no_archive_took_replaces_no_other() {
        let mut inventory = lineage(&[20, 50]);
        inventory.bases[1].manifest.started.origin = None;
        assert_eq!(inventory.oldest_needed_base(second(60)).unwrap().name, "20");
        assert_eq!(inventory.expired_wal(second(60)).len(), 19);
    }
}
