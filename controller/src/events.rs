//! Events: ours about runs, and those of Kubernetes about their Jobs and pods.

use k8s_openapi::api::core::v1::{Event, EventSource};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, ObjectMeta, PostParams};
use kube::{Resource, ResourceExt};
use pg_api::{Reason, names, text};

use crate::context::{Context, Object, Result};

/// Records the Event once: its name comes from the object and the reason, so a repeat is refused by the API server.
/// Status carries the same news, so an Event that cannot be written is only logged.
pub async fn publish<K: Object>(context: &Context, object: &K, reason: &str, message: &str) {
    publish_once(context, object, "", reason, message).await;
}

/// For what can happen again: once for each `occasion`.
pub async fn publish_once<K: Object>(
    context: &Context,
    object: &K,
    occasion: &str,
    reason: &str,
    message: &str,
) {
    let suffix = names::digest(
        &format!("{}/{reason}{occasion}", object.uid().unwrap_or_default()),
        16,
    );
    let now = Some(Time(Timestamp::now()));
    let event = Event {
        metadata: ObjectMeta {
            name: Some(format!(
                "{}.{suffix}",
                names::shorten(&object.name_any(), 200)
            )),
            ..Default::default()
        },
        involved_object: object.object_ref(&()),
        type_: Some(
            if reason.parse::<Reason>().is_ok() {
                "Warning"
            } else {
                "Normal"
            }
            .into(),
        ),
        reason: Some(reason.into()),
        message: Some(text::clip(message, 1000)),
        source: Some(EventSource {
            component: Some(names::CONTROLLER.into()),
            host: None,
        }),
        first_timestamp: now.clone(),
        last_timestamp: now,
        count: Some(1),
        ..Default::default()
    };
    let (kind, namespace, name) = (K::kind(&()), object.namespace(), object.name_any());
    match context
        .beside::<Event>(object)
        .create(&PostParams::default(), &event)
        .await
    {
        Ok(_) => tracing::info!(%kind, namespace, name, reason, "{}", text::printable(message)),
        Err(kube::Error::Api(status)) if status.is_already_exists() => {}
        Err(error) => {
            tracing::warn!(%kind, namespace, name, reason, "cannot record an Event: {error}")
        }
    }
}

/// The object's warnings, newest first.
pub async fn warnings(context: &Context, object: &impl Resource) -> Result<Vec<Event>> {
    let selector = format!(
        "involvedObject.uid={},type=Warning",
        object.uid().unwrap_or_default()
    );
    let mut events = context
        .beside::<Event>(object)
        .list(&ListParams::default().fields(&selector))
        .await?
        .items;
    events.sort_by_key(|event| std::cmp::Reverse(event.last_timestamp.clone()));
    Ok(events)
}

pub fn is_recent(event: &Event) -> bool {
    event
        .last_timestamp
        .as_ref()
        .is_some_and(|time| Timestamp::now().duration_since(time.0).as_mins() < 20)
}
