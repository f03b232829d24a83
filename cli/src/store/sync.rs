//! `kubectl pg store sync`.

use kube::ResourceExt;
use pg_api::BackupStore;
use pg_api::condition::{self, SYNCED};
use pg_api::names::ANNOTATION_SYNC;
use pg_core::text;

use crate::error::{Error, Result};
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::output;
use crate::watch::Watch;

const EXAMPLES: &str = "\
Examples:
  # In a new cluster, in a namespace that has the same name as the old one
  kubectl pg store sync

  # The store was added with --import-from prod
  kubectl pg store sync --from-namespace prod";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Sync {
    /// The store's name [default: the only one]
    #[arg(value_parser = object_name)]
    name: Option<String>,
    /// Sync only the backups of this namespace [default: the current namespace, and all that the
    /// store may import from]
    #[arg(long, value_name = "NAMESPACE", value_parser = object_name)]
    from_namespace: Option<String>,
}

impl Sync {
    pub async fn run(self, session: &Session) -> Result {
        let store: BackupStore = session
            .named_or_only(self.name.as_deref(), "its name")
            .await?;
        let mut request = format!("{:08x}", rand::random::<u32>());
        if let Some(namespace) = &self.from_namespace {
            store.admit_import(namespace)?;
            request += &format!("/{namespace}");
        }
        let store = session.annotate(&store, ANNOTATION_SYNC, &request).await?;
        if session.is_dry_run() {
            return output::changed(session, &store, "synced");
        }

        let is_done = |store: &BackupStore| {
            let is_superseded = store.annotations().get(ANNOTATION_SYNC) != Some(&request);
            is_superseded || has_answered(store, &request)
        };
        let watch = Watch::new(session, store)?;
        let store = watch.until("reading the bucket", is_done).await?;
        let synced = store
            .status
            .as_ref()
            .and_then(|status| condition::find(&status.conditions, SYNCED));
        let synced = match synced {
            Some(synced) if has_answered(&store, &request) => synced,
            _ => {
                let cause = "someone requested another sync, or deleted the store";
                return Err(Error::new(cause, "try again"));
            }
        };
        if let Some(failure) = condition::failure(synced) {
            return Err(failure.within("the sync failed").into());
        }
        let outcome = format!("synced: {}", text::printable(&synced.message));
        output::changed(session, &store, &outcome)?;
        eprintln!("Next: {}", session.command("backup list"));
        Ok(())
    }
}

fn has_answered(store: &BackupStore, request: &str) -> bool {
    let last_sync = store
        .status
        .as_ref()
        .and_then(|status| status.sync.as_ref());
    last_sync.is_some_and(|sync| sync.request == request)
}
