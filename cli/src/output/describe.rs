//! The parts of a `describe` screen: labelled fields, times, conditions and Events.

use k8s_openapi::api::core::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ListParams;
use pg_core::text;

use super::table::Table;
use crate::error::Result;
use crate::kubernetes::Session;
use crate::terminal;

const LABEL_WIDTH: usize = 13;

/// A label and its value, which may have several lines.
pub type Field = (&'static str, String);

/// Labelled values, one under another. A field with an empty value is left out.
pub fn fields(fields: &[Field]) -> String {
    let mut screen = String::new();
    for (label, value) in fields {
        for (index, line) in value.lines().enumerate() {
            let prefix = if index == 0 {
                format!("{label}:")
            } else {
                String::new()
            };
            screen += &terminal::wrap(&format!("{prefix:<LABEL_WIDTH$}"), line);
        }
    }
    screen
}

/// The condition's message. For a problem, that is the cause and the hint on two lines.
pub fn message(condition: Option<&Condition>) -> String {
    condition
        .map(|condition| condition.message.clone())
        .unwrap_or_default()
}

/// Such as `2026-12-24 15:30:00 UTC (2h ago)`.
pub fn time_and_age(time: Option<Time>) -> String {
    let Some(time) = time else {
        return String::new();
    };
    let date = time.0.strftime("%Y-%m-%d %H:%M:%S UTC");
    format!("{date} ({} ago)", age(Some(time)))
}

pub fn age(since: Option<Time>) -> String {
    since
        .map(|time| time_between(time.0, Timestamp::now()))
        .unwrap_or_default()
}

/// Such as `1d3h`.
pub fn time_between(start: Timestamp, end: Timestamp) -> String {
    text::duration(start.duration_until(end).as_secs())
}

/// A table of the object's Events. It is empty for a user who may not read Events.
pub async fn events(session: &Session, object: &impl ResourceExt) -> Result<String> {
    let selector = format!("involvedObject.uid={}", object.uid().unwrap_or_default());
    let listed = session
        .api::<Event>()?
        .list(&ListParams::default().fields(&selector))
        .await;
    let mut events = listed.map(|list| list.items).unwrap_or_default();
    // Timestamps have whole seconds. Within one second, the Job's creation comes first.
    events.sort_by_key(|event| {
        let is_after_creation = event.reason.as_deref() != Some("JobCreated");
        (event.last_timestamp.clone(), is_after_creation)
    });
    let mut table = Table::default();
    for event in events {
        table.push(vec![
            age(event.last_timestamp),
            event.reason.unwrap_or_default(),
            event.message.unwrap_or_default(),
        ]);
    }
    Ok(table.render())
}
