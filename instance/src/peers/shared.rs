//! The state that the agent shares with the HTTP server, the collector of promises and the
//! watchdog.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use crate::protocol::fence::Fence;

pub struct Shared {
    started_at: Instant,
    /// This instance's name.
    pub me: String,
    pub fence: Mutex<Fence>,
    /// Each instance's IP address, by its name.
    pub addresses: Mutex<BTreeMap<String, String>>,
    /// When the agent's last turn began.
    pub last_turn: Mutex<Duration>,
    pub is_ready: AtomicBool,
    /// While this is true, the watchdog kills the server as soon as it may not serve.
    pub may_take_writes: AtomicBool,
}

impl Shared {
    pub fn new(me: &str) -> Self {
        Self {
            started_at: Instant::now(),
            me: me.into(),
            fence: Mutex::default(),
            addresses: Mutex::default(),
            last_turn: Mutex::default(),
            is_ready: AtomicBool::new(false),
            may_take_writes: AtomicBool::new(false),
        }
    }

    /// The protocol's clock: the time since this process started.
    pub fn now(&self) -> Duration {
        self.started_at.elapsed()
    }
}
