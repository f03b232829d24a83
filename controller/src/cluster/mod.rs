//! Clusters. The instances choose their primary themselves: this makes their objects, points the Services at what they
//! have chosen, and restarts and reports on them.

mod backups;
mod configuration;
mod drift;
mod objects;
mod predecessor;
mod rollout;
mod secrets;
mod status;
mod trial;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, ServiceAccount};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use pg_api::backup::DeletionPolicy;
use pg_api::cluster::names::{self as ours, LABEL_CLUSTER, LABEL_ROLE};
use pg_api::cluster::record::{Board, Fault, Record};
use pg_api::cluster::{ClusterStatus, Member};
use pg_api::health::History;
use pg_api::schedule::Outcome;
use pg_api::{Failure, PostgresCluster, Reason, condition, names, text};
use serde_json::json;

use self::configuration::Configuration;
use self::drift::repair;
use self::objects::ANNOTATION_TEMPLATE;
use self::status::Seen;
use crate::context::{Context, Result, lock};
use crate::events;
use crate::job::{Unmade, diagnosis};

/// How often the objects that are not watched are looked at.
const ROUND: Duration = Duration::from_secs(20);

type Pods = [(String, Option<Arc<Pod>>)];

/// By each cluster's UID: the generation and the time of its last round.
#[derive(Default)]
pub struct Rounds(Mutex<HashMap<String, (Option<i64>, Instant)>>);

pub async fn reconcile(cluster: &PostgresCluster, context: &Context) -> Result<Action> {
    if settle_finalizer(cluster, context).await? {
        return Ok(Action::await_change());
    }
    let (name, caches) = (cluster.name_any(), &context.caches.clusters);
    let is_ours = |lease: &Arc<_>| pg_api::object::is_owned_by(&**lease, cluster);
    let leases = Vec::from_iter(
        objects::leases(cluster)
            .iter()
            .filter_map(|lease| caches.leases.named(cluster, lease).filter(is_ours)),
    );
    let board = &Board::of(&name, |wanted| {
        leases
            .iter()
            .map(|lease| &**lease)
            .find(|lease| lease.name_any() == wanted)
    })
    .unwrap_or_default();
    let (record, volumes) = (board.record.as_ref(), volumes(cluster, context));
    let count = rollout::pods(
        cluster.spec.instances,
        record,
        &Vec::from_iter(volumes.iter().map(|claim| claim.name_any())),
    );
    if let problem @ Some(_) = leases
        .is_empty()
        .then(|| predecessor::remains(cluster, context))
        .flatten()
    {
        let pods = &Vec::from_iter(cluster.wanted().into_iter().map(|name| (name, None)));
        let seen = Seen {
            board,
            pods,
            obstacle: None,
            problem,
            work: None,
        };
        return report(
            cluster,
            status::next(cluster, &seen, Timestamp::now()),
            context,
        )
        .await;
    }
    let pod = |ordinal| {
        (
            ours::instance(&name, ordinal),
            context
                .caches
                .pods
                .named(cluster, &ours::instance(&name, ordinal)),
        )
    };
    let pods = &Vec::from_iter((0..count).map(pod));
    let members = status::members(board, pods);
    let is_whole = members.iter().all(|member| member.ready);

    // What is wrong with one step must not hold up the others, and least of all the Services.
    let mut problem = None;
    let mut note = |result: Result<bool, Unmade>| match result {
        Ok(is_so) => Ok(is_so),
        Err(Unmade::Problem(failure)) => Ok((problem.get_or_insert(failure), false).1),
        Err(Unmade::Api(error)) => Err(error),
    };
    let is_routed = note(route(cluster, record, pods, context).await.map(|()| true))?;
    let built = Box::pin(build(cluster, count, is_routed, context)).await;
    // A change that is refused, or still on trial, does not hold up the one before it.
    let may_roll = is_routed && !matches!(built, Ok(Build::Changing));
    let is_on_trial = matches!(built, Ok(Build::OnTrial));
    let is_current = note(built.map(|built| built == Build::Current))?;
    let can_commit = record.is_none_or(|record| status::has_quorum(&members, &record.quorum));
    let is_updating = may_roll && note(roll(cluster, pods, &members, can_commit, context).await)?;
    note(grow(cluster, &volumes, context).await.map(|()| true))?;
    let is_restored = note(
        Box::pin(backups::publish(
            cluster, record, &volumes, pods, is_whole, context,
        ))
        .await,
    )?;
    note(
        Box::pin(backups::schedule(cluster, is_restored && is_whole, context))
            .await
            .map(|()| true),
    )?;

    let work = if is_on_trial {
        Some((
            "Updating",
            "the new configuration is being tried on an empty server".into(),
        ))
    } else if is_updating || !is_current {
        Some((
            "Updating",
            "the instances are restarted one by one, with the primary last".into(),
        ))
    } else {
        (!is_restored).then(|| {
            (
                "Restoring",
                format!("restore {:?} brings its data", ours::restore(&name)),
            )
        })
    };
    let obstacle = if is_whole {
        None
    } else {
        obstacle(cluster, pods, context).await?
    };
    let seen = Seen {
        board,
        pods,
        obstacle,
        problem,
        work,
    };
    let next = status::next(cluster, &seen, Timestamp::now());
    let restored =
        cluster.spec.from_backup.is_some() && (is_restored && record.is_some() || next.restored);
    report(
        cluster,
        ClusterStatus {
            last_backup: last_backup(cluster, context),
            restored,
            ..next
        },
        context,
    )
    .await
}

async fn report(
    cluster: &PostgresCluster,
    next: ClusterStatus,
    context: &Context,
) -> Result<Action> {
    if cluster.status.as_ref() != Some(&next) {
        announce(cluster, &next, context).await;
        context.apply_status(cluster, "", &next).await?;
    }
    let is_well = condition::is_true(&next.conditions, condition::READY);
    Ok(Action::requeue(if is_well {
        ROUND
    } else {
        Duration::from_secs(3)
    }))
}

fn volumes(cluster: &PostgresCluster, context: &Context) -> Vec<Arc<PersistentVolumeClaim>> {
    let mut all = context.caches.clusters.claims.beside(cluster);
    all.retain(|claim| claim.labels().get(LABEL_CLUSTER) == cluster.metadata.name.as_ref());
    all
}

/// Says whether there is nothing more to do. As for a Backup, a controller with Roles alone leaves no finalizer standing.
async fn settle_finalizer(cluster: &PostgresCluster, context: &Context) -> Result<bool> {
    let (is_deleted, is_doomed) = (
        cluster.metadata.deletion_timestamp.is_some(),
        cluster.spec.deletion_policy == DeletionPolicy::Delete,
    );
    let has_it = cluster
        .finalizers()
        .iter()
        .any(|name| name == names::FINALIZER);
    if is_deleted && has_it && is_doomed {
        // A claim stays until its pod is gone, and the pods go with the cluster.
        for claim in volumes(cluster, context) {
            context.delete(&*claim, false).await?;
        }
        secrets::delete_passwords(cluster, context).await?;
    }
    let wants_it = is_doomed && !is_deleted && (has_it || context.options.watch.is_empty());
    if has_it != wants_it {
        context
            .change(
                cluster,
                json!({"metadata": {"finalizers": pg_api::object::finalizers_with_ours(cluster, wants_it)}}),
            )
            .await?;
    }
    Ok(is_deleted || has_it != wants_it)
}

async fn route(
    cluster: &PostgresCluster,
    record: Option<&Record>,
    pods: &Pods,
    context: &Context,
) -> Result<(), Unmade> {
    let holder = record.map(|record| {
        record
            .holder
            .as_ref()
            .map_or(record.last_primary(), |holder| &holder.name)
    });
    let last = cluster
        .status
        .as_ref()
        .and_then(|status| status.primary.as_deref());
    let primary = holder
        .or(last)
        .map_or_else(|| ours::instance(&cluster.name_any(), 0), String::from);
    for service in objects::services(cluster, &primary) {
        repair(
            context,
            cluster,
            Some(&context.caches.clusters.services),
            service,
        )
        .await?;
    }
    for (name, pod) in pods
        .iter()
        .filter_map(|(name, pod)| Some((name, pod.as_deref()?)))
    {
        let role = if *name == primary {
            "primary"
        } else {
            "replica"
        };
        if pod.labels().get(LABEL_ROLE).is_none_or(|had| had != role)
            && pod.labels().get(LABEL_CLUSTER) == cluster.metadata.name.as_ref()
        {
            let patch =
                kube::api::Patch::Merge(json!({"metadata": {"labels": {LABEL_ROLE: role}}}));
            context
                .beside::<Pod>(cluster)
                .patch(name, &Default::default(), &patch)
                .await?;
        }
    }
    Ok(())
}

#[derive(PartialEq)]
enum Build {
    /// The StatefulSet makes the pods that the spec asks for.
    Current,
    Changing,
    /// It stays as it is until the spec's configuration has been tried.
    OnTrial,
}

/// The hash of the pods that a StatefulSet makes, once its own controller has seen it.
fn template_in_use(set: &StatefulSet) -> Option<&str> {
    let is_observed = set.status.as_ref()?.observed_generation == set.metadata.generation;
    let annotations = set
        .spec
        .as_ref()?
        .template
        .metadata
        .as_ref()?
        .annotations
        .as_ref()?;
    annotations
        .get(ANNOTATION_TEMPLATE)
        .filter(|_| is_observed)
        .map(String::as_str)
}

async fn build(
    cluster: &PostgresCluster,
    count: i32,
    is_routed: bool,
    context: &Context,
) -> Result<Build, Unmade> {
    let caches = &context.caches.clusters;
    let uid = cluster.uid().unwrap_or_default();
    let there = caches.stateful_sets.named(cluster, &cluster.name_any());
    // A name that is someone else's must not get their Secrets either.
    if there.is_none() && !is_routed {
        return Ok(Build::Changing);
    }
    for lease in objects::leases(cluster) {
        repair(
            context,
            cluster,
            Some(&caches.leases),
            json!({"metadata": objects::metadata(cluster, lease)}),
        )
        .await?;
    }
    let last = lock(&context.rounds.0).get(&uid).copied();
    if last.is_none_or(|(generation, at)| {
        generation != cluster.metadata.generation || at.elapsed() >= ROUND
    }) {
        let [account, role, binding] = objects::access(cluster);
        repair::<ServiceAccount>(context, cluster, None, account).await?;
        repair::<Role>(context, cluster, None, role).await?;
        repair::<RoleBinding>(context, cluster, None, binding).await?;
        repair::<PodDisruptionBudget>(context, cluster, None, objects::disruption_budget(cluster))
            .await?;
        secrets::ensure(
            cluster,
            backups::database(cluster, context),
            !volumes(cluster, context).is_empty(),
            context,
        )
        .await?;
        let mut rounds = lock(&context.rounds.0);
        rounds.retain(|_, (_, at)| at.elapsed() < ROUND);
        rounds.insert(uid, (cluster.metadata.generation, Instant::now()));
    }
    build_stateful_set(cluster, count, there.as_deref(), context).await
}

/// A pod can be made anew at any moment, so the StatefulSet never gets a configuration that is refused or untried.
async fn build_stateful_set(
    cluster: &PostgresCluster,
    count: i32,
    there: Option<&StatefulSet>,
    context: &Context,
) -> Result<Build, Unmade> {
    let cache = Some(&context.caches.clusters.stateful_sets);
    let image = &context.options.executor_image;
    let about = json!(there);
    let size = about["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"]
        .as_str();
    let size = size.unwrap_or(&cluster.spec.storage_size);
    let mut in_use = there.and_then(Configuration::of_stateful_set);
    let running = there
        .and_then(|set| set.spec.as_ref()?.replicas)
        .unwrap_or(count);
    if let Some(stored) = in_use.take_if(|in_use| in_use.is_unsafe(running)) {
        let safe = stored.made_safe(cluster, running);
        repair(
            context,
            cluster,
            cache,
            objects::stateful_set(&safe, count, size, image),
        )
        .await?;
        return Ok(Build::Changing);
    }
    cluster.spec.validate()?;
    let wanted = objects::stateful_set(cluster, count, size, image);
    let hash = |set: &serde_json::Value| {
        set["spec"]["template"]["metadata"]["annotations"][ANNOTATION_TEMPLATE].clone()
    };
    let is_same = hash(&about) == hash(&wanted);
    let has_run = cluster
        .status
        .as_ref()
        .is_some_and(|status| status.version.is_some());
    if has_run && !is_same && in_use.is_some_and(|in_use| in_use != Configuration::of_spec(cluster))
    {
        if !trial::drive(cluster, context).await? {
            return Ok(Build::OnTrial);
        }
    } else {
        trial::delete_others(cluster, None, context).await?;
    }
    repair(context, cluster, cache, wanted).await?;
    Ok(if is_same && there.and_then(template_in_use).is_some() {
        Build::Current
    } else {
        Build::Changing
    })
}

/// Says whether any pod is still to be restarted.
async fn roll(
    cluster: &PostgresCluster,
    pods: &Pods,
    members: &[Member],
    can_commit: bool,
    context: &Context,
) -> Result<bool, Unmade> {
    let set = context
        .caches
        .clusters
        .stateful_sets
        .named(cluster, &cluster.name_any());
    let Some(wanted) = set.as_deref().and_then(template_in_use) else {
        return Ok(false);
    };
    let instance = |((_, pod), member): (&(String, Option<Arc<Pod>>), &Member)| rollout::Instance {
        is_primary: member.role == "primary",
        is_ready: member.ready,
        is_outdated: pod.as_ref().is_some_and(|pod| {
            pod.annotations()
                .get(ANNOTATION_TEMPLATE)
                .map(String::as_str)
                != Some(wanted)
        }),
        has_clients: pod.as_deref().is_some_and(status::is_ready),
        cannot_start: pod.as_deref().is_some_and(|pod| {
            pg_api::pod::obstacle(pod).is_some()
                || pod
                    .status
                    .as_ref()
                    .is_some_and(|status| status.phase.as_deref() == Some("Pending"))
        }) || member.fault.is_some_and(Fault::prevents_start),
        is_unsafe: pod.as_deref().is_some_and(configuration::runs_unsafely),
        has_had_time: pod.as_deref().is_some_and(is_old),
        is_away: pod
            .as_ref()
            .is_none_or(|pod| pod.metadata.deletion_timestamp.is_some()),
    };
    let instances = Vec::from_iter(pods.iter().zip(members).map(instance));
    if let Some(pod) =
        rollout::next_to_restart(&instances, can_commit).and_then(|next| pods[next].1.as_deref())
    {
        context.delete(pod, false).await?;
        let message = format!("restarting {} to bring it up to date", pod.name_any());
        events::publish_once(
            context,
            cluster,
            &pod.uid().unwrap_or_default(),
            "Restarting",
            &message,
        )
        .await;
    }
    Ok(instances.iter().any(|one| one.is_outdated))
}

async fn grow(
    cluster: &PostgresCluster,
    volumes: &[Arc<PersistentVolumeClaim>],
    context: &Context,
) -> Result<(), Unmade> {
    for claim in volumes.iter().map(|claim| &**claim) {
        let (about, size) = (json!(claim), &cluster.spec.storage_size);
        let bytes = about["spec"]["resources"]["requests"]["storage"]
            .as_str()
            .and_then(|size| text::parse_size(size).ok());
        if about["status"]["phase"] == "Bound"
            && bytes.is_some_and(|bytes| bytes < cluster.spec.storage_bytes())
        {
            match context
                .change(
                    claim,
                    json!({"spec": {"resources": {"requests": {"storage": size}}}}),
                )
                .await
            {
                Err(kube::Error::Api(status)) if matches!(status.code, 403 | 422) => {
                    let cause = format!(
                        "volume {:?} cannot grow to {size}: {}",
                        claim.name_any(),
                        status.message
                    );
                    let hint = "set allowVolumeExpansion on its storage class, or make a new cluster from a backup";
                    return Err(Failure::new(Reason::VolumeNotGrown, cause, hint).into());
                }
                result => result?,
            };
        }
    }
    Ok(())
}

fn is_old(pod: &Pod) -> bool {
    pod.creation_timestamp()
        .is_some_and(|time| time.0 + ROUND < Timestamp::now())
}

/// False for an obstacle that may pass by itself in a pod's first moments.
fn lasts(failure: &Failure, pod: Option<&Pod>) -> bool {
    failure.reason == Reason::ImagePullFailed || pod.is_none_or(is_old)
}

/// Only Events tell of some of it.
async fn obstacle(
    cluster: &PostgresCluster,
    pods: &Pods,
    context: &Context,
) -> Result<Option<Failure>> {
    for pod in pods.iter().map(|(_, pod)| pod.as_deref()) {
        let warnings = match (
            pod,
            context
                .caches
                .clusters
                .stateful_sets
                .named(cluster, &cluster.name_any()),
        ) {
            (Some(pod), _)
                if pod
                    .status
                    .as_ref()
                    .is_some_and(|status| status.phase.as_deref() == Some("Pending")) =>
            {
                events::warnings(context, pod).await?
            }
            (None, Some(set)) => events::warnings(context, &*set)
                .await?
                .into_iter()
                .filter(events::is_recent)
                .collect(),
            _ => Vec::new(),
        };
        if let Some(failure) =
            diagnosis::obstacle(pod, &warnings).filter(|failure| lasts(failure, pod))
        {
            let hint = format!(
                "check the cluster's version, storageClassName, tlsSecret and pod, or: kubectl describe pods -l {LABEL_CLUSTER}={}",
                cluster.name_any()
            );
            return Ok(Some(failure.with_hint(hint)));
        }
    }
    Ok(None)
}

fn last_backup(cluster: &PostgresCluster, context: &Context) -> Option<Outcome> {
    let connection = context
        .caches
        .connections
        .named(cluster, &cluster.name_any());
    let connection = connection
        .filter(|one| one.labels().get(LABEL_CLUSTER) == cluster.metadata.name.as_ref())?;
    let backups = context.caches.backups.beside(cluster);
    let last = History::of_connection(backups.iter().map(|backup| &**backup), &connection)
        .last_success()?;
    Some(Outcome {
        backup: last.name_any(),
        at: Time(last.started_at()),
    })
}

/// Each piece of news once for each term.
async fn announce(cluster: &PostgresCluster, next: &ClusterStatus, context: &Context) {
    let (before, term) = (
        cluster.status.clone().unwrap_or_default(),
        &next.term.to_string(),
    );
    if let Some(primary) = next
        .primary
        .as_ref()
        .filter(|_| (&before.primary, before.term) != (&next.primary, next.term))
    {
        events::publish_once(
            context,
            cluster,
            term,
            "NewPrimary",
            &format!("{primary} is the primary, in term {term}"),
        )
        .await;
    }
    let reason = |status: &ClusterStatus| {
        condition::find_ready(&status.conditions).map(|ready| ready.reason.clone())
    };
    if let Some(ready) =
        condition::find_ready(&next.conditions).filter(|_| reason(&before) != reason(next))
    {
        let occasion = format!("{term}/{}", ready.last_transition_time.0);
        events::publish_once(
            context,
            cluster,
            &occasion,
            &ready.reason,
            Failure::split_message(&ready.message).0,
        )
        .await;
    }
}
