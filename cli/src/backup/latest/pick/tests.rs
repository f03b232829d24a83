use serde_json::{Value, json};

use super::*;
use crate::samples::{backup, conditions, connection, databases, store};

/// The backup's name and the warnings, or the error.
fn pick(backups: &[Backup], connection_changes: Value, criteria: Criteria) -> String {
    let stores = [
        store("s3", json!({})),
        store(
            "mirror",
            json!({"spec": {"bucket": "m", "mode": "ReadOnly"}}),
        ),
    ];
    let objects = Objects {
        backups,
        connections: &[connection(connection_changes)],
        stores: &stores,
    };
    match latest(&objects, &criteria, "shop", "list") {
        Ok(picked) => [vec![picked.backup.name_any()], picked.warnings]
            .concat()
            .join("; "),
        Err(Error::Failed { cause, hint }) => format!("error: {cause}; {hint}"),
        Err(_) => unreachable!(),
    }
}

fn import(name: &str, started: i64, store: &str, url: &str) -> Backup {
    let folder = url.splitn(4, '/').last();
    backup(
        name,
        started,
        json!({"spec": {"store": store, "folder": folder}, "status": {"url": url}}),
    )
}

#[test]
fn a_backup_of_another_database_is_latest_only_if_that_database_is_asked_for() {
    let scratch = json!({
        "spec": {"databases": ["scratch"]},
        "status": {"databases": databases("scratch", 6)},
    });
    let backups = [backup("app", 1, json!({})), backup("other", 2, scratch)];
    assert_eq!(
        pick(&backups, json!({}), Criteria::default()),
        r#"app; a newer backup is skipped: backup "other" has only "scratch""#
    );
    assert_eq!(
        pick(
            &backups,
            json!({}),
            Criteria {
                database: Some("scratch"),
                ..Default::default()
            }
        ),
        "other"
    );
    assert!(
        pick(&backups[1..], json!({}), Criteria::default())
            .starts_with("error: there is no good backup")
    );
}

#[test]
fn a_backup_that_records_no_connection_database_is_judged_by_its_spec() {
    let main = json!({"status": {"connectionDatabase": null}});
    let scratch = json!({
        "spec": {"databases": ["scratch"]},
        "status": {"connectionDatabase": null, "databases": databases("scratch", 6)},
    });
    let backups = [backup("app", 1, main), backup("other", 2, scratch)];
    assert!(pick(&backups, json!({}), Criteria::default()).starts_with("app;"));
}

#[test]
fn a_connection_that_points_elsewhere_still_finds_its_backups_and_says_so() {
    let outcome = pick(
        &[backup("old", 1, json!({}))],
        json!({"spec": {"database": "new"}}),
        Criteria::default(),
    );
    assert_eq!(
        outcome,
        r#"old; the connection points at database "new", which has no good backup"#
    );
}

#[test]
fn a_mirror_is_used_only_when_the_original_is_not_good() {
    let copy = import("z-copy", 1, "mirror", "s3://m/shop/db/original");
    assert_eq!(
        pick(
            &[copy.clone(), backup("original", 1, json!({}))],
            json!({}),
            Criteria::default()
        ),
        "original"
    );
    let damaged = backup(
        "original",
        1,
        json!({"status": {"conditions": conditions("Verified", "False", "BackupDamaged")}}),
    );
    assert_eq!(
        pick(&[copy, damaged], json!({}), Criteria::default()),
        "z-copy"
    );
}

#[test]
fn backups_from_several_namespaces_make_the_user_choose() {
    let backups = [
        backup("ours", 1, json!({})),
        import("theirs", 2, "s3", "s3://b/team-a/db/f"),
    ];
    let outcome = pick(&backups, json!({}), Criteria::default());
    assert!(
        outcome.contains("several namespaces: shop, team-a")
            && outcome.contains("--from-namespace"),
        "{outcome}"
    );
    assert_eq!(
        pick(
            &backups,
            json!({}),
            Criteria {
                namespace: Some("shop"),
                ..Default::default()
            }
        ),
        "ours"
    );
}

#[test]
fn another_clusters_backup_in_the_same_folder_is_not_ours() {
    let theirs = json!({
        "spec": {"folder": "shop/db/theirs"},
        "status": {"installation": "there", "systemIdentifier": "2"},
    });
    let backups = [backup("ours", 1, json!({})), backup("theirs", 2, theirs)];
    assert_eq!(pick(&backups, json!({}), Criteria::default()), "ours");
    assert_eq!(
        pick(&backups[1..], json!({}), Criteria::default()),
        "theirs"
    );
}

#[test]
fn a_partial_backup_is_latest_only_if_its_filter_is_declared_complete() {
    let filter = json!({"excludeTableData": ["log"]});
    let backups = [backup("lean", 1, json!({"spec": filter}))];
    let outcome = pick(&backups, json!({}), Criteria::default());
    assert!(
        outcome.contains(r#"is partial (--exclude-table-data "log")"#)
            && outcome.contains("completeFilter"),
        "{outcome}"
    );
    assert!(
        pick(
            &backups,
            json!({"spec": {"completeFilter": filter}}),
            Criteria::default()
        )
        .starts_with("lean;")
    );
}

#[test]
fn a_backup_after_one_that_failed_its_verification_comes_with_a_warning() {
    let failed = backup(
        "failed",
        1,
        json!({"status": {"conditions": conditions("Verified", "False", "WrongKey")}}),
    );
    let outcome = pick(
        &[failed, backup("next", 2, json!({}))],
        json!({}),
        Criteria::default(),
    );
    assert_eq!(
        outcome,
        r#"next; no backup has passed a verification since "failed" failed one: why"#
    );
}

#[test]
fn a_backup_of_a_database_that_came_back_empty_comes_with_a_warning() {
    let database = json!({"name": "app", "oid": 6, "tables": 1, "rows": 0, "bytes": 1});
    let empty = json!({"status": {"databases": [database]}});
    let outcome = pick(
        &[backup("real", 1, json!({})), backup("empty", 2, empty)],
        json!({}),
        Criteria::default(),
    );
    assert_eq!(
        outcome,
        r#"empty; backup "empty" has NO ROWS; the last backup with rows is "real""#
    );
}

#[test]
fn a_backup_whose_store_is_deleted_is_latest_only_if_there_is_no_other() {
    let backups = [
        backup("near", 1, json!({})),
        backup("far", 2, json!({"spec": {"store": "deleted"}})),
    ];
    let outcome = pick(&backups, json!({}), Criteria::default());
    assert!(
        outcome
            .starts_with(r#"near; a newer backup is skipped: backup "far" is in store "deleted""#),
        "{outcome}"
    );
    assert_eq!(pick(&backups[1..], json!({}), Criteria::default()), "far");
}
