//! Carrying out the protocol's steps. None waits for long: each starts something, and later turns see how it went.

use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use pg_api::cluster::names::{APP_ROLE, mounts};
use pg_api::cluster::record::{Quorum, Record};

use super::{Postgres, Run};
use crate::config::{self, REPLICATION_ROLE};
use crate::process::{self, Process};
use crate::protocol::{Action, Mode, Server};
use crate::volume::{self, DATA, UNFINISHED};
use crate::{Result, say};

const FOUND: &str = r#"
    rm -rf "$NEW"
    initdb --pgdata "$NEW" --username postgres --encoding UTF8 --data-checksums --auth reject
    printf '%s\n' "$SQL" | postgres --single -D "$NEW" -c exit_on_error=on postgres"#;
/// The old data is touched only once the primary has answered.
const CLONE: &str = r#"
    timeout 10 sh -c 'until psql -Xc SELECT "$SOURCE" 2>/dev/null; do sleep 0.3; done' || true
    test "$(psql -XAt -c 'SELECT pg_is_in_recovery()' "$SOURCE")" = f
    rm -rf "$NEW"
    if test -d "$DATA"; then mv "$DATA" "$NEW" && sync . && rm -rf "$NEW"; fi
    exec pg_basebackup --pgdata "$NEW" --dbname "$SOURCE" --checkpoint fast --status-interval 1 --no-manifest --no-password"#;
/// Before 16, pg_rewind takes the source's timeline from its last checkpoint. If it fails, or finds nothing to undo, a
/// clone follows.
const REWIND: &str = r#"
    test "$(psql -XAtq -c CHECKPOINT -c 'SELECT pg_is_in_recovery()' "$SOURCE")" = f
    rm -rf "$NEW" "$DATA/standby.signal"
    mv "$DATA" "$NEW" && sync .
    pg_rewind --target-pgdata "$NEW" --source-server "$SOURCE"
    test -f "$NEW/backup_label""#;
const RECOVER: &str = r#"
    rm "$DATA/standby.signal"
    postgres --single "$@" template1 </dev/null
    touch "$DATA/standby.signal"
    exec postgres "$@""#;

impl Postgres {
    /// Says whether it did so. After a failure, the next start waits a little.
    pub async fn act(&mut self, action: Action, record: &Record) -> Result<bool> {
        let starts = matches!(
            action,
            Action::Found | Action::Clone | Action::Rewind | Action::StartStandby | Action::StartPrimary
        );
        if starts && self.failure.as_ref().is_some_and(|(_, until)| Instant::now() < *until) {
            return Ok(false);
        }
        let source = record.holder.as_ref().map(|holder| holder.address.clone()).unwrap_or_default();
        say(&format!("term {}: {action:?}", record.term));
        match action {
            Action::Wait(_) | Action::Write(_) => return Ok(false),
            Action::Found => self.work("initdb", FOUND, 0, ("SQL", self.first_statements()))?,
            Action::Clone => {
                self.work("a clone of the primary", CLONE, record.term, ("SOURCE", config::connection(&source)))?
            }
            Action::Rewind => {
                self.work("a rewind to the primary", REWIND, record.term, ("SOURCE", config::connection(&source)))?
            }
            Action::Adopt(term) => {
                self.volume.change(|disk| disk.is_unproven = record.term > 0)?;
                self.volume.adopt(term)?;
                self.server = Server::default();
            }
            Action::StartStandby => self.start(Mode::Standby, record)?,
            Action::StartPrimary => self.start(Mode::Primary, record)?,
            Action::Attach => {
                self.volume.change(|disk| disk.term = record.term)?;
                (self.server.following, self.server.end, self.config.upstream) =
                    (Some(record.term), None, Some((source, record.term)));
                (self.server.rest, self.run.is_awaited) = (None, true);
                self.reload()?;
            }
            Action::Detach => {
                self.config.upstream = None;
                self.reload()?;
                (self.server.following, self.run.is_awaited) = (None, true);
            }
            Action::Promote(from, quorum) => {
                self.volume.change(|disk| disk.promotion = Some((record.term, from)))?;
                self.config.lets_clients_in = false;
                self.apply(quorum)?;
                self.probe.end_sessions().await?;
                (self.server.mode, self.server.end, self.has_led) = (Mode::Primary, None, true);
                self.probe.run("SELECT pg_promote(false)").await.inspect_err(|_| process::kill_all())?;
            }
            Action::Open => {
                self.shared.is_armed.store(true, SeqCst);
                self.config.lets_clients_in = true;
                self.reload()?;
                self.server.is_open = true;
            }
            Action::Apply(quorum) => self.apply(quorum)?,
            Action::Stop(parting) => {
                if parting.is_some() {
                    // It leaves little for the last checkpoint, during which nobody can write.
                    self.probe.run("CHECKPOINT").await.ok();
                }
                self.process.iter().for_each(Process::interrupt);
                (self.server.mode, self.server.parting, self.run.answered_at) =
                    (Mode::Stopping, parting, Some(Instant::now()));
            }
            Action::Recover => {
                process::kill_all();
                (self.server.mode, self.owes_recovery) = (Mode::Stopping, true);
            }
            Action::Kill if self.process.is_none() => self.server = Server::default(),
            Action::Kill => {
                process::kill_all();
                (self.server.mode, self.server.parting, self.run.answered_at) =
                    (Mode::Stopping, None, Some(Instant::now()));
            }
        }
        Ok(true)
    }

    fn first_statements(&self) -> String {
        let database = self.database.iter().filter(|name| *name != "postgres");
        let database =
            database.map(|name| format!("CREATE DATABASE \"{}\" OWNER {APP_ROLE};", name.replace('"', "\"\"")));
        format!(
            "CREATE ROLE {REPLICATION_ROLE} LOGIN SUPERUSER REPLICATION;\nCREATE ROLE {APP_ROLE} LOGIN;\n{}",
            database.collect::<String>()
        )
    }

    fn work(&mut self, task: &'static str, script: &str, term: u64, (name, value): (&str, String)) -> Result {
        self.config.write()?;
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(mounts::VOLUME).env(name, value);
        self.process =
            Some(Process::start(command.env("DATA", volume::path(DATA)).env("NEW", volume::path(UNFINISHED)))?);
        (self.server.mode, self.run) = (Mode::Working(term), Run { task, ..Default::default() });
        Ok(())
    }

    /// It streams from nobody, and lets no client in.
    fn start(&mut self, mode: Mode, record: &Record) -> Result {
        self.config.raised =
            if mode == Mode::Standby { self.config.to_raise(&volume::control(DATA)?) } else { Vec::new() };
        (self.config.upstream, self.config.quorum, self.config.lets_clients_in) = (None, record.quorum.clone(), false);
        self.config.write()?;
        self.volume.prepare(mode == Mode::Standby)?;
        std::fs::remove_file(config::file(".s.PGSQL.5432.lock")).ok();
        let is_recovered = std::mem::take(&mut self.owes_recovery) && mode == Mode::Standby && record.holder.is_none();
        let mut command = Command::new(if is_recovered { "sh" } else { "postgres" });
        if is_recovered {
            command.args(["-ec", RECOVER, "postgres"]).env("DATA", volume::path(DATA));
        }
        command
            .arg("-D")
            .arg(volume::path(DATA))
            .arg(format!("--config-file={}", config::file("postgresql.conf").display()));
        self.process = Some(Process::start(&mut command)?);
        let now = Some(Instant::now());
        self.server = Server { mode, is_recovered, quorum: record.quorum.clone(), ..Default::default() };
        self.run = Run { task: "starting the server", answered_at: now, applied_at: now, ..Default::default() };
        self.has_led |= mode == Mode::Primary;
        Ok(())
    }

    fn apply(&mut self, quorum: Quorum) -> Result {
        self.config.quorum = quorum.clone();
        self.reload()?;
        (self.server.quorum, self.server.is_quorum_proved) = (quorum, false);
        (self.run.applied_at, self.run.barrier) = (Some(Instant::now()), None);
        Ok(())
    }

    /// Commits wait for this replica to reach the new timeline, so no reader may keep it from that.
    pub(super) async fn unblock_replay(&mut self) {
        let blocked = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                       WHERE backend_type = 'client backend' AND pid <> pg_backend_pid() AND xact_start IS NOT NULL
                         AND pg_last_wal_replay_lsn() < pg_last_wal_receive_lsn()";
        self.probe.run(blocked).await.ok();
    }
}
