//! Verifying a backup by restoring it.

use serde_json::json;

use crate::harness::{
    Bucket, Namespace, Postgres, Scene, condition, flip_a_byte, run, text, wait_until,
};

#[test]
fn an_awkward_backup_is_verified_in_a_server_that_has_no_credentials() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.load("awkward", "awkward.sql", "");
    let space = server.path("space");
    run("install -d -o 65534").arg(&space).ok();
    server.sql(
        "postgres",
        &format!("CREATE TABLESPACE fast LOCATION '{}'", space.display()),
    );
    server.sql("awkward", "ALTER TABLE public.users SET TABLESPACE fast");
    let namespace = Namespace::with(&server, "awkward", &bucket);
    let has_no_secrets = "SELECT pg_stat_file('/var/run/secrets', true) IS NULL \
                          AND pg_stat_file('/var/run/kubectl-pg', true) IS NULL";
    let checks = json!([
        {"name": "readings", "database": "awkward", "sql": "SELECT count(*) = 20000 FROM reading"},
        {"name": "no secrets", "sql": has_no_secrets},
        {"name": "setting", "sql": "SELECT current_setting('cluster_name') = '$(HOME)'"},
    ]);
    let verification = json!({
        "checks": checks,
        "volume": {"size": "1Gi"},
        // The image has no user with this ID.
        "runAsUser": 70,
        "parameters": {"cluster_name": "$(HOME)"},
    });
    namespace
        .patch(
            "pgconnection/db",
            json!({"verification": verification, "restore": {"allow": "None"}}),
        )
        .ok();
    namespace.pg("backup create b --all-databases").ok();

    namespace
        .pg("backup verify b --quick")
        .ok()
        .says(&["match their hashes"]);
    assert_eq!(
        condition(&namespace.get("pgbackup/b"), "Verified")["status"],
        "Unknown"
    );
    namespace
        .pg("backup verify latest")
        .ok()
        .says(&["every table equals the backup, and the checks pass"]);
    namespace.pg("backup verify b --quick").ok();
    let backup = namespace.get("pgbackup/b");
    assert_eq!(condition(&backup, "Verified")["status"], "True");
    assert!(backup["status"]["verified"]["restoreSeconds"].as_i64() > Some(0));
    namespace
        .pg("backup describe b")
        .ok()
        .says(&["Verified:    yes", "Restores in:"]);
    assert_eq!(server.databases(), ["awkward"]);
    wait_until("the Jobs to end", || {
        namespace
            .list("jobs")
            .iter()
            .all(|job| job["status"]["succeeded"] == 1)
    });
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn verification_says_which_of_its_tests_a_backup_fails() {
    let Scene {
        namespace,
        server,
        bucket,
    } = &Scene::new(1);
    let fails = |backup: &str, flags: &str, reason: &str, phrases: &[&str]| {
        namespace
            .pg(&format!("backup verify {backup} {flags}"))
            .fails(phrases);
        let verdict = condition(&namespace.get(&format!("pgbackup/{backup}")), "Verified").clone();
        assert_eq!(text(&verdict["status"]), "False");
        assert_eq!(text(&verdict["reason"]), reason);
    };
    namespace.pg("backup create older").ok();
    let checks = json!([{"name": "recent invoices", "sql": "SELECT max(id) > 9999 FROM invoices"}]);
    namespace
        .patch(
            "pgconnection/db",
            json!({"verification": {"checks": checks}}),
        )
        .ok();
    fails(
        "older",
        "",
        "CheckFailed",
        &["check \"recent invoices\" failed", "gave false"],
    );

    let damaged = namespace.taken("backup create damaged").url;
    flip_a_byte(&bucket.chunks(&damaged)[0]);
    for flags in ["--quick", ""] {
        fails(
            "damaged",
            flags,
            "BackupDamaged",
            &["1.dat.zst does not match its SHA-256"],
        );
    }
    namespace
        .pg("backup describe latest")
        .ok()
        .says(&["Name:        older"]);

    let noisy = "CREATE TABLE log (n int); CREATE FUNCTION note(int) RETURNS bool LANGUAGE plpgsql
                     AS 'BEGIN INSERT INTO public.log VALUES ($1); RETURN true; END';
                 CREATE TABLE t (n int CHECK (note(n))); INSERT INTO t VALUES (1)";
    server.create("noisy", noisy);
    namespace.pg("backup create noisy --database noisy").ok();
    fails(
        "noisy",
        "",
        "ContentDiffers",
        &["public.log (1 row in the backup, 2 restored)"],
    );

    server.mock_extension("homemade", "CREATE DOMAIN code AS int");
    server.sql(
        "app",
        "CREATE EXTENSION homemade; CREATE TABLE coded (n code)",
    );
    namespace.pg("backup create extended").ok();
    fails(
        "extended",
        "",
        "ExtensionMissing",
        &["homemade", "spec.verification.image"],
    );
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn an_operators_extension_pg_cron_and_a_login_trigger_do_not_fail_a_verification() {
    let Scene {
        namespace, server, ..
    } = &Scene::new(1);
    server.mock_extension("pgaudit", "");
    server.mock_extension("pg_cron", crate::executor::providers::PG_CRON);
    server.sql(
        "app",
        "CREATE EXTENSION pgaudit; CREATE EXTENSION pg_cron;
         INSERT INTO cron.job (command) VALUES ('VACUUM');
         CREATE TABLE logins ();
         CREATE FUNCTION note() RETURNS event_trigger LANGUAGE plpgsql
             AS 'BEGIN INSERT INTO public.logins DEFAULT VALUES; END';
         CREATE EVENT TRIGGER note ON login EXECUTE FUNCTION note()",
    );
    namespace.pg("backup create b").ok();
    namespace
        .pg("backup verify b")
        .ok()
        .says(&["equals the backup", "pgaudit", "pg_cron"]);
    let backup = namespace.get("pgbackup/b");
    assert_eq!(condition(&backup, "Verified")["status"], "True");
}
