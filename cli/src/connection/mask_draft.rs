//! `kubectl pg connection mask-draft`.

use kube::ResourceExt;
use pg_api::inspection::{Inspection, TablesQuery};
use pg_api::{Backup, PostgresConnection};
use pg_core::Failure;
use pg_core::options::DatabaseChoice;
use pg_masking::draft::{Draft, Extent};
use pg_masking::{Rules, Schema, packed};

use super::mask;
use crate::backup::latest;
use crate::error::Result;
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::restore::question;
use crate::{output, terminal};

const EXAMPLES: &str = "\
Examples:
  # A first draft, from the latest backup of prod
  kubectl pg connection mask-draft --from prod > mask.yaml

  # After a migration: only what the rules of staging lack, or the whole file with that added
  kubectl pg connection mask-draft staging
  kubectl pg connection mask-draft staging --all > mask.yaml";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct MaskDraft {
    /// The connection that is restored into. If it has rules, only those that it lacks are printed.
    #[arg(value_parser = object_name)]
    name: Option<String>,
    /// The backup's name [default: latest]
    #[arg(long, value_parser = object_name)]
    backup: Option<String>,
    /// The connection that was backed up [default: the one that NAME takes restores from]
    #[arg(long, value_name = "CONNECTION", value_parser = object_name)]
    from: Option<String>,
    /// The namespace that took the backup, if backups come from several.
    #[arg(long, value_name = "NAMESPACE", value_parser = object_name)]
    from_namespace: Option<String>,
    /// The database, if the backup has several.
    #[arg(long, value_name = "NAME")]
    source_database: Option<String>,
    /// Take the present rules from this file, and not from the connection.
    #[arg(long, value_name = "FILE")]
    mask: Option<String>,
    /// Print the present rules too, as one complete file. Their comments are not kept.
    #[arg(long)]
    all: bool,
}

impl MaskDraft {
    pub async fn run(self, session: &Session) -> Result {
        let target = match &self.name {
            Some(name) => Some(session.get::<PostgresConnection>(name).await?),
            None => None,
        };
        let present = match (&self.mask, &target) {
            (Some(file), _) => Some(Rules::parse(&mask::read_file(file)?)?),
            (None, Some(target)) => mask::rules_of(target)?,
            (None, None) => None,
        };
        let backup = self.backup(session, target.as_ref()).await?;
        let schema = schema_of(session, &backup, self.source_database).await?;

        let extent = if self.all {
            Extent::WholeFile
        } else {
            Extent::Additions
        };
        let draft = Draft::new(&schema, &present.unwrap_or_default(), extent);
        if !draft.yaml.is_empty() {
            output::print(&draft.yaml)?;
        }
        for problem in &draft.problems {
            terminal::warn(problem);
        }
        terminal::inform(&draft.summary());
        Ok(())
    }

    async fn backup(
        &self,
        session: &Session,
        target: Option<&PostgresConnection>,
    ) -> Result<Backup> {
        let is_latest = self
            .backup
            .as_deref()
            .is_none_or(|name| name == pg_api::names::LATEST);
        let usual_source = target.filter(|_| is_latest).and_then(only_source_of);
        let criteria = latest::Criteria {
            connection: self.from.as_deref().or(usual_source.as_deref()),
            namespace: self.from_namespace.as_deref(),
            database: self.source_database.as_deref(),
            before: None,
        };
        let backup = latest::to_restore(session, self.backup.as_deref(), &criteria).await?;
        backup.restorable_url()?;
        backup.admit_logical_restore()?;
        Ok(backup)
    }
}

/// Its own backups count only if it takes no others.
fn only_source_of(target: &PostgresConnection) -> Option<String> {
    let name = target.name_any();
    let mut others = target.spec.restore.from.clone();
    others.retain(|source| *source != name);
    match others.len() {
        0 => Some(name),
        1 => others.pop(),
        _ => None,
    }
}

async fn schema_of(session: &Session, backup: &Backup, database: Option<String>) -> Result<Schema> {
    let databases = backup.status.iter().flat_map(|status| &status.databases);
    let names = Vec::from_iter(databases.map(|one| one.name.as_str()));
    let database = names[DatabaseChoice::one(database, &names)?];
    let mut description = String::new();
    loop {
        let query = TablesQuery {
            database: database.into(),
            offset: description.len() as i32,
        };
        let inspection = Inspection {
            tables: Some(query),
            ..Default::default()
        };
        let page = question::inspect(session, backup, inspection).await?;
        description += &page.tables;
        if page.more == 0 {
            break;
        }
    }
    let json = packed::unpack(&description, "the Job's answer")?;
    Ok(serde_json::from_str(&json).map_err(Failure::internal)?)
}
