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
    /// Take a base backup: a copy of the whole server's files, from which a new cluster can be
    /// recovered. The connection needs a login for replication.
    #[arg(long)]
    physical: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    reading: ReadOptions,
    #[command(flatten)]
    limits: LimitFlags,
}

impl TemplateFlags {
    pub async fn template(self, session: &Session) -> Result<Template> {
        self.selection.validate()?;
        let method = if self.physical {
            Method::Physical
        } else {
            Method::Logical
        };
        method.admit(&self.selection, &self.reading)?;
        let (connection, store) = self.connection_and_store(session).await?;
        Ok(Template {
            connection,
            store,
            method,
            archive: None,
            selection: self.selection,
            reading: self.reading,
            jobs: self.limits.jobs,
            deadline_seconds: self.limits.deadline,
        })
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
        if self.physical {
            connection.admit_physical()?;
        }
        Ok((connection.name_any(), store.name_any()))
    }
}
