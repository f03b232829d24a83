//! Every fault at every step of a backup and of a restore. A seed chooses one fault and one step,
//! and any 105 seeds in a row cover every pair. `make chaos` runs many seeds.

use std::sync::Mutex;
use std::time::Duration;

use serde_json::json;

use crate::harness::{ANSWER, Gate, Pod, Scene, assert_same, condition, restore, seeds, text};

const SEEDS_AT_ONCE: usize = 6;
const OUTAGE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Killed,
    Evicted,
    JobDeleted,
    ServerRestarted,
    StoreCutOff,
    ApiCutOff,
    ControllerKilled,
}

const FAULTS: [Fault; 7] = [
    Fault::Killed,
    Fault::Evicted,
    Fault::JobDeleted,
    Fault::ServerRestarted,
    Fault::StoreCutOff,
    Fault::ApiCutOff,
    Fault::ControllerKilled,
];

/// The S3 request at which the fault is injected. A PUT is a step of a backup, and a GET is a step
/// of a restore.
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
/// This comes after a restore's last request, so the test's own index holds the restore.
const INDEXING: &[&str] = &["GET", "while the indexes are built"];
/// A test cannot choose when memory runs out. So this is a step of its own, with no other fault.
const OUT_OF_MEMORY: &[&str] = &["with too little memory"];

/// The index cannot be built while the server's folder has a file `brake`.
const CONTENT: &str = "
    CREATE TABLE small AS SELECT 1 AS n;
    CREATE TABLE other AS SELECT 2 AS n;
    SELECT lo_from_bytea(0, 'large');
    CREATE FUNCTION held(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
        WHILE (pg_stat_file('brake', true)).size = 0 LOOP PERFORM pg_sleep(0.1); END LOOP;
        RETURN $1;
    END $$;
    CREATE INDEX ON small (held(n))";

/// What a seed chooses.
#[derive(Debug)]
struct Case {
    fault: Fault,
    step: &'static [&'static str],
    is_restore: bool,
    /// The restore goes into an empty database that exists.
    target_exists: bool,
    /// For the step `OUT_OF_MEMORY`.
    mebibytes: usize,
}

impl Case {
    fn of(seed: usize) -> Self {
        let step = STEPS[seed % STEPS.len()];
        let is_restore = if step == OUT_OF_MEMORY {
            seed.is_multiple_of(2)
        } else {
            step[0] == "GET"
        };
        Self {
            fault: FAULTS[seed % FAULTS.len()],
            step,
            is_restore,
            target_exists: seed % 4 >= 2,
            mebibytes: 8 + seed % FAULTS.len() * 4,
        }
    }

    fn object(&self) -> &'static str {
        if self.is_restore {
            "pgrestore/r"
        } else {
            "pgbackup/b"
        }
    }

    fn command(&self) -> &'static str {
        if self.is_restore {
            "restore create r --backup earlier --database copy"
        } else {
            "backup create b"
        }
    }

    /// The reasons with which the run may end.
    fn allowed_reasons(&self) -> &'static [&'static str] {
        if self.step == OUT_OF_MEMORY {
            &["Succeeded", "OutOfMemory"]
        } else if self.fault == Fault::JobDeleted {
            &["Succeeded", "JobDeleted"]
        } else {
            &["Succeeded"]
        }
    }

    /// Starts the run, and returns once its fault is over.
    fn start(&self, scene: &mut Scene, gate: &Gate) {
        let namespace = &scene.namespace;
        if self.step == OUT_OF_MEMORY {
            let limits = json!({"memory": format!("{}Mi", self.mebibytes)});
            namespace
                .patch(
                    "pgstore/s3",
                    json!({"pod": {"resources": {"limits": limits}}}),
                )
                .ok();
            namespace
                .pg(self.command())
                .words("--no-wait --deadline 2m")
                .ok();
        } else if self.step == INDEXING {
            let brake = scene.server.write("data/brake", "");
            scene.route_through(gate);
            namespace.pg(self.command()).arg("--no-wait").ok();
            scene.server.wait_for_session("wait_event = 'PgSleep'");
            let pod = namespace.pod_of(self.object());
            inject(self.fault, scene, &pod, gate, || {
                std::fs::remove_file(brake).unwrap()
            });
        } else {
            let pod = scene.held(gate, self.object(), self.command());
            inject(self.fault, scene, &pod, gate, || gate.open());
        }
    }
}

/// `release` lets the run go on, once the fault has begun.
fn inject(fault: Fault, scene: &mut Scene, pod: &Pod, gate: &Gate, release: impl FnOnce()) {
    let mut firewall = None;
    match fault {
        Fault::Killed => assert!(pod.kill()),
        Fault::Evicted => pod.evict(),
        Fault::JobDeleted => {
            let job = text(&pod.object["metadata"]["ownerReferences"][0]["name"]);
            scene.namespace.kubectl("delete job").arg(job).ok();
        }
        Fault::ServerRestarted => scene.server.down("QUIT"),
        Fault::StoreCutOff => gate.cut_off(true),
        Fault::ApiCutOff => firewall = Some(pod.cut_off_from_the_api()),
        Fault::ControllerKilled => Pod::leader().destroy(),
    }
    release();
    if matches!(
        fault,
        Fault::ServerRestarted | Fault::StoreCutOff | Fault::ApiCutOff
    ) {
        std::thread::sleep(OUTAGE);
    }
    drop(firewall);
    gate.cut_off(false);
    if fault == Fault::ServerRestarted {
        scene.server.up();
    }
}

/// Gives the reason with which the run has ended.
fn run_and_check(case: &Case) -> String {
    let megabytes = if case.step == OUT_OF_MEMORY { 60 } else { 1 };
    let mut scene = Scene::new(megabytes);
    let gate = Gate::new(case.step);
    scene.server.sql("app", CONTENT);
    // Another seed may have killed the controller, and the plugin would not wait for the next one.
    scene.namespace.pg("backup create earlier --no-wait").ok();
    let before = scene.server.reference("app", "before");
    scene
        .namespace
        .wait_for_reason("pgbackup/earlier", "Succeeded");
    let earlier = text(&scene.namespace.get("pgbackup/earlier")["status"]["url"]).to_owned();
    if case.target_exists {
        scene.server.create("copy", "");
    }
    case.start(&mut scene, &gate);

    let Scene {
        namespace,
        server,
        bucket,
    } = &scene;
    let run = namespace.wait_for(case.object(), "its end", |run| {
        matches!(
            run["status"]["phase"].as_str(),
            Some("Succeeded" | "Failed")
        )
    });
    let reason = text(&condition(&run, "Ready")["reason"]);
    assert!(
        case.allowed_reasons().contains(&reason),
        "{}",
        run["status"]
    );
    let backups = bucket.backups();
    if !case.is_restore {
        if reason == "Succeeded" {
            assert!(backups.contains(&text(&run["status"]["url"]).into()));
        }
    } else if reason == "Succeeded" {
        assert_same(&before, &server.url("copy"));
        assert_eq!(server.databases(), ["app", "before", "copy"]);
    } else if case.target_exists {
        let marked_or_empty = "SELECT to_regnamespace('kubectl_pg_unfinished') IS NOT NULL
                               OR to_regclass('invoices') IS NULL";
        assert_eq!(server.sql("copy", marked_or_empty), "t");
    } else {
        assert!(!server.databases().contains(&"copy".into()));
    }
    // Every folder that has a manifest must be complete, even if its Backup has failed.
    assert!(backups.contains(&earlier));
    for (number, backup) in backups.iter().enumerate() {
        let copy = server.url(&format!("proof{number}"));
        restore(backup, &copy).ok();
        assert_same(&before, &copy);
    }
    assert_same(&before, &server.url("app"));
    reason.into()
}

#[test]
fn after_any_fault_a_run_ends_and_nothing_is_lost_or_falsely_good() {
    let waiting = Mutex::new(seeds(&[7, 8, 9, 10, 11, 12]).into_iter());
    let next_seed = || waiting.lock().unwrap().next();
    let failed = Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..SEEDS_AT_ONCE {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    let case = Case::of(seed);
                    match std::panic::catch_unwind(|| run_and_check(&case)) {
                        Ok(reason) => println!("seed {seed}: {case:?}: {reason}"),
                        Err(_) => {
                            println!("seed {seed}: {case:?}: THE TEST FAILED");
                            failed.lock().unwrap().push(seed);
                        }
                    }
                }
            });
        }
    });
    let failed = failed.into_inner().unwrap();
    assert!(
        failed.is_empty(),
        "the seeds {failed:?} failed. To repeat one: make chaos FIRST_SEED=N RUNS=1"
    );
}
