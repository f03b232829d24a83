//! An archive's Deployment, and what its pod shows.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::jiff::Timestamp;
use pg_api::connection::PostgresConnectionSpec;
use pg_api::names::LABEL_RUN_UID;
use pg_api::object::is_owned_by;
use pg_api::pod::PodSettings;
use pg_api::task::{Archive, Task, Work};
use pg_api::{BackupStore, PostgresConnection, WalArchive};
use pg_core::Failure;

use crate::child::{self, parent};
use crate::context::Context;
use crate::error::{ReconcileError, Result};
use crate::manifest::Manifest;
use crate::{diagnosis, events, job, lifecycle};

const SECONDS_ON_A_LOST_NODE: i64 = 20;

/// It has only what the archiver reads, so that no other change restarts it.
pub fn task(
    archive: &WalArchive,
    connection: &PostgresConnection,
    store: &BackupStore,
    context: &Context,
) -> Task {
    let settings = &archive.spec.settings;
    let work = Work::Archive(Archive {
        connection: archive.spec.connection.clone(),
        slot: archive.slot(),
        keep_for_seconds: settings.keep_for_seconds,
        upload_every_seconds: settings.upload_every_seconds,
        allows_unbounded_slot: archive.spec.allow_unbounded_slot,
        event_rows: settings.event_rows,
    });
    let PostgresConnectionSpec {
        host,
        port,
        database,
        secret,
        tls,
        replication,
        ..
    } = connection.spec.clone();
    Task {
        connection: PostgresConnectionSpec {
            host,
            port,
            database,
            secret,
            tls,
            replication,
            ..Default::default()
        },
        ..context.task(archive, &store.spec, work)
    }
}

fn existing(archive: &WalArchive, context: &Context) -> Option<Arc<Deployment>> {
    context
        .caches
        .deployments
        .named(archive, &archive.deployment_name())
}

pub async fn ensure(
    archive: &WalArchive,
    task: &Task,
    context: &Context,
) -> Result<(), ReconcileError> {
    let settings = job::pod_settings(task, context).await?;
    let deployment = build(archive, task, settings, &context.options.executor_image);
    let wanted = Manifest::of(&deployment);
    if existing(archive, context).is_some_and(|live| wanted.is_satisfied_by(&live)) {
        return Ok(());
    }
    child::require_free_name(context, archive, &wanted).await?;
    let deployment = wanted.to_object().map_err(Failure::internal)?;
    Ok(job::apply_with_account(context, task, &deployment).await?)
}

pub async fn delete(archive: &WalArchive, context: &Context) -> Result {
    match existing(archive, context) {
        Some(deployment) if is_owned_by(deployment.as_ref(), archive) => {
            context.delete(deployment.as_ref()).await
        }
        _ => Ok(()),
    }
}

fn build(archive: &WalArchive, task: &Task, mut settings: PodSettings, image: &str) -> Deployment {
    let selector = BTreeMap::from([(LABEL_RUN_UID.into(), task.uid.clone())]);
    let mut metadata =
        child::metadata(archive.deployment_name(), parent::ARCHIVE, archive, archive);
    metadata
        .labels
        .get_or_insert_default()
        .extend(selector.clone());
    job::pod::leave_a_lost_node(&mut settings, SECONDS_ON_A_LOST_NODE);
    let mut template = job::pod_template(task, &settings, metadata.clone(), image);
    template.spec.get_or_insert_default().restart_policy = Some("Always".into());
    let spec = DeploymentSpec {
        replicas: Some(if archive.spec.suspend { 0 } else { 1 }),
        selector: LabelSelector {
            match_labels: Some(selector),
            match_expressions: None,
        },
        // The slot keeps the WAL until the next pod runs.
        strategy: Some(DeploymentStrategy {
            type_: Some("Recreate".into()),
            rolling_update: None,
        }),
        revision_history_limit: Some(1),
        template,
        ..Default::default()
    };
    Deployment {
        metadata,
        spec: Some(spec),
        status: None,
    }
}

pub fn pods(archive: &WalArchive, context: &Context) -> Vec<Arc<Pod>> {
    let mut pods = context.caches.pods.in_namespace_of(archive);
    pods.retain(|pod| child::label(pod.as_ref(), LABEL_RUN_UID) == archive.metadata.uid.as_deref());
    pods
}

/// The state of the pod that has the archive's current task.
pub enum Archiver {
    Starting,
    Blocked(Failure),
    RunningSince(Timestamp),
}

impl Archiver {
    pub async fn find(archive: &WalArchive, task: &Task, context: &Context) -> Result<Self> {
        let pods = pods(archive, context);
        let is_current = |pod: &&Arc<Pod>| {
            has_task(pod, task)
                && !lifecycle::is_terminating(pod)
                && lifecycle::phase(pod) != Some("Failed")
        };
        let Some(pod) = pods.iter().find(is_current) else {
            let refusal = existing(archive, context).and_then(|deployment| refusal(&deployment));
            return Ok(refusal.map_or(Self::Starting, Self::Blocked));
        };
        if let Some(since) = lifecycle::executor_started_at(pod) {
            return Ok(Self::RunningSince(since));
        }
        if lifecycle::executor_exit(pod).is_some() {
            return Ok(Self::Blocked(diagnosis::pod_failure(pod)));
        }
        let warnings = events::warnings(context, pod.as_ref()).await?;
        Ok(diagnosis::obstacle(Some(pod), &warnings).map_or(Self::Starting, Self::Blocked))
    }
}

fn has_task(pod: &Pod, task: &Task) -> bool {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let mut variables = containers.flat_map(|container| container.env.iter().flatten());
    let wanted = task.to_variable();
    variables.any(|variable| variable.value.as_ref() == Some(&wanted))
}

/// Why Kubernetes cannot create its pod.
fn refusal(deployment: &Deployment) -> Option<Failure> {
    let conditions = deployment.status.as_ref()?.conditions.as_ref()?;
    let failure = conditions
        .iter()
        .find(|condition| condition.type_ == "ReplicaFailure")?;
    Some(diagnosis::rejection(failure.message.as_deref()?))
}
