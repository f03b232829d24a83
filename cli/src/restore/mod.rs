//! `kubectl pg restore`.

mod create;
mod replace;

use kube::ResourceExt;
use pg_api::manner::Manner;
use pg_api::{Restore, Run, names, text};

use crate::error::Result;
use crate::kubernetes::Session;
use crate::output::{self, Row};
use crate::run::{self, Shown};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Restore a backup, a table or a schema, and show its progress. Ctrl-C detaches.
    Create(Box<create::Create>),
    /// List the restores, oldest first.
    #[command(visible_aliases = ["ls", "get"])]
    List,
    #[command(flatten)]
    Shared(run::Verb),
}

impl Command {
    pub async fn run(self, session: &Session) -> Result {
        match self {
            Self::Create(create) => create.run(session).await,
            Self::List => output::list(session, &session.list::<Restore>().await?),
            Self::Shared(verb) => verb.run::<Restore>(session).await,
        }
    }
}

fn databases(restore: &Restore) -> String {
    match restore
        .status
        .as_ref()
        .filter(|status| !status.databases.is_empty())
    {
        _ if restore.spec.target.verify.is_some() => "<verification>".into(),
        Some(status) => status.databases.join(","),
        None if restore.spec.source.all_databases => "<all>".into(),
        None => restore.spec.target.database.clone().unwrap_or_default(),
    }
}

/// What to put after the database's name. It has no spaces of its own.
fn manner(restore: &Restore) -> String {
    let Manner {
        tables,
        schemas,
        into,
        replace,
        ..
    } = &restore.spec.manner;
    match [&tables[..], schemas].concat().join(",") {
        _ if *replace => "(replace)".into(),
        part if part.is_empty() => part,
        part => format!(
            "({part}{})",
            into.as_ref()
                .map(|name| format!("->{name}"))
                .unwrap_or_default()
        ),
    }
}

impl Row for Restore {
    const COLUMNS: &'static [&'static str] = &[
        "BACKUP",
        "DATABASE",
        "STATUS",
        "DURATION",
        "AGE",
        "CONNECTION",
        "ROWS",
    ];
    const WIDE: usize = 2;

    fn cells(&self) -> Vec<String> {
        vec![
            self.spec.source.backup.clone(),
            text::clip(&(databases(self) + &manner(self)), 63),
            run::state(self),
            run::duration(self),
            output::age(self.creation_timestamp()),
            self.spec.target.connection.clone().unwrap_or_default(),
            self.status
                .as_ref()
                .and_then(|status| status.rows)
                .map(|rows| rows.to_string())
                .unwrap_or_default(),
        ]
    }
}

impl Shown for Restore {
    async fn find(session: &Session, name: &str) -> Result<Self> {
        let all = if name == names::LATEST {
            session.list_in::<Self>(false).await?
        } else {
            Vec::new()
        };
        match all
            .into_iter()
            .max_by_key(|restore| (restore.name_any() == name, restore.created_at()))
        {
            Some(newest) => Ok(newest),
            None => session.get(name).await,
        }
    }

    fn title(&self) -> &'static str {
        if self.spec.target.verify.is_some() {
            "verification"
        } else {
            "restore"
        }
    }

    async fn details(&self, _: &Session) -> Vec<(&'static str, String)> {
        let status = self.status.clone().unwrap_or_default();
        vec![
            ("Backup", self.spec.source.backup.clone()),
            ("URL", status.url.unwrap_or_default()),
            (
                "Connection",
                self.spec.target.connection.clone().unwrap_or_default(),
            ),
            ("Database", text::printable(&databases(self))),
            (
                "Only",
                [&self.spec.manner.tables[..], &self.spec.manner.schemas]
                    .concat()
                    .join(", "),
            ),
            ("Into", self.spec.manner.into.clone().unwrap_or_default()),
            ("Old one", status.kept_as.unwrap_or_default()),
            ("Dropped", status.dropped.join(", ")),
            ("Rows", status.rows.map(text::number).unwrap_or_default()),
        ]
    }
}
