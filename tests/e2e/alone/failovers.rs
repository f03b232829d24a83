//! Each fault at the primary of three instances, while clients write. A seed chooses the fault and its timing, and any
//! ten seeds in a row cover all. `make failovers` runs many; the tests run a few.

use std::time::Duration;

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
    ContainerKilled,
}

use Blow::*;

const BLOWS: [Blow; 10] = [
    ServerKilled,
    PodDeleted,
    CutFromEverything,
    Frozen,
    CutFromReplicas,
    CutFromApi,
    CutFromApiAndReplicas,
    VolumeWiped,
    ControllerKilled,
    ContainerKilled,
];
const API: &str = "-p tcp --dport 6443";
/// Longer than the Lease.
const API_OUTAGE: Duration = Duration::from_secs(12);

/// Returns once the fault is over, and says whether it must have ended the term.
fn strike(cluster: &Cluster, writers: &Writers, blow: Blow, is_brief: bool, moment: Duration) -> bool {
    let ((primary, replicas), term) = (cluster.primary_and_replicas(), cluster.term());
    let (mut walls, mut ice) = (Vec::new(), None);
    match blow {
        ServerKilled => {
            let script = "kill -KILL $(head -n 1 /var/lib/kubectl-pg/data/postmaster.pid)";
            cluster.namespace.kubectl("exec").arg(primary.name()).words("-- sh -c").arg(script).finish();
        }
        PodDeleted => primary.evict(),
        ContainerKilled if primary.0["status"]["containerStatuses"][0]["restartCount"] == 0 => assert!(primary.kill()),
        ContainerKilled => primary.destroy(),
        Frozen => ice = Some(primary.freeze()),
        CutFromApi => walls.push(primary.silence(API)),
        CutFromEverything | CutFromReplicas | CutFromApiAndReplicas => {
            walls = primary.cut_off_from(&replicas);
            walls.extend(
                (blow != CutFromReplicas).then(|| primary.silence(if blow == CutFromEverything { "" } else { API })),
            );
        }
        VolumeWiped => {
            let _still = primary.freeze();
            run("find").arg(cluster.volume(&primary)).words("-mindepth 1 -delete").ok();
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
        assert_eq!(cluster.term(), term, "the replicas had promised not to promote");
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
    let cluster = Cluster::create(&namespace, "db", &format!("--version {}", setting("MAJOR", 18)));
    let (writers, first) = (Writers::start(&cluster), setting("FIRST_SEED", 4));
    for seed in first..first + setting("RUNS", 5) {
        // One round in three ends its faults at about the time that the Lease runs out.
        let (blow, is_brief, term) = (BLOWS[seed % BLOWS.len()], seed / BLOWS.len() % 3 == 2, cluster.term());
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
                .try_sql(&format!("INSERT INTO ledger VALUES (-1 - {seed}) ON CONFLICT DO NOTHING"))
                .is_ok()
        });
        let has_it = |pod: &Pod| {
            Session::encrypted(&cluster.url("app", pod.0["status"]["podIP"].as_str()?)).ok()?.try_sql(&mark).ok()
        };
        wait_until("every instance", || {
            cluster.pods().iter().filter(|pod| has_it(pod).as_deref() == Some("1")).count() == 3
        });
        let status = cluster.healthy_from(term);
        println!(
            "seed {seed}: {blow:?}: {} leads in term {}, with all {commits} commits",
            status["primary"], status["term"]
        );
    }
    writers.assert_sound(&cluster);
}
