use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::*;
use crate::output::findings::Level;
use crate::samples::{self, backup, conditions, databases, hour, schedule, store};

struct Case {
    connection: PostgresConnection,
    backups: Vec<Backup>,
    schedules: Vec<BackupSchedule>,
    stores: Vec<BackupStore>,
    now: Timestamp,
}

impl Case {
    /// One good backup, an hour old.
    fn new() -> Self {
        Self {
            connection: samples::connection(json!({})),
            backups: vec![backup("first", 1, json!({}))],
            schedules: Vec::new(),
            stores: vec![store("s3", json!({}))],
            now: hour(2),
        }
    }

    fn all_findings(&self) -> Vec<Finding> {
        let objects = Objects {
            backups: &self.backups,
            schedules: &self.schedules,
            stores: &self.stores,
        };
        connection(&self.connection, &objects, self.now, &str::to_owned).findings
    }

    fn findings(&self, level: Level) -> Vec<String> {
        self.all_findings()
            .into_iter()
            .filter(|finding| finding.level == level)
            .map(|finding| finding.message)
            .collect()
    }

    fn problems(&self) -> Vec<String> {
        self.findings(Level::Problem)
    }
}

fn checked(server: Value) -> PostgresConnection {
    samples::connection(
        json!({"status": {"check": {"request": "", "at": hour(2)}, "server": server}}),
    )
}

#[test]
fn a_connection_is_unsafe_once_its_last_backup_is_overdue_whatever_else_was_backed_up() {
    let mut case = Case {
        now: hour(27),
        ..Case::new()
    };
    assert_eq!(case.problems(), [""; 0]);
    case.now = hour(28);
    assert_eq!(
        case.problems(),
        ["its last good backup is 1d3h old, and should be at most 1d2h"]
    );
    case.backups.push(backup(
        "scratch",
        27,
        json!({"status": {"databases": databases("scratch", 6)}}),
    ));
    assert!(case.problems()[0].ends_with(
        r#"backup "scratch" is of "scratch", and the connection points at database "app""#
    ));
}

#[test]
fn a_partial_backup_counts_only_within_the_filter_that_is_declared_complete() {
    let filter = json!({"excludeTableData": ["log"]});
    let mut case = Case {
        backups: vec![backup("lean", 1, json!({"spec": filter}))],
        ..Case::new()
    };
    assert_eq!(
        case.problems(),
        [r#"no good backup protects it: backup "lean" is partial (--exclude-table-data "log")"#]
    );
    case.connection = samples::connection(json!({"spec": {"completeFilter": filter}}));
    assert_eq!(case.problems(), [""; 0]);
    case.backups = vec![backup(
        "leaner",
        1,
        json!({"spec": {"excludeTableData": ["log", "orders"]}}),
    )];
    assert_eq!(case.problems().len(), 1);
}

#[test]
fn a_connection_that_points_at_something_never_backed_up_is_unsafe() {
    let moved = json!({"status": {"address": {"digest": "of other settings", "since": hour(0)}}});
    for (connection, why) in [
        (
            samples::connection(json!({"spec": {"database": "other"}})),
            r#"points at database "other""#,
        ),
        (samples::connection(moved), "may be of another database"),
        (
            checked(json!({"systemIdentifier": "1", "database": "other", "databaseOid": 6})),
            r#"points at database "other""#,
        ),
        (
            checked(json!({"systemIdentifier": "2", "database": "app", "databaseOid": 5})),
            "ANOTHER SERVER",
        ),
        (
            checked(json!({"systemIdentifier": "1", "database": "app", "databaseOid": 6})),
            "created again",
        ),
    ] {
        let problems = Case {
            connection,
            ..Case::new()
        }
        .problems();
        assert!(
            problems.len() == 1 && problems[0].contains(why),
            "{problems:?}"
        );
    }
    let same = checked(json!({"systemIdentifier": "1", "database": "app", "databaseOid": 5}));
    assert_eq!(
        Case {
            connection: same,
            ..Case::new()
        }
        .problems(),
        [""; 0]
    );
}

#[test]
fn a_backup_counts_only_while_its_store_leads_to_it_and_works() {
    let mut broken = json!({
        "check": {"request": "", "at": hour(2)},
        "conditions": conditions("Checked", "False", "SecretNotFound"),
    });
    // The check has failed since before the last backup, so that backup shows that the store works.
    assert_eq!(
        Case {
            stores: vec![store("s3", json!({"status": broken}))],
            ..Case::new()
        }
        .problems(),
        [""; 0]
    );
    broken["conditions"][0]["lastTransitionTime"] = json!(hour(2));
    for (stores, why) in [
        (vec![], "which has been deleted"),
        (
            vec![store("s3", json!({"spec": {"bucket": "new"}}))],
            "bucket and prefix",
        ),
        (
            vec![store("s3", json!({"status": broken}))],
            r#"store "s3": why"#,
        ),
    ] {
        let problems = Case {
            stores,
            ..Case::new()
        }
        .problems();
        assert!(
            problems.len() == 1 && problems[0].contains(why),
            "{problems:?}"
        );
    }
}

#[test]
fn each_failing_schedule_is_a_problem_though_another_backup_succeeds() {
    let failed = |name: &str| {
        let ready = conditions("Ready", "False", "StoreError");
        let status = json!({"phase": "Failed", "url": null, "conditions": ready});
        backup(
            name,
            0,
            json!({"spec": {"schedule": name}, "status": status}),
        )
    };
    let mut case = Case {
        schedules: vec![schedule("a", json!({})), schedule("b", json!({}))],
        ..Case::new()
    };
    case.backups.extend([failed("a"), failed("b")]);
    assert_eq!(
        case.problems(),
        [r#"backup "a": why"#, r#"backup "b": why"#]
    );
}

#[test]
fn a_failed_verification_is_a_problem_until_a_newer_backup_is_restored() {
    let with_verdict = |name, started, status, reason| {
        let proof = (status == "True").then(|| json!({"at": hour(started), "restoreSeconds": 1}));
        let verified = conditions("Verified", status, reason);
        let status = json!({"verified": proof, "conditions": verified});
        backup(name, started, json!({"status": status}))
    };
    let backups = vec![
        with_verdict("a", 0, "False", "CheckFailed"),
        with_verdict("b", 1, "Unknown", "HashesMatch"),
    ];
    let mut case = Case {
        backups,
        ..Case::new()
    };
    assert_eq!(case.problems(), [r#"the verification of backup "a": why"#]);
    case.backups.push(with_verdict("c", 2, "True", "Restored"));
    assert_eq!(case.problems(), [""; 0]);
}

#[test]
fn a_database_that_is_in_no_backup_is_a_note() {
    let mut case = Case::new();
    case.backups = vec![
        backup(
            "hr",
            0,
            json!({"spec": {"connection": "hr"}, "status": {"databases": databases("hr", 6)}}),
        ),
        backup(
            "app",
            1,
            json!({"status": {"otherDatabases": ["crm", "hr"]}}),
        ),
    ];
    assert_eq!(case.problems(), [""; 0]);
    assert_eq!(
        case.findings(Level::Note).last().unwrap(),
        r#"these databases on its server are in no backup: "crm""#
    );
}

#[test]
fn a_connection_to_an_empty_postgres_is_judged_by_the_database_that_its_schedule_takes() {
    let of = |name, started, schedule: Option<&str>| {
        let status = json!({"connectionDatabase": "postgres", "databases": databases(name, 6)});
        backup(
            name,
            started,
            json!({"spec": {"databases": [name], "schedule": schedule}, "status": status}),
        )
    };
    let mut case = Case {
        backups: vec![of("shop", 1, Some("nightly"))],
        ..Case::new()
    };
    assert_eq!(case.problems(), [""; 0]);
    case.backups.push(of("scratch", 39, None));
    case.now = hour(40);
    assert!(case.problems()[0].starts_with("its last good backup is 1d15h old"));

    case.now = hour(2);
    case.connection = checked(
        json!({"systemIdentifier": "1", "database": "postgres", "databaseOid": 5, "tables": 3}),
    );
    assert!(case.problems()[0].ends_with(r#"points at database "postgres""#));
}

#[test]
fn a_second_store_that_has_lost_its_backup_is_a_problem() {
    let mut case = Case::new();
    case.stores.push(store(
        "far",
        json!({"status": {"contents": {"at": hour(2)}}}),
    ));
    case.backups.push(backup(
        "offsite",
        0,
        json!({"spec": {"store": "far"}, "status": {"completedAt": hour(0)}}),
    ));
    assert_eq!(
        case.problems(),
        [r#"backup "offsite" was not in the bucket when store "far" was last checked"#]
    );
    // A mirror is often added and checked before anything is copied to it.
    case.backups[1].metadata.creation_timestamp = Some(Time(hour(2)));
    assert_eq!(case.problems(), [""; 0]);
}

#[test]
fn backing_up_only_an_empty_postgres_is_a_problem_if_the_server_has_other_databases() {
    let empty = json!([{"name": "postgres", "oid": 5, "tables": 0, "rows": 0, "bytes": 1}]);
    let status =
        json!({"connectionDatabase": "postgres", "databases": empty, "otherDatabases": ["shop"]});
    let case = Case {
        backups: vec![backup("empty", 1, json!({"status": status}))],
        ..Case::new()
    };
    let problem = "its backups hold no table, \
                   and these databases on its server are in no backup: \"shop\"";
    assert_eq!(case.problems(), [problem]);
}

#[test]
fn a_note_says_when_the_newest_backup_has_lost_all_rows() {
    let mut case = Case::new();
    let database = json!({"name": "app", "oid": 6, "tables": 1, "rows": 0, "bytes": 1});
    let empty = json!({"status": {"databases": [database]}});
    case.backups.push(backup("empty", 2, empty));
    let note = r#"backup "empty" has NO ROWS; the last backup with rows is "first""#;
    assert!(case.findings(Level::Note).contains(&note.into()));
}

#[test]
fn a_hint_names_the_store_only_if_there_are_several() {
    let mut case = Case {
        now: hour(28),
        ..Case::new()
    };
    let hint = |case: &Case| case.all_findings().remove(0).hint;
    assert_eq!(hint(&case), "backup create --connection db");
    case.stores.push(store("second", json!({})));
    assert_eq!(hint(&case), "backup create --connection db --store s3");
}
