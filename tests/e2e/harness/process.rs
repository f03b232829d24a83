//! Running programs, and waiting for what they do.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::io::{Read, Seek, Write};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;

/// Far longer than anything takes on a busy machine. It only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(300);

/// Polls until `probe` has an answer.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        let asked = Instant::now();
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "timed out waiting for {what}");
        // The dearer the probe, the rarer, so that waiting takes little from what is waited for.
        std::thread::sleep(
            (asked.elapsed() * 10).clamp(Duration::from_millis(10), Duration::from_millis(400)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "expected {phrase:?} in:\n{text}");
    }
}

/// A command from words that have no spaces in them. `arg` adds one that may.
pub fn run(words: &str) -> Cmd {
    let mut words = words.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    Cmd {
        command,
        input: Vec::new(),
    }
}

pub struct Cmd {
    command: Command,
    input: Vec<u8>,
}

impl Cmd {
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn words(mut self, words: &str) -> Self {
        self.command.args(words.split_whitespace());
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn without(mut self, variable: &str) -> Self {
        self.command.env_remove(variable);
        self
    }

    pub fn dir(mut self, folder: impl AsRef<std::path::Path>) -> Self {
        self.command.current_dir(folder);
        self
    }

    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self {
            input: input.into(),
            ..self
        }
    }

    pub fn start(mut self) -> Process {
        let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::NamedTempFile::new().unwrap());
        stdin.write_all(&self.input).unwrap();
        stdin.rewind().unwrap();
        let [input, output, errors] =
            [&stdin, &stdout, &stderr].map(|file| Stdio::from(file.reopen().unwrap()));
        let title = format!(
            "{:?} {:?}",
            self.command.get_program(),
            Vec::from_iter(self.command.get_args())
        );
        let child = self
            .command
            .stdin(input)
            .stdout(output)
            .stderr(errors)
            .spawn();
        Process {
            child: child.unwrap_or_else(|error| panic!("cannot start {title}: {error}")),
            title,
            stdout,
            stderr,
        }
    }

    #[track_caller]
    pub fn finish(self) -> Finished {
        self.start().finish()
    }

    #[track_caller]
    pub fn ok(self) -> Finished {
        self.finish().ok()
    }

    #[track_caller]
    pub fn json(self) -> Value {
        self.ok().json()
    }

    #[track_caller]
    pub fn fails(self, phrases: &[&str]) -> Finished {
        self.finish().fails(phrases)
    }
}

/// It is killed when this is dropped.
pub struct Process {
    child: Child,
    title: String,
    stdout: tempfile::NamedTempFile,
    stderr: tempfile::NamedTempFile,
}

fn content(file: &tempfile::NamedTempFile) -> Vec<u8> {
    let mut bytes = Vec::new();
    file.reopen().unwrap().read_to_end(&mut bytes).unwrap();
    bytes
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, name: &str) {
        run(&format!("kill -{name} {}", self.child.id())).ok();
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&content(&self.stdout)).into()
    }

    pub fn errors(&self) -> String {
        String::from_utf8_lossy(&content(&self.stderr)).into()
    }

    /// How it has ended, and the end of its log.
    fn report(&mut self) -> String {
        let status = self.child.try_wait().ok().flatten();
        let ending = status.map_or("still running".into(), |status| status.to_string());
        let mut report = format!("--- {}: {ending}\n{}", self.title, tail(&self.errors()));
        if !status.is_some_and(|status| status.success()) {
            report += &tail(&self.output());
        }
        report
    }

    #[track_caller]
    pub fn wait_to_say(&mut self, phrase: &str) {
        let title = self.title.clone();
        wait_until(&format!("{title} to say {phrase:?}"), || {
            self.has_ended() || self.errors().contains(phrase)
        });
        assert_says(&self.errors(), &[phrase]);
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        let title = self.title.clone();
        let status = wait_for(&title, || self.child.try_wait().unwrap());
        let bytes = content(&self.stdout);
        Finished {
            title,
            code: status.code(),
            out: String::from_utf8_lossy(&bytes).into(),
            bytes,
            err: self.errors(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        show_if_the_test_fails(self.report());
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

fn tail(log: &str) -> String {
    const LINES: usize = 200;
    const COLUMNS: usize = 1000;
    let left_out = log.lines().count().saturating_sub(LINES);
    let mut tail = if left_out > 0 {
        format!("({left_out} earlier lines)\n")
    } else {
        String::new()
    };
    for line in log.lines().skip(left_out) {
        tail.extend(line.chars().take(COLUMNS));
        tail.push('\n');
    }
    tail
}

thread_local! {
    /// The reports of this thread's programs.
    static REPORTS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// The test runner keeps what a test and its threads print, and shows it only if the test fails. Where that is turned
/// off, as for the long runs, a thread's reports are held back until it panics.
fn show_if_the_test_fails(report: String) {
    static IS_CAPTURED: LazyLock<bool> = LazyLock::new(|| {
        let is_captured =
            !std::env::args().any(|flag| flag == "--nocapture" || flag == "--no-capture");
        if !is_captured {
            let usual = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                eprint!("{}", REPORTS.take().concat());
                usual(panic);
            }));
        }
        is_captured
    });
    if std::thread::panicking() {
        eprint!("{report}");
        return;
    }
    REPORTS.with_borrow_mut(|reports| {
        // A poll runs one program many times.
        if reports.last() == Some(&report) {
            return;
        }
        if *IS_CAPTURED {
            eprint!("{report}");
            reports.clear();
        }
        reports.push(report);
    });
}

pub struct Finished {
    title: String,
    pub code: Option<i32>,
    pub bytes: Vec<u8>,
    pub out: String,
    pub err: String,
}

impl Finished {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(
            self.code,
            Some(0),
            "{}\n{}{}",
            self.title,
            self.out,
            self.err
        );
        self
    }

    /// An orderly failure, whose message has all these phrases.
    #[track_caller]
    pub fn fails(self, phrases: &[&str]) -> Self {
        assert!(
            matches!(self.code, Some(1 | 2)),
            "{} gave {:?}\n{}{}",
            self.title,
            self.code,
            self.out,
            self.err
        );
        assert_says(&self.err, phrases);
        self
    }

    #[track_caller]
    pub fn says(self, phrases: &[&str]) -> Self {
        assert_says(&format!("{}{}", self.out, self.err), phrases);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out)
            .unwrap_or_else(|error| panic!("{}: {error}\n{}", self.title, self.out))
    }
}
