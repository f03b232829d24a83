//! `kubectl pg archive delete`.

use kube::ResourceExt;
use pg_api::archive::SLOT_DROPPED;
use pg_api::deletion::finalizers_with;
use pg_api::names::SLOT_FINALIZER;
use pg_api::{WalArchive, condition};
use serde_json::json;

use super::refuse_if_owned;
use crate::error::{Error, Result, retry_on_conflict};
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::output::{self, describe};
use crate::prompt::Confirmation;
use crate::watch::Watch;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  kubectl pg archive delete db")]
pub struct Delete {
    /// The archive's name.
    #[arg(value_parser = object_name)]
    name: String,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Delete {
    pub async fn run(self, session: &Session) -> Result {
        let name = &self.name;
        let archive: WalArchive = session.get(name).await?;
        refuse_if_owned(&archive)?;
        let warning = format!(
            "This stops archiving connection {:?}, so nothing from now on can be recovered. What is in \
             the bucket stays, and is no longer pruned.",
            archive.spec.connection
        );
        self.confirmation.ask(session, &warning)?;
        let archive = retry_on_conflict(async || with_finalizer(session, &archive).await).await?;
        let mut watch = Watch::new(session, archive.clone())?;
        // The watch must be open before the object is deleted, or it misses the object's last status.
        watch.next_change().await?;
        session.delete(&archive).await?;
        if session.is_dry_run() {
            return output::changed(session, &archive, "deleted");
        }

        let result =
            |archive: &WalArchive| condition::find(archive.conditions(), SLOT_DROPPED).cloned();
        let has_failed =
            |archive: &WalArchive| result(archive).is_some_and(|one| one.status != "True");
        let last = watch.until("dropping the slot", has_failed).await?;
        let result = result(&last);
        if let Some(failure) = result.as_ref().and_then(condition::failure) {
            let hint = format!("{}\na temporary error is retried for an hour", failure.hint);
            return Err(Error::new(
                format!("archive {name:?} is stopped, but {}", failure.cause),
                hint,
            ));
        }
        let summary = describe::message(result.as_ref());
        output::changed(
            session,
            &last,
            &format!("deleted: {summary}; its data stays"),
        )
    }
}

/// A controller that watches only some namespaces has not added it.
async fn with_finalizer(session: &Session, confirmed: &WalArchive) -> Result<WalArchive> {
    let current: WalArchive = session.get(&confirmed.name_any()).await?;
    let patch = json!({"metadata": {
        "finalizers": finalizers_with(&current, SLOT_FINALIZER, true),
        "resourceVersion": current.resource_version(),
        "uid": confirmed.uid(),
    }});
    session.patch(&current, patch).await
}
