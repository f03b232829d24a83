//! Decides how many pods a cluster needs, and which pod to restart next.

use pg_api::cluster::names;
use pg_api::cluster::record::Record;

/// An instance keeps its pod until the primary has removed it from the record. So scaling down
/// never removes the primary or a member of the quorum. If there is no record, each volume needs a
/// pod, to report whether it has data.
pub fn pod_count(instances: i32, record: Option<&Record>, claims: &[String]) -> i32 {
    let needed: Vec<&str> = match record {
        Some(record) => {
            let holder = record.holder.as_ref().map(|holder| holder.name.as_str());
            record.members().chain(holder).collect()
        }
        None => claims.iter().map(String::as_str).collect(),
    };
    match needed.into_iter().filter_map(names::ordinal).max() {
        Some(highest_ordinal) => instances.max(highest_ordinal + 1),
        None => instances,
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InstanceState {
    pub is_primary: bool,
    /// It is the primary and serves, or it streams from the primary.
    pub is_ready: bool,
    /// Its pod was created from an earlier template.
    pub is_outdated: bool,
    /// Its pod is ready. A replica's pod stays ready during a failover.
    pub accepts_clients: bool,
    pub cannot_start: bool,
    /// It has no pod, or its pod is being deleted.
    pub is_missing: bool,
    /// Its pod has a parameter that this release refuses.
    pub is_unsafe: bool,
    pub has_had_time_to_start: bool,
}

/// The ordinal of the outdated instance to restart now, if any.
///
/// Normally the replicas restart first, one at a time, and only while all instances are ready. The
/// primary is last: deleting its pod causes a switchover. The other cases are for a cluster that is
/// not healthy, where the new template may be either the cause or the fix.
pub fn next_to_restart(instances: &[InstanceState], can_commit: bool) -> Option<usize> {
    let any = |test: fn(&InstanceState) -> bool| instances.iter().any(test);
    let last_outdated = |test: fn(&InstanceState) -> bool| {
        let mut instances = instances.iter();
        instances.rposition(|instance| instance.is_outdated && test(instance))
    };

    if any(|it| it.is_missing) {
        return None;
    }
    if instances.iter().all(|it| it.is_ready) {
        return last_outdated(|it| !it.is_primary).or(last_outdated(|it| it.is_primary));
    }
    // The new template has broken an instance. It must not reach the others, which may be unready
    // only for a moment.
    if any(|it| it.cannot_start && !it.is_outdated) {
        return last_outdated(|it| it.cannot_start);
    }
    if any(|it| it.is_primary && it.is_ready) {
        // The new template may fix an unready instance, for example by correcting its image.
        if let Some(unready) = last_outdated(|it| !it.is_ready) {
            return Some(unready);
        }
        // The primary's old settings may be why the replicas cannot connect. Waiting for the
        // replicas would then never end.
        let primary = last_outdated(|it| it.is_primary)?;
        let is_still_starting = any(|it| !it.is_ready && !it.has_had_time_to_start);
        let is_suspect = instances[primary].is_unsafe || !can_commit;
        return (is_suspect && !is_still_starting).then_some(primary);
    }
    // There is no primary. A replica with an unsafe parameter must not win the election, because it
    // may rely on a quorum that was not in force.
    if let Some(replica) = last_outdated(|it| it.is_unsafe && !it.is_primary && !it.is_ready) {
        return Some(replica);
    }
    // Servers are running, so an election may be in progress. It is not disturbed.
    if any(|it| it.accepts_clients) {
        return last_outdated(|it| it.cannot_start);
    }
    last_outdated(|_| true)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `P` is the primary, `o` outdated, `!` not ready, `c` accepts clients, `x` cannot start,
    /// `-` missing, `u` unsafe, and `t` has had time to start.
    fn next(states: [&str; 3]) -> Option<usize> {
        let read = |s: &str| InstanceState {
            is_primary: s.contains('P'),
            is_ready: !s.contains(['!', '-']),
            is_outdated: s.contains('o'),
            accepts_clients: s.contains('c'),
            cannot_start: s.contains('x'),
            is_missing: s.contains('-'),
            is_unsafe: s.contains('u'),
            has_had_time_to_start: s.contains('t'),
        };
        let instances = states.map(read);
        next_to_restart(
            &instances,
            instances.iter().any(|one| one.is_ready && !one.is_primary),
        )
    }

    #[test]
    fn replicas_restart_first_and_a_change_that_breaks_one_goes_no_further() {
        assert_eq!(next(["o", "o", "Po"]), Some(1));
        assert_eq!(next(["o", "", "Po"]), Some(0));
        assert_eq!(next(["", "", "Po"]), Some(2));
        assert_eq!(next(["", "", "P"]), None);

        assert_eq!(next(["Po", "o", "!"]), None);
        assert_eq!(next(["Po", "o", "-"]), None);
        assert_eq!(next(["Po", "o", "o!"]), Some(2));

        assert_eq!(next(["Po", "o!", "!x"]), None);
        assert_eq!(next(["Po", "o!", "!"]), Some(1));
        assert_eq!(next(["Po", "o!x", "!x"]), Some(1));
    }

    #[test]
    fn without_a_primary_a_change_goes_ahead_only_where_it_may_be_the_fix() {
        assert_eq!(next(["o!", "o!c", "!c"]), None);
        assert_eq!(next(["o!", "o!", "!x"]), None);
        assert_eq!(next(["o!x", "o!x", "!x"]), Some(1));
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
        assert_eq!(pod_count(2, Some(&record), &[]), 4);
        assert_eq!(pod_count(5, Some(&record), &[]), 5);
        assert_eq!(pod_count(1, None, &["kubectl-pg-db-2".into()]), 3);
    }
}
