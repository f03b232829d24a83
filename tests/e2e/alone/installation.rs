//! The three ways to install, and uninstalling.

use serde_json::json;

use crate::harness::{IMAGE, Namespace, SYSTEM, Scene, documented, project, run, text, wait_until};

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
