//! Polling. A wait that times out prints what its last attempt saw.

use std::cell::RefCell;
use std::fmt::Display;
use std::time::{Duration, Instant};

use super::testbed::setting;

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

thread_local! {
    /// What this thread's current attempt has seen. It is `None` outside a wait.
    static SEEN: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// The limit of every wait and command. By default it is far longer than anything takes on a busy
/// machine, so it only turns a hang into a failure.
pub fn patience() -> Duration {
    Duration::from_secs(setting("TEST_PATIENCE_SECONDS", 300) as u64)
}

/// Records a value for the message of a timeout. The harness calls this with every answer of the
/// API server, of PostgreSQL and of a program.
pub fn record(question: &str, answer: impl Display) {
    SEEN.with_borrow_mut(|seen| {
        if let Some(seen) = seen {
            seen.push(format!("{question}\n=> {answer}"));
        }
    });
}

/// Polls until `attempt` has an answer.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + patience();
    loop {
        let start = Instant::now();
        // An attempt can have a wait inside it, which must not mix its records with ours.
        let of_outer_wait = SEEN.replace(Some(Vec::new()));
        let answer = attempt();
        let seen = SEEN.replace(of_outer_wait).unwrap_or_default();
        if let Some(answer) = answer {
            return answer;
        }
        assert!(
            Instant::now() < deadline,
            "timed out waiting for {what}. The last attempt saw:\n{}",
            seen.join("\n")
        );
        // A slow attempt is repeated less often, so that it leaves the CPU to what it waits for.
        let pause = start.elapsed() * 10;
        std::thread::sleep(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
