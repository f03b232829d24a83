//! The instance's PostgreSQL: what state it is in, and the upkeep that needs no decision.

mod act;
mod quorum;
mod scripts;
mod stranding;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use pg_api::cluster::Setup;
use pg_api::cluster::record::{Fault, Record, Report};

use self::quorum::{Checkpointer, RELOAD};
use self::stranding::Segment;
use crate::config::{self, Config};
use crate::lag::Trail;
use crate::peers::Shared;
use crate::probe::{self, Passwords, Probe, State};
use crate::process::{Exit, Process};
use crate::protocol::{Mode, ServerState};
use crate::trouble::Problem;
use crate::volume::{self, Volume};
use crate::{Result, roles, say};

const UPKEEP: Duration = Duration::from_secs(2);
/// Fewer in a row are no fault: a busy server can be slow to answer.
const FAILED_UPKEEPS: u32 = 5;
/// Longer than one question may take. A server that is silent for this long is not ready.
const SILENCE: Duration = Duration::from_secs(4);
/// Several of the server's own looks for more WAL.
const REST: Duration = Duration::from_secs(1);
/// A former primary's address stays in NAME-rw for a moment, and a client that came in then would stay with a replica.
const SERVICE_MOVES: Duration = Duration::from_secs(3);

pub struct Postgres {
    pub server: ServerState,
    pub volume: Volume,
    pub config: Config,
    database: Option<String>,
    shared: Arc<Shared>,
    probe: Probe,
    process: Option<Process>,
    run: Run,
    has_led: bool,
    owes_recovery: bool,
    /// How often in a row a standby has exited with an error before it streamed.
    failed_starts: u32,
    /// Why the last program failed, and when the next may start.
    failure: Option<(Problem, Instant)>,
    failures: u32,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Task {
    #[default]
    Server,
    Initdb,
    Clone,
    Rewind,
    /// An empty server, with the configuration of one that keeps failing.
    Trial,
}

impl Task {
    fn words(self) -> &'static str {
        match self {
            Self::Server | Self::Trial => "starting the server",
            Self::Initdb => "initdb",
            Self::Clone => "a clone of the primary",
            Self::Rewind => "a rewind to the primary",
        }
    }

    fn fault(self) -> Fault {
        match self {
            Self::Server | Self::Trial => Fault::Start,
            Self::Initdb => Fault::Initdb,
            Self::Clone => Fault::Clone,
            Self::Rewind => Fault::Rewind,
        }
    }
}

/// What is known of the program that is running.
#[derive(Default)]
struct Run {
    task: Task,
    state: Option<State>,
    /// For people, who need not hear of one slow answer.
    last_state: Option<(State, Instant)>,
    trail: Trail,
    answered_at: Option<Instant>,
    /// When a standby last streamed or began to try, or a primary last had its quorum.
    connected_at: Option<Instant>,
    first_streamed_at: Option<Instant>,
    /// When a standby last replayed anything, or could have received more.
    moved_at: Option<Instant>,
    /// An election, or a new primary's commits, may be waiting for this standby's replay.
    is_awaited: bool,
    tended_at: Option<Instant>,
    applied_at: Option<Instant>,
    /// What the quorum must have, for all earlier commits to be with it.
    barrier: Option<u64>,
    checkpointer: Checkpointer,
    /// What was in force before the quorum was last applied.
    former_standby_names: Option<String>,
    /// A standby's question for the oldest WAL that the primary has.
    inquiry: Option<JoinHandle<Option<Segment>>>,
    inquired_at: Option<Instant>,
    passwords: Passwords,
    roles: Option<roles::Upkeep>,
    /// Why the last upkeep failed. It is reported until the next one.
    neglect: Option<Problem>,
    failed_upkeeps: u32,
    owes_a_reload: bool,
}

fn since(moment: Option<Instant>) -> Duration {
    moment.map_or(Duration::ZERO, |moment| moment.elapsed())
}

impl Postgres {
    pub fn new(me: &str, setup: &Setup, shared: Arc<Shared>) -> Result<Self> {
        Ok(Self {
            server: ServerState::default(),
            volume: Volume::open()?,
            config: Config::new(me, &setup.parameters),
            database: setup.database.clone(),
            shared,
            probe: Probe::default(),
            process: None,
            run: Run::default(),
            has_led: false,
            owes_recovery: false,
            failed_starts: 0,
            failure: None,
            failures: 0,
        })
    }

    pub async fn observe(&mut self) -> Result {
        if let Some(exit) = self.process.as_mut().and_then(Process::exit) {
            self.ended(exit);
        }
        self.volume.look()?;
        // An error here must not end the agent. The upkeep tries again, and reports it.
        self.undo_overrides().ok();
        if matches!(self.server.mode, Mode::Standby | Mode::Primary) {
            if self.run.owes_a_reload {
                self.reload()?;
            }
            let (before, answer) = (self.run.state.take(), self.probe.state().await);
            if !matches!(answer, Err(false)) {
                self.run.answered_at = Some(Instant::now());
            }
            if let Ok(state) = answer {
                if self.server.mode == Mode::Primary {
                    self.check_the_quorum(&state.standby_names);
                }
                self.take_in(&state, before.as_ref());
                self.run.last_state = Some((state.clone(), Instant::now()));
                self.run.state = Some(state);
            }
            if self.server.is_quorum_proved {
                // If this fails, the lapse only lasts longer.
                self.volume
                    .change(|disk| disk.has_quorum_lapsed = false)
                    .ok();
            }
        }
        self.server.silent_for = since(self.run.answered_at);
        Ok(())
    }

    fn ended(&mut self, exit: Exit) {
        let ServerState {
            mode,
            stop_reason,
            end,
            rest,
            needs_clone,
            ..
        } = std::mem::take(&mut self.server);
        let run = std::mem::take(&mut self.run);
        let process = self.process.take();
        let has_succeeded = exit == Exit::Success;
        let has_failed_to_start =
            mode == Mode::Standby && exit == Exit::Failure && run.first_streamed_at.is_none();
        self.failed_starts = if has_failed_to_start {
            self.failed_starts + 1
        } else {
            0
        };
        self.shared.may_take_writes.store(false, SeqCst);
        self.shared.is_ready.store(false, SeqCst);
        self.server = match mode {
            Mode::PreparingData(_) if has_succeeded && run.task == Task::Trial => {
                say(
                    "an empty server starts with the same configuration, so this one's data is damaged",
                );
                self.failure = None;
                ServerState {
                    needs_clone: true,
                    ..Default::default()
                }
            }
            Mode::PreparingData(term) if has_succeeded => ServerState {
                mode: Mode::DataPrepared(term),
                ..Default::default()
            },
            Mode::PreparingData(_) => ServerState {
                end,
                rest,
                needs_clone,
                ..Default::default()
            },
            Mode::Stopping => ServerState {
                floor: stop_reason.as_ref().and_then(|_| volume::floor()),
                stop_reason,
                end,
                rest,
                needs_clone,
                ..Default::default()
            },
            _ => ServerState::default(),
        };
        // A server that had opened says nothing of the next start, and its log has its clients' errors.
        if !has_succeeded && mode != Mode::Stopping && run.tended_at.is_none() {
            let complaint = volume::other_major().or_else(|| process?.complaint());
            let message = format!(
                "{} failed: {}",
                run.task.words(),
                complaint.unwrap_or("see its log".into())
            );
            say(&message);
            let next_try = Instant::now() + Duration::from_millis(200 << self.failures.min(5));
            self.failure = Some((
                Problem {
                    fault: Some(run.task.fault()),
                    message,
                },
                next_try,
            ));
            self.failures += 1;
        }
    }

    fn take_in(&mut self, state: &State, before: Option<&State>) {
        let (Self { server, run, .. }, now) = (self, Some(Instant::now()));
        if server.mode == Mode::Standby {
            // The startup process may read the new settings a moment after this session does.
            server.end = state.end.filter(|_| {
                server.following.is_none() && before.is_some_and(|before| before.end == state.end)
            });
            if server.end.is_none() || before.is_none_or(|before| before.replayed != state.replayed)
            {
                run.moved_at = now;
            }
            server.rest =
                (state.is_out_of_wal && since(run.moved_at) >= REST).then_some(state.replayed);
            server.has_started_up = true;
            if state.timeline.is_some() || server.following.is_none() {
                run.connected_at = now;
            }
            run.first_streamed_at = run.first_streamed_at.or(state.timeline.and(now));
            server.disconnected_for = since(run.connected_at);
        } else {
            state
                .flushed
                .into_iter()
                .for_each(|flushed| run.trail.note(Instant::now(), flushed));
            server.streaming = state.replicas.keys().cloned().collect();
            let members = state
                .replicas
                .iter()
                .filter(|(name, _)| server.quorum.replicas.contains(*name));
            let have = |lsn| {
                members
                    .clone()
                    .filter(|(_, (flushed, _))| *flushed >= lsn)
                    .count()
                    >= server.quorum.acks
            };
            if have(0) || !server.accepts_clients {
                run.connected_at = now;
            }
            let is_settled = server.is_quorum_in_force
                && since(run.applied_at) >= RELOAD
                && run.checkpointer.has_read_the_quorum();
            run.barrier = run.barrier.or(state.flushed.filter(|_| is_settled));
            (server.is_quorum_proved, server.quorum_missing_for) =
                (run.barrier.is_some_and(have), since(run.connected_at));
        }
    }

    /// Slots, passwords and certificates follow the Secrets and the instances.
    pub async fn maintain(&mut self, record: Option<&Record>, wanted: &[String]) -> Result {
        // A standby may need the primary, and so the newest password, before it can open.
        if self.server.following.is_some() && !self.server.has_started_up {
            self.reload()?;
        }
        let Some(record) = record else { return Ok(()) };
        self.look_for_stranding(record);
        let Some(state) = self.run.state.clone() else {
            return Ok(());
        };
        let is_on_the_timeline = record.epochs.last().map(|epoch| epoch.timeline) == state.timeline;
        self.run.is_awaited &= self.server.mode == Mode::Standby
            && !(self.server.following.is_some() && is_on_the_timeline);
        if self.run.is_awaited && !state.is_out_of_wal {
            self.unblock_replay().await;
        }
        if self.server.accepts_clients && self.run.roles.is_none() {
            self.run.roles = Some(roles::Upkeep::start());
        }
        let is_newborn = state.flushed.is_some() && self.server.timeline_start.is_none();
        if self.server.mode == Mode::Stopping
            || !is_newborn
                && self.run.tended_at.is_some_and(|at| at.elapsed() < UPKEEP)
                && !self.may_let_readers_in()
        {
            return Ok(());
        }
        (self.run.tended_at, self.failure, self.failures) = (Some(Instant::now()), None, 0);
        let result = self.keep_up(&state, record, wanted).await;
        self.run.neglect = result
            .as_ref()
            .err()
            .map(|error| Problem::of_error(&**error, Fault::Upkeep, "its upkeep"));
        self.run.failed_upkeeps = if result.is_err() {
            self.run.failed_upkeeps + 1
        } else {
            0
        };
        result
    }

    async fn keep_up(&mut self, state: &State, record: &Record, wanted: &[String]) -> Result {
        let is_primary = state.flushed.is_some();
        let is_newborn = is_primary && self.server.timeline_start.is_none();
        if self.server.mode == Mode::Standby {
            // So that commits wait from the first moment of a promotion.
            self.config.quorum = record.quorum.clone();
            self.config.lets_clients_in |= self.may_let_readers_in();
            self.volume.change(|disk| disk.is_unproven = false)?;
        }
        self.reload()?;
        let is_raised = !self.config.raised.is_empty();
        self.server.needs_restart = is_raised
            && (is_primary
                || self.config.to_raise(&volume::control(volume::DATA)?) != self.config.raised);
        let others = wanted
            .iter()
            .map(String::as_str)
            .chain(record.members())
            .filter(|name| is_primary && *name != self.config.me);
        let slots = std::collections::BTreeSet::from_iter(
            others.map(|name| config::slot(name, record.term)),
        );
        let (slots, passwords) = (
            self.probe.keep_slots(&Vec::from_iter(slots)).await,
            probe::passwords()?,
        );
        // After a promotion the roles have their passwords already, so clients need not wait for this.
        if is_primary
            && passwords != self.run.passwords
            && !(is_newborn && self.volume.disk.promotion.is_some())
        {
            self.probe.set_passwords(&passwords).await?;
            self.run.passwords = passwords;
        }
        self.server.timeline_start = self.server.timeline_start.or(state
            .timeline
            .filter(|_| is_primary)
            .map(|timeline| (timeline, state.replayed)));
        slots?;
        self.undo_overrides()?;
        match self.run.roles.as_ref().and_then(roles::Upkeep::error) {
            Some(error) => {
                Err(format!("cannot update the roles of replicas and restores: {error}").into())
            }
            None => Ok(()),
        }
    }

    fn may_let_readers_in(&self) -> bool {
        let has_streamed = self
            .run
            .first_streamed_at
            .is_some_and(|at| !self.has_led || at.elapsed() >= SERVICE_MOVES);
        self.server.mode == Mode::Standby && !self.config.lets_clients_in && has_streamed
    }

    fn reload(&mut self) -> Result {
        self.run.owes_a_reload |= self.config.write()?;
        if config::file(".s.PGSQL.5432.lock").exists()
            && std::mem::take(&mut self.run.owes_a_reload)
        {
            self.process.iter().for_each(Process::hang_up);
        }
        Ok(())
    }

    /// It is the primary, or streams from it.
    pub fn is_steady(&self) -> bool {
        self.run
            .state
            .as_ref()
            .is_some_and(|state| state.timeline.is_some())
            && (self.server.accepts_clients || self.server.following.is_some())
            && self.server.mode != Mode::Stopping
    }

    /// A replica stays ready without its primary, so that reads go on through a failover.
    pub fn is_ready(&self) -> bool {
        self.config.lets_clients_in
            && matches!(self.server.mode, Mode::Standby | Mode::Primary)
            && self.server.silent_for < SILENCE
    }

    /// Adds what is for people. `trouble` is that of this turn.
    pub fn describe(&self, report: Report, trouble: Option<Problem>) -> Report {
        let recent = self
            .run
            .last_state
            .as_ref()
            .filter(|(_, at)| at.elapsed() < SILENCE)
            .map(|(state, _)| state);
        let known = self.run.state.as_ref().or(recent);
        let state = known.cloned().unwrap_or_default();
        let doing = match self.server.mode {
            Mode::PreparingData(_) | Mode::DataPrepared(_) => {
                Some(format!("{} is under way", self.run.task.words()))
            }
            Mode::Stopping => Some("its server is stopping".into()),
            _ if !self.volume.disk.has_data => Some("it has no data yet".into()),
            _ if known.is_none() => Some("its server is starting".into()),
            _ if report.is_adrift => Some("it cannot stream from the primary".into()),
            _ => None,
        };
        let lag = |(name, (_, replayed)): (String, (u64, u64))| {
            Some((name, self.run.trail.lag(replayed)?))
        };
        let lasts =
            |fault: &Fault| *fault != Fault::Upkeep || self.run.failed_upkeeps >= FAILED_UPKEEPS;
        let failure = self.failure.as_ref().map(|(failure, _)| failure.clone());
        let trouble = failure.or(trouble).or(self.run.neglect.clone());
        Report {
            is_primary: self.server.accepts_clients && self.server.mode == Mode::Primary,
            version: Some(state.version.clone()).filter(|version| !version.is_empty()),
            timeline: state.timeline,
            fault: trouble
                .as_ref()
                .and_then(|trouble| trouble.fault)
                .filter(lasts),
            message: trouble.map(|trouble| trouble.message).or(doing),
            lags: state.replicas.clone().into_iter().filter_map(lag).collect(),
            ..report
        }
    }
}
