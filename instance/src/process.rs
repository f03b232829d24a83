//! The one program that runs at a time, and the duties of PID 1.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal, WaitOptions};

use crate::{Result, lock};

/// What a program's log has shown.
#[derive(Default)]
pub struct Clues {
    /// Its first complaint of the gravest kind.
    pub complaint: Option<String>,
    pub lacks_wal: bool,
    pub is_damaged: bool,
}

pub struct Process {
    pid: Pid,
    outcome: Option<bool>,
    pub clues: Arc<Mutex<Clues>>,
}

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut child = command
            .env("LC_MESSAGES", "C")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        let (log, clues) =
            (child.stderr.take().ok_or("a program has no standard error")?, Arc::<Mutex<Clues>>::default());
        let noted = clues.clone();
        std::thread::spawn(move || {
            for line in BufReader::new(log).split(b'\n').map_while(std::io::Result::ok) {
                std::io::stderr().write_all(&[&line[..], b"\n"].concat()).ok();
                lock(&noted).read(&String::from_utf8_lossy(&line));
            }
        });
        Ok(Self { pid: Pid::from_child(&child), outcome: None, clues })
    }

    /// Asks a server for a fast, clean shutdown.
    pub fn interrupt(&self) {
        rustix::process::kill_process(self.pid, Signal::INT).ok();
    }

    /// Has a server read its files again. Until it has made its socket, the signal would end it.
    pub fn hang_up(&self) {
        rustix::process::kill_process(self.pid, Signal::HUP).ok();
    }

    /// Whether it succeeded, once it and all that it started have ended. Orphans are reaped on the way.
    pub fn outcome(&mut self) -> Option<bool> {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.pid => self.outcome = Some(status.exit_status() == Some(0)),
                Ok(Some(_)) => {}
                Ok(None) => {
                    // A backend that outlives its postmaster can go on committing.
                    self.outcome.inspect(|_| kill_all());
                    return None;
                }
                Err(_) => return Some(self.outcome.unwrap_or(false)),
            }
        }
    }
}

/// Every process of the container but this one. SIGKILL also ends one that is stopped or hung.
pub fn kill_all() {
    // To kill(2), the group of PID 1 is written -1, which means all.
    rustix::process::kill_process_group(Pid::INIT, Signal::KILL).ok();
}

impl Clues {
    fn read(&mut self, line: &str) {
        let says = |words: &[&str]| words.iter().all(|word| line.contains(word));
        self.lacks_wal |= says(&["could not receive data from WAL stream", "has already been removed"])
            || says(&["forked off current database system timeline"]);
        self.is_damaged |= says(&["PANIC:  "]) && !says(&["No space left"])
            || says(&["FATAL:  ", "incorrect checksum in control file"])
            || says(&["FATAL:  ", "is not a child of this server's history"]);
        let grave =
            ["FATAL:  ", "PANIC:  ", ": error: ", "LOG:  unrecognized configuration", "LOG:  invalid value for"];
        let is_of_a_client = line.contains("the database system is") || line.contains("pg_hba.conf");
        if self.complaint.is_none() && !is_of_a_client {
            let from = grave.iter().find_map(|mark| line.find(mark));
            self.complaint =
                from.and_then(|at| line[at..].split_once(": ")).map(|(_, words)| pg_api::text::clip(words.trim(), 300));
        }
    }
}
