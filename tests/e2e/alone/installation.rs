//! The three ways to install, and uninstalling.

use serde_json::json;

use crate::harness::*;

fn is_installed() -> bool {
    !run(&format!("kubectl get deployment,pods -n {SYSTEM} -o name"))
        .ok()
        .out
        .is_empty()
}

#[test]
fn kustomize_and_helm_install_it_too_and_no_uninstall_touches_the_data() {
    let (
        Scene {
            namespace, bucket, ..
        },
        folder,
    ) = (&Scene::new(1), tempfile::tempdir().unwrap());
    let work = |name: &str| {
        run(&format!(
            "kubectl rollout status deployment/pg-controller -n {SYSTEM}"
        ))
        .ok();
        text(
            &namespace
                .pg(&format!("backup create {name} -o json"))
                .json()["status"]["installation"],
        )
        .to_owned()
    };
    let installation = work("plugin");
    // Those of earlier tests may not have gone with their namespaces yet.
    run("kubectl delete pgcluster --all --all-namespaces").ok();
    run("kubectl pg uninstall")
        .ok()
        .says(&["deployment.apps/pg-controller deleted", "all data stay"]);
    wait_until("the controller to go", || !is_installed());
    assert_eq!(
        namespace
            .pg("doctor")
            .finish()
            .says(&["PROBLEM controller: it is not installed"])
            .code,
        Some(3)
    );
    assert_eq!(
        namespace
            .pg("status")
            .finish()
            .says(&["it is not running"])
            .code,
        Some(3)
    );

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
    assert_eq!(work("kustomize"), installation);

    namespace
        .patch("pgbackup/plugin", json!({"deletionPolicy": "Delete"}))
        .ok();
    namespace.wait_for("pgbackup/plugin", "the finalizer", |backup| {
        backup["metadata"]["finalizers"].is_array()
    });
    run("kubectl pg uninstall --delete-crds").fails(&["The data in the buckets stays", "--yes"]);
    run("kubectl pg uninstall --delete-crds --yes").ok();
    wait_until("the definitions to go", || {
        run("kubectl get crd -o name").ok().out.is_empty()
    });
    namespace.pg("backup list").fails(&["not installed"]);

    follow("Helm");
    let helm = |words: &str| run(&format!("helm -n {SYSTEM} {words}")).dir(&folder);
    helm(&format!(
        "upgrade kubectl-pg manifests/generated/chart --reuse-values --wait --set watch={{{}}},maxJobs=3",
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
    assert_eq!(work("helm"), installation);
    helm("uninstall kubectl-pg --wait").ok();
    assert_eq!(
        (namespace.names("pgbackup"), bucket.backups().len()),
        (vec!["helm".into()], 3)
    );
    run(&format!("kubectl pg install --image {IMAGE}")).ok();
}
