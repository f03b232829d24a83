//! What all marks in a backup's folder share: who may write one, and the Job that does.

use pg_api::store::StoreMode;
use pg_api::task::{Chore, Work};
use pg_api::{Backup, BackupStore, Run};

use crate::chore::{ChoreJob, ChoreState};
use crate::context::Context;
use crate::error::Result;
use crate::events;

/// True if the backup has a folder, and this namespace may add to it.
pub fn may_write(backup: &Backup, store: &BackupStore) -> bool {
    store.spec.mode != StoreMode::ReadOnly
        && !backup.is_foreign()
        && backup.restorable_url().is_ok()
}

pub struct Mark {
    /// What it records, as an Event names it.
    pub subject: &'static str,
    pub request_id: String,
    pub chore: Chore,
}

impl Mark {
    /// Starts or polls the Job that writes it. A failure becomes an Event.
    pub async fn write(
        self,
        backup: &Backup,
        store: &BackupStore,
        context: &Context,
    ) -> Result<ChoreState> {
        let job = ChoreJob {
            parent_kind: Backup::NOUN,
            parent: backup,
            owner: store,
            request_id: self.request_id,
            task: context.task(backup, &store.spec, Work::Chore(self.chore)),
        };
        let state = job.start_or_poll(context).await?;
        if let ChoreState::Failed(failure) = &state {
            let subject = self.subject;
            let message = format!("cannot record {subject} in the bucket: {}", failure.cause);
            events::publish(context, backup, &failure.reason.to_string(), &message).await;
        }
        Ok(state)
    }
}
