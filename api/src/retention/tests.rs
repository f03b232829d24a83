use std::collections::{BTreeMap, BTreeSet};

use chrono::Datelike;
use proptest::prelude::*;
use serde_json::{Value, from_value, json};

use super::*;
use crate::cron;

mod last_copy;

const HOUR: i64 = 3600;
/// A Friday, at midnight UTC.
const NOW: i64 = 1_798_156_800;

/// A good backup, with `changes` made to its status.
fn backup(hours_ago: i64, changes: Value) -> Backup {
    let mut status = json!({
        "phase": "Succeeded",
        "startedAt": Timestamp::from_second(NOW - hours_ago * HOUR).unwrap(),
        "url": format!("s3://b/n/db/{hours_ago}"),
        "installation": "here",
        "systemIdentifier": "1",
        "databases": [{"name": "app", "oid": 5, "tables": 1, "rows": 9, "bytes": 1}],
    });
    status
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    let metadata =
        json!({"name": hours_ago.to_string(), "uid": hours_ago.to_string(), "namespace": "n"});
    from_value(
        json!({"metadata": metadata, "spec": {"connection": "db", "store": "s"}, "status": status}),
    )
    .unwrap()
}

fn verified(status: &str, reason: &str) -> Value {
    let at = Timestamp::UNIX_EPOCH;
    let proof = (status == "True").then(|| json!({"at": at, "restoreSeconds": 1}));
    let condition = json!({
        "type": "Verified",
        "status": status,
        "reason": reason,
        "message": "",
        "lastTransitionTime": at,
    });
    json!({"verified": proof, "conditions": [condition]})
}

/// The ages, in hours, of the backups that are kept.
fn kept(backups: &[Backup], retention: Value, store: Value, restoring: Option<i64>) -> Vec<i64> {
    let mut store = json!({"metadata": {"name": "s"}, "spec": store});
    store["spec"]["bucket"] = json!("b");
    let source =
        json!({"source": {"backup": restoring.map(|age| age.to_string()).unwrap_or_default()}});
    let situation = Situation {
        retention: &from_value(retention).unwrap(),
        zone: chrono_tz::America::New_York,
        stores: &[&from_value(store).unwrap()],
        restores: &[&Restore::new("r", from_value(source).unwrap())],
        installation: Some("here"),
        now: Timestamp::from_second(NOW).unwrap(),
    };
    let stays = plan(backups, &situation)
        .into_iter()
        .filter(|(_, reasons)| !reasons.is_empty());
    stays
        .map(|(backup, _)| backup.name_any().parse().unwrap())
        .collect()
}

fn good(ages: &[i64]) -> Vec<Backup> {
    ages.iter().map(|&age| backup(age, json!({}))).collect()
}

#[test]
fn days_are_those_of_the_schedules_zone() {
    // New York's day begins 19 hours before now.
    let backups = good(&[1, 18, 20, 21, 44, 70]);
    assert_eq!(
        kept(&backups, json!({"keepDaily": 3}), json!({}), None),
        [1, 20, 44]
    );
    assert_eq!(
        kept(
            &backups,
            json!({"keepLast": 2, "keepDaily": 2}),
            json!({}),
            None
        ),
        [1, 18, 20]
    );
    assert_eq!(kept(&backups, json!({}), json!({}), None).len(), 6);
}

#[test]
fn two_objects_of_one_folder_count_once() {
    let backups = [
        good(&[1, 3, 4]),
        vec![backup(2, json!({"url": "s3://b/n/db/1"}))],
    ]
    .concat();
    assert_eq!(
        kept(&backups, json!({"keepLast": 2}), json!({}), None),
        [1, 3]
    );
}

#[test]
fn a_backup_is_kept_if_its_store_refuses_to_delete_it() {
    let backups = good(&[1, 2, 30]);
    let last = json!({"keepLast": 1});
    assert_eq!(
        kept(
            &backups,
            last.clone(),
            json!({"minimumAgeSeconds": 24 * HOUR}),
            None
        ),
        [1, 2]
    );
    assert_eq!(
        kept(&backups, last, json!({"mode": "AppendOnly"}), None),
        [1, 2, 30]
    );
}

#[test]
fn an_empty_database_under_the_old_name_never_replaces_the_real_one() {
    let database = |oid, rows| {
        let summary = json!({"name": "app", "oid": oid, "tables": 1, "rows": rows, "bytes": 1});
        json!({"databases": [summary]})
    };
    for newcomer in [
        json!({"systemIdentifier": "2"}),
        database(6, 1),
        database(5, 0),
        json!({"partial": true, "filter": {"tables": ["t"]}}),
    ] {
        let backups = [
            vec![backup(1, newcomer.clone()), backup(2, newcomer)],
            good(&[3, 4]),
        ]
        .concat();
        assert_eq!(
            kept(&backups, json!({"keepLast": 1}), json!({}), None),
            [1, 3, 4]
        );
    }
}

#[test]
fn failures_do_not_count_as_good_backups_and_only_the_newest_are_kept() {
    let failed = (1..=7).map(|age| backup(age, json!({"phase": "Failed"})));
    let backups = [failed.collect(), good(&[9, 10, 11])].concat();
    assert_eq!(
        kept(&backups, json!({"keepLast": 2}), json!({}), None),
        [1, 2, 3, 4, 5, 9, 10]
    );
}

#[test]
fn after_a_failed_verification_nothing_is_deleted_until_a_newer_backup_passes_that_test() {
    let last_two = |backups: &[Backup]| kept(backups, json!({"keepLast": 2}), json!({}), None);
    for reason in [
        "DatabaseError",
        "CheckFailed",
        "WrongKey",
        "ExtensionMissing",
        "ContentDiffers",
        "BackupDamaged",
    ] {
        let mut backups = [
            good(&[3, 5, 6, 7]),
            vec![backup(4, verified("False", reason))],
        ]
        .concat();
        assert_eq!(last_two(&backups), [3, 4, 5, 6, 7], "{reason}");
        backups.push(backup(2, verified("Unknown", "HashesMatch")));
        assert_eq!(
            last_two(&backups).len(),
            if reason == "BackupDamaged" { 2 } else { 6 },
            "{reason}"
        );
        backups.push(backup(1, verified("True", "Restored")));
        assert_eq!(last_two(&backups), [1, 2], "{reason}");
    }
}

#[test]
fn an_old_backup_that_fails_a_verification_is_kept_but_not_counted() {
    let mut backups = good(&[2001, 2002]);
    backups.push(backup(1, verified("True", "Restored")));
    backups.push(backup(2000, verified("False", "WrongKey")));
    assert_eq!(
        kept(&backups, json!({"keepMonthly": 12}), json!({}), None),
        [1, 2000, 2001]
    );
}

#[test]
fn a_copy_in_another_store_does_not_count_against_the_original() {
    let mut copy = backup(2, json!({"url": "s3://mirror/n/db/2"}));
    copy.metadata.name = Some("9".into());
    copy.spec.store = "mirror".into();
    let backups = [vec![copy], good(&[2])].concat();
    assert_eq!(
        kept(&backups, json!({"keepDaily": 7}), json!({}), None),
        [9, 2]
    );
}

#[test]
fn a_backup_replaces_only_those_whose_filter_it_covers() {
    let of = |age, schemas: &[&str]| {
        backup(
            age,
            json!({"partial": true, "filter": {"schemas": schemas}}),
        )
    };
    let last =
        |count, backups: &[Backup]| kept(backups, json!({"keepLast": count}), json!({}), None);
    assert_eq!(
        last(
            1,
            &[
                of(1, &["hr"]),
                of(2, &["hr"]),
                of(3, &["sales"]),
                of(4, &["sales"])
            ]
        ),
        [1, 3, 4]
    );
    assert_eq!(
        last(
            1,
            &[of(1, &["hr", "sales"]), of(2, &["hr"]), of(3, &["sales"])]
        ),
        [1]
    );
    // The partial backup in between does not count against the complete ones.
    assert_eq!(
        last(2, &[good(&[1, 3, 4]), vec![of(2, &["hr"])]].concat()),
        [1, 2, 3]
    );
}

#[test]
fn a_server_that_was_recovered_to_an_earlier_time_replaces_nothing_from_after_that_time() {
    let backups = [(1, 150), (2, 300), (3, 100)]
        .map(|(age, position)| backup(age, json!({"walPosition": position})));
    assert_eq!(
        kept(&backups, json!({"keepLast": 1}), json!({}), None),
        [1, 2]
    );
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Failed,
    OfOtherInstallation,
    Verified,
    MarkedKeep,
    BeingRestored,
    Plain,
}

/// Each backup's kind, by its age in hours.
type Kinds = BTreeMap<i64, Kind>;

const RULES: [&str; 6] = [
    "keepLast",
    "keepHourly",
    "keepDaily",
    "keepWeekly",
    "keepMonthly",
    "keepYearly",
];

/// The ages range from hours to years.
fn kinds() -> impl Strategy<Value = Kinds> {
    let age = (0..6_u32, 1..30_i64).prop_map(|(scale, n)| n * 4_i64.pow(scale));
    let special = vec![
        Kind::Failed,
        Kind::OfOtherInstallation,
        Kind::Verified,
        Kind::MarkedKeep,
        Kind::BeingRestored,
    ];
    let kind = prop_oneof![5 => prop::sample::select(special), 7 => Just(Kind::Plain)];
    prop::collection::btree_map(age, kind, 1..60)
}

fn backup_of_kind(age: i64, kind: Kind) -> Backup {
    let status = match kind {
        Kind::Failed => json!({"phase": "Failed"}),
        Kind::OfOtherInstallation => json!({"installation": "there"}),
        Kind::Verified => verified("True", "Restored"),
        _ => json!({}),
    };
    let mut backup = backup(age, status);
    backup.spec.keep = kind == Kind::MarkedKeep;
    backup
}

fn ages_of(kinds: &Kinds, wanted: Kind) -> impl Iterator<Item = i64> {
    kinds
        .keys()
        .copied()
        .filter(move |age| kinds[age] == wanted)
}

/// A number that is the same for two ages if the rule puts them in one period.
fn period(rule: &str, age: i64) -> i64 {
    let time = Timestamp::from_second(NOW - age * HOUR).unwrap();
    let date = cron::local(time, chrono_tz::America::New_York).date_naive();
    let day = i64::from(date.num_days_from_ce());
    let year = i64::from(date.year());
    match rule {
        "keepDaily" => day,
        "keepWeekly" => (day - 1) / 7,
        "keepMonthly" => year * 12 + i64::from(date.month()),
        "keepYearly" => year,
        _ => age,
    }
}

/// The ages that must be kept, worked out without the code that is under test.
fn promised(kinds: &Kinds, counts: [Option<usize>; 6]) -> Vec<i64> {
    let is_good_and_ours =
        |age: &i64| !matches!(kinds[age], Kind::Failed | Kind::OfOtherInstallation);
    let good: Vec<i64> = kinds.keys().copied().filter(is_good_and_ours).collect();

    let mut promised = BTreeSet::new();
    promised.extend(ages_of(kinds, Kind::Failed).take(5));
    promised.extend(ages_of(kinds, Kind::OfOtherInstallation));
    promised.extend(ages_of(kinds, Kind::Verified).take(1));
    promised.extend(ages_of(kinds, Kind::MarkedKeep));
    promised.extend(ages_of(kinds, Kind::BeingRestored).take(1));
    promised.extend(good.first().copied());
    for (rule, count) in RULES.into_iter().zip(counts) {
        let mut newest_of_each_period = good.clone();
        newest_of_each_period.dedup_by_key(|age| period(rule, *age));
        promised.extend(newest_of_each_period.into_iter().take(count.unwrap_or(0)));
    }
    if counts.iter().all(Option::is_none) {
        promised.extend(good);
    }
    Vec::from_iter(promised)
}

proptest! {
    #[test]
    fn retention_keeps_what_it_promises_and_nothing_else(
        kinds in kinds(),
        counts in prop::array::uniform6(prop::option::of(1..5_usize)),
    ) {
        let mut backups: Vec<_> =
            kinds.iter().map(|(&age, &kind)| backup_of_kind(age, kind)).collect();
        let restoring = ages_of(&kinds, Kind::BeingRestored).next();
        let mut retention = json!({});
        for (rule, count) in RULES.into_iter().zip(counts) {
            retention[rule] = json!(count);
        }
        let kept_ages = kept(&backups, retention.clone(), json!({}), restoring);
        prop_assert_eq!(&kept_ages, &promised(&kinds, counts));

        // Pruning again deletes nothing more.
        backups.retain(|backup| kept_ages.contains(&backup.name_any().parse().unwrap()));
        prop_assert_eq!(kept(&backups, retention, json!({}), restoring), kept_ages);
    }
}

#[test]
fn only_damage_to_their_own_store_stops_the_pruning_of_copies() {
    for (reason, is_pruned) in [
        ("ContentDiffers", true),
        ("BackupNotFound", true),
        ("BackupDamaged", false),
    ] {
        let mut copies = good(&[1, 3]);
        copies.push(backup(2, verified("False", reason)));
        for copy in &mut copies {
            copy.spec.copy_of = Some("original".into());
        }
        let kept = kept(&copies, json!({"keepLast": 1}), json!({}), None);
        assert_eq!(kept == [1], is_pruned, "{reason}: {kept:?}");
    }
}
