//! The BackupSchedule that takes an archive's base backups. It has no rules, so it prunes none of them.

use kube::api::Patch;
use pg_api::{BackupSchedule, WalArchive};
use serde_json::json;

use crate::child::{self, parent};
use crate::context::{Context, apply_params};
use crate::error::ReconcileError;
use crate::manifest::Manifest;

pub async fn ensure(archive: &WalArchive, context: &Context) -> Result<(), ReconcileError> {
    let wanted = manifest(archive);
    let cached = context.caches.schedules.named(archive, wanted.name());
    if cached.is_some_and(|cached| wanted.is_satisfied_by(&cached)) {
        return Ok(());
    }
    child::require_free_name(context, archive, &wanted).await?;
    let patch = Patch::Apply(wanted.to_patch());
    let schedules = context.api::<BackupSchedule>(archive);
    schedules
        .patch(wanted.name(), &apply_params("archive"), &patch)
        .await?;
    Ok(())
}

/// Anyone may set the fields that this leaves out, such as `backup.maxBytesPerSecond`.
fn manifest(archive: &WalArchive) -> Manifest<BackupSchedule> {
    let spec = json!({
        "cron": archive.spec.settings.base_cron,
        "suspend": archive.spec.suspend,
        "backup": {
            "connection": archive.spec.connection,
            "store": archive.spec.store,
            "method": "Physical",
            "archive": archive.metadata.name,
        },
    });
    let metadata = child::metadata(archive.schedule_name(), parent::ARCHIVE, archive, archive);
    Manifest::partial(metadata, spec)
}
