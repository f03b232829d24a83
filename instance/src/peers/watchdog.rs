//! Kills a primary that may no longer serve. It has its own thread, so that nothing can delay it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pg_core::sync::lock;

use super::shared::Shared;
use crate::log::log;
use crate::process;

const CHECK_INTERVAL: Duration = Duration::from_millis(50);

pub fn start(shared: Arc<Shared>) {
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(CHECK_INTERVAL);
            check(&shared);
        }
    });
}

fn check(shared: &Shared) {
    if shared.may_take_writes.load(SeqCst) && !lock(&shared.fence).may_serve(shared.now()) {
        process::kill_all();
        shared.may_take_writes.store(false, SeqCst);
        log(
            "killed the server: the Lease was not renewed, and not all replicas have promised to \
             wait",
        );
    }
}
