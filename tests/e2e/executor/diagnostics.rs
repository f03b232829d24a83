//! What the harness shows of a test that fails. Each test here runs itself again, to fail.

use crate::harness::{Cmd, run, wait_until};

const MUST_FAIL: &str = "THIS_TEST_MUST_FAIL";

fn must_fail() -> bool {
    std::env::var_os(MUST_FAIL).is_some()
}

fn this_test_failing() -> Cmd {
    let thread = std::thread::current();
    run("env")
        .arg(std::env::current_exe().unwrap())
        .arg("--exact")
        .arg(thread.name().unwrap())
        .env(MUST_FAIL, "yes")
        .without("NEXTEST")
}

#[test]
fn a_failed_test_shows_the_status_and_log_of_every_program_that_it_started() {
    let shell = |script: &str| run("sh -c").arg(script);
    if must_fail() {
        shell("echo finished $((1 + 1)) >&2; exit 7").finish();
        let mut crashed = shell("echo crashed $((1 + 2)) >&2; kill -KILL $$").start();
        wait_until("the crash", || crashed.has_ended());
        let mut running = shell("echo running $((1 + 3)) >&2; exec sleep 300").start();
        running.wait_to_say("running");
        panic!("as intended");
    }
    for flags in ["", "--nocapture"] {
        this_test_failing().words(flags).finish().says(&[
            "as intended",
            "exit status: 7\nfinished 2",
            "signal: 9 (SIGKILL)\ncrashed 3",
            "still running\nrunning 4",
        ]);
    }
}

#[test]
fn a_wait_that_times_out_shows_the_last_value_that_it_saw() {
    if must_fail() {
        wait_until("the sum 5", || run("expr 2 + 2").ok().out == "5\n");
        return;
    }
    this_test_failing()
        .env("TEST_PATIENCE_SECONDS", "3")
        .finish()
        .says(&[
            "timed out waiting for the sum 5. The last attempt saw:\n\"expr\"",
            "=> exit status: 0\n4\n",
        ]);
}
