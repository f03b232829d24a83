//! Every fault at every step of a backup and of a restore. A seed chooses one of each, and any 105 seeds in a row
//! cover every pair. `make chaos` runs many; the tests run a few.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use serde_json::json;

use crate::harness::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Blow {
    Killed,
    Evicted,
    JobDeleted,
    ServerRestarted,
    StoreCutOff,
    ApiCutOff,
    ControllerKilled,
}

use Blow::*;

const BLOWS: [Blow; 7] = [
    Killed,
    Evicted,
    JobDeleted,
    ServerRestarted,
    StoreCutOff,
    ApiCutOff,
    ControllerKilled,
];

/// The request at which a run is struck. After the last of a restore's, the test's own index holds it.
const STEPS: [&[&str]; 15] = [
    &["PUT", "started.json"],
    &["GET", "manifest.json"],
    &["PUT", "roles.sql"],
    &["GET", "toc.dat"],
    &["PUT", "large-objects"],
    &["GET", "roles.sql"],
    &["PUT", "/data/1."],
    &["GET", "/data/1."],
    &["PUT", "toc.dat"],
    &["GET", "/data/3."],
    &["PUT", "manifest.json"],
    &["GET", "large-objects"],
    &["PUT", "manifest.json", ANSWER],
    INDEXING,
    OUT_OF_MEMORY,
];
const INDEXING: &[&str] = &["GET", "while the indexes are built"];
/// Memory runs out where it will, so this is a step of its own, on top of the seed's fault.
const OUT_OF_MEMORY: &[&str] = &["with too little memory"];

/// The index cannot be built while the server's folder has a file `brake`.
const CONTENT: &str = "
    CREATE TABLE small AS SELECT 1 AS n; CREATE TABLE other AS SELECT 2 AS n; SELECT lo_from_bytea(0, 'large');
    CREATE FUNCTION held(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
        WHILE (pg_stat_file('brake', true)).size = 0 LOOP PERFORM pg_sleep(0.1); END LOOP; RETURN $1; END $$;
    CREATE INDEX ON small (held(n))";

fn strike(scene: &mut Scene, blow: Blow, pod: &Pod, gate: &Gate, release: impl FnOnce()) {
    let mut firewall = None;
    match blow {
        Killed => assert!(pod.kill()),
        Evicted => pod.evict(),
        JobDeleted => drop(
            scene
                .namespace
                .kubectl("delete job")
                .arg(text(&pod.0["metadata"]["ownerReferences"][0]["name"]))
                .ok(),
        ),
        ServerRestarted => scene.server.down("QUIT"),
        StoreCutOff => gate.cut_off(true),
        ApiCutOff => firewall = Some(pod.cut_off_from_the_api()),
        ControllerKilled => Pod::leader().destroy(),
    }
    release();
    gate.open();
    if matches!(blow, ServerRestarted | StoreCutOff | ApiCutOff) {
        // The length of the outage.
        std::thread::sleep(Duration::from_secs(2));
    }
    drop(firewall);
    gate.cut_off(false);
    if blow == ServerRestarted {
        scene.server.up();
    }
}

fn trial(seed: usize) -> String {
    let (blow, step) = (BLOWS[seed % BLOWS.len()], STEPS[seed % STEPS.len()]);
    let (is_restore, fills) = (
        step[0] == "GET" || step == OUT_OF_MEMORY && seed.is_multiple_of(2),
        seed / 2 % 2 == 1,
    );
    let (mut scene, gate) = (
        Scene::new(if step == OUT_OF_MEMORY { 60 } else { 1 }),
        Gate::new(step),
    );
    scene.server.sql("app", CONTENT);
    // Another seed may have killed the controller, and a follower would not wait for the next.
    scene.namespace.pg("backup create earlier --no-wait").ok();
    let before = scene.server.reference("app", "before");
    scene
        .namespace
        .wait_for_reason("pgbackup/earlier", "Succeeded");
    let earlier = text(&scene.namespace.get("pgbackup/earlier")["status"]["url"]).to_owned();
    if fills {
        scene.server.create("copy", "");
    }
    let (object, words) = match is_restore {
        true => (
            "pgrestore/r",
            "restore create r --backup earlier --database copy",
        ),
        false => ("pgbackup/b", "backup create b"),
    };
    if step == OUT_OF_MEMORY {
        let limit = format!("{}Mi", 8 + seed % BLOWS.len() * 4);
        scene
            .namespace
            .patch(
                "pgstore/s3",
                json!({"pod": {"resources": {"limits": {"memory": limit}}}}),
            )
            .ok();
        scene
            .namespace
            .pg(words)
            .words("--no-wait --deadline 2m")
            .ok();
    } else if step == INDEXING {
        let brake = scene.server.write("data/brake", "");
        scene
            .namespace
            .patch("pgstore/s3", json!({"endpoint": gate.proxy.endpoint}))
            .ok();
        scene.namespace.pg(words).words("--no-wait").ok();
        scene.server.wait_for_session("wait_event = 'PgSleep'");
        let pod = scene.namespace.pod_of(object);
        strike(&mut scene, blow, &pod, &gate, || {
            std::fs::remove_file(brake).unwrap()
        });
    } else {
        let pod = scene.held(&gate, object, words);
        strike(&mut scene, blow, &pod, &gate, || ());
    }

    let Scene {
        namespace,
        server,
        bucket,
    } = &scene;
    let run = namespace.wait_for(object, "its end", |run| {
        matches!(
            run["status"]["phase"].as_str(),
            Some("Succeeded" | "Failed")
        )
    });
    let reason = text(&condition(&run, "Ready")["reason"]);
    let may_fail = blow == JobDeleted || step == OUT_OF_MEMORY;
    assert!(may_fail || reason == "Succeeded", "{}", run["status"]);
    if is_restore && reason == "Succeeded" {
        assert_same(&before, &server.url("copy"));
        assert_eq!(server.databases(), ["app", "before", "copy"]);
    } else if is_restore && fills {
        let marked_or_empty = "SELECT to_regnamespace('kubectl_pg_unfinished') IS NOT NULL OR to_regclass('invoices') IS NULL";
        assert_eq!(server.sql("copy", marked_or_empty), "t");
    } else if is_restore {
        assert!(!server.databases().contains(&"copy".into()));
    } else if reason == "Succeeded" {
        assert!(
            bucket
                .backups()
                .contains(&text(&run["status"]["url"]).into())
        );
    }
    // Whatever has a manifest must be whole, whether or not anyone has called it good.
    assert!(bucket.backups().contains(&earlier));
    for (number, backup) in bucket.backups().iter().enumerate() {
        restore(backup, &server.url(&format!("proof{number}"))).ok();
        assert_same(&before, &server.url(&format!("proof{number}")));
    }
    assert_same(&before, &server.url("app"));
    let fault = if step == OUT_OF_MEMORY {
        String::new()
    } else {
        format!("{blow:?} at")
    };
    format!(
        "{} {fault} {}: {reason}",
        if is_restore { "restore" } else { "backup" },
        step.join(" ")
    )
}

#[test]
fn whatever_strikes_a_run_it_ends_and_nothing_is_lost_or_falsely_good() {
    let (first, runs) = (setting("FIRST_SEED", 7), setting("RUNS", 8));
    let (next, failed) = (AtomicUsize::new(first), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| {
                for seed in std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
                    .take_while(|seed| *seed < first + runs)
                {
                    let outcome = std::panic::catch_unwind(|| trial(seed));
                    failed.fetch_add(outcome.is_err().into(), Relaxed);
                    println!(
                        "seed {seed}: {}",
                        outcome.unwrap_or("BROKE A PROMISE".into())
                    );
                }
            });
        }
    });
    assert_eq!(failed.into_inner(), 0);
}
