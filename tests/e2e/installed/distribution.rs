//! The plugin as people get it: from krew, or from Cargo.

use std::path::Path;

use serde_json::Value;

use crate::harness::*;

fn keys(object: &Value) -> Vec<&str> {
    Vec::from_iter(object.as_object().unwrap().keys().map(String::as_str))
}

fn back_up_with(folder: &Path, namespace: &Namespace) {
    let kubectl = run("which kubectl").ok().out;
    let path = format!(
        "{}:{}",
        folder.display(),
        Path::new(kubectl.trim()).parent().unwrap().display()
    );
    run(kubectl.trim())
        .words("pg backup create -n")
        .arg(&namespace.name)
        .env("PATH", path)
        .dir("/")
        .ok()
        .says(&["succeeded"]);
}

#[test]
fn the_archive_and_its_manifest_pass_krews_rules_and_take_a_backup() {
    let (scene, folder) = (Scene::new(1), tempfile::tempdir().unwrap());
    let release = |script: &str| {
        run("bash")
            .arg(project("release").join(script))
            .dir(&folder)
    };
    release("archive")
        .arg(run("which kubectl-pg").ok().out.trim())
        .arg("dist")
        .ok();
    std::fs::write(folder.path().join("kubectl-pg.exe"), "MZ").unwrap();
    release("archive")
        .words("kubectl-pg.exe dist windows amd64")
        .ok();
    let manifest: Value = serde_saphyr::from_str(
        &release("krew-manifest")
            .words("dist https://example.com/pg")
            .ok()
            .out,
    )
    .unwrap();

    // krew passes over a key that it does not know, so each is compared.
    let (spec, version) = (&manifest["spec"], env!("CARGO_PKG_VERSION"));
    assert_eq!(keys(&manifest), ["apiVersion", "kind", "metadata", "spec"]);
    assert_eq!(
        keys(spec),
        [
            "caveats",
            "description",
            "homepage",
            "platforms",
            "shortDescription",
            "version"
        ]
    );
    assert_eq!(
        [
            &manifest["apiVersion"],
            &manifest["kind"],
            &manifest["metadata"]["name"],
            &spec["version"]
        ]
        .map(text),
        [
            "krew.googlecontainertools.github.com/v1alpha2",
            "Plugin",
            "pg",
            &format!("v{version}")
        ]
    );
    assert!(
        (1..=50).contains(&text(&spec["shortDescription"]).len())
            && !text(&spec["shortDescription"]).contains('\n')
    );
    let platforms = spec["platforms"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(
            platforms
                .iter()
                .map(|one| text(&one["selector"]["matchLabels"]["os"]))
        ),
        ["linux", "windows"]
    );
    for (platform, program) in platforms.iter().zip(["kubectl-pg", "kubectl-pg.exe"]) {
        let labels = &platform["selector"]["matchLabels"];
        assert_eq!(
            (keys(platform), keys(labels)),
            (vec!["bin", "selector", "sha256", "uri"], vec!["arch", "os"])
        );
        let name = format!(
            "kubectl-pg-{version}-{}-{}.tar.gz",
            text(&labels["os"]),
            text(&labels["arch"])
        );
        assert_eq!(
            [&platform["uri"], &platform["bin"]],
            [
                &format!("https://example.com/pg/releases/download/v{version}/{name}"),
                program
            ]
        );
        run("sha256sum --check")
            .input(format!("{}  dist/{name}", text(&platform["sha256"])))
            .dir(&folder)
            .ok();
        let listing = run(&format!("tar -tvzf dist/{name}")).dir(&folder).ok().out;
        let files = Vec::from_iter(
            listing
                .lines()
                .map(|line| (&line[..4], line.rsplit(' ').next().unwrap())),
        );
        assert_eq!(files, [("-rwx", program), ("-rw-", "LICENSE")]);
    }

    let unpack = "mkdir -p store/pg bin && tar -xzf dist/*linux* -C store/pg && ln -s \"$PWD/store/pg/kubectl-pg\" bin/kubectl-pg";
    run("bash -ec").arg(unpack).dir(&folder).ok();
    let headers = run("readelf --program-headers --dynamic store/pg/kubectl-pg")
        .dir(&folder)
        .ok()
        .says(&["LOAD"])
        .out;
    assert!(
        !headers.contains("INTERP") && !headers.contains("NEEDED"),
        "it is not static: {headers}"
    );
    back_up_with(&folder.path().join("bin"), &scene.namespace);
}

/// `make test` has run `cargo install --git`, and then removed the checkout.
#[test]
fn the_plugin_that_cargo_installs_from_git_works_on_its_own() {
    let (scene, folder) = (
        Scene::new(1),
        Path::new(&testbed("CARGO_INSTALLED")).join("bin"),
    );
    run(&format!(
        "{}/kubectl-pg install --image i --dry-run",
        folder.display()
    ))
    .dir("/")
    .ok()
    .says(&["CustomResourceDefinition"]);
    back_up_with(&folder, &scene.namespace);
}
