//! Finding the archive that a command reads. Its WalArchive need not exist any more.

use pg_api::cluster::recovery::Recovery;
use pg_api::names::LATEST;
use pg_api::{Backup, BackupStore, WalArchive};
use pg_core::Reason;
use pg_core::time::Moment;

use crate::error::{Error, Result};
use crate::flags::object_name;
use crate::kubernetes::{Scope, Session};

#[derive(clap::Args, Default)]
pub struct SourceFlags {
    /// The connection that was archived [default: the only one]
    #[arg(long, visible_alias = "connection", value_name = "CONNECTION", value_parser = object_name)]
    pub from: Option<String>,
    /// The namespace that archived it, if there are base backups from several.
    #[arg(long, value_name = "NAMESPACE", value_parser = object_name)]
    pub from_namespace: Option<String>,
    /// The store to read, if several have base backups of the connection.
    #[arg(long, alias = "store", value_name = "STORE", value_parser = object_name)]
    pub from_store: Option<String>,
}

pub struct Source {
    /// It stands for all base backups and all WAL of its connection in its store.
    pub base: Backup,
    /// Those of the namespace.
    pub archives: Vec<WalArchive>,
}

impl Source {
    /// The one that writes there.
    pub fn archive(&self) -> Option<&WalArchive> {
        self.archives
            .iter()
            .find(|archive| archive.has_base(&self.base))
    }
}

impl SourceFlags {
    /// For a command that is suggested. Each flag has a space before it.
    pub fn as_arguments(&self) -> String {
        let flags = [
            ("from", &self.from),
            ("from-namespace", &self.from_namespace),
            ("from-store", &self.from_store),
        ];
        let given = flags
            .iter()
            .filter_map(|(flag, value)| Some(format!(" --{flag} {}", value.as_ref()?)));
        given.collect()
    }

    pub async fn find(&self, session: &Session, at: Option<Moment>) -> Result<Source> {
        session.require_one_namespace()?;
        let backups = session.list::<Backup>().await?;
        let archives = session.list_if_installed(Scope::Namespace).await?;
        if archives.is_empty() && !backups.iter().any(Backup::is_physical) {
            return Err(no_archive(session));
        }

        let recovery = Recovery {
            connection: self.from.clone(),
            namespace: self.from_namespace.clone(),
            store: self.from_store.clone(),
            at: at.map(pinned),
            timeline: None,
        };
        let base = recovery
            .base(None, &Vec::from_iter(&backups))
            .map_err(|mut failure| {
                if failure.reason == Reason::InvalidConfiguration {
                    failure.hint = failure
                        .hint
                        .replace(", or in the cluster's spec.recovery", "");
                }
                failure
            })?;
        let store: BackupStore = session.get(&base.spec.store).await?;
        store.admit_import(base.source_namespace())?;
        Ok(Source {
            base: base.clone(),
            archives,
        })
    }
}

/// As a resource's field has it.
pub fn pinned(moment: Moment) -> String {
    match moment {
        Moment::Latest => LATEST.into(),
        Moment::At(time) => format!("{time:.6}"),
    }
}

fn no_archive(session: &Session) -> Error {
    let missing_rows = session.command("restore create --before TIME --table TABLE --missing-rows");
    Error::new(
        format!(
            "this needs an archive, and namespace {:?} has none",
            session.namespace
        ),
        format!(
            "to get deleted rows back from a backup: {missing_rows}\n\
             if it was archived from elsewhere: {}\n\
             for the next time: {}",
            session.command("store sync"),
            session.create_command::<WalArchive>()
        ),
    )
}
