//! `kubectl pg store`.

mod access_policy;
mod describe;
pub mod flags;
mod set;
mod sync;

use kube::ResourceExt;
use pg_api::{BackupStore, PostgresConnection};
use pg_core::store::StoreMode;

use self::flags::StoreFlags;
use crate::error::Result;
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::output::list::ListFlags;
use crate::set::Set;
use crate::settings;
use crate::settings::add::AddFlags;
use crate::settings::check;
use crate::settings::delete::Delete;

const EXAMPLES: &str = "\
Examples:
  kubectl pg store add s3 --url s3://my-bucket/postgres --secret s3-keys \\
    --region eu-central-1
  kubectl pg store add minio --url s3://backups --secret minio-keys \\
    --endpoint http://minio.minio.svc:9000
  kubectl pg store add azure --url az://backups/postgres --account myaccount --secret azure-key";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a store for a bucket that already exists, and check it.
    #[command(after_help = EXAMPLES)]
    Add(Box<Add>),
    /// List the stores.
    #[command(visible_aliases = ["ls", "get"])]
    List(ListFlags),
    /// Show the settings of a store, and the result of its last check.
    Describe {
        /// The store's name [default: the only one]
        name: Option<String>,
    },
    /// Change some settings of a store, and check it. The others stay.
    #[command(after_help = "Example:\n  kubectl pg store set s3 --minimum-age 7d")]
    Set(Set<BackupStore>),
    /// Check from a Job that objects can be written, read, copied and deleted, as far as the
    /// store's mode allows.
    #[command(after_help = "Example:\n  kubectl pg store check s3")]
    Check {
        /// The store's name [default: the only one]
        name: Option<String>,
    },
    /// Update the Backup objects from the bucket: import backups that have no object, and mark
    /// objects whose data is gone.
    Sync(sync::Sync),
    /// Print the IAM policy that confines this namespace to its own folder of the bucket.
    AccessPolicy(access_policy::AccessPolicy),
    /// Delete a store. Nothing in its bucket is touched.
    #[command(after_help = "Example:\n  kubectl pg store delete old")]
    Delete(Delete),
}

#[derive(clap::Args)]
pub struct Add {
    /// The store's name.
    #[arg(value_parser = object_name)]
    name: String,
    #[command(flatten)]
    store: StoreFlags,
    #[command(flatten)]
    flags: AddFlags,
}

impl Command {
    pub async fn run(self, session: &Session) -> Result {
        match self {
            Self::Add(add) => add.run(session).await,
            Self::List(list) => list.run::<BackupStore>(session, |_| true).await,
            Self::Describe { name } => {
                settings::describe::print(session, name.as_deref(), describe::fields).await
            }
            Self::Set(set) => check::report_change(session, set.run(session).await?).await,
            Self::Check { name } => check::run::<BackupStore>(session, name.as_deref()).await,
            Self::Sync(sync) => sync.run(session).await,
            Self::AccessPolicy(policy) => policy.run(session).await,
            Self::Delete(delete) => delete.run::<BackupStore>(session).await,
        }
    }
}

impl Add {
    async fn run(self, session: &Session) -> Result {
        let flags = self.flags;
        let store = BackupStore::new(&self.name, self.store.into_spec()?);
        let secret = store.spec.secret.as_ref().map(|secret| secret.name.clone());
        let next = next_command(session, &store).await;
        flags.add(session, store, secret.as_deref(), &next).await
    }
}

/// The command to suggest after the store is added.
async fn next_command(session: &Session, store: &BackupStore) -> String {
    let name = store.name_any();
    if store.spec.mode == StoreMode::ReadOnly || !store.spec.import_from.is_empty() {
        session.command(&format!("store sync {name}"))
    } else if !session.is_dry_run() && session.has_none::<PostgresConnection>().await {
        session.create_command::<PostgresConnection>()
    } else {
        session.command(&format!("backup create --store {name}"))
    }
}
