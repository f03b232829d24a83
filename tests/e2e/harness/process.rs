//! Running programs.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Child, Command};

use serde_json::Value;
use tempfile::NamedTempFile;

use super::reports::{show_if_the_test_fails, tail};
use super::values::assert_says;
use super::wait::{record, wait_for, wait_until};

/// A command from words that have no spaces in them. `arg` adds a word that has.
pub fn run(words: &str) -> Cmd {
    let mut words = words.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    Cmd {
        command,
        input: Vec::new(),
    }
}

/// A time in UTC. Both arguments are as date(1) takes them, such as `1 hour` and `%FT%TZ`.
pub fn date(when: &str, format: &str) -> String {
    let printed = run("date -u -d").arg(when).arg(format!("+{format}")).ok();
    printed.out.trim().to_owned()
}

/// A command that has not been started.
#[must_use]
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

    pub fn dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.command.current_dir(folder);
        self
    }

    pub fn input(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = input.into();
        self
    }

    pub fn start(mut self) -> Process {
        let stdin = NamedTempFile::new().unwrap();
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        std::fs::write(&stdin, &self.input).unwrap();
        let arguments: Vec<_> = self.command.get_args().collect();
        let title = format!("{:?} {arguments:?}", self.command.get_program());
        let child = self
            .command
            .stdin(stdin.reopen().unwrap())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {title}: {error}"));
        Process {
            child,
            title,
            stdout,
            stderr,
        }
    }

    #[track_caller]
    pub fn finish(self) -> Finished {
        self.start().finish()
    }

    /// Runs it, and says whether it exited with 0. This is for polling.
    #[track_caller]
    pub fn succeeds(self) -> bool {
        self.finish().code == Some(0)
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
    pub fn exits_with(self, code: i32) -> Finished {
        self.finish().exits_with(code)
    }

    #[track_caller]
    pub fn fails(self, phrases: &[&str]) -> Finished {
        self.finish().fails(phrases)
    }

    #[track_caller]
    pub fn fails_with(self, code: i32, phrases: &[&str]) -> Finished {
        self.finish().fails_with(code, phrases)
    }
}

/// A program that has been started. It is killed when this is dropped.
pub struct Process {
    child: Child,
    title: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, name: &str) {
        run(&format!("kill -{name} {}", self.child.id())).ok();
    }

    pub fn has_ended(&mut self) -> bool {
        let status = self.child.try_wait().unwrap();
        if status.is_none() {
            record(&self.title, "still running");
        }
        status.is_some()
    }

    /// Its standard output so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stdout).unwrap()).into()
    }

    /// Its standard error so far.
    pub fn errors(&self) -> String {
        let errors = String::from_utf8_lossy(&std::fs::read(&self.stderr).unwrap()).into_owned();
        if !errors.is_empty() {
            record(&self.title, tail(&errors));
        }
        errors
    }

    /// How it has ended, and the end of its log.
    fn report(&mut self) -> String {
        let status = self.child.try_wait().unwrap_or_default();
        let ending = match status {
            Some(status) => status.to_string(),
            None => "still running".to_owned(),
        };
        let mut report = format!("--- {}: {ending}\n{}", self.title, tail(&self.errors()));
        if !status.is_some_and(|status| status.success()) {
            report += &tail(&self.output());
        }
        report
    }

    /// Waits until its standard error has the phrase.
    #[track_caller]
    pub fn wait_to_say(&mut self, phrase: &str) {
        let what = format!("{} to say {phrase:?}", self.title);
        wait_until(&what, || self.has_ended() || self.errors().contains(phrase));
        assert_says(&self.errors(), &[phrase]);
    }

    /// Waits for the end of a program of many steps. The limit of a wait starts anew whenever it
    /// prints something, so that it applies to each step and not to their sum.
    #[track_caller]
    pub fn finish_step_by_step(mut self) -> Finished {
        let what = format!("the next step of {}", self.title);
        while !self.has_ended() {
            let printed = (self.output(), self.errors());
            wait_until(&what, || {
                self.has_ended() || (self.output(), self.errors()) != printed
            });
        }
        self.finish()
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        let title = self.title.clone();
        let status = wait_for(&title, || self.child.try_wait().unwrap());
        let bytes = std::fs::read(&self.stdout).unwrap();
        let out = String::from_utf8_lossy(&bytes).into_owned();
        record(&title, format_args!("{status}\n{}", tail(&out)));
        Finished {
            title,
            code: status.code(),
            bytes,
            out,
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

/// A program that has ended.
pub struct Finished {
    title: String,
    pub code: Option<i32>,
    /// Its standard output, byte for byte.
    pub bytes: Vec<u8>,
    pub out: String,
    pub err: String,
}

impl Finished {
    #[track_caller]
    pub fn exits_with(self, code: i32) -> Self {
        let Self {
            title, out, err, ..
        } = &self;
        assert_eq!(self.code, Some(code), "{title}\n{out}{err}");
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits_with(0)
    }

    /// Asserts exit code 1, and an error message that has all these phrases. A usage error, which
    /// gives 2, does not pass.
    #[track_caller]
    pub fn fails(self, phrases: &[&str]) -> Self {
        self.fails_with(1, phrases)
    }

    #[track_caller]
    pub fn fails_with(self, code: i32, phrases: &[&str]) -> Self {
        let failed = self.exits_with(code);
        assert_says(&failed.err, phrases);
        failed
    }

    /// Asserts that each phrase is in its standard output or its standard error.
    #[track_caller]
    pub fn says(self, phrases: &[&str]) -> Self {
        assert_says(&format!("{}{}", self.out, self.err), phrases);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.out) {
            Ok(value) => value,
            Err(error) => panic!("{}: {error}\n{}", self.title, self.out),
        }
    }
}
