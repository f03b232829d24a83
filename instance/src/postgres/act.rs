//! Carrying out the protocol's steps. None waits for long: each starts something, and later turns see how it went.

use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use pg_api::cluster::names::APP_ROLE;
use pg_api::cluster::record::Record;

use super::{Postgres, Run, Task, scripts};
use crate::config::{self, REPLICATION_ROLE};
use crate::needs::Needs;
use crate::process::{self, Process};
use crate::protocol::{Action, Mode, ServerState};
use crate::volume::{self, DATA};
use crate::{Result, roles, say, trial};

/// After this many failed starts in a row, a standby finds out whether its data is the cause.
const FAILED_STARTS: u32 = 3;

impl Postgres {
    /// Says whether it did so. After a failure, the next start waits a little.
    pub async fn act(&mut self, action: Action, record: &Record) -> Result<bool> {
        let starts = matches!(
            action,
            Action::Initdb
                | Action::Clone
                | Action::Rewind
                | Action::StartStandby
                | Action::StartPrimary
        );
        if starts
            && self
                .failure
                .as_ref()
                .is_some_and(|(_, until)| Instant::now() < *until)
        {
            return Ok(false);
        }
        let source = record
            .holder
            .as_ref()
            .map(|holder| holder.address.clone())
            .unwrap_or_default();
        say(&format!("term {}: {action:?}", record.term));
        match action {
            Action::Wait(_) | Action::Write(_) => return Ok(false),
            Action::Initdb => {
                self.work(Task::Initdb, scripts::initdb(&self.first_statements()), 0)?
            }
            Action::Clone => self.work(Task::Clone, scripts::clone(&source), record.term)?,
            Action::Rewind => self.work(Task::Rewind, scripts::rewind(&source), record.term)?,
            Action::InstallData(term) => {
                self.volume
                    .change(|disk| disk.is_unproven = record.term > 0)?;
                self.volume.adopt(term)?;
                self.server = ServerState::default();
            }
            Action::StartStandby if record.serving().is_some() && self.may_be_damaged() => {
                say("the server keeps failing: trying its configuration on an empty one");
                self.process = Some(trial::start(&self.config)?);
                self.server.mode = Mode::PreparingData(record.term);
                self.run = Run {
                    task: Task::Trial,
                    ..Default::default()
                };
            }
            Action::StartStandby => self.start(Mode::Standby, record)?,
            Action::StartPrimary => self.start(Mode::Primary, record)?,
            Action::StartStreaming => {
                self.volume.change(|disk| disk.attach(record))?;
                self.run.inquiry = None;
                self.run.inquired_at = Some(Instant::now());
                (self.server.following, self.server.end, self.config.upstream) =
                    (Some(record.term), None, Some((source, record.term)));
                (self.server.rest, self.run.is_awaited) = (None, true);
                self.reload()?;
            }
            Action::StopStreaming => {
                self.config.upstream = None;
                self.reload()?;
                (self.server.following, self.run.is_awaited) = (None, true);
            }
            Action::MarkDataUnusable => self.server.needs_clone = true,
            Action::Promote(from, quorum) => {
                self.volume
                    .change(|disk| disk.promotion = Some((record.term, from)))?;
                self.config.lets_clients_in = false;
                self.apply(quorum)?;
                self.probe.end_sessions().await?;
                (self.server.mode, self.server.end, self.has_led) = (Mode::Primary, None, true);
                self.probe
                    .run("SELECT pg_promote(false)")
                    .await
                    .inspect_err(|_| process::kill_all())?;
            }
            Action::AcceptClients => {
                self.shared.may_take_writes.store(true, SeqCst);
                self.config.lets_clients_in = true;
                self.reload()?;
                self.server.accepts_clients = true;
            }
            Action::ApplyQuorum(quorum) => self.apply(quorum)?,
            Action::Stop(stop_reason) => {
                if stop_reason.is_some() {
                    // It leaves little for the last checkpoint, during which nobody can write.
                    self.probe.run("CHECKPOINT").await.ok();
                }
                self.process.iter().for_each(Process::interrupt);
                (
                    self.server.mode,
                    self.server.stop_reason,
                    self.run.answered_at,
                ) = (Mode::Stopping, stop_reason, Some(Instant::now()));
            }
            Action::Recover => {
                process::kill_all();
                (self.server.mode, self.owes_recovery) = (Mode::Stopping, true);
            }
            Action::Kill if self.process.is_none() => self.server = ServerState::default(),
            Action::Kill => {
                process::kill_all();
                (
                    self.server.mode,
                    self.server.stop_reason,
                    self.run.answered_at,
                ) = (Mode::Stopping, None, Some(Instant::now()));
            }
        }
        Ok(true)
    }

    fn first_statements(&self) -> String {
        let database = self.database.iter().filter(|name| *name != "postgres");
        let database = database.map(|name| {
            format!(
                "CREATE DATABASE \"{}\" OWNER {APP_ROLE};",
                name.replace('"', "\"\"")
            )
        });
        format!(
            "CREATE ROLE {REPLICATION_ROLE} LOGIN REPLICATION;\nCREATE ROLE {APP_ROLE} LOGIN;\n{};\n{}",
            roles::create_rewind_database(),
            database.collect::<String>()
        )
    }

    /// True if the server keeps failing, and neither the image nor a full volume explains it.
    fn may_be_damaged(&self) -> bool {
        self.failed_starts >= FAILED_STARTS && volume::has_room() && volume::other_major().is_none()
    }

    fn work(&mut self, task: Task, mut script: Command, term: u64) -> Result {
        self.config.write()?;
        self.process = Some(Process::start(&mut script)?);
        self.server.mode = Mode::PreparingData(term);
        self.run = Run {
            task,
            ..Default::default()
        };
        Ok(())
    }

    /// It streams from nobody, and lets no client in.
    fn start(&mut self, mode: Mode, record: &Record) -> Result {
        let raised = if mode == Mode::Standby {
            self.config.to_raise(&volume::control(DATA)?)
        } else {
            Vec::new()
        };
        if raised != self.config.raised {
            // The last failure was for a limit that was too low.
            self.failed_starts = 0;
        }
        self.config.raised = raised;
        self.config.needs = Needs::read(&volume::path(DATA));
        for (name, value) in self.config.held_back() {
            say(&format!(
                "{name} stays {value}, since the server's slots or prepared transactions need that"
            ));
        }
        (
            self.config.upstream,
            self.config.quorum,
            self.config.lets_clients_in,
        ) = (None, record.quorum.clone(), false);
        self.config.write()?;
        self.volume.prepare(mode == Mode::Standby)?;
        std::fs::remove_file(config::file(".s.PGSQL.5432.lock")).ok();
        let is_recovered = std::mem::take(&mut self.owes_recovery)
            && mode == Mode::Standby
            && record.holder.is_none();
        let mut command = if is_recovered {
            scripts::recover()
        } else {
            Command::new("postgres")
        };
        command
            .arg("-D")
            .arg(volume::path(DATA))
            .args(self.config.arguments());
        self.process = Some(Process::start(&mut command)?);
        let now = Some(Instant::now());
        self.server = ServerState {
            mode,
            is_recovered,
            quorum: record.quorum.clone(),
            ..Default::default()
        };
        self.run = Run {
            task: Task::Server,
            answered_at: now,
            applied_at: now,
            ..Default::default()
        };
        self.has_led |= mode == Mode::Primary;
        Ok(())
    }

    /// Commits wait for this replica to reach the new timeline, so no reader may keep it from that.
    pub(super) async fn unblock_replay(&mut self) {
        let blocked = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                       WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()
                         AND (xact_start IS NOT NULL OR state = 'disabled')
                         AND pg_last_wal_replay_lsn() < pg_last_wal_receive_lsn()";
        self.probe.run(blocked).await.ok();
    }
}
