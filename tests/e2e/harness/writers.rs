//! Clients that keep writing to a cluster, through its Service and directly to each pod. They
//! remember every write that was acknowledged.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use postgres::error::SqlState;

use super::cluster::Cluster;
use super::pod::Pod;
use super::process::Process;
use super::session::Session;
use super::wait::{record, wait_until};

const BETWEEN_WRITES: Duration = Duration::from_millis(40);
const BETWEEN_LOGINS: Duration = Duration::from_millis(250);
/// A client that has waited this long for an answer opens another session. The first session stays
/// open, and its answer counts if it comes.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(2);
const MOST_SESSIONS: usize = 12;

/// How a client reaches a server.
#[derive(Clone, Debug, PartialEq)]
enum Route {
    Service,
    Pod(String),
}

#[derive(Clone, Debug)]
struct Write {
    id: u64,
    route: Route,
    server: String,
    /// With the major version before it, because an upgrade begins with the first timeline again.
    timeline: u32,
    /// It was committed with `synchronous_commit = local`, so it may be lost. Only the primary's
    /// own fencing can have stopped such a write.
    is_local: bool,
    sent: Instant,
    acknowledged: Instant,
}

/// What all the clients share.
struct Shared {
    /// It has `ADDRESS` in place of the host.
    url: String,
    service_address: String,
    /// A watch that prints each pod's name and address.
    pods: Process,
    next_id: AtomicU64,
    writes: Mutex<Vec<Write>>,
    tests_fencing: AtomicBool,
}

impl Shared {
    fn url_of(&self, route: &Route) -> Option<String> {
        let address = match route {
            Route::Service => self.service_address.clone(),
            Route::Pod(name) => self.address_of_pod(name)?,
        };
        Some(self.url.replace("ADDRESS", &address))
    }

    fn address_of_pod(&self, name: &str) -> Option<String> {
        let watched = self.pods.output();
        let newest_first = watched.lines().rev();
        newest_first
            .filter_map(|line| line.strip_prefix(name))
            .map(|address| address.trim().to_owned())
            .find(|address| !address.is_empty())
    }
}

/// What a client knows of one of its sessions.
struct SessionState {
    last_answer: Mutex<Instant>,
    is_replaced: AtomicBool,
}

/// Writes in one session, until it fails or is replaced. A replica refuses the writes, and the
/// session goes on. The result says nothing: it only lets `?` end the session.
fn run_session(shared: &Weak<Shared>, route: &Route, state: &SessionState) -> Option<()> {
    let url = shared.upgrade()?.url_of(route)?;
    let mut session = Session::encrypted(&url).ok()?;
    while !state.is_replaced.load(SeqCst) {
        let id = shared.upgrade()?.next_id.fetch_add(1, SeqCst);
        let is_direct = *route != Route::Service;
        let is_local = is_direct && shared.upgrade()?.tests_fencing.load(SeqCst);
        let synchronous_commit = if is_local { "local" } else { "on" };
        let sent = Instant::now();
        let answer = session.try_sql(&format!(
            "SET LOCAL synchronous_commit = {synchronous_commit};
             INSERT INTO ledger VALUES ({id})
             RETURNING to_hex(current_setting('server_version_num')::int / 10000)
                           || right(left(pg_walfile_name(pg_current_wal_insert_lsn()), 8), 4),
                       current_setting('cluster_name')"
        ));
        let acknowledged = Instant::now();
        *state.last_answer.lock().unwrap() = acknowledged;
        match answer {
            Ok(row) => {
                let (timeline, server) = row.split_once('|').unwrap();
                shared.upgrade()?.writes.lock().unwrap().push(Write {
                    id,
                    route: route.clone(),
                    server: server.into(),
                    timeline: u32::from_str_radix(timeline, 16).unwrap(),
                    is_local,
                    sent,
                    acknowledged,
                });
            }
            Err(error) => {
                let is_replica = error.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION);
                if !(is_direct && is_replica) {
                    return None;
                }
            }
        }
        std::thread::sleep(BETWEEN_WRITES);
    }
    None
}

/// Opens one session after another, until the [`Writers`] are dropped.
fn run_client(shared: &Weak<Shared>, route: &Route) {
    let mut sessions: Vec<JoinHandle<_>> = Vec::new();
    while shared.strong_count() > 0 {
        sessions.retain(|session| !session.is_finished());
        if sessions.len() < MOST_SESSIONS {
            let state = Arc::new(SessionState {
                last_answer: Mutex::new(Instant::now()),
                is_replaced: AtomicBool::new(false),
            });
            let session = std::thread::spawn({
                let shared = shared.clone();
                let route = route.clone();
                let state = state.clone();
                move || run_session(&shared, &route, &state)
            });
            let is_answering = || state.last_answer.lock().unwrap().elapsed() < CLIENT_TIMEOUT;
            while !session.is_finished() && is_answering() {
                std::thread::sleep(BETWEEN_WRITES);
            }
            state.is_replaced.store(true, SeqCst);
            sessions.push(session);
        }
        std::thread::sleep(BETWEEN_LOGINS);
    }
}

/// The clients stop when this is dropped.
pub struct Writers(Arc<Shared>);

impl Writers {
    pub fn start(cluster: &Cluster) -> Self {
        cluster
            .session()
            .sql("CREATE TABLE ledger (id bigint PRIMARY KEY)");
        // The replicas would fill their logs with the writes that they refuse.
        cluster
            .pg("psql")
            .words("-- -c")
            .arg("ALTER ROLE app SET log_min_messages = fatal")
            .ok();
        let watch = cluster
            .namespace
            .kubectl("get pods --watch -o")
            .arg(r#"jsonpath={.metadata.name} {.status.podIP}{"\n"}"#);
        let shared = Arc::new(Shared {
            url: cluster.url("app", "ADDRESS"),
            service_address: cluster.service("rw"),
            pods: watch.start(),
            next_id: AtomicU64::new(0),
            writes: Mutex::default(),
            tests_fencing: AtomicBool::new(false),
        });
        let mut routes = vec![Route::Service];
        for pod in cluster.pods() {
            routes.push(Route::Pod(pod.name().into()));
        }
        for route in routes {
            let shared = Arc::downgrade(&shared);
            std::thread::spawn(move || run_client(&shared, &route));
        }
        let writers = Self(shared);
        writers.wait_for_writes();
        writers
    }

    /// While this is on, the clients that write directly to a pod commit without waiting for a
    /// replica.
    pub fn test_fencing(&self, is_on: bool) {
        self.0.tests_fencing.store(is_on, SeqCst);
    }

    /// Waits until some writes that are sent after this call are acknowledged through the Service.
    #[track_caller]
    pub fn wait_for_writes(&self) {
        let now = Instant::now();
        wait_until("5 writes through the Service", || {
            let writes = self.0.writes.lock().unwrap();
            let count = writes
                .iter()
                .filter(|write| write.route == Route::Service && write.sent > now)
                .count();
            record("writes through the Service", count);
            count >= 5
        });
    }

    /// Writes a row, and waits until all three instances have it.
    pub fn wait_for_a_row_everywhere(&self, cluster: &Cluster, seed: usize) {
        // The writers use the ids from 0 up.
        let id = format!("-1 - {seed}");
        let insert = format!("INSERT INTO ledger VALUES ({id}) ON CONFLICT DO NOTHING");
        wait_until("a last write", || {
            cluster.session().try_sql(&insert).is_ok()
        });
        let query = format!("SELECT 1 FROM ledger WHERE id = {id}");
        let has_it = |pod: &Pod| cluster.try_sql_on(pod, &query).as_deref() == Some("1");
        wait_until("every instance to have the last write", || {
            let pods = cluster.pods();
            pods.len() == 3 && pods.iter().all(has_it)
        });
    }

    /// Asserts that no acknowledged commit is lost, and that no two servers were primary at once.
    /// Gives the number of commits.
    #[track_caller]
    pub fn assert_sound(&self, cluster: &Cluster) -> usize {
        self.wait_for_writes();
        let writes = self.0.writes.lock().unwrap().clone();
        let rows = cluster.session().sql("SELECT id FROM ledger WHERE id >= 0");
        let kept: BTreeSet<u64> = rows.lines().map(|id| id.parse().unwrap()).collect();
        let commits = writes.iter().filter(|write| !write.is_local);
        let lost: Vec<_> = commits
            .clone()
            .filter(|write| !kept.contains(&write.id))
            .collect();
        assert!(lost.is_empty(), "acknowledged commits are lost: {lost:?}");
        assert_one_primary_at_a_time(&writes);
        commits.count()
    }
}

/// No server may acknowledge a write that was sent after a later primary had acknowledged one.
#[track_caller]
fn assert_one_primary_at_a_time(writes: &[Write]) {
    let mut first_of_timeline = BTreeMap::<u32, &Write>::new();
    for write in writes {
        let first = first_of_timeline.entry(write.timeline).or_insert(write);
        assert_eq!(first.server, write.server, "two servers share a timeline");
        let successor = first_of_timeline
            .range(write.timeline + 1..)
            .find(|(_, first)| first.acknowledged < write.sent);
        assert!(
            successor.is_none(),
            "two servers have acknowledged writes: {write:?} after {successor:?}"
        );
    }
}
