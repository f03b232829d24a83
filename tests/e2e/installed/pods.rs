//! Jobs as admins and platforms need them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};

use crate::harness::{
    Authority, Bucket, Fault, IMAGE, IdentityService, NODE, Namespace, Postgres, Proxy, ROLE_ARN,
    Scene, assert_same, free_port, noise, restore, run, testbed, text, unique, wait_until,
};

#[test]
fn a_stores_pod_settings_reach_its_jobs_and_cron_jobs() {
    let Scene { namespace, .. } = &Scene::new(1);
    namespace.kubectl("create serviceaccount cloud").ok();
    let class = unique("class");
    run("kubectl create priorityclass --value 5")
        .arg(&class)
        .ok();
    let settings = json!({
        "nodeSelector": {"kubernetes.io/hostname": "node"},
        "tolerations": [{"key": "backups", "operator": "Exists"}],
        "priorityClassName": class,
        "imagePullSecrets": [{"name": "pull"}],
        "image": IMAGE,
        "labels": {"team": "data", "kubectl-pg.dev/run-kind": "other"},
        "annotations": {"mesh": "off", "karpenter.sh/do-not-disrupt": "false"},
    });
    namespace
        .patch(
            "pgstore/s3",
            json!({"pod": settings, "serviceAccountName": "cloud"}),
        )
        .ok();
    namespace.pg("schedule create s --cron @yearly").ok();
    namespace.pg("backup create").ok();
    let cron_job = namespace.wait_for("cronjob/s-pg-backup", "its pod", |_| true);
    let pod = &namespace.list("pods")[0];
    assert_eq!(text(&pod["spec"]["serviceAccountName"]), "cloud");
    assert_eq!(
        text(&pod["metadata"]["labels"]["kubectl-pg.dev/run-kind"]),
        "backup"
    );
    let annotations = &pod["metadata"]["annotations"];
    assert_eq!(
        annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"],
        "false"
    );
    assert_eq!(annotations["karpenter.sh/do-not-disrupt"], "false");
    for pod in [pod, &cron_job["spec"]["jobTemplate"]["spec"]["template"]] {
        for path in [
            "/nodeSelector/kubernetes.io~1hostname",
            "/tolerations/0",
            "/priorityClassName",
            "/imagePullSecrets",
        ] {
            assert_eq!(pod["spec"].pointer(path), settings.pointer(path));
        }
        assert_eq!(text(&pod["metadata"]["labels"]["team"]), "data");
        assert_eq!(text(&pod["metadata"]["annotations"]["mesh"]), "off");
    }
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_schedules_pod_fits_a_quota_and_a_limit_range() {
    let Scene { namespace, .. } = &Scene::new(1);
    let resources = json!({"limits": {"cpu": "1", "memory": "256Mi"}});
    namespace
        .patch("pgstore/s3", json!({"pod": {"resources": resources}}))
        .ok();
    namespace.pg("schedule create s --cron @yearly").ok();
    let first = namespace.wait_for("cronjob/s-pg-backup", "its pod", |_| true);
    let is_admitted = || {
        let mut cron_job = namespace.get("cronjob/s-pg-backup");
        let spec = cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"].take();
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec});
        namespace.apply(pod).arg("--dry-run=server").succeeds()
    };

    // It has no room for two pods of the store's size.
    namespace
        .kubectl("create quota q --hard limits.cpu=1500m,limits.memory=400Mi")
        .ok();
    namespace.wait_for("quota/q", "its status", |quota| {
        quota["status"]["used"].is_object()
    });
    wait_until("the pod to fit the quota", is_admitted);

    namespace.limit_range(json!({
        "type": "Container",
        "min": {"cpu": "50m", "memory": "100Mi"},
        "maxLimitRequestRatio": {"cpu": 2},
    }));
    namespace.wait_for("cronjob/s-pg-backup", "new resources", |cron_job| {
        cron_job["spec"] != first["spec"]
    });
    wait_until("the pod to fit the LimitRange", is_admitted);
    namespace
        .kubectl("create job s-pg-backup-1 --from cronjob/s-pg-backup")
        .ok();
    namespace.wait_for("job/s-pg-backup-1", "success", |job| {
        job["status"]["succeeded"] == 1
    });
    assert_eq!(
        namespace.list("pgbackup")[0]["status"]["phase"],
        "Succeeded"
    );
}

/// The testbed has no admission webhooks, so this starts the backup `b` in a pod that is changed
/// as a webhook would change it.
fn back_up_in_a_changed_pod(namespace: &Namespace, change: impl FnOnce(&mut Value)) {
    namespace
        .patch(
            "pgstore/s3",
            json!({"pod": {"nodeSelector": {"no": "node"}}}),
        )
        .ok();
    namespace.pg("backup create b --no-wait").ok();
    namespace.wait_for_reason("pgbackup/b", "Unschedulable");
    let mut pod = namespace.get(&format!("pod/{}", namespace.names("pods")[0]));
    let metadata = pod["metadata"].take();
    pod["metadata"] = json!({
        "name": "changed",
        "labels": metadata["labels"],
        "annotations": metadata["annotations"],
        "ownerReferences": metadata["ownerReferences"],
    });
    pod["spec"]["nodeSelector"] = json!(null);
    pod["spec"]["nodeName"] = json!("node");
    change(&mut pod["spec"]);
    namespace.kubectl("create -f -").input(pod.to_string()).ok();
    namespace.pg("backup follow b").ok();
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_pod_with_an_arbitrary_user_and_a_sidecar_succeeds_and_is_cleared_away() {
    let Scene { namespace, .. } = &Scene::new(1);
    back_up_in_a_changed_pod(namespace, |spec| {
        let security = &spec["containers"][0]["securityContext"];
        let sidecar = json!({
            "name": "mesh",
            "image": IMAGE,
            "command": ["sleep", "infinity"],
            "securityContext": security,
        });
        spec["containers"].as_array_mut().unwrap().push(sidecar);
        spec["terminationGracePeriodSeconds"] = json!(1);
        spec["securityContext"]["runAsUser"] = json!(1_000_770_000);
        spec["securityContext"]["runAsGroup"] = json!(0);
    });
    wait_until("the pod to go", || namespace.list("pods").is_empty());
}

#[test]
fn a_job_with_no_keys_takes_the_web_identity_of_the_stores_service_account() {
    let Scene {
        namespace,
        server,
        bucket,
    } = &Scene::new(1);
    let sts = IdentityService::sts(bucket, NODE);
    namespace.kubectl("create serviceaccount cloud").ok();
    namespace
        .patch(
            "pgstore/s3",
            json!({"secret": null, "serviceAccountName": "cloud"}),
        )
        .ok();
    back_up_in_a_changed_pod(namespace, |spec| {
        assert_eq!(spec["serviceAccountName"], "cloud");
        let injected = [
            ("AWS_ROLE_ARN", ROLE_ARN),
            (
                "AWS_WEB_IDENTITY_TOKEN_FILE",
                "/var/run/secrets/kubernetes.io/serviceaccount/token",
            ),
            ("AWS_ENDPOINT_URL_STS", sts.endpoint()),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ];
        let variables = spec["containers"][0]["env"].as_array_mut().unwrap();
        variables.extend(injected.map(|(name, value)| json!({"name": name, "value": value})));
    });
    assert!(sts.requests() > 0);
    restore(&bucket.backups()[0], &server.url("copy")).ok();
    assert_same(&server.url("app"), &server.url("copy"));
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_client_certificate_takes_the_place_of_a_password() {
    let mut server = Postgres::start(18);
    let bucket = Bucket::new();
    let authority = Authority::new();
    let namespace = Namespace::new();
    server.create("app", &noise("t", 5));
    server.down("INT");
    server.require_tls(&authority, &format!("IP:{NODE}"), "cert");
    authority.issue("postgres", "DNS:client");
    let files = json!({
        "ca.crt": authority.read("ca.crt"),
        "tls.crt": authority.read("postgres.crt"),
        "tls.key": authority.read("postgres.key"),
    });
    namespace.secret("tls", files);
    namespace.store("s3", &bucket.url(), "");
    let place = format!(
        "--host {NODE} --port {} --database app --username postgres --sslmode verify-full",
        server.port
    );
    namespace
        .pg(&format!(
            "connection add db --secret tls --ca-secret tls --client-certificate-secret tls {place}"
        ))
        .ok();
    namespace
        .pg("backup create b --max-rate 10KB --no-wait")
        .ok();
    namespace.wait_for_step("pgbackup/b", "copying rows");
    let annotations = &namespace.pod_of("pgbackup/b").object["metadata"]["annotations"];
    assert_eq!(annotations["karpenter.sh/do-not-disrupt"], "true");
    let job = namespace.get("pgbackup/b")["status"]["job"].take();
    let mounted = namespace
        .kubectl(&format!(
            "exec job/{} -- ls /var/run/kubectl-pg/connection-ca",
            text(&job)
        ))
        .ok();
    assert_eq!(mounted.out, "ca.crt\n");
    namespace.pg("backup cancel b").ok();
    namespace.pg("backup create").ok();
    namespace
        .pg("restore create --backup latest --database copy")
        .ok();
    let files = format!(
        "?sslcert={}&sslkey={}",
        authority.path("postgres.crt"),
        authority.path("postgres.key")
    );
    assert_same(
        &(server.url("app") + &files),
        &(server.url("copy") + &files),
    );
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_store_is_reached_with_a_private_authority_or_through_a_proxy_in_virtual_host_style() {
    let Scene {
        namespace, server, ..
    } = &Scene::new(1);
    let authority = Authority::new();
    let folder = tempfile::tempdir().unwrap();
    let port = free_port();
    authority.issue("s3", &format!("IP:{NODE}"));
    let set_up = format!(
        "mkdir -p certs data/private; cp {} certs/public.crt; cp {} certs/private.key",
        authority.path("s3.crt"),
        authority.path("s3.key")
    );
    run("bash -ec").arg(set_up).dir(&folder).ok();
    let _minio = run("minio server data --certs-dir certs --address")
        .arg(format!("{NODE}:{port}"))
        .dir(&folder)
        .env("MINIO_ROOT_USER", testbed("AWS_ACCESS_KEY_ID"))
        .env("MINIO_ROOT_PASSWORD", testbed("AWS_SECRET_ACCESS_KEY"))
        .env("MINIO_UPDATE", "off")
        .env("MINIO_BROWSER", "off")
        .start();
    let endpoint = format!("https://{NODE}:{port}");
    wait_until("MinIO", || {
        run("curl -fsS --cacert")
            .arg(authority.path("ca.crt"))
            .arg(format!("{endpoint}/minio/health/cluster"))
            .succeeds()
    });
    namespace
        .pg(&format!(
            "store add tls --url s3://private --secret s3 --endpoint {endpoint}"
        ))
        .fails(&["certificate", "spec.ca"]);
    namespace.secret("ca", json!({"ca.crt": authority.read("ca.crt")}));
    namespace
        .patch("pgstore/tls", json!({"ca": {"name": "ca"}}))
        .ok();

    // No DNS knows this endpoint, so only the proxy can reach it.
    let was_virtual = Arc::new(AtomicBool::new(true));
    let noted = was_virtual.clone();
    let proxy = Proxy::new(move |head| {
        let is_virtual = head.contains(" http://test-") && head.contains(".s3.test:9000/");
        if !is_virtual {
            noted.store(false, Relaxed);
        }
        Fault::None
    });
    namespace
        .patch(
            "pgstore/s3",
            json!({
                "endpoint": "http://s3.test:9000",
                "addressing": "VirtualHost",
                "proxy": proxy.endpoint,
            }),
        )
        .ok();
    for store in ["tls", "s3"] {
        namespace.pg(&format!("backup create --store {store}")).ok();
        namespace
            .pg(&format!(
                "restore create --backup latest --database {store}"
            ))
            .ok();
        assert_same(&server.url("app"), &server.url(store));
    }
    assert!(was_virtual.load(Relaxed));
}
