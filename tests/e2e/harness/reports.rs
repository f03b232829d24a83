//! A test that fails shows the exit status and the log of every program that it started.

use std::cell::RefCell;
use std::sync::Once;

const LAST_LINES: usize = 200;
const FIRST_COLUMNS: usize = 1000;

thread_local! {
    /// The reports on this thread's programs.
    static REPORTS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// The end of a log.
pub fn tail(log: &str) -> String {
    let left_out = log.lines().count().saturating_sub(LAST_LINES);
    let mut tail = String::new();
    if left_out > 0 {
        tail += &format!("({left_out} earlier lines)\n");
    }
    for line in log.lines().skip(left_out) {
        tail.extend(line.chars().take(FIRST_COLUMNS));
        tail.push('\n');
    }
    tail
}

pub fn show_if_the_test_fails(report: String) {
    if std::thread::panicking() {
        eprint!("{report}");
        return;
    }
    let is_captured = is_output_captured();
    if !is_captured {
        print_reports_on_panic();
    }
    REPORTS.with_borrow_mut(|reports| {
        // A wait runs the same program many times.
        if reports.last() == Some(&report) {
            return;
        }
        if is_captured {
            eprint!("{report}");
            reports.clear();
        }
        reports.push(report);
    });
}

/// True if the test runner keeps what a test prints, and shows it only if the test fails. The long
/// seeded runs turn that off. nextest passes `--nocapture`, but captures the whole process.
fn is_output_captured() -> bool {
    let is_turned_off =
        std::env::args().any(|flag| flag == "--nocapture" || flag == "--no-capture");
    !is_turned_off || std::env::var_os("NEXTEST").is_some()
}

fn print_reports_on_panic() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            eprint!("{}", REPORTS.take().concat());
            usual(panic);
        }));
    });
}
