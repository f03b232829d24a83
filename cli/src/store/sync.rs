//! `kubectl pg store sync`.

use kube::ResourceExt;
use pg_api::condition::{self, SYNCED};
use pg_api::{BackupStore, names, text};
use serde_json::json;

use crate::error::{Error, Result};
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::output;
use crate::watch::Watch;

const EXAMPLES: &str = "\
Examples:
  # In a new cluster, in a namespace of the old name
  kubectl pg store sync

  # The store was added with --import-from prod
  kubectl pg store sync --from-namespace prod";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Sync {
    /// The store's name [default: the only one]
    #[arg(value_parser = object_name)]
    name: Option<String>,
    /// Only this namespace's folder [default: this one's own, and all that the store may import from]
    #[arg(long, value_name = "NAMESPACE", value_parser = object_name)]
    from_namespace: Option<String>,
}

impl Sync {
    pub async fn run(self, session: &Session) -> Result {
        let store = session
            .choose::<BackupStore>(self.name.as_deref(), "its name")
            .await?;
        self.from_namespace
            .iter()
            .try_for_each(|namespace| store.admit_import(namespace))?;
        let request = format!(
            "{:08x}{}",
            rand::random::<u32>(),
            self.from_namespace
                .map(|name| format!("/{name}"))
                .unwrap_or_default()
        );
        let store = session
            .change(
                &store,
                json!({"metadata": {"annotations": {names::ANNOTATION_SYNC: request}}}),
            )
            .await?;
        if session.is_dry_run() {
            return output::changed(session, &store, "synced");
        }
        let is_answered = |store: &BackupStore| {
            store
                .status
                .as_ref()
                .and_then(|status| status.sync.as_ref())
                .is_some_and(|last| last.request == request)
        };
        let is_replaced =
            |store: &BackupStore| store.annotations().get(names::ANNOTATION_SYNC) != Some(&request);
        let store = Watch::new(session, store)?
            .until("reading the bucket", |store| {
                is_answered(store) || is_replaced(store)
            })
            .await?;
        let said = store
            .status
            .as_ref()
            .and_then(|status| condition::find(&status.conditions, SYNCED))
            .filter(|_| is_answered(&store));
        let said = said.ok_or_else(|| {
            Error::new(
                "another sync was asked for meanwhile, or the store was deleted",
                "try again",
            )
        })?;
        if let Some(failure) = condition::failure(said) {
            return Err(failure.within("the sync failed").into());
        }
        output::changed(
            session,
            &store,
            &format!("synced: {}", text::printable(&said.message)),
        )?;
        eprintln!("Next: {}", session.command("backup list"));
        Ok(())
    }
}
