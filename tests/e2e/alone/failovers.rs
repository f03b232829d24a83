//! Each fault at the primary of three instances, while clients write. A seed chooses the fault and its timing, and any
//! thirteen seeds in a row cover all. `make failovers` runs many; the tests run a few.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Blow {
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
    /// Commits are let through while no replica can get them, and then the server dies.
    QuorumOverridden,
    ContainerKilled,
    /// Its agent goes on.
    ServerHung,
    /// A value that is refused, and then a rollout in the middle of which the server dies.
    ParametersChanged,
}

use Blow::*;

const BLOWS: [Blow; 13] = [
    ServerKilled,
    PodDeleted,
    CutFromEverything,
    Frozen,
    CutFromReplicas,
    CutFromApi,
    CutFromApiAndReplicas,
    VolumeWiped,
    ControllerKilled,
    QuorumOverridden,
    ContainerKilled,
    ServerHung,
    ParametersChanged,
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
    let walls = primary.cut_off_from(replicas);
    superuser.sql("ALTER SYSTEM SET synchronous_standby_names = ''");
    superuser.sql("SELECT pg_reload_conf()");
    // Whenever the agent corrects it, the primary now has WAL that the replicas lack.
    superuser.sql("CHECKPOINT");
    cluster
        .namespace
        .wait_for_condition(&cluster.object, "Synchronous", "QuorumLapsed");
    signal_the_server(cluster, primary, "KILL");
    let is_succeeded = |found: &Value| {
        found["status"]["term"].as_i64() > Some(term) && found["status"]["primary"].is_string()
    };
    let found = cluster
        .namespace
        .wait_for(&cluster.object, "a new primary", is_succeeded);
    assert_eq!(
        found["status"]["primary"],
        primary.name(),
        "only it has every commit"
    );
    drop(walls);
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

/// Returns once the fault is over, and says whether it must have ended the term.
fn strike(
    cluster: &Cluster,
    writers: &Writers,
    blow: Blow,
    is_brief: bool,
    moment: Duration,
) -> bool {
    let ((primary, replicas), term) = (cluster.primary_and_replicas(), cluster.term());
    let (mut walls, mut ice) = (Vec::new(), None);
    match blow {
        ServerKilled => signal_the_server(cluster, &primary, "KILL"),
        ServerHung => signal_the_server(cluster, &primary, "STOP"),
        QuorumOverridden => override_the_quorum(cluster, &primary, &replicas),
        ParametersChanged => change_parameters(cluster, &primary, moment),
        PodDeleted => primary.evict(),
        ContainerKilled if primary.0["status"]["containerStatuses"][0]["restartCount"] == 0 => {
            assert!(primary.kill())
        }
        ContainerKilled => primary.destroy(),
        Frozen => ice = Some(primary.freeze()),
        CutFromApi => walls.push(primary.silence(API)),
        CutFromEverything | CutFromReplicas | CutFromApiAndReplicas => {
            walls = primary.cut_off_from(&replicas);
            walls.extend(
                (blow != CutFromReplicas)
                    .then(|| primary.silence(if blow == CutFromEverything { "" } else { API })),
            );
        }
        VolumeWiped => {
            let _still = primary.freeze();
            run("find")
                .arg(cluster.volume(&primary))
                .words("-mindepth 1 -delete")
                .ok();
            primary.destroy();
        }
        ControllerKilled => {
            let leader = Pod::leader();
            primary.evict();
            std::thread::sleep(moment / 10);
            leader.destroy();
        }
    }
    let is_lasting = ice.is_some() || !walls.is_empty();
    if blow == CutFromApi {
        std::thread::sleep(API_OUTAGE);
        writers.wait_for_writes();
        assert_eq!(
            cluster.term(),
            term,
            "the replicas had promised not to promote"
        );
    } else if is_lasting && is_brief {
        std::thread::sleep(moment);
    } else {
        cluster.writable_from(term + 1);
        writers.wait_for_writes();
        return true;
    }
    false
}

#[test]
fn whatever_strikes_the_primary_no_commit_is_lost_no_two_serve_and_all_heals() {
    let namespace = Namespace::new();
    let cluster = Cluster::create(
        &namespace,
        "db",
        &format!("--version {}", setting("MAJOR", 18)),
    );
    let (writers, first) = (Writers::start(&cluster), setting("FIRST_SEED", 6));
    for seed in first..first + setting("RUNS", 7) {
        // One round in three ends its faults at about the time that the Lease runs out.
        let (blow, is_brief, term) = (
            BLOWS[seed % BLOWS.len()],
            seed / BLOWS.len() % 3 == 2,
            cluster.term(),
        );
        let moment = Duration::from_millis(3000 + seed as u64 * 2_654_435_761 % 7000);
        // A server that thaws can commit in the instant before its watchdog runs. Only the quorum stops that.
        writers.test_the_fence(!matches!(blow, Frozen | VolumeWiped));
        let has_moved = strike(&cluster, &writers, blow, is_brief, moment);
        cluster.healthy_from(term + i64::from(has_moved));
        let commits = writers.assert_sound(&cluster);
        // A fault that has just ended may still end the term, so health counts only once every instance has the last row.
        let mark = format!("SELECT 1 FROM ledger WHERE id = -1 - {seed}");
        wait_until("a last write", || {
            cluster
                .session()
                .try_sql(&format!(
                    "INSERT INTO ledger VALUES (-1 - {seed}) ON CONFLICT DO NOTHING"
                ))
                .is_ok()
        });
        let has_it = |pod: &Pod| {
            Session::encrypted(&cluster.url("app", pod.0["status"]["podIP"].as_str()?))
                .ok()?
                .try_sql(&mark)
                .ok()
        };
        wait_until("every instance", || {
            cluster
                .pods()
                .iter()
                .filter(|pod| has_it(pod).as_deref() == Some("1"))
                .count()
                == 3
        });
        let status = cluster.healthy_from(term);
        println!(
            "seed {seed}: {blow:?}: {} leads in term {}, with all {commits} commits",
            status["primary"], status["term"]
        );
    }
    writers.assert_sound(&cluster);
}
