//! Decides whether a Job may start now.
//!
//! Each Job is in one lane and one pool. The Jobs of a lane run one at a time: for example, the
//! backups of one connection. At most `--max-jobs` Jobs of a pool run at once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;
use pg_api::{Backup, Object, Restore, Run, names};
use pg_core::sync::lock;
use pg_core::{Failure, Reason};

use crate::caches::Caches;
use crate::child::{self, parent};
use crate::lifecycle;

/// A new Job appears in the cache within this time.
const CACHE_LAG: Duration = Duration::from_secs(20);
const CHORE_LANES_PER_NAMESPACE: u32 = 3;
const COPY: &str = "copy";

/// What a Job occupies while it runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Slot {
    /// What the Job is for, as messages name it.
    holder: String,
    pub lane: String,
    /// `None` for a Job whose pod cannot start, so that it does not block other lanes.
    pool: Option<Pool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Pool {
    /// Backups and verifications.
    Backups,
    Copies,
    Restores,
    Questions,
    Chores,
}

impl Slot {
    /// A connection has one lane for each `noun`.
    fn for_run(run: &impl Object, noun: &str, connection: &str) -> Self {
        let namespace = run.namespace().unwrap_or_default();
        let pool = match noun {
            Restore::NOUN => Pool::Restores,
            COPY => Pool::Copies,
            _ => Pool::Backups,
        };
        Self {
            holder: format!("{noun} {:?}", run.name_any()),
            lane: format!("{namespace}/{connection}/{noun}"),
            pool: Some(pool),
        }
    }

    /// A plan or an inspection changes nothing, so it waits for no other run of its connection.
    fn for_question(restore: &Restore) -> Self {
        let namespace = restore.namespace().unwrap_or_default();
        let name = restore.name_any();
        Self {
            holder: format!("restore {name:?}"),
            lane: format!("{namespace}/{name}/question"),
            pool: Some(Pool::Questions),
        }
    }

    /// A namespace has a few lanes for chores. All chores for one parent use the same lane.
    ///
    /// The lane is not stored anywhere: it is computed again from each running Job.
    pub fn for_chore(neighbor: &impl Object, parent_name: &str) -> Self {
        let namespace = neighbor.namespace().unwrap_or_default();
        let hash = u32::from_str_radix(&names::digest(parent_name, 8), 16).unwrap_or_default();
        Self {
            holder: "a chore".into(),
            lane: format!("{namespace}/{}", hash % CHORE_LANES_PER_NAMESPACE),
            pool: Some(Pool::Chores),
        }
    }
}

/// A run that goes through the queue.
pub trait Queued: Run {
    fn slot(&self, caches: &Caches) -> Slot;
}

impl Queued for Backup {
    fn slot(&self, _: &Caches) -> Slot {
        // A copy does not read the server, so the next backup need not wait for it.
        let noun = if self.is_copy() { COPY } else { Self::NOUN };
        Slot::for_run(self, noun, &self.spec.connection)
    }
}

impl Queued for Restore {
    fn slot(&self, caches: &Caches) -> Slot {
        if self.spec.is_a_question() {
            return Slot::for_question(self);
        }
        let noun = match self.spec.target.verify {
            Some(_) => "verification",

            None => Self::NOUN,
        };
        let connection = self.spec.target.connection.clone().or_else(|| {
            let backup = caches.backups.named(self, &self.spec.source.backup)?;
            Some(backup.spec.connection.clone())
        });
        Slot::for_run(self, noun, &connection.unwrap_or_default())
    }
}

pub struct JobQueue {
    max_jobs: usize,
    state: Mutex<QueueState>,
}

#[derive(Default)]
struct QueueState {
    scopes: Vec<Arc<Caches>>,
    /// The Jobs that were admitted, and are not in a cache yet.
    admitted: HashMap<ObjectRef<Job>, Admission>,
}

struct Admission {
    slot: Slot,
    at: Instant,
}

impl JobQueue {
    pub fn new(max_jobs: usize) -> Self {
        Self {
            max_jobs,
            state: Mutex::default(),
        }
    }

    /// From now on, the Jobs in these caches count against the limits.
    pub fn add_scope(&self, caches: Arc<Caches>) {
        lock(&self.state).scopes.push(caches);
    }

    /// Reserves the slot for the Job, or says what the Job must wait for.
    pub fn admit(&self, job: &Job, wanted: Slot, ahead: &[Slot]) -> Result<(), Failure> {
        let key = ObjectRef::from_obj(job);
        let QueueState { scopes, admitted } = &mut *lock(&self.state);
        let mut taken = Vec::new();
        for caches in scopes {
            for cached in caches.jobs.all() {
                admitted.remove(&ObjectRef::from_obj(cached.as_ref()));
                taken.extend(slot_held_by(&cached, caches));
            }
        }
        admitted.remove(&key);
        admitted.retain(|_, admission| admission.at.elapsed() < CACHE_LAG);
        taken.extend(admitted.values().map(|admission| admission.slot.clone()));

        if let Some(cause) = reason_to_wait(&wanted, &taken, ahead, self.max_jobs) {
            let hint = "it starts automatically when its turn comes";
            return Err(Failure::new(Reason::Queued, cause, hint));
        }
        let admission = Admission {
            slot: wanted,
            at: Instant::now(),
        };
        admitted.insert(key, admission);
        Ok(())
    }

    /// Frees the slot of a Job that was admitted, but could not be created.
    pub fn release(&self, job: &Job) {
        lock(&self.state).admitted.remove(&ObjectRef::from_obj(job));
    }
}

/// `ahead` has the slots that older queued runs are waiting for.
fn reason_to_wait(wanted: &Slot, taken: &[Slot], ahead: &[Slot], limit: usize) -> Option<String> {
    let mut others = taken.iter().chain(ahead);
    if let Some(other) = others.find(|other| other.lane == wanted.lane) {
        return Some(format!(
            "{} of the same connection comes first",
            other.holder
        ));
    }
    let in_pool = taken.iter().filter(|other| other.pool == wanted.pool);
    if in_pool.count() >= limit {
        return Some(format!(
            "{limit} Jobs are running, which is the controller's --max-jobs"
        ));
    }
    None
}

/// The slots of those `others` that are queued, and older than `run`.
pub fn ahead_of<R: Queued>(run: &R, others: &[Arc<R>], caches: &Caches) -> Vec<Slot> {
    let order = |run: &R| (run.created_at(), run.name_any());
    others
        .iter()
        .filter(|other| other.meta().deletion_timestamp.is_none())
        .filter(|other| other.problem() == Some(Reason::Queued))
        .filter(|other| order(other) < order(run))
        .map(|other| other.slot(caches))
        .collect()
}

fn slot_held_by(job: &Job, caches: &Caches) -> Option<Slot> {
    let name = child::parent_name(job)?;
    let is_run = job.labels().contains_key(names::LABEL_RUN_UID);
    let mut slot = match child::parent_kind(job)? {
        Backup::NOUN if is_run => slot_of_run(&*caches.backups.named(job, name)?, job, caches)?,
        Restore::NOUN if is_run => slot_of_run(&*caches.restores.named(job, name)?, job, caches)?,
        // A schedule's Job only waits for its Backup, which needs a slot itself.
        parent::SCHEDULE => return None,
        _ if lifecycle::is_finished(job) => return None,
        _ => Slot::for_chore(job, name),
    };
    // A Job that waits for a node or for quota keeps its lane. Otherwise all the runs that are
    // queued behind it would start together.
    if is_stuck(job, caches) {
        slot.pool = None;
    }
    Some(slot)
}

/// A run holds no slot once it has ended, or while it waits for a person to fix something.
fn slot_of_run(run: &impl Queued, job: &Job, caches: &Caches) -> Option<Slot> {
    let needs_a_person = run.problem().is_some_and(Reason::needs_a_person);
    if run.job_name() != job.name_any() || run.phase().is_final() || needs_a_person {
        return None;
    }
    Some(run.slot(caches))
}

fn is_stuck(job: &Job, caches: &Caches) -> bool {
    lifecycle::is_older_than(job, CACHE_LAG)
        && caches
            .pod_of(job)
            .is_none_or(|pod| pg_api::pod::obstacle(&pod).is_some())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn run(noun: &str, connection: &str) -> Slot {
        Slot::for_run(&Backup::new("first", Default::default()), noun, connection)
    }

    fn waits(wanted: Slot, taken: &[Slot], ahead: &[Slot]) -> Option<String> {
        reason_to_wait(&wanted, taken, ahead, 2)
    }

    #[test]
    fn the_backups_of_one_connection_run_in_order() {
        let first = [run("backup", "a")];
        assert_eq!(
            waits(run("backup", "a"), &first, &[]).unwrap(),
            "backup \"first\" of the same connection comes first"
        );
        assert!(waits(run("backup", "a"), &[], &first).is_some());
        assert_eq!(waits(run("backup", "b"), &first, &first), None);
    }

    #[test]
    fn a_full_pool_of_backups_delays_neither_restores_nor_chores() {
        let full = [run("backup", "a"), run("verification", "a")];
        let cause = waits(run("backup", "b"), &full, &[]).unwrap();
        assert!(cause.contains("--max-jobs"));
        let ahead = [run("backup", "a")];
        assert_eq!(waits(run("restore", "a"), &full, &ahead), None);
        let chore = Slot::for_chore(&Job::default(), "b");
        assert_eq!(waits(chore, &full, &[]), None);
    }

    #[test]
    fn chores_use_all_three_lanes_and_one_parent_always_gets_the_same() {
        let lane = |name: &str| Slot::for_chore(&Job::default(), name).lane;
        let lanes: HashSet<_> = (0..30).map(|n| lane(&format!("nightly-{n}"))).collect();
        assert_eq!(lanes.len(), 3);
        assert_eq!(lane("nightly"), lane("nightly"));
    }
}
