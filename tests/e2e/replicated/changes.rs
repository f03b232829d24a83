//! Changing a cluster that is in use.

use serde_json::json;

use crate::harness::{
    Authority, Cluster, Namespace, PASSWORD, Pod, Session, Writers, assert_says,
    assert_serves_the_shipped_metrics, condition, ctr, run, text, unique, wait_until,
};

#[test]
fn switching_over_and_scaling_lose_no_commit_and_never_cut_off_the_primary() {
    let namespace = Namespace::new();
    let cluster = Cluster::create(&namespace, "db", "");
    let writers = Writers::start(&cluster);
    cluster
        .pg("promote")
        .arg("db-0")
        .fails(&["is the primary already"]);
    cluster
        .pg("promote")
        .arg("db-7")
        .fails(&["only the instances"]);
    cluster
        .pg("promote")
        .arg("2")
        .ok()
        .says(&["has the primary db-2"]);
    writers.assert_sound(&cluster);
    let reader = cluster.url("app", &cluster.service("ro"));
    let is_in_recovery = || {
        let mut session = Session::encrypted(&reader).ok()?;
        session.try_sql("SELECT pg_is_in_recovery()").ok()
    };
    wait_until("the replicas' Service", || {
        (0..6).all(|_| is_in_recovery().as_deref() == Some("t"))
    });

    for pod in cluster.pods() {
        let mut superuser = cluster.superuser(&pod);
        let in_force = "
            SELECT setting FROM pg_settings WHERE name IN
            ('synchronous_standby_names', 'synchronous_commit', 'fsync', 'wal_sender_timeout')
                ORDER BY name";
        let before = superuser.sql(in_force);
        let changes = [
            "synchronous_standby_names = ''",
            "synchronous_commit = off",
            "fsync = off",
            "wal_sender_timeout = 0",
        ];
        for change in changes.into_iter().chain(["work_mem = '5MB'"]) {
            superuser.sql(&format!("ALTER SYSTEM SET {change}"));
        }
        superuser.sql("SELECT pg_reload_conf()");
        let overrides = "
            SELECT name FROM pg_file_settings WHERE sourcefile LIKE '%auto.conf'
                AND name <> 'work_mem'";
        wait_until("the correction", || {
            superuser.sql(overrides).is_empty() && superuser.sql(in_force) == before
        });
        wait_until("the harmless setting", || {
            superuser.sql("SHOW work_mem") == "5MB"
        });
    }

    // A correction loses no setting that is written at the same moment.
    let mut superuser = cluster.superuser(&cluster.pods()[0]);
    let is_corrected = "SELECT count(*) = 0 FROM pg_file_settings WHERE name = 'fsync'";
    let count_kept = "SELECT count(*) FROM pg_file_settings WHERE name LIKE 'kept.n%'";
    let mut written = 0;
    for _ in 0..5 {
        superuser.sql("ALTER SYSTEM SET fsync = off");
        while superuser.sql(is_corrected) != "t" {
            written += 1;
            superuser.sql(&format!("SET kept.n{written} = 1"));
            superuser.sql(&format!("ALTER SYSTEM SET kept.n{written} = 1"));
            assert!(written < 5000, "fsync = off was never corrected");
        }
    }
    assert_eq!(superuser.sql(count_kept), written.to_string());

    // Commits wait for replicas again only once the checkpointer has read the corrected setting.
    // A busy checkpointer does not read it.
    namespace.wait_for_condition(&cluster.object, "Synchronous", "Quorum");
    let (primary, _) = cluster.primary_and_replicas();
    let mut superuser = cluster.superuser(&primary);
    let checkpointer =
        superuser.sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'");
    let signal = |name: &str| {
        namespace
            .kubectl("exec")
            .arg(primary.name())
            .words("-- sh -c")
            .arg(format!("kill -{name} {checkpointer}"))
            .ok()
    };
    signal("STOP");
    superuser.sql("ALTER SYSTEM SET synchronous_standby_names = ''");
    let is_asked =
        "SELECT count(*) > 0 FROM pg_stat_activity WHERE query = 'CHECKPOINT' AND state = 'active'";
    wait_until("the instance to wait for a checkpoint", || {
        superuser.sql(is_asked) == "t"
    });
    namespace.wait_for_condition(&cluster.object, "Synchronous", "QuorumLapsed");
    signal("CONT");
    namespace.wait_for_condition(&cluster.object, "Synchronous", "Quorum");

    namespace.kubectl("scale pgcluster/db --replicas 2").ok();
    let status = cluster.healthy_from(3);
    assert_eq!(status["readyInstances"], 2);
    assert_eq!(status["term"], 3);
    assert_says(
        &namespace.wait_for_condition(&cluster.object, "Synchronous", "OneReplica"),
        &["a failover can lose"],
    );
    writers.assert_sound(&cluster);

    cluster.pg("scale").words("--instances 4").ok();
    assert_says(
        &namespace.wait_for_condition(&cluster.object, "Synchronous", "Quorum"),
        &["2 of 3 replicas"],
    );
    writers.assert_sound(&cluster);
    let url = format!(
        "http://{}:8008/metrics",
        cluster.primary_and_replicas().0.address()
    );
    let metrics = run("curl -fsS --noproxy *").arg(url).ok().out;
    assert_serves_the_shipped_metrics(&metrics, |name| name.starts_with("kubectl_pg_instance_"));

    let slots = "
        SELECT count(*), bool_and(active), current_setting('max_slot_wal_keep_size')
            FROM pg_replication_slots";
    assert_eq!(cluster.session().sql(slots), "3|t|256MB");

    namespace
        .patch(&cluster.object, json!({"storageSize": "2Gi"}))
        .ok();
    let is_grown =
        |claim: &serde_json::Value| claim["spec"]["resources"]["requests"]["storage"] == "2Gi";
    wait_until("the volumes to grow", || {
        namespace.list("pvc").iter().all(is_grown)
    });
    wait_until("the bound to follow", || {
        cluster.session().sql(slots) == "3|t|512MB"
    });
    assert_eq!(cluster.healthy_from(3)["term"], 3);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_new_minor_and_new_parameters_roll_out_with_one_switchover_and_a_bad_one_restarts_nothing() {
    let namespace = Namespace::new();
    // The image has no user with this ID.
    let cluster = Cluster::create(&namespace, "db", "--run-as-user 70");
    let writers = Writers::start(&cluster);
    let uids = || -> Vec<_> {
        let pods = cluster.pods();
        pods.iter()
            .map(|pod| pod.object["metadata"]["uid"].clone())
            .collect()
    };
    let first_uids = uids();
    // The pod that tries a new configuration would request less than this.
    namespace.limit_range(json!({"type": "Container", "min": {"cpu": "50m", "memory": "128Mi"}}));
    cluster.assert_refuses(json!({"work_mem": "plenty"}), "plenty");
    cluster.assert_refuses(
        json!({"work_mem": null, "max_replication_slots": "1"}),
        "at least 3",
    );
    cluster.assert_refuses(
        json!({"max_replication_slots": null, "max_wal_senders": "0"}),
        "max_wal_senders",
    );

    // An earlier release passed such a value on to the StatefulSet.
    let setup = "/spec/template/spec/containers/0/env/0/value";
    let in_use = || text(namespace.get("sts/db").pointer(setup).unwrap()).to_owned();
    let safe = in_use();
    let stored = safe.replace(
        r#""parameters":{"#,
        r#""parameters":{"max_wal_senders":"0","#,
    );
    assert_ne!(stored, safe);
    let patch = json!([{"op": "replace", "path": setup, "value": stored}]);
    namespace
        .kubectl("patch sts/db --type json -p")
        .arg(patch.to_string())
        .ok();
    wait_until("the unsafe value to be left out", || in_use() == safe);
    assert_eq!(uids(), first_uids);
    writers.assert_sound(&cluster);

    // The roles as that release had them. The next primary converts them.
    let mut superuser = cluster.superuser(&cluster.pods()[0]);
    wait_until("the roles' rights", || {
        superuser.sql("SELECT pg_has_role('kubectl_pg_restore', 'app', 'USAGE')") == "t"
    });
    superuser.sql("ALTER DATABASE kubectl_pg_rewind IS_TEMPLATE false");
    superuser.sql("DROP DATABASE kubectl_pg_rewind");
    superuser.sql("ALTER ROLE kubectl_pg_replication SUPERUSER; DROP ROLE kubectl_pg_restore");
    namespace.kubectl("delete secret db-pg-restore").ok();

    // A standby cannot run with fewer connections than its primary has, so this one needs care.
    let new_minor = "docker.io/library/postgres:18.0-trixie";
    ctr("images tag --force docker.io/library/postgres:18")
        .arg(new_minor)
        .ok();
    let parameters = json!({
        "max_wal_senders": "0x10",
        "work_mem": "8MB",
        "max_connections": "150",
        "application_name": "it's \\ $(x)",
    });
    namespace
        .patch(
            &cluster.object,
            json!({"version": "18.0", "parameters": parameters}),
        )
        .ok();
    assert_eq!(cluster.healthy_from(2)["term"], 2);
    let settings = "
        SELECT current_setting('work_mem'), current_setting('max_connections'),
            current_setting('application_name')";
    for pod in cluster.pods() {
        assert_eq!(pod.object["spec"]["containers"][0]["image"], new_minor);
        assert_eq!(
            cluster.try_sql_on(&pod, settings).unwrap(),
            "8MB|150|it's \\ $(x)"
        );
    }
    writers.assert_sound(&cluster);

    let mut session = cluster.session();
    wait_until("the conversion", || {
        session.sql("SELECT rolname FROM pg_roles WHERE rolsuper") == "postgres"
    });
    let restorer = format!(
        "host={} user=kubectl_pg_restore dbname=app",
        cluster.service("rw")
    );
    let password = cluster.secret("pg-restore", "password");
    let as_restorer = |sql: &str| {
        run("psql -XAtwc")
            .arg(sql)
            .arg(&restorer)
            .env("PGPASSWORD", &password)
            .finish()
    };
    wait_until("the login of restores", || {
        as_restorer("SET ROLE app").code == Some(0)
    });
    as_restorer("SET ROLE kubectl_pg_replication").fails(&["permission denied"]);
    as_restorer("COPY (SELECT) TO PROGRAM 'true'").fails(&["permission denied"]);

    namespace
        .patch(
            &cluster.object,
            json!({"parameters": {"max_connections": "80"}}),
        )
        .ok();
    cluster.healthy_from(3);
    let has_the_limit =
        |pod: &Pod| cluster.try_sql_on(pod, "SHOW max_connections").as_deref() == Some("80");
    wait_until("the lower limit", || {
        cluster.pods().iter().all(has_the_limit)
    });
    writers.assert_sound(&cluster);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn logins_are_scram_over_tls_and_a_new_certificate_or_password_needs_no_restart() {
    let namespace = Namespace::new();
    let first = Authority::new();
    let second = Authority::new();
    let issue = |authority: &Authority| {
        authority.issue("server", "DNS:db-rw");
        let files = json!({
            "tls.crt": authority.read("server.crt"),
            "tls.key": authority.read("server.key"),
            "ca.key": "private",
        });
        namespace
            .apply(json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": "own"},
                "type": "kubernetes.io/tls",
                "stringData": files,
            }))
            .ok();
    };
    issue(&first);
    let cluster = Cluster::create(&namespace, "db", "--instances 1 --tls-secret own");
    let mut session = cluster.session();
    let address = cluster.service("rw");
    let password = cluster.secret("app", "password");
    let login = |password: &str, tls: &str| {
        run("psql -XAtwc SELECT")
            .arg(format!(
                "host=db-rw hostaddr={address} user=app require_auth=scram-sha-256 {tls}"
            ))
            .env("PGPASSWORD", password)
            .finish()
    };
    let trusting = |authority: &Authority| {
        format!(
            "sslmode=verify-full sslrootcert={}",
            authority.path("ca.crt")
        )
    };
    login(&password, &trusting(&first)).ok();
    // pg-instance must run in whatever image the user names.
    assert_says(
        &namespace
            .kubectl("exec db-0 -- ldd /proc/1/exe")
            .finish()
            .out,
        &["statically linked"],
    );
    login(&password, "sslmode=disable").fails_with(2, &["no encryption"]);
    let mounted = namespace
        .kubectl("exec db-0 -- sh -c")
        .arg("cd /run/kubectl-pg && echo */*")
        .ok()
        .out;
    assert_eq!(
        mounted.trim(),
        "app/dbname app/password restore/password superuser/password \
         superuser/replication-password tls/tls.crt tls/tls.key"
    );

    // The session that outlives all this shows that the only server was never stopped.
    cluster.assert_refuses(json!({"shared_bufers": "64MB"}), "shared_bufers");
    cluster.assert_refuses(
        json!({"shared_bufers": null, "shared_preload_libraries": "no_such"}),
        "no_such",
    );
    cluster.assert_refuses(
        json!({"shared_preload_libraries": null, "huge_pages": "on"}),
        "no huge pages",
    );
    namespace
        .patch(
            &cluster.object,
            json!({"parameters": null, "pod": {"image": "postgres:17"}}),
        )
        .ok();
    namespace.wait_for(&cluster.object, "the image to be refused", |found| {
        text(&condition(found, "Ready")["message"])
            .contains("the image has PostgreSQL 17, and the volumes need 18")
    });
    namespace
        .patch(&cluster.object, json!({"pod": {"image": null}}))
        .ok();
    cluster.healthy_from(1);
    wait_until("the trials to go", || {
        namespace
            .names("jobs")
            .iter()
            .all(|name| !name.contains("trial"))
    });

    issue(&second);
    namespace.patch_secret("db-app", json!({"password": PASSWORD}));
    // The kubelet looks at a pod's Secrets once a minute, or when the pod changes.
    wait_until("the new certificate and password", || {
        namespace
            .kubectl(&format!(
                "annotate --overwrite pod/db-0 nudge={}",
                unique("n")
            ))
            .ok();
        login(PASSWORD, &trusting(&second)).code == Some(0)
    });
    login(&password, &trusting(&second)).fails_with(2, &["password authentication failed"]);
    assert_eq!(session.sql("SELECT 1"), "1");
    let all = namespace.kubectl("logs db-0").ok().out
        + &namespace
            .kubectl("get pg,pods,leases,events -o yaml")
            .ok()
            .out;
    for secret in [
        &password,
        PASSWORD,
        &cluster.secret("superuser", "password"),
        &cluster.secret("superuser", "replication-password"),
        "SCRAM-SHA-256$",
    ] {
        assert!(!all.contains(secret), "{secret} is shown");
    }

    // A logical slot and a prepared transaction need these parameters. The trial runs on an empty
    // server, which has neither, so it would pass without them.
    let parameters = json!({"wal_level": "logical", "max_prepared_transactions": "5"});
    namespace
        .patch(&cluster.object, json!({"parameters": parameters}))
        .ok();
    cluster.healthy_from(1);
    let mut superuser = cluster.superuser(&cluster.pods()[0]);
    superuser.sql("SELECT pg_create_logical_replication_slot('feed', 'pgoutput')");
    superuser.sql("BEGIN; CREATE TABLE pending (); PREPARE TRANSACTION 'open'");
    namespace
        .patch(&cluster.object, json!({"parameters": null}))
        .ok();
    cluster.healthy_from(1);
    let in_force =
        "SELECT current_setting('wal_level'), current_setting('max_prepared_transactions')";
    assert_eq!(
        cluster.superuser(&cluster.pods()[0]).sql(in_force),
        "logical|1"
    );
}
