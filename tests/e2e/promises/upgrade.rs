//! Installs a release, uses it, and upgrades it to today's code.

use serde_json::{Value, json};

use crate::harness::{
    AgeKey, Bucket, Cluster, Cmd, IMAGE, Namespace, Pod, Writers, assert_same, condition, noise,
    run, testbed, text, unique, wait_for, wait_until,
};

const ORDERS: &str = "SELECT count(*), md5(string_agg(body, '' ORDER BY id)) FROM orders";

/// The plugin of the release, or today's.
struct Plugin {
    /// For the names of the objects that it makes.
    name: &'static str,
    program: String,
}

impl Plugin {
    fn install(&self, image: &str) {
        run(&self.program).words("install --image").arg(image).ok();
    }

    fn run(&self, namespace: &Namespace, words: &str) -> Cmd {
        let plugin = run(&self.program).arg("-n").arg(&namespace.name);
        plugin.words(words)
    }

    fn add_store(&self, namespace: &Namespace, bucket: &Bucket, key: &AgeKey, flags: &str) {
        let id = testbed("AWS_ACCESS_KEY_ID");
        namespace.keys("s3", &id, &testbed("AWS_SECRET_ACCESS_KEY"));
        namespace.secret("age", json!({"key.txt": key.private}));
        self.run(namespace, "store add s3 --secret s3 --identity-secret age")
            .words(&format!("--url {}", bucket.url()))
            .words(&format!("--endpoint {}", testbed("AWS_ENDPOINT_URL")))
            .words(&format!("--recipient {} {flags}", key.public))
            .ok();
    }
}

#[test]
#[ignore = "it needs a testbed with no controller and a build of the release: run `make upgrade`"]
fn what_a_release_made_still_works_after_an_upgrade_with_either_plugin() {
    let old = Plugin {
        name: "old",
        program: testbed("RELEASE_PLUGIN"),
    };
    let new = Plugin {
        name: "new",
        program: "kubectl-pg".to_owned(),
    };
    let old_image = testbed("RELEASE_IMAGE");
    let namespace = Namespace::new();
    let bucket = Bucket::new();
    let key = AgeKey::new();

    old.install(&old_image);
    old.add_store(&namespace, &bucket, &key, "");
    leave_a_volume_behind(&old, &namespace);
    let elsewhere = Namespace::new();
    old.add_store(&elsewhere, &bucket, &key, "");
    let of_17 = make_a_cluster_of_17(&old, &elsewhere);
    let cluster = make_a_cluster_with_backups(&old, &namespace);
    assert!(runs_the_image(&cluster, &old_image));
    let orders = cluster.session().sql(ORDERS);
    let scheduled = wait_for_a_scheduled_backup(&namespace, &[]);

    upgrade_during_writes(&new, &cluster);
    assert_eq!(cluster.status()["image"], "postgres:18");
    let before_the_upgrade = namespace.names("pgbackup");
    assert_eq!(cluster.session().sql(ORDERS), orders);
    assert_the_volume_opens(&new, &namespace);
    assert_takes_a_major_upgrade(&new, &of_17);
    let scheduled_later = wait_for_a_scheduled_backup(&namespace, &before_the_upgrade);
    old.run(&namespace, "schedule suspend often").ok();
    for backup in ["full", &scheduled, &scheduled_later] {
        assert_restores(&new, &cluster, backup);
    }

    for plugin in [&new, &old] {
        assert_switches_over(plugin, &cluster);
        assert_eq!(cluster.session().sql(ORDERS), orders);
        assert_restores(plugin, &cluster, "incremental");
        assert_backs_up_incrementally(plugin, &cluster);
        assert_a_sync_imports(plugin, &namespace, &bucket, &key);
        plugin.run(&namespace, "store sync").ok();
        plugin.run(&namespace, "doctor").ok();
        plugin.run(&namespace, "status").ok();
    }
}

fn make_a_cluster_of_17<'a>(plugin: &Plugin, namespace: &'a Namespace) -> Cluster<'a> {
    plugin
        .run(
            namespace,
            "cluster create aged --version 17 --storage-size 1Gi",
        )
        .ok();
    let cluster = Cluster::named(namespace, "aged");
    cluster.session().sql(&noise("orders", 2));
    cluster
}

fn assert_takes_a_major_upgrade(plugin: &Plugin, cluster: &Cluster) {
    wait_until("the instances to restart", || {
        runs_the_image(cluster, IMAGE)
    });
    cluster.healthy_from(1);
    let orders = cluster.session().sql(ORDERS);
    assert_eq!(cluster.session().sql("SHOW shared_buffers"), "128MB");

    plugin
        .run(cluster.namespace, "cluster upgrade aged --version 18 --yes")
        .ok();
    assert_eq!(cluster.status()["image"], "postgres:18");
    for pod in cluster.pods() {
        assert_eq!(cluster.try_sql_on(&pod, ORDERS).unwrap(), orders);
    }
}

/// A cluster that is deleted keeps its volumes.
fn leave_a_volume_behind(plugin: &Plugin, namespace: &Namespace) {
    let create = "cluster create parked --instances 1 --storage-size 1Gi";
    plugin.run(namespace, create).ok();
    let cluster = Cluster::named(namespace, "parked");
    cluster.session().sql("CREATE TABLE t AS SELECT 7 AS n");
    plugin.run(namespace, "cluster delete parked --yes").ok();
}

fn assert_the_volume_opens(plugin: &Plugin, namespace: &Namespace) {
    let create = "cluster create parked --instances 1 --storage-size 1Gi";
    plugin.run(namespace, create).ok();
    let cluster = Cluster::named(namespace, "parked");
    assert_eq!(cluster.session().sql("TABLE t"), "7");
    assert_eq!(cluster.status()["image"], "docker.io/library/postgres:18");
    let delete = "cluster delete parked --yes --delete-data";
    plugin.run(namespace, delete).ok();
}

fn make_a_cluster_with_backups<'a>(plugin: &Plugin, namespace: &'a Namespace) -> Cluster<'a> {
    let create = "cluster create shop --storage-size 1Gi --backup-schedule @yearly";
    plugin.run(namespace, create).ok();
    let cluster = Cluster::named(namespace, "shop");
    cluster.session().sql(&noise("orders", 2));
    // So that the Leases and the volumes have been through an election.
    assert_switches_over(plugin, &cluster);

    for backup in ["full", "first --incremental", "incremental --incremental"] {
        let create = format!("backup create {backup} --connection shop");
        plugin.run(namespace, &create).ok();
    }
    let schedule = "schedule create often --connection shop --incremental --keep-last 100 --cron";
    plugin.run(namespace, schedule).arg("* * * * *").ok();
    cluster
}

/// Gives the name of a good backup of the schedule `often` that is not among the known ones.
fn wait_for_a_scheduled_backup(namespace: &Namespace, known: &[String]) -> String {
    let is_good = |backup: &Value| backup["status"]["phase"] == "Succeeded";
    wait_for("a scheduled backup", || {
        namespace
            .list("pgbackup")
            .into_iter()
            .filter(is_good)
            .map(|backup| text(&backup["metadata"]["name"]).to_owned())
            .find(|name| name.starts_with("often-") && !known.contains(name))
    })
}

/// The instances restart one by one, so for a while the two versions share the Leases.
fn upgrade_during_writes(plugin: &Plugin, cluster: &Cluster) {
    let writers = Writers::start(cluster);
    writers.wait_for_writes();
    plugin.install(IMAGE);
    wait_until("the instances to restart", || {
        runs_the_image(cluster, IMAGE)
    });
    cluster.healthy_from(1);
    writers.assert_sound(cluster);
    drop(writers);
    // The database is then what the old backups have.
    cluster.session().sql("DROP TABLE ledger");
}

/// An init container copies `pg-instance` from the image.
fn runs_the_image(cluster: &Cluster, image: &str) -> bool {
    let pods = cluster.pods();
    let has_it = |pod: &Pod| {
        pod.object["spec"]["initContainers"][0]["image"] == image
            && condition(&pod.object, "Ready")["status"] == "True"
    };
    pods.len() == 3 && pods.iter().all(has_it)
}

fn assert_switches_over(plugin: &Plugin, cluster: &Cluster) {
    cluster.healthy_from(1);
    let term = cluster.term();
    let (_, replicas) = cluster.primary_and_replicas();
    let successor = replicas[0].name();
    let promote = format!("cluster promote shop {successor}");
    plugin.run(cluster.namespace, &promote).ok();
    assert_eq!(cluster.healthy_from(term + 1)["primary"], successor);
}

fn assert_restores(plugin: &Plugin, cluster: &Cluster, backup: &str) {
    let copy = unique("copy");
    let restore = format!("restore create --backup {backup} --to shop --database {copy}");
    plugin.run(cluster.namespace, &restore).ok();
    let source = cluster.url("superuser", &cluster.service("rw"));
    assert_same(&source, &source.replace("/app", &format!("/{copy}")));
}

fn assert_backs_up_incrementally(plugin: &Plugin, cluster: &Cluster) {
    let name = format!("by-{}-plugin", plugin.name);
    let create = format!("backup create {name} --connection shop --incremental");
    plugin.run(cluster.namespace, &create).ok();
    assert_restores(plugin, cluster, &name);
}

/// Another namespace finds an old backup in the bucket, and proves it by restoring it.
fn assert_a_sync_imports(plugin: &Plugin, origin: &Namespace, bucket: &Bucket, key: &AgeKey) {
    let other = Namespace::new();
    let flags = format!("--mode ReadOnly --import-from {}", origin.name);
    plugin.add_store(&other, bucket, key, &flags);
    plugin.run(&other, "store sync").ok();

    let original = origin.get("pgbackup/incremental");
    let imported = other.get("pgbackup/incremental");
    assert_eq!(imported["status"]["url"], original["status"]["url"]);
    plugin.run(&other, "backup verify incremental").ok();
}
