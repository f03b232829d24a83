//! What goes on beside the agent's turns, and must not wait for them: probes, promises and the watchdog.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use pg_api::cluster::names::{AGENT_PORT, REPLICATION_PASSWORD, mounts};
use pg_api::cluster::record::Holder;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::protocol::RENEW_INTERVAL;
use crate::protocol::fence::Fence;
use crate::{Result, lock, process, say, secrets};

/// The kubelet restarts an agent that has not taken a turn for this long.
const STUCK: Duration = Duration::from_secs(60);

pub struct Shared {
    start: Instant,
    me: String,
    pub fence: Mutex<Fence>,
    /// The other instances' addresses.
    pub addresses: Mutex<BTreeMap<String, String>>,
    pub last_turn: Mutex<Duration>,
    pub is_ready: AtomicBool,
    /// Whether the server may be taking writes.
    pub may_take_writes: AtomicBool,
}

impl Shared {
    pub async fn start(me: &Holder) -> Result<Arc<Self>> {
        let (fence, addresses, last_turn, is_ready, may_take_writes) = Default::default();
        let shared = Arc::new(Self {
            start: Instant::now(),
            me: me.name.clone(),
            fence,
            addresses,
            last_turn,
            is_ready,
            may_take_writes,
        });
        let any: IpAddr = if me.address.contains(':') {
            Ipv6Addr::UNSPECIFIED.into()
        } else {
            Ipv4Addr::UNSPECIFIED.into()
        };
        let answer = |is_well| {
            if is_well {
                StatusCode::OK
            } else {
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        let routes = axum::Router::new()
            .route(
                "/healthz",
                get(async move |State(it): State<Arc<Self>>| {
                    answer(it.now() < *lock(&it.last_turn) + STUCK)
                }),
            )
            .route(
                "/readyz",
                get(async move |State(it): State<Arc<Self>>| answer(it.is_ready.load(SeqCst))),
            )
            .route("/promise/{term}/{token}", get(promise));
        tokio::spawn(
            axum::serve(
                TcpListener::bind((any, AGENT_PORT)).await?,
                routes.with_state(shared.clone()),
            )
            .into_future(),
        );
        tokio::spawn(shared.clone().collect_promises());
        let watched = shared.clone();
        std::thread::spawn(move || watched.watch());
        Ok(shared)
    }

    pub fn now(&self) -> Duration {
        self.start.elapsed()
    }

    fn watch(&self) {
        loop {
            std::thread::sleep(Duration::from_millis(50));
            if self.may_take_writes.load(SeqCst) && !lock(&self.fence).may_serve(self.now()) {
                process::kill_all();
                self.may_take_writes.store(false, SeqCst);
                say(
                    "killed the server: the Lease is not renewed, and not all replicas have promised to wait",
                );
            }
        }
    }

    async fn collect_promises(self: Arc<Self>) {
        loop {
            tokio::time::sleep(RENEW_INTERVAL).await;
            let Some(term) = lock(&self.fence)
                .primary_term
                .filter(|_| self.may_take_writes.load(SeqCst))
            else {
                continue;
            };
            let voters = lock(&self.fence).voters.clone();
            for (name, address) in lock(&self.addresses)
                .clone()
                .into_iter()
                .filter(|(name, _)| voters.contains(name))
            {
                let (shared, asked_at) = (self.clone(), self.now());
                tokio::spawn(async move {
                    if let Ok(Ok(true)) =
                        tokio::time::timeout(3 * RENEW_INTERVAL, ask(&name, &address, term)).await
                    {
                        lock(&shared.fence).note_promise(&name, term, asked_at);
                    }
                });
            }
        }
    }
}

/// Only an instance of this cluster can make it, and it is of use with only one replica in one term. An address may
/// have passed to another pod.
fn token(purpose: &str, replica: &str, term: u64) -> Result<String> {
    let password = secrets::read(mounts::SUPERUSER, REPLICATION_PASSWORD)?;
    Ok(pg_api::names::digest(
        &format!("{purpose} {replica} {term} {password}"),
        32,
    ))
}

async fn promise(
    State(shared): State<Arc<Shared>>,
    Path((term, given)): Path<(u64, String)>,
) -> Result<String, StatusCode> {
    let is_asked = token("ask", &shared.me, term).is_ok_and(|expected| expected == given);
    let answer = (is_asked && lock(&shared.fence).promise(term, shared.now()))
        .then(|| token("promise", &shared.me, term).ok());
    answer.flatten().ok_or(StatusCode::CONFLICT)
}

async fn ask(replica: &str, address: &str, term: u64) -> Result<bool> {
    let (mut stream, mut answer) = (
        TcpStream::connect((address, AGENT_PORT)).await?,
        String::new(),
    );
    let request = format!(
        "GET /promise/{term}/{} HTTP/1.0\r\n\r\n",
        token("ask", replica, term)?
    );
    stream.write_all(request.as_bytes()).await?;
    stream.take(4096).read_to_string(&mut answer).await?;
    Ok(answer.ends_with(&token("promise", replica, term)?))
}
