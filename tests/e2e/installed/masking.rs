//! A connection's masking rules, through the plugin.

use serde_json::json;

use crate::harness::{
    Bucket, MASK_KEY, Namespace, Postgres, assert_has_no_marker, files_with_markers, personal_rules,
};

const REFRESH: &str =
    "restore create --backup latest --from prod --to staging --database staging --replace --yes";

struct Servers {
    namespace: Namespace,
    staging: Postgres,
    _production: Postgres,
    _bucket: Bucket,
}

impl Servers {
    fn new(fill: impl FnOnce(&Postgres) -> String) -> Self {
        let production = Postgres::start(18);
        let staging = Postgres::start(18);
        let bucket = Bucket::new();
        let namespace = Namespace::new();
        fill(&production);
        staging.create("staging", "");
        namespace.store("s3", &bucket.url(), "");
        namespace.connection("prod", &production, "app", "--allow-restore None");
        namespace.connection(
            "staging",
            &staging,
            "staging",
            "--restore-from prod --allow-restore Replace",
        );
        namespace.secret("mask-key", json!({"anything": MASK_KEY}));
        namespace.pg("backup create --connection prod").ok();
        Self {
            namespace,
            staging,
            _production: production,
            _bucket: bucket,
        }
    }

    fn set_rules(&self, rules: &str) {
        let set = self
            .namespace
            .pg("connection set staging --mask-key-secret mask-key --mask");
        set.arg(self.staging.write("rules.yaml", rules)).ok();
    }
}

#[test]
fn every_restore_into_a_connection_with_rules_is_masked_and_nothing_shows_a_real_value() {
    let servers = Servers::new(|production| production.load("app", "personal.sql", ""));
    let Servers {
        namespace, staging, ..
    } = &servers;
    namespace
        .pg("connection set staging --mask")
        .arg(staging.write("rules.yaml", &personal_rules()))
        .fails(&["give both --mask FILE and --mask-key-secret"]);
    servers.set_rules(&personal_rules().replace("      born: date\n", ""));

    namespace
        .pg(REFRESH)
        .fails(&["public.people: no rule for born", "mask-draft"]);
    let added = namespace.pg("connection mask-draft staging").ok().out;
    assert!(
        added.ends_with(
            "tables:\n  public.people:\n    columns:\n      born: date # looks personal\n"
        )
    );
    servers.set_rules(&personal_rules());
    namespace
        .pg(REFRESH)
        .ok()
        .says(&[", masked", "mask 27 columns", "are left out"]);

    assert_eq!(
        staging.sql(
            "staging",
            "SELECT count(*) FROM mailing WHERE email LIKE '%.invalid'"
        ),
        "51"
    );
    assert_eq!(files_with_markers(staging), "");
    let shown = namespace.all_that_is_shown();
    assert_has_no_marker(&shown);
    assert!(!shown.contains(MASK_KEY.trim()));

    namespace
        .pg("connection describe staging")
        .ok()
        .says(&["rules for 6 tables, with the key in the Secret mask-key"]);
    namespace
        .pg("connection add staging --secret staging --overwrite --no-check")
        .fails(&["would remove the masking rules"]);
    namespace
        .pg("connection set staging --unset mask")
        .fails(&["REAL DATA", "--yes"]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn rules_for_5000_tables_are_drafted_stored_and_applied() {
    let servers = Servers::new(|production| {
        let url = production.create("app", "");
        let columns = "string_agg(format('c_%s int', left(md5(t || '.' || c), 10)), ', ')";
        for first in (0..5000).step_by(500) {
            production.sql("app", &format!(
                "DO $$ BEGIN FOR t IN {first}..{first} + 499 LOOP
                     EXECUTE format('CREATE TABLE t%s (email text, %s)', t, (SELECT {columns} FROM generate_series(1, 19) c));
                 END LOOP; END $$"
            ));
        }
        production.sql("app", "INSERT INTO t4999 (email) VALUES ('MARKER')");
        url
    });
    let namespace = &servers.namespace;

    let draft = namespace
        .pg("connection mask-draft staging")
        .ok()
        .says(&["100,000 columns"]);
    servers.set_rules(&draft.out);
    namespace.pg(REFRESH).ok().says(&["mask 5,000 columns"]);

    assert!(
        servers
            .staging
            .sql("staging", "SELECT email FROM t4999")
            .ends_with("@mask.invalid")
    );
}
