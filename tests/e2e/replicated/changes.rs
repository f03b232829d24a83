//! Changing a cluster that is in use.

use serde_json::json;

use crate::harness::*;

#[test]
fn switching_over_and_scaling_lose_no_commit_and_never_cut_off_the_primary() {
    let namespace = Namespace::new();
    let cluster = Cluster::create(&namespace, "db", "");
    let writers = Writers::start(&cluster);
    cluster.pg("promote").arg("db-0").fails(&["is the primary already"]);
    cluster.pg("promote").arg("db-7").fails(&["only the instances"]);
    cluster.pg("promote").arg("2").ok().says(&["has the primary db-2"]);
    writers.assert_sound(&cluster);
    let reader = cluster.url("app", &cluster.service("ro"));
    let is_replica = || Session::encrypted(&reader).ok()?.try_sql("SELECT pg_is_in_recovery()").ok();
    wait_until("the replicas' Service", || (0..6).all(|_| is_replica().as_deref() == Some("t")));

    namespace.kubectl("scale pgcluster/db --replicas 2").ok();
    let status = cluster.healthy_from(3);
    assert_eq!((&status["readyInstances"], &status["term"]), (&json!(2), &json!(3)));
    assert_says(&namespace.wait_for_condition(&cluster.object, "Synchronous", "OneReplica"), &["a failover can lose"]);
    writers.assert_sound(&cluster);

    cluster.pg("scale").words("--instances 4").ok();
    assert_says(&namespace.wait_for_condition(&cluster.object, "Synchronous", "Quorum"), &["2 of 3 replicas"]);
    writers.assert_sound(&cluster);
    let slots =
        "SELECT count(*), bool_and(active), current_setting('max_slot_wal_keep_size') FROM pg_replication_slots";
    assert_eq!(cluster.session().sql(slots), "3|t|256MB");

    namespace.patch(&cluster.object, json!({"storageSize": "2Gi"})).ok();
    let is_grown = |claim: &serde_json::Value| claim["spec"]["resources"]["requests"]["storage"] == "2Gi";
    wait_until("the volumes to grow", || namespace.list("pvc").iter().all(is_grown));
    wait_until("the bound to follow", || cluster.session().sql(slots) == "3|t|512MB");
    assert_eq!(cluster.healthy_from(3)["term"], 3);
}

#[test]
fn a_new_minor_and_new_parameters_roll_out_with_one_switchover_and_a_bad_one_stops_at_a_replica() {
    let namespace = Namespace::new();
    let cluster = Cluster::create(&namespace, "db", "");
    let writers = Writers::start(&cluster);
    namespace.patch(&cluster.object, json!({"parameters": {"work_mem": "plenty"}})).ok();
    let is_told = |found: &serde_json::Value| {
        condition(found, "Ready")["message"].as_str().is_some_and(|said| said.contains("plenty"))
    };
    assert_eq!(namespace.wait_for(&cluster.object, "the cause", is_told)["status"]["term"], 1);
    // A drain must not take a second instance.
    wait_until("the budget to be spent", || cluster.pods()[1].is_kept_by_its_budget());
    writers.assert_sound(&cluster);

    // A standby cannot run with fewer connections than its primary has, so this one needs care.
    ctr("images tag --force docker.io/library/postgres:18 docker.io/library/postgres:18.0").ok();
    let parameters = json!({"work_mem": "8MB", "max_connections": "150", "application_name": "it's \\ $(x)"});
    namespace.patch(&cluster.object, json!({"version": "18.0", "parameters": parameters})).ok();
    assert_eq!(cluster.healthy_from(2)["term"], 2);
    let settings =
        "SELECT current_setting('work_mem'), current_setting('max_connections'), current_setting('application_name')";
    for pod in cluster.pods() {
        assert_eq!(pod.0["spec"]["containers"][0]["image"], "postgres:18.0");
        assert_eq!(
            Session::encrypted(&cluster.url("app", pod.address())).unwrap().sql(settings),
            "8MB|150|it's \\ $(x)"
        );
    }
    writers.assert_sound(&cluster);

    namespace.patch(&cluster.object, json!({"parameters": {"max_connections": "80"}})).ok();
    cluster.healthy_from(3);
    let limit =
        |pod: &Pod| Session::encrypted(&cluster.url("app", pod.address())).ok()?.try_sql("SHOW max_connections").ok();
    wait_until("the lower limit", || cluster.pods().iter().all(|pod| limit(pod).as_deref() == Some("80")));
    writers.assert_sound(&cluster);
}

#[test]
fn logins_are_scram_over_tls_and_a_new_certificate_or_password_needs_no_restart() {
    let (namespace, first, second) = (Namespace::new(), Authority::new(), Authority::new());
    let issue = |authority: &Authority| {
        authority.issue("server", "DNS:db-rw");
        let files = json!({"tls.crt": authority.read("server.crt"), "tls.key": authority.read("server.key")});
        namespace.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "own"}, "type": "kubernetes.io/tls", "stringData": files})).ok();
    };
    issue(&first);
    let cluster = Cluster::create(&namespace, "db", "--instances 1 --tls-secret own");
    let (mut session, address, password) =
        (cluster.session(), cluster.service("rw"), cluster.secret("app", "password"));
    let login = |password: &str, tls: &str| {
        run("psql -XAtwc SELECT")
            .arg(format!("host=db-rw hostaddr={address} user=app require_auth=scram-sha-256 {tls}"))
            .env("PGPASSWORD", password)
            .finish()
    };
    let trusting = |authority: &Authority| format!("sslmode=verify-full sslrootcert={}", authority.path("ca.crt"));
    login(&password, &trusting(&first)).ok();
    // It must run in whatever image the user names.
    assert_says(&namespace.kubectl("exec db-0 -- ldd /proc/1/exe").finish().out, &["statically linked"]);
    login(&password, "sslmode=disable").fails(&["no encryption"]);

    issue(&second);
    namespace.patch_secret("db-app", json!({"password": PASSWORD}));
    // The kubelet looks at a pod's Secrets once a minute, or when the pod changes.
    wait_until("both", || {
        namespace.kubectl(&format!("annotate --overwrite pod/db-0 nudge={}", unique("n"))).ok();
        login(PASSWORD, &trusting(&second)).code == Some(0)
    });
    login(&password, &trusting(&second)).fails(&["password authentication failed"]);
    assert_eq!(session.sql("SELECT 1"), "1");
    let all =
        namespace.kubectl("logs db-0").ok().out + &namespace.kubectl("get pg,pods,leases,events -o yaml").ok().out;
    for secret in [
        &password,
        PASSWORD,
        &cluster.secret("superuser", "password"),
        &cluster.secret("superuser", "replication-password"),
        "SCRAM-SHA-256$",
    ] {
        assert!(!all.contains(secret));
    }
}
