//! The three ways to install, and uninstalling.

use serde_json::json;

use crate::harness::{
    Bucket, Cluster, IMAGE, Namespace, Postgres, PrivateRegistry, SYSTEM, Scene, documented,
    project, run, testbed, text, wait_until,
};

fn is_installed() -> bool {
    let found = run("kubectl get deployment,pods -o name -n")
        .arg(SYSTEM)
        .ok();
    !found.out.is_empty()
}

/// Takes a backup once the controller runs, and gives the id of the installation that took it.
fn back_up(namespace: &Namespace, name: &str) -> String {
    run("kubectl rollout status deployment/pg-controller -n")
        .arg(SYSTEM)
        .ok();
    let backup = namespace.pg("backup create -o json").arg(name).json();
    text(&backup["status"]["installation"]).to_owned()
}

fn install() {
    run("kubectl pg install --image").arg(IMAGE).ok();
}

fn uninstall() {
    // The clusters of earlier tests may not have been deleted with their namespaces yet.
    run("kubectl delete pgcluster --all --all-namespaces").ok();
    run("kubectl pg uninstall")
        .ok()
        .says(&["deployment.apps/pg-controller deleted", "all data stay"]);
    wait_until("the controller to go", || !is_installed());
}

#[test]
fn uninstalling_keeps_the_backups_and_installing_again_keeps_the_installations_id() {
    let Scene {
        namespace, bucket, ..
    } = &Scene::new(1);
    let installation = back_up(namespace, "before");
    uninstall();
    namespace
        .pg("doctor")
        .exits_with(3)
        .says(&["PROBLEM controller: it is not installed"]);
    namespace
        .pg("status")
        .exits_with(3)
        .says(&["it is not running"]);
    install();
    assert_eq!(back_up(namespace, "after"), installation);
    assert_eq!(namespace.names("pgbackup"), ["after", "before"]);
    assert_eq!(bucket.backups().len(), 2);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn the_quick_start_works_with_a_private_registry_and_one_more_flag() {
    let registry = PrivateRegistry::start();
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let namespace = Namespace::new();
    let create_pull_secret = |namespace: &Namespace, name: &str| {
        let create = format!("create secret docker-registry {name} {}", registry.login);
        namespace.kubectl(&create).ok();
    };
    create_pull_secret(&namespace, "pull");
    namespace.login("db-app", &server, "postgres", "postgres");
    namespace.root_keys("s3-keys");
    let quick_start = documented("README.md", "Quick start");
    let quick_start = quick_start.replace("pg install", "pg install --image-pull-secret pull");
    namespace
        .shell(&quick_start)
        .env("IMAGE", &registry.image)
        .env("BUCKET", bucket.url().trim_start_matches("s3://"))
        .env("ENDPOINT", testbed("AWS_ENDPOINT_URL"))
        .ok();
    assert_eq!(bucket.backups().len(), 1);

    namespace.pg("schedule create s --cron @yearly").ok();
    let cron_job = namespace.wait_for("cronjob/s-pg-backup", "its pod", |_| true);
    let pod = &cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"];
    assert_eq!(pod["imagePullSecrets"], json!([{"name": "pull"}]));
    let flags = "--instances 1 --image-pull-secret own";
    let pods = Cluster::create(&namespace, "shop", flags).pods();
    assert_eq!(
        pods[0].object["spec"]["imagePullSecrets"],
        json!([{"name": "own"}, {"name": "pull"}])
    );

    // Another namespace does not get the login. That of its service account still counts.
    let other = Namespace::new();
    other.login("db", &server, "postgres", "postgres");
    other
        .pg("connection add db --secret db")
        .fails(&["401", "must have it in the Secret \"pull\""]);
    create_pull_secret(&other, "own");
    other
        .kubectl("patch serviceaccount kubectl-pg-executor -p")
        .arg(json!({"imagePullSecrets": [{"name": "own"}]}).to_string())
        .ok();
    other.pg("connection check db").ok();

    // An upgrade would keep the setting.
    uninstall();
    install();
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn kustomize_and_helm_install_it_too_and_no_uninstall_touches_the_data() {
    let Scene {
        namespace, bucket, ..
    } = &Scene::new(1);
    let folder = tempfile::tempdir().unwrap();
    let installation = back_up(namespace, "plugin");
    uninstall();

    run("ln -s")
        .arg(project("manifests"))
        .arg(folder.path())
        .ok();
    let follow = |heading| {
        run("bash -ec")
            .arg(documented("docs/installing.md", heading))
            .env("IMAGE", IMAGE)
            .dir(&folder)
            .ok()
    };
    follow("Kustomize");
    assert_eq!(back_up(namespace, "kustomize"), installation);

    namespace
        .patch("pgbackup/plugin", json!({"deletionPolicy": "Delete"}))
        .ok();
    namespace.wait_for_finalizer("pgbackup/plugin");
    run("kubectl pg uninstall --delete-crds").fails(&["The data in the buckets stays", "--yes"]);
    run("kubectl pg uninstall --delete-crds --yes").ok();
    wait_until("the definitions to go", || {
        run("kubectl get crd -o name").ok().out.is_empty()
    });
    namespace.pg("backup list").fails(&["not installed"]);

    follow("Helm");
    let helm = |words: &str| run(&format!("helm -n {SYSTEM} {words}")).dir(&folder);
    helm(&format!(
        "upgrade kubectl-pg manifests/generated/chart --reuse-values --wait \
         --set watch={{{}}},maxJobs=3",
        namespace.name
    ))
    .ok();
    assert_eq!(
        run("kubectl get clusterrolebinding kubectl-pg-controller --ignore-not-found")
            .ok()
            .out,
        ""
    );
    namespace
        .pg("connection add db --secret db --no-check")
        .ok();
    namespace.store("s3", &bucket.url(), "");
    assert_eq!(back_up(namespace, "helm"), installation);
    helm("uninstall kubectl-pg --wait").ok();
    assert_eq!(namespace.names("pgbackup"), ["helm"]);
    assert_eq!(bucket.backups().len(), 3);
    install();
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn helm_takes_over_from_the_plugin_with_all_objects() {
    uninstall();
    // Helm's marks from another test would stay on the definitions.
    run("kubectl pg uninstall --delete-crds --yes").ok();
    wait_until("the definitions to go", || {
        run("kubectl get crd -o name").ok().out.is_empty()
    });
    install();
    let Scene { namespace, .. } = &Scene::new(1);
    let installation = back_up(namespace, "plugin");
    uninstall();

    let follow = |heading| {
        run("bash -ec")
            .arg(documented("docs/installing.md", heading))
            .env("IMAGE", IMAGE)
            .dir(project(""))
    };
    follow("Helm").fails(&["cannot be imported"]);
    follow("Moving to Helm").ok();
    assert_eq!(back_up(namespace, "helm"), installation);
    assert_eq!(namespace.names("pgbackup"), ["helm", "plugin"]);

    // A later chart changes fields of the definitions that the plugin has set.
    let folder = tempfile::tempdir().unwrap();
    let upgrade = format!(
        "cp -r \"$CHART\" chart
         sed -i 's/The number of pods/The count of pods/' chart/templates/cluster-crd.yaml
         helm upgrade kubectl-pg ./chart -n {SYSTEM} --reuse-values --set imagePullSecret=pull"
    );
    run("bash -ec")
        .arg(upgrade)
        .env("CHART", project("manifests/generated/chart"))
        .dir(&folder)
        .ok();
    run("kubectl get crd,deployment -o json -n")
        .arg(SYSTEM)
        .ok()
        .says(&["The count of pods", "--image-pull-secret=pull"]);
    run("helm uninstall kubectl-pg --wait -n").arg(SYSTEM).ok();
    install();
}
