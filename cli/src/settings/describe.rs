//! What `connection describe` and `store describe` share.

use kube::ResourceExt;
use pg_api::condition::{self, CHECKED};
use pg_api::{Backup, BackupSchedule};
use pg_core::text;

use super::{Settings, check};
use crate::error::Result;
use crate::kubernetes::{Scope, Session};
use crate::output::describe::Field;
use crate::output::{self, describe};

/// `own_fields` are those of its spec.
pub async fn print<K: Settings>(
    session: &Session,
    name: Option<&str>,
    own_fields: fn(&K) -> Vec<Field>,
) -> Result {
    let object: K = session.named_or_only(name, "its name").await?;
    if !output::is_human_readable(session) {
        return output::print_object(session, &object);
    }
    let name = object.name_any();
    let conditions = object.status().map_or(&[][..], |status| &status.conditions);
    let last_check = condition::find(conditions, CHECKED).or(condition::find_ready(conditions));

    let mut schedules = session
        .list_in::<BackupSchedule>(Scope::Namespace)
        .await
        .unwrap_or_default();
    schedules.retain(|schedule| K::is_used_by(&name, schedule));
    let schedules = Vec::from_iter(schedules.iter().map(ResourceExt::name_any));
    let mut backups = session
        .list_in::<Backup>(Scope::Namespace)
        .await
        .unwrap_or_default();
    backups.retain(|backup| K::name_in_backup(backup) == name);

    let mut fields = vec![
        ("Name", name),
        ("Namespace", session.namespace.clone()),
        ("State", check::state(&object)),
        ("Last check", describe::message(last_check)),
    ];
    fields.extend(own_fields(&object));
    fields.extend([
        ("Schedules", schedules.join(", ")),
        ("Backups", summary_of(&backups)),
        (
            "Created",
            describe::time_and_age(object.creation_timestamp()),
        ),
    ]);
    output::print(&describe::fields(&fields))
}

fn summary_of(backups: &[Backup]) -> String {
    let good = Vec::from_iter(backups.iter().filter(|backup| backup.is_good()));
    match good.iter().max_by_key(|backup| backup.started_at()) {
        Some(newest) => format!(
            "{} good, and the newest is {}",
            text::number(good.len() as i64),
            newest.name_any()
        ),
        None => "none is good".into(),
    }
}
