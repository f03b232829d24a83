//! Faults at the primary of three instances, while clients write. A seed chooses the fault and its
//! timing, and any 13 seeds in a row cover all faults. `make failovers` runs many seeds.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::harness::{Cluster, Namespace, Pod, Writers, run, seeds, setting};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    ServerKilled,
    PodDeleted,
    CutFromEverything,
    Frozen,
    CutFromReplicas,
    CutFromApi,
    /// Clients still reach it, which is what makes a split brain.
    CutFromApiAndReplicas,
    VolumeWiped,
    ControllerKilled,
    /// Commits are acknowledged while no replica can get them, and then the server dies.
    QuorumOverridden,
    ContainerKilled,
    /// PostgreSQL stops responding, while pg-instance keeps running.
    ServerHung,
    /// A value that is refused, and then a rollout in the middle of which the server dies.
    ParametersChanged,
}

const FAULTS: [Fault; 13] = [
    Fault::ServerKilled,
    Fault::PodDeleted,
    Fault::CutFromEverything,
    Fault::Frozen,
    Fault::CutFromReplicas,
    Fault::CutFromApi,
    Fault::CutFromApiAndReplicas,
    Fault::VolumeWiped,
    Fault::ControllerKilled,
    Fault::QuorumOverridden,
    Fault::ContainerKilled,
    Fault::ServerHung,
    Fault::ParametersChanged,
];
const API: &str = "-p tcp --dport 6443";
/// Longer than the Lease.
const API_OUTAGE: Duration = Duration::from_secs(12);

fn signal_the_server(cluster: &Cluster, pod: &Pod, signal: &str) {
    let script = format!("kill -{signal} $(head -n 1 /var/lib/kubectl-pg/data/postmaster.pid)");
    cluster
        .namespace
        .kubectl("exec")
        .arg(pod.name())
        .words("-- sh -c")
        .arg(script)
        .finish();
}

fn override_the_quorum(cluster: &Cluster, primary: &Pod, replicas: &[Pod]) {
    let term = cluster.term();
    let mut superuser = cluster.superuser(primary);
    let partition = primary.cut_off_from(replicas);
    superuser.sql("ALTER SYSTEM SET synchronous_standby_names = ''");
    superuser.sql("SELECT pg_reload_conf()");
    // Whenever the agent corrects it, the primary now has WAL that the replicas lack.
    superuser.sql("CHECKPOINT");
    cluster
        .namespace
        .wait_for_condition(&cluster.object, "Synchronous", "QuorumLapsed");
    signal_the_server(cluster, primary, "KILL");
    let has_a_new_term = |found: &Value| {
        found["status"]["term"].as_i64() > Some(term) && found["status"]["primary"].is_string()
    };
    let found = cluster
        .namespace
        .wait_for(&cluster.object, "a new primary", has_a_new_term);
    assert_eq!(
        found["status"]["primary"],
        primary.name(),
        "only it has every commit"
    );
    drop(partition);
}

fn change_parameters(cluster: &Cluster, primary: &Pod, moment: Duration) {
    cluster.assert_refuses(json!({"max_wal_senders": "0"}), "max_wal_senders");
    let limit = (60 + moment.as_millis() % 100).to_string();
    let parameters =
        json!({"max_wal_senders": "5", "max_replication_slots": "5", "max_connections": limit});
    cluster
        .namespace
        .patch(&cluster.object, json!({"parameters": parameters}))
        .ok();
    std::thread::sleep(moment * 2);
    signal_the_server(cluster, primary, "KILL");
}

/// What a seed chooses.
struct Case {
    fault: Fault,
    /// A freeze or a partition ends after `moment`, which is about when the Lease runs out.
    /// Otherwise it lasts until there is a new primary.
    is_brief: bool,
    /// From 3 to 10 seconds.
    moment: Duration,
}

impl Case {
    fn of(seed: usize) -> Self {
        let round = seed / FAULTS.len();
        let milliseconds = StdRng::seed_from_u64(seed as u64).random_range(3_000..10_000);
        Self {
            fault: FAULTS[seed % FAULTS.len()],
            is_brief: round % 3 == 2,
            moment: Duration::from_millis(milliseconds),
        }
    }
}

/// Returns once the fault is over. Gives the earliest term that the cluster may then be in.
fn inject(case: &Case, cluster: &Cluster, writers: &Writers) -> i64 {
    let (primary, replicas) = cluster.primary_and_replicas();
    let term = cluster.term();
    let mut partition = Vec::new();
    let mut frozen = None;
    match case.fault {
        Fault::ServerKilled => signal_the_server(cluster, &primary, "KILL"),
        Fault::ServerHung => signal_the_server(cluster, &primary, "STOP"),
        Fault::QuorumOverridden => override_the_quorum(cluster, &primary, &replicas),
        Fault::ParametersChanged => change_parameters(cluster, &primary, case.moment),
        Fault::PodDeleted => primary.evict(),
        Fault::ContainerKilled if primary.container()["restartCount"] == 0 => {
            assert!(primary.kill())
        }
        Fault::ContainerKilled => primary.destroy(),
        Fault::Frozen => frozen = Some(primary.freeze()),
        Fault::CutFromApi => partition.push(primary.silence(API)),
        Fault::CutFromReplicas => partition = primary.cut_off_from(&replicas),
        Fault::CutFromApiAndReplicas => {
            partition = primary.cut_off_from(&replicas);
            partition.push(primary.silence(API));
        }
        Fault::CutFromEverything => {
            partition = primary.cut_off_from(&replicas);
            partition.push(primary.silence(""));
        }
        Fault::VolumeWiped => {
            let _frozen = primary.freeze();
            run("find")
                .arg(cluster.volume(&primary))
                .words("-mindepth 1 -delete")
                .ok();
            primary.destroy();
        }
        Fault::ControllerKilled => {
            let leader = Pod::leader();
            primary.evict();
            std::thread::sleep(case.moment / 10);
            leader.destroy();
        }
    }
    let is_lasting = frozen.is_some() || !partition.is_empty();
    if case.fault == Fault::CutFromApi {
        std::thread::sleep(API_OUTAGE);
        writers.wait_for_writes();
        assert_eq!(
            cluster.term(),
            term,
            "the replicas had promised not to promote"
        );
        term
    } else if is_lasting && case.is_brief {
        std::thread::sleep(case.moment);
        term
    } else {
        cluster.writable_from(term + 1);
        writers.wait_for_writes();
        term + 1
    }
}

#[test]
fn after_any_fault_at_the_primary_no_commit_is_lost_no_two_serve_and_all_heals() {
    let namespace = Namespace::new();
    let major = setting("MAJOR", 18);
    let cluster = Cluster::create(&namespace, "db", &format!("--version {major}"));
    let writers = Writers::start(&cluster);
    for seed in seeds(&[0, 6, 7]) {
        let case = Case::of(seed);
        println!("seed {seed}: {:?}", case.fault);
        // A server that was frozen can commit in the instant before its watchdog runs. Only the
        // quorum stops that.
        let freezes = matches!(case.fault, Fault::Frozen | Fault::VolumeWiped);
        writers.test_fencing(!freezes);
        let term = inject(&case, &cluster, &writers);
        cluster.healthy_from(term);
        let commits = writers.assert_sound(&cluster);
        // A fault that has just ended may still end the term. So health counts only once every
        // instance has a row that was written after it.
        writers.wait_for_a_row_everywhere(&cluster, seed);
        let status = cluster.healthy_from(term);
        println!(
            "seed {seed}: {} is the primary in term {}, with all {commits} commits",
            status["primary"], status["term"]
        );
    }
    writers.assert_sound(&cluster);
}
