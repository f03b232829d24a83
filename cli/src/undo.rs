//! `kubectl pg undo`.

use kube::ResourceExt;
use pg_api::restore::{RestoreSpec, Source, Target};
use pg_api::{Backup, PostgresConnection, Restore, WalArchive};
use pg_core::event::{self, Kind};

use crate::archive::source::SourceFlags;
use crate::error::Result;
use crate::kubernetes::Session;
use crate::prompt::Confirmation;
use crate::restore::question;
use crate::run::start::{LimitFlags, StartFlags, generated_name};

const EXAMPLES: &str = "\
Rows that were written since stay as they are. Their old values are kept in a new table.

Examples:
  kubectl pg history
  kubectl pg undo 3b0012f8
  kubectl pg undo 3b0012f8 --plan";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Undo {
    /// An ID that `kubectl pg history` lists.
    event: String,
    /// Only say what it would change.
    #[arg(long, conflicts_with_all = ["yes", "no_wait"])]
    plan: bool,
    #[command(flatten)]
    source: SourceFlags,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    start: StartFlags,
}

impl Undo {
    pub async fn run(self, session: &Session) -> Result {
        let position = event::parse_id(&self.event)?;
        let id = event::id(position);
        let source = self.source.find(session, None).await?;
        let name = &source.base.spec.connection;
        let connection: PostgresConnection = session.get(name).await?;
        connection.admit_restore(name)?;
        if source
            .archive()
            .is_some_and(|archive| is_known_to_change_rows(archive, &id))
        {
            connection.admit_changed_rows()?;
        }

        let backups = session.list::<Backup>().await?;
        let base = base_of_its_major(&source.base, &backups, position);
        let spec = RestoreSpec {
            source: Source {
                backup: base.name_any(),
                ..Default::default()
            },
            target: Target {
                connection: Some(name.clone()),
                ..Default::default()
            },
            undo: Some(id),
            run: self.limits.settings(),
            ..Default::default()
        };

        if self.plan || self.confirmation.is_needed(session) {
            let mut plan = Restore::new(&generated_name(&format!("{name}-plan")), spec.clone());
            plan.spec.manner.plan = true;
            let plan = question::ask(session, plan).await?;
            if self.plan {
                return question::print_plan(session, &plan);
            }
            self.confirmation
                .ask(session, &question::changes(&plan).join("\n"))?;
        }

        let undo = Restore::new(&generated_name(&format!("{name}-undo")), spec);
        self.start.submit(session, undo).await
    }
}

/// The base backup tells the Job which major version to run. Positions in the WAL go on growing across an
/// upgrade, so the last base backup before the event has the right one.
fn base_of_its_major<'a>(newest: &'a Backup, backups: &'a [Backup], position: u64) -> &'a Backup {
    let position_of = |base: &Backup| base.status.as_ref()?.wal_position;
    let is_before_it = |base: &&Backup| {
        base.is_physical()
            && base.is_good()
            && base.spec.connection == newest.spec.connection
            && base.spec.store == newest.spec.store
            && base.source_namespace() == newest.source_namespace()
            && position_of(base).is_some_and(|end| end.cast_unsigned() <= position)
    };
    let last = backups
        .iter()
        .filter(is_before_it)
        .max_by_key(|base| (base.major(), position_of(base)));
    last.filter(|base| base.major() < newest.major())
        .unwrap_or(newest)
}

/// This only saves the user a Job. That decides for itself.
fn is_known_to_change_rows(archive: &WalArchive, id: &str) -> bool {
    let mut events = archive
        .report()
        .into_iter()
        .flat_map(|report| &report.events);
    events.any(|event| event.id == id && event.kind > Kind::DropTable)
}
