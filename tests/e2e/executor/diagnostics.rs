//! What the harness tells of a test that fails.

use crate::harness::*;

const MUST_FAIL: &str = "THIS_TEST_MUST_FAIL";

/// It runs itself once more, as a test that fails.
#[test]
fn a_failed_test_shows_the_status_and_log_of_every_program_that_it_started() {
    let shell = |script: &str| run("sh -c").arg(script);
    if std::env::var_os(MUST_FAIL).is_some() {
        shell("echo finished $((1 + 1)) >&2; exit 7").finish();
        let mut crashed = shell("echo crashed $((1 + 2)) >&2; kill -KILL $$").start();
        wait_until("the crash", || crashed.has_ended());
        let mut running = shell("echo running $((1 + 3)) >&2; exec sleep 300").start();
        running.wait_to_say("running");
        panic!("as intended");
    }
    let name = std::thread::current().name().unwrap().to_owned();
    for flags in ["", "--nocapture"] {
        let itself = run("env")
            .arg(std::env::current_exe().unwrap())
            .arg("--exact")
            .arg(&name)
            .words(flags);
        itself.env(MUST_FAIL, "yes").finish().says(&[
            "as intended",
            "exit status: 7\nfinished 2",
            "signal: 9 (SIGKILL)\ncrashed 3",
            "still running\nrunning 4",
        ]);
    }
}
