//! The one program that runs at a time, and the duties of PID 1.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal, WaitOptions};

use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Success,
    Failure,
    /// By a signal.
    Killed,
}

pub struct Process {
    pid: Pid,
    exit: Option<Exit>,
    /// Copies its log to ours, and ends with its first complaint.
    log: JoinHandle<Option<String>>,
}

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut child = command
            .env("LC_MESSAGES", "C")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        let lines = BufReader::new(
            child
                .stderr
                .take()
                .ok_or("a program has no standard error")?,
        )
        .split(b'\n');
        let log = std::thread::spawn(move || {
            let mut first = None;
            for line in lines.map_while(std::io::Result::ok) {
                std::io::stderr()
                    .write_all(&[&line[..], b"\n"].concat())
                    .ok();
                first = first.or_else(|| complaint(&String::from_utf8_lossy(&line)));
            }
            first
        });
        Ok(Self {
            pid: Pid::from_child(&child),
            exit: None,
            log,
        })
    }

    /// What to quote to people, once it has ended. No decision may depend on it: a client can put any words in a log.
    pub fn complaint(self) -> Option<String> {
        self.log.join().ok().flatten()
    }

    /// Asks a server for a fast, clean shutdown.
    pub fn interrupt(&self) {
        rustix::process::kill_process(self.pid, Signal::INT).ok();
    }

    /// Has a server read its files again. Until it has made its socket, the signal would end it.
    pub fn hang_up(&self) {
        rustix::process::kill_process(self.pid, Signal::HUP).ok();
    }

    /// How it ended, once all that it started has ended too. Orphans are reaped on the way.
    pub fn exit(&mut self) -> Option<Exit> {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.pid => {
                    self.exit = Some(match status.exit_status() {
                        Some(0) => Exit::Success,
                        Some(_) => Exit::Failure,
                        None => Exit::Killed,
                    });
                }
                Ok(Some(_)) => {}
                Ok(None) => {
                    // A backend that outlives its postmaster can go on committing.
                    self.exit.inspect(|_| kill_all());
                    return None;
                }
                Err(_) => return Some(self.exit.unwrap_or(Exit::Killed)),
            }
        }
    }
}

/// Every process of the container but this one. SIGKILL also ends one that is stopped or hung.
pub fn kill_all() {
    // To kill(2), the group of PID 1 is written -1, which means all.
    rustix::process::kill_process_group(Pid::INIT, Signal::KILL).ok();
}

fn complaint(line: &str) -> Option<String> {
    let grave = [
        "FATAL:  ",
        "PANIC:  ",
        ": error: ",
        "LOG:  unrecognized configuration",
        "LOG:  invalid value for",
    ];
    let is_out_of_range = line.contains("is outside the valid range for parameter");
    if line.contains("the database system is") || line.contains("pg_hba.conf") {
        return None;
    }
    // The server says some of it before its log has begun.
    if let Some(words) = line.strip_prefix("postgres: ") {
        return Some(pg_api::text::clip(words.trim(), 300));
    }
    let at = grave
        .iter()
        .chain(is_out_of_range.then_some(&"LOG:  "))
        .find_map(|mark| line.find(mark))?;
    let (_, words) = line[at..].split_once(": ")?;
    Some(pg_api::text::clip(words.trim(), 300))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reason_why_a_server_does_not_start_is_quoted_in_each_form_that_it_has() {
        let out_of_range =
            "0 is outside the valid range for parameter \"max_connections\" (1 .. 262143)";
        assert_eq!(
            complaint(&format!("[7] LOG:  {out_of_range}")).unwrap(),
            out_of_range
        );
        assert_eq!(
            complaint("postgres: too few connections").unwrap(),
            "too few connections"
        );
        assert_eq!(
            complaint("[7] FATAL:  could not access file").unwrap(),
            "could not access file"
        );
        assert_eq!(
            complaint("[9] FATAL:  the database system is starting up"),
            None
        );
    }
}
