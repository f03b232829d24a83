//! Clients that write to a cluster without a pause, through its Service and straight to each pod, and remember every
//! acknowledgement.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::{Cluster, Process, Session, wait_until};

const BETWEEN_WRITES: Duration = Duration::from_millis(40);
const BETWEEN_LOGINS: Duration = Duration::from_millis(250);
/// A client that has waited this long opens another session. The first stays, and its answer counts if it comes.
const IMPATIENCE: Duration = Duration::from_secs(2);
const MOST_SESSIONS: usize = 12;
const SERVICE: &str = "the Service";

#[derive(Clone, Debug)]
struct Write {
    id: u64,
    route: String,
    server: String,
    timeline: u32,
    /// It asked to wait for no replica, so it may be lost, and only the primary's own fence could have stopped it.
    is_local: bool,
    sent: Instant,
    acknowledged: Instant,
}

struct Shared {
    url: String,
    service: String,
    /// A watch that prints each pod's name and address.
    pods: Process,
    last_id: AtomicU64,
    writes: Mutex<Vec<Write>>,
    tests_the_fence: AtomicBool,
}

/// They stop when this is dropped.
pub struct Writers(Arc<Shared>);

impl Shared {
    fn address(&self, route: &str) -> Option<String> {
        let of_pod = |line: &str| {
            Some(line.strip_prefix(route)?.trim().to_owned()).filter(|address| !address.is_empty())
        };
        if route == SERVICE {
            Some(self.service.clone())
        } else {
            self.pods.output().lines().rev().find_map(of_pod)
        }
    }
}

/// One session, until it fails or another has taken its place. A replica refuses the write, and the session stays.
fn write(
    shared: &Weak<Shared>,
    route: &str,
    heard: &Arc<Mutex<Instant>>,
    is_current: &AtomicBool,
) -> Option<()> {
    let url = shared
        .upgrade()
        .and_then(|shared| Some(shared.url.replace("ADDRESS", &shared.address(route)?)))?;
    let mut session = Session::encrypted(&url).ok()?;
    while is_current.load(SeqCst) {
        let (id, tests_the_fence) = shared.upgrade().map(|it| {
            (
                it.last_id.fetch_add(1, SeqCst),
                it.tests_the_fence.load(SeqCst),
            )
        })?;
        let (is_local, sent) = (tests_the_fence && route != SERVICE, Instant::now());
        let answer = session.try_sql(&format!(
            "SET LOCAL synchronous_commit = {}; INSERT INTO ledger VALUES ({id})
             RETURNING left(pg_walfile_name(pg_current_wal_insert_lsn()), 8), current_setting('cluster_name')",
            if is_local { "local" } else { "on" }
        ));
        let acknowledged = Instant::now();
        *heard.lock().unwrap() = acknowledged;
        match answer {
            Ok(row) => {
                let (timeline, server) = row.split_once('|').unwrap();
                let (timeline, route, server) = (
                    u32::from_str_radix(timeline, 16).unwrap(),
                    route.into(),
                    server.into(),
                );
                shared.upgrade()?.writes.lock().unwrap().push(Write {
                    id,
                    route,
                    server,
                    timeline,
                    is_local,
                    sent,
                    acknowledged,
                });
            }
            Err(error)
                if route != SERVICE && error.code().is_some_and(|code| code.code() == "25006") => {}
            Err(_) => return None,
        }
        std::thread::sleep(BETWEEN_WRITES);
    }
    None
}

fn client(shared: &Weak<Shared>, route: &str) {
    let mut sessions = Vec::new();
    while shared.strong_count() > 0 {
        sessions.retain(|session: &std::thread::JoinHandle<_>| !session.is_finished());
        if sessions.len() < MOST_SESSIONS {
            let (heard, is_current) = (
                Arc::new(Mutex::new(Instant::now())),
                Arc::new(AtomicBool::new(true)),
            );
            let (weak, route, its_heard, its_turn) = (
                shared.clone(),
                route.to_owned(),
                heard.clone(),
                is_current.clone(),
            );
            let session = std::thread::spawn(move || write(&weak, &route, &its_heard, &its_turn));
            while !session.is_finished() && heard.lock().unwrap().elapsed() < IMPATIENCE {
                std::thread::sleep(BETWEEN_WRITES);
            }
            is_current.store(false, SeqCst);
            sessions.push(session);
        }
        std::thread::sleep(BETWEEN_LOGINS);
    }
}

impl Writers {
    pub fn start(cluster: &Cluster) -> Self {
        cluster
            .session()
            .sql("CREATE TABLE ledger (id bigint PRIMARY KEY)");
        // The replicas' refusals would drown their logs.
        cluster
            .pg("psql")
            .words("-- -c")
            .arg("ALTER ROLE app SET log_min_messages = fatal")
            .ok();
        let watch = cluster
            .namespace
            .kubectl("get pods --watch -o")
            .arg(r#"jsonpath={.metadata.name} {.status.podIP}{"\n"}"#);
        let (last_id, writes, tests_the_fence) = Default::default();
        let (url, service) = (cluster.url("app", "ADDRESS"), cluster.service("rw"));
        let shared = Arc::new(Shared {
            url,
            service,
            pods: watch.start(),
            last_id,
            writes,
            tests_the_fence,
        });
        for route in cluster
            .pods()
            .iter()
            .map(|pod| pod.name().to_owned())
            .chain([SERVICE.into()])
        {
            let weak = Arc::downgrade(&shared);
            std::thread::spawn(move || client(&weak, &route));
        }
        let writers = Self(shared);
        writers.wait_for_writes();
        writers
    }

    /// Has the clients of the pods commit without waiting for a replica, or no longer.
    pub fn test_the_fence(&self, does: bool) {
        self.0.tests_the_fence.store(does, SeqCst);
    }

    /// Waits until writes that are sent from now on have been acknowledged through the Service.
    #[track_caller]
    pub fn wait_for_writes(&self) {
        let now = Instant::now();
        let count = || {
            self.0
                .writes
                .lock()
                .unwrap()
                .iter()
                .filter(|write| write.route == SERVICE && write.sent > now)
                .count()
        };
        wait_until("writes through the Service", || count() >= 5);
    }

    /// That no acknowledged commit is lost, and that no server has acknowledged a write which was sent after its
    /// successor had acknowledged one. Gives the number of commits.
    #[track_caller]
    pub fn assert_sound(&self, cluster: &Cluster) -> usize {
        self.wait_for_writes();
        let writes = self.0.writes.lock().unwrap().clone();
        let rows = cluster.session().sql("SELECT id FROM ledger WHERE id >= 0");
        let kept = BTreeSet::from_iter(rows.lines().map(|id| id.parse::<u64>().unwrap()));
        let lost = Vec::from_iter(
            writes
                .iter()
                .filter(|write| !write.is_local && !kept.contains(&write.id)),
        );
        assert!(lost.is_empty(), "acknowledged commits are lost: {lost:?}");
        let mut firsts = BTreeMap::<_, &Write>::new();
        for write in &writes {
            assert_eq!(
                firsts.entry(write.timeline).or_insert(write).server,
                write.server,
                "two servers share a timeline"
            );
            let successor = firsts
                .range(write.timeline + 1..)
                .find(|(_, first)| first.acknowledged < write.sent);
            assert!(
                successor.is_none(),
                "two servers have acknowledged writes: {write:?} after {successor:?}"
            );
        }
        writes.iter().filter(|write| !write.is_local).count()
    }
}
