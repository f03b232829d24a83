//! How many pods there should be, and which one to restart next.

use pg_api::cluster::names;
use pg_api::cluster::record::Record;

/// An instance stays until the primary has taken it out of the record, so no primary or voter is ever just cut off.
/// Without a record, every volume must be heard from.
pub fn pods(instances: i32, record: Option<&Record>, volumes: &[String]) -> i32 {
    let holder = record
        .and_then(|record| record.holder.as_ref())
        .map(|holder| holder.name.as_str());
    let needed = record.map_or(
        Vec::from_iter(volumes.iter().map(String::as_str)),
        |record| record.members().chain(holder).collect(),
    );
    needed
        .into_iter()
        .filter_map(names::ordinal)
        .map(|ordinal| ordinal + 1)
        .fold(instances, i32::max)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Instance {
    pub is_primary: bool,
    pub is_ready: bool,
    pub is_outdated: bool,
    /// Its pod is ready, as a replica's stays through a failover.
    pub has_clients: bool,
    pub cannot_start: bool,
    /// It has no pod, or one that is being deleted.
    pub is_away: bool,
    /// Its pod has a parameter that is now refused.
    pub is_unsafe: bool,
    /// Its pod is old enough to have become ready.
    pub has_had_time: bool,
}

/// Replicas go first, one at a time and only while all are well. Deleting the primary's pod is a switchover.
pub fn next_to_restart(instances: &[Instance], can_commit: bool) -> Option<usize> {
    let last = |wanted: fn(&Instance) -> bool| {
        instances
            .iter()
            .rposition(|one| one.is_outdated && wanted(one))
    };
    let (has_primary, ready) = (
        instances.iter().any(|one| one.is_primary && one.is_ready),
        instances.iter().filter(|one| one.is_ready).count(),
    );
    // The primary's own settings may be what keeps the replicas out, and then waiting for them would never end.
    let is_stalled = instances.iter().all(|one| one.is_ready || one.has_had_time);
    let suspect = last(|one| one.is_primary)
        .filter(|&at| is_stalled && (instances[at].is_unsafe || !can_commit));
    let unsafe_replica = last(|one| one.is_unsafe && !one.is_primary && !one.is_ready);
    match () {
        () if instances.iter().any(|one| one.is_away) => None,
        () if ready == instances.len() => last(|one| !one.is_primary).or(last(|_| true)),
        // A change that has broken one instance must not take the rest, which may be unready only for a moment.
        () if instances
            .iter()
            .any(|one| one.cannot_start && !one.is_outdated) =>
        {
            last(|one| one.cannot_start)
        }
        // The change may be the cure, as for a wrong image or parameter.
        () if has_primary => last(|one| !one.is_ready).or(suspect),
        // It must not win the election, since it may trust a quorum that was not in force.
        () if unsafe_replica.is_some() => unsafe_replica,
        // An election is left alone.
        () if instances.iter().any(|one| one.has_clients) => last(|one| one.cannot_start),
        () => last(|_| true),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `P` is the primary, `o` outdated, `!` not ready, `c` open to clients, `x` unable to start and `-` away.
    /// `u` is unsafe, and `t` has had time.
    fn next(states: [&str; 3]) -> Option<usize> {
        let read = |s: &str| Instance {
            is_primary: s.contains('P'),
            is_ready: !s.contains(['!', '-']),
            is_outdated: s.contains('o'),
            has_clients: s.contains('c'),
            cannot_start: s.contains('x'),
            is_away: s.contains('-'),
            is_unsafe: s.contains('u'),
            has_had_time: s.contains('t'),
        };
        let instances = states.map(read);
        next_to_restart(
            &instances,
            instances.iter().any(|one| one.is_ready && !one.is_primary),
        )
    }

    #[test]
    fn replicas_restart_first_and_a_change_that_breaks_one_goes_no_further() {
        assert_eq!(
            [
                ["o", "o", "Po"],
                ["o", "", "Po"],
                ["", "", "Po"],
                ["", "", "P"]
            ]
            .map(next),
            [Some(1), Some(0), Some(2), None]
        );
        assert_eq!(
            [["Po", "o", "!"], ["Po", "o", "-"], ["Po", "o", "o!"]].map(next),
            [None, None, Some(2)]
        );
        assert_eq!(
            [["Po", "o!", "!x"], ["Po", "o!", "!"], ["Po", "o!x", "!x"]].map(next),
            [None, Some(1), Some(1)]
        );
    }

    #[test]
    fn without_a_primary_a_change_goes_ahead_only_where_it_may_be_the_cure() {
        assert_eq!(
            [
                ["o!", "o!c", "!c"],
                ["o!", "o!", "!x"],
                ["o!x", "o!x", "!x"]
            ]
            .map(next),
            [None, None, Some(1)]
        );
    }

    #[test]
    fn a_primary_that_may_be_keeping_its_replicas_out_is_restarted_without_them() {
        assert_eq!(next(["Po", "!t", "!t"]), Some(0));
        assert_eq!(next(["Pou", "ou", "!t"]), Some(0));
        assert_eq!(next(["Pou", "ou!t", "!t"]), Some(1));
        assert_eq!(
            next(["Pou", "!t", "!"]),
            None,
            "a replica may still be starting"
        );
        assert_eq!(
            next(["Po", "", "!t"]),
            None,
            "the primary commits, and is safe"
        );
        assert_eq!(
            next(["Po", "!t", "!tx"]),
            None,
            "the change itself is at fault"
        );
        assert_eq!(next(["P", "!t", "!t"]), None);
    }

    #[test]
    fn a_pod_stays_while_the_record_names_it() {
        let record: Record = serde_json::from_str(
            r#"{"epochs": [{"term": 1, "primary": "db-3", "timeline": 1, "fork": 0}]}"#,
        )
        .unwrap();
        assert_eq!(
            [
                pods(2, Some(&record), &[]),
                pods(5, Some(&record), &[]),
                pods(1, None, &["kubectl-pg-db-2".into()])
            ],
            [4, 5, 3]
        );
    }
}
