//! Whose turn it is. One run at a time has a connection's lane, and only so many Jobs run in all.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::{Backup, Failure, Reason, Restore, Run, names};

use crate::caches::Caches;
use crate::context::{Context, Object, lock};
use crate::job::diagnosis;

/// Longer than a cache takes to show a new Job.
const CACHE_LAG: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    /// Who has it, in words.
    pub holder: String,
    /// Those with the same lane go one at a time.
    pub lane: String,
    /// `None` for one that cannot start, so that it holds up no other lane.
    pool: Option<Pool>,
}

/// Each has the limit to itself.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Pool {
    Backups,
    Restores,
    Chores,
}

pub trait Queued: Run {
    fn place(&self, caches: &Caches) -> Place;
}

fn place(run: &impl Object, noun: &str, connection: &str) -> Place {
    let lane = format!(
        "{}/{connection}/{noun}",
        run.namespace().unwrap_or_default()
    );
    Place {
        holder: format!("{noun} {:?}", run.name_any()),
        lane,
        pool: Some(if noun == Restore::NOUN {
            Pool::Restores
        } else {
            Pool::Backups
        }),
    }
}

impl Queued for Backup {
    fn place(&self, _: &Caches) -> Place {
        place(self, Self::NOUN, &self.spec.connection)
    }
}

impl Queued for Restore {
    fn place(&self, caches: &Caches) -> Place {
        let of_backup = || {
            caches
                .backups
                .named(self, &self.spec.source.backup)
                .map(|b| b.spec.connection.clone())
        };
        let noun = if self.spec.target.verify.is_some() {
            "verification"
        } else {
            Self::NOUN
        };
        place(
            self,
            noun,
            &self
                .spec
                .target
                .connection
                .clone()
                .or_else(of_backup)
                .unwrap_or_default(),
        )
    }
}

/// A namespace has a few lanes for chores, and those for one subject share one.
pub fn of_chore(beside: &impl Object, subject: &str) -> Place {
    let lane = format!(
        "{}/{}",
        beside.namespace().unwrap_or_default(),
        subject.bytes().map(usize::from).sum::<usize>() % 3
    );
    Place {
        holder: "a chore".into(),
        lane,
        pool: Some(Pool::Chores),
    }
}

/// `ahead` are the runs that have been queued for longer.
fn refusal(wanted: &Place, taken: &[Place], ahead: &[Place], limit: usize) -> Option<Failure> {
    let queued = |cause| {
        Some(Failure::new(
            Reason::Queued,
            cause,
            "it starts by itself when its turn comes",
        ))
    };
    if let Some(other) = taken
        .iter()
        .chain(ahead)
        .find(|other| other.lane == wanted.lane)
    {
        return queued(format!(
            "{} of the same connection comes first",
            other.holder
        ));
    }
    if taken
        .iter()
        .filter(|other| other.pool == wanted.pool)
        .count()
        >= limit
    {
        return queued(format!(
            "{limit} Jobs are running, which is the controller's --max-jobs"
        ));
    }
    None
}

#[derive(Default)]
pub struct Turns(Mutex<Ledger>);

#[derive(Default)]
struct Ledger {
    scopes: Vec<Arc<Caches>>,
    /// By namespace and name, the Jobs that were just given a turn.
    recent: HashMap<(String, String), (Place, Instant)>,
}

impl Turns {
    pub fn cover(&self, caches: Arc<Caches>) {
        lock(&self.0).scopes.push(caches);
    }

    pub fn give_back(&self, job: &Job) {
        lock(&self.0).recent.remove(&key(job));
    }
}

fn key(job: &Job) -> (String, String) {
    (job.namespace().unwrap_or_default(), job.name_any())
}

/// Gives the Job its turn, or says what it waits for.
pub fn take_turn(
    context: &Context,
    job: &Job,
    wanted: Place,
    ahead: &[Place],
) -> Result<(), Failure> {
    let Ledger { scopes, recent } = &mut *lock(&context.turns.0);
    let mut taken = Vec::new();
    for caches in scopes {
        for job in caches.jobs.state() {
            recent.remove(&key(&job));
            taken.extend(held_by(&job, caches));
        }
    }
    recent.retain(|of, (_, since)| since.elapsed() < CACHE_LAG && *of != key(job));
    taken.extend(recent.values().map(|(place, _)| place.clone()));
    refusal(&wanted, &taken, ahead, context.options.max_jobs.into()).map_or(Ok(()), Err)?;
    recent.insert(key(job), (wanted, Instant::now()));
    Ok(())
}

/// The queued runs of the same kind and namespace that are older than this one.
pub fn ahead_of<R: Queued>(run: &R, others: &[Arc<R>], caches: &Caches) -> Vec<Place> {
    let age = |run: &R| (run.created_at(), run.name_any());
    let is_ahead = |other: &&Arc<R>| {
        other.meta().deletion_timestamp.is_none()
            && other.problem() == Some(Reason::Queued)
            && age(other) < age(run)
    };
    others
        .iter()
        .filter(is_ahead)
        .map(|other| other.place(caches))
        .collect()
}

/// A run that waits for a person holds no place. One that waits for a node or a quota keeps its lane, or all that
/// are queued behind it would start together.
fn held_by(job: &Job, caches: &Caches) -> Option<Place> {
    let place = held_if_started(job, caches)?;
    let is_stuck = job
        .creation_timestamp()
        .is_some_and(|time| time.0 + CACHE_LAG < Timestamp::now())
        && caches
            .pod_of(job)
            .is_none_or(|pod| pg_api::pod::obstacle(&pod).is_some());
    Some(Place {
        pool: place.pool.filter(|_| !is_stuck),
        ..place
    })
}

fn held_if_started(job: &Job, caches: &Caches) -> Option<Place> {
    fn of_run<R: Queued>(run: Option<Arc<R>>, job: &Job, caches: &Caches) -> Option<Place> {
        let is_active = |run: &Arc<R>| {
            !run.phase().is_final() && !run.problem().is_some_and(Reason::needs_a_person)
        };
        run.filter(|run| run.job_name() == job.name_any() && is_active(run))
            .map(|run| run.place(caches))
    }
    let name = job.annotations().get(names::ANNOTATION_RUN_NAME)?;
    match (
        job.labels().get(names::LABEL_RUN_KIND)?.as_str(),
        job.labels().contains_key(names::LABEL_RUN_UID),
    ) {
        (Backup::NOUN, true) => of_run(caches.backups.named(job, name), job, caches),
        (Restore::NOUN, true) => of_run(caches.restores.named(job, name), job, caches),
        // It waits for its Backup, which needs a place itself.
        ("schedule", _) => None,
        _ => (!diagnosis::is_finished(job)).then(|| of_chore(job, name)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(noun: &str, connection: &str) -> Place {
        place(&Backup::new("first", Default::default()), noun, connection)
    }

    #[test]
    fn runs_on_one_connection_go_in_order_and_a_restore_never_waits_for_a_backup() {
        let waits = |wanted, taken: &[Place], ahead: &[Place]| {
            refusal(&wanted, taken, ahead, 2).map(|failure| failure.cause)
        };
        let (one, full) = (
            [run("backup", "a")],
            [run("backup", "a"), run("verification", "a")],
        );
        assert_eq!(
            waits(run("backup", "a"), &one, &[]).unwrap(),
            "backup \"first\" of the same connection comes first"
        );
        assert!(waits(run("backup", "a"), &[], &one).is_some());
        assert_eq!(
            [
                waits(run("backup", "b"), &one, &one),
                waits(of_chore(&Job::default(), "b"), &full, &[])
            ],
            [None, None]
        );
        assert!(
            waits(run("backup", "b"), &full, &[])
                .unwrap()
                .contains("--max-jobs")
        );
        assert_eq!(waits(run("restore", "a"), &full, &one), None);
    }
}
