//! The child process, of which one runs at a time, and the duties of PID 1.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStderr, Command, Stdio};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal, WaitOptions};

use crate::error::Result;
use crate::server_log;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Success,
    Failure,
    /// A signal ended it.
    Killed,
}

pub struct Process {
    pid: Pid,
    exit: Option<Exit>,
    /// The thread that copies its log. It returns the first error in that log.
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
        let stderr = child
            .stderr
            .take()
            .ok_or("a program has no standard error")?;
        let log = std::thread::spawn(move || copy_log(stderr));
        Ok(Self {
            pid: Pid::from_child(&child),
            exit: None,
            log,
        })
    }

    /// The error to show to people, after the process has exited. No decision may depend on it,
    /// because a client can put any text in a log.
    pub fn first_error(self) -> Option<String> {
        self.log.join().ok().flatten()
    }

    pub fn request_fast_shutdown(&self) {
        rustix::process::kill_process(self.pid, Signal::INT).ok();
    }

    /// Do not call this before the server has made its socket. The signal would end it.
    pub fn request_reload(&self) {
        rustix::process::kill_process(self.pid, Signal::HUP).ok();
    }

    /// Returns how the process exited, once all its descendants have exited too. It also reaps
    /// orphans, and never waits.
    pub fn poll_exit(&mut self) -> Option<Exit> {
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
                    if self.exit.is_some() {
                        kill_all();
                    }
                    return None;
                }
                // There are no children left.
                Err(_) => return Some(self.exit.unwrap_or(Exit::Killed)),
            }
        }
    }
}

/// Kills every process of the container except this one, even those that are stopped or hung.
pub fn kill_all() {
    // The group of PID 1 is passed to kill(2) as -1, which means all processes.
    rustix::process::kill_process_group(Pid::INIT, Signal::KILL).ok();
}

/// Copies a child's log to this process's, and returns the first error in it.
fn copy_log(stderr: ChildStderr) -> Option<String> {
    let mut first_error = None;
    for line in BufReader::new(stderr).split(b'\n') {
        let Ok(mut line) = line else { break };
        if first_error.is_none() {
            first_error = server_log::error_in(&String::from_utf8_lossy(&line));
        }
        line.push(b'\n');
        std::io::stderr().write_all(&line).ok();
    }
    first_error
}
