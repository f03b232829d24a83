//! The flags that say what to back up and how. `backup create` and `schedule create` share them.

use kube::ResourceExt;
use pg_api::backup::Method;
use pg_api::schedule::Template;
use pg_api::{BackupStore, PostgresConnection};
use pg_core::options::{ReadOptions, Selection};

use crate::error::Result;
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::run::start::LimitFlags;

#[derive(clap::Args)]
pub struct TemplateFlags {
    /// The connection to back up [default: the only one]
    #[arg(long, value_parser = object_name)]
    connection: Option<String>,
    /// The store to write to [default: the only one]
    #[arg(long, value_parser = object_name)]
    store: Option<String>,
    #[command(flatten)]
    backup: BackupFlags,
}

/// Those that `policy create` takes too.
#[derive(clap::Args)]
pub struct BackupFlags {
    /// Take a base backup: a copy of the whole server's files, from which a new cluster can be
    /// recovered. The connection needs a login for replication.
    #[arg(long)]
    physical: bool,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub reading: ReadOptions,
    #[command(flatten)]
    pub limits: LimitFlags,
}

impl BackupFlags {
    pub fn method(&self) -> Method {
        if self.physical {
            Method::Physical
        } else {
            Method::Logical
        }
    }
}

impl TemplateFlags {
    pub async fn template(self, session: &Session) -> Result<Template> {
        let method = self.backup.method();
        self.backup.selection.validate()?;
        method.admit(&self.backup.selection, &self.backup.reading)?;
        let (connection, store) = self.connection_and_store(session).await?;
        Ok(Template {
            connection,
            store,
            method,
            archive: None,
            selection: self.backup.selection,
            reading: self.backup.reading,
            jobs: self.backup.limits.jobs,
            deadline_seconds: self.backup.limits.deadline,
        })
    }

    /// If the namespace has only one store besides `second`, that is the one to write to.
    pub async fn choose_store_besides(&mut self, session: &Session, second: &str) -> Result {
        if self.store.is_none() {
            let mut stores = session.list::<BackupStore>().await?;
            stores.retain(|store| store.name_any() != second);
            if let [only] = &stores[..] {
                self.store = Some(only.name_any());
            }
        }
        Ok(())
    }

    async fn connection_and_store(&self, session: &Session) -> Result<(String, String)> {
        // A dry run that names both needs no API server.
        if session.is_client_dry_run()
            && let Some(connection) = &self.connection
            && let Some(store) = &self.store
        {
            return Ok((connection.clone(), store.clone()));
        }
        let connection: PostgresConnection = session
            .named_or_only(self.connection.as_deref(), "--connection")
            .await?;
        let store: BackupStore = session
            .named_or_only(self.store.as_deref(), "--store")
            .await?;
        store.admit_backup()?;
        if self.backup.physical {
            connection.admit_physical()?;
        }
        Ok((connection.name_any(), store.name_any()))
    }
}
