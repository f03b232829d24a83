//! Writing Events about our resources, and reading those of Kubernetes about Jobs and pods.

use std::cmp::Reverse;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, EventSource, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::{ListParams, ObjectMeta, PostParams};
use kube::{Resource, ResourceExt};
use pg_api::{Object, names};
use pg_core::{Failure, Reason, text};

use crate::context::Context;
use crate::error::Result;
use crate::{diagnosis, lifecycle};

const RECENT: SignedDuration = SignedDuration::from_mins(20);

/// Records an Event at most once for this object and reason.
pub async fn publish<K: Object>(context: &Context, object: &K, reason: &str, message: &str) {
    publish_occurrence(context, object, "", reason, message).await;
}

/// Records an Event at most once for each `occurrence` of something that can happen again.
///
/// The status has the same information, so a failure to write the Event is only logged.
pub async fn publish_occurrence<K: Object>(
    context: &Context,
    object: &K,
    occurrence: &str,
    reason: &str,
    message: &str,
) {
    let event = build(object, occurrence, reason, message);
    let kind = K::kind(&());
    let namespace = object.namespace();
    let name = object.name_any();
    let api = context.api::<Event>(object);
    match api.create(&PostParams::default(), &event).await {
        Ok(_) => tracing::info!(%kind, namespace, name, reason, "{}", text::printable(message)),
        Err(kube::Error::Api(status)) if status.is_already_exists() => {}
        Err(error) => {
            tracing::warn!(%kind, namespace, name, reason, "cannot record an Event: {error}")
        }
    }
}

/// A repeated Event gets the same name, so the API server rejects it.
fn build(object: &impl Object, occurrence: &str, reason: &str, message: &str) -> Event {
    let uid = object.uid().unwrap_or_default();
    let prefix = names::shorten(&object.name_any(), 200);
    let suffix = names::digest(&format!("{uid}/{reason}{occurrence}"), 16);
    let is_failure = reason.parse::<Reason>().is_ok();
    let event_type = if is_failure { "Warning" } else { "Normal" };
    let now = Time(Timestamp::now());
    Event {
        metadata: ObjectMeta {
            name: Some(format!("{prefix}.{suffix}")),
            ..Default::default()
        },
        involved_object: object.object_ref(&()),
        type_: Some(event_type.into()),
        reason: Some(reason.into()),
        message: Some(text::clip(message, 1000)),
        source: Some(EventSource {
            component: Some(names::CONTROLLER.into()),
            host: None,
        }),
        first_timestamp: Some(now.clone()),
        last_timestamp: Some(now),
        count: Some(1),
        ..Default::default()
    }
}

/// The object's warnings, newest first.
pub async fn warnings(context: &Context, object: &impl Resource) -> Result<Vec<Event>> {
    let uid = object.uid().unwrap_or_default();
    let params = ListParams::default().fields(&format!("involvedObject.uid={uid},type=Warning"));
    let mut events = context.api::<Event>(object).list(&params).await?.items;
    events.sort_by_key(|event| Reverse(event.last_timestamp.clone()));
    Ok(events)
}

pub fn is_recent(event: &Event) -> bool {
    let last_seen = event.last_timestamp.as_ref();
    last_seen.is_some_and(|time| Timestamp::now().duration_since(time.0) < RECENT)
}

/// Why a Job's executor cannot start, if there is a reason. Some reasons appear only in Events.
pub async fn find_obstacle(
    context: &Context,
    job: &Job,
    pod: Option<&Pod>,
) -> Result<Option<Failure>> {
    let warnings = match pod {
        Some(pod) if lifecycle::is_executor_running(pod) || lifecycle::has_ended(pod) => {
            return Ok(None);
        }
        Some(pod) => warnings(context, pod).await?,
        None => warnings(context, job).await?,
    };
    Ok(diagnosis::obstacle(pod, &warnings))
}
