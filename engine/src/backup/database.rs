//! Backing up one database, on one snapshot.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::OptionFuture;
use pg_core::Result;
use pg_repository::BackupFolder;
use pg_repository::format::layout::{self, DatabasePaths};
use pg_repository::format::manifest::{Database, Table};
use pg_repository::format::toc::{Entry, Toc};

use super::attempt::Attempt;
use super::catalog::Catalog;
use super::changes::{Changes, Coverage};
use super::contention::Contention;
use super::dump::Dumper;
use super::large_objects::Source;
use super::plan::TablePlan;
use super::previous::Previous;
use super::reuse::ReadReason;
use super::schema::{self, Schema};
use super::snapshot::{self, Leader};
use super::transfers::{Earlier, Plan};
use super::{environment, omissions, rows, settings, tables};
use crate::postgres::Session;
use crate::postgres::programs::Programs;
use crate::workers;

/// `estimate` is the size that the tracker's total has so far for this database.
pub async fn back_up(
    attempt: &Arc<Attempt>,
    programs: &Programs,
    previous: &mut Previous,
    name: &str,
    estimate: i64,
) -> Result<Database> {
    let server = &attempt.request.server;
    attempt.tracker.step("locking tables");
    let observer = Session::patiently(server, name).await?;
    let contention = Contention::default();
    let work = Work {
        attempt,
        programs,
        name,
        observer: &observer,
        contention: &contention,
    };
    let (mut database, toc, settings) = tokio::select! {
        read = work.read(previous, estimate) => read?,
        failure = contention.watch(attempt, &observer) => return failure,
    };
    attempt.tracker.blocking(None);
    let folder = &attempt.folder;
    let paths = DatabasePaths::new(name);
    let toc_path = paths.toc();
    let settings_path = paths.settings();
    (database.toc, database.settings) = tokio::try_join!(
        folder.put(&toc_path, toc.to_bytes()),
        folder.put(&settings_path, settings.into())
    )?;
    Ok(database)
}

struct Work<'a> {
    attempt: &'a Arc<Attempt>,
    programs: &'a Programs,
    name: &'a str,
    /// A session on the snapshot's server that stays outside the snapshot.
    observer: &'a Session,
    contention: &'a Contention,
}

impl Work<'_> {
    /// Does everything that needs the snapshot. Gives the manifest's record, the table of contents
    /// and the script of the database's settings.
    async fn read(
        &self,
        previous: &mut Previous,
        estimate: i64,
    ) -> Result<(Database, Toc, String)> {
        let Self {
            attempt,
            programs,
            name,
            observer,
            contention,
        } = *self;
        let Attempt {
            request, tracker, ..
        } = &**attempt;
        let query = "SELECT current_setting('server_encoding')";
        let encoding = observer.texts(query, "read the encoding").await?.concat();
        // One connection is reserved for the leader, which holds the snapshot.
        let free_connections = observer.free_connections().await?.saturating_sub(1);
        let workers = workers::count(request.jobs, workers::cpus(), free_connections);

        let dumper = Dumper {
            programs,
            server: &request.server,
            database: name,
            encoding: &encoding,
            observer,
            contention,
        };
        let read_schema = Box::pin(schema::read(attempt, &dumper));
        let find_earlier = async { Ok(self.find_earlier(previous).await) };
        let (mut schema, mut earlier) = tokio::try_join!(read_schema, find_earlier)?;
        if let Some(wanted) = &request.rows_of {
            let is_wanted = |entry: &Entry| entry.oid().is_some_and(|oid| wanted.contains(&oid));
            schema
                .toc
                .entries
                .retain(|entry| !entry.is("TABLE DATA") || is_wanted(entry));
        }
        let earlier_tables = match &mut earlier {
            Ok((_, database)) => std::mem::take(&mut database.tables),
            Err(_) => Vec::new(),
        };
        let tables = tables::plan(attempt, name, observer, &schema, earlier_tables).await?;
        let Schema {
            leader,
            snapshot_at,
            scope,
            mut toc,
            coverage,
            catalog,
            mut warnings,
        } = schema;
        let unseen = omissions::unseen(&leader.session, &toc, &scope, &encoding).await?;
        let settings = settings::script(observer, &toc, &encoding).await?;
        let large_objects = catalog
            .large_objects
            .filter(|_| !scope.is_exclusive && request.rows_of.is_none());
        let table_bytes: i64 = tables.iter().map(|table| table.storage.bytes).sum();
        tracker.expect(table_bytes + large_objects.unwrap_or(0) - estimate);

        let mut database = Database {
            name: name.into(),
            oid: catalog.oid,
            snapshot_at,
            locale: catalog.locale.clone(),
            lc_monetary: catalog
                .types
                .has_money()
                .then(|| catalog.lc_monetary.clone()),
            environment: environment::read(observer).await?,
            roles: self.roles(&toc, &catalog).await?,
            lineage: catalog.lineage.clone(),
            tables: tables.iter().map(record_of).collect(),
            ..Default::default()
        };
        let source = match large_objects {
            Some(expected) => Some(Source::open(&dumper, &leader, expected).await?),
            None => None,
        };
        // They take two connections. Without those to spare, they are copied after the rows.
        let beside_rows = match &source {
            Some(source) if free_connections > 2 => Some((source, source.start().await?)),
            _ => None,
        };

        tracker.step("copying rows");
        let earlier = earlier.map(|(url, database)| Earlier {
            url,
            lineage: database.lineage,
        });
        let plan = Plan {
            database: name.into(),
            encoding: encoding.clone(),
            snapshot_at,
            lineage: catalog.lineage.clone(),
            earlier,
            tables,
        };
        let check = async |leader: &Leader| self.check_unchanged(leader, &catalog, &coverage).await;
        let copy_rows = async {
            let ranges = rows::back_up(attempt, plan, leader, contention, workers, check).await?;
            if large_objects.is_some() {
                tracker.step("copying large objects");
            }
            Ok(ranges)
        };
        let copying = beside_rows.map(|(source, dump)| source.copy(dump, attempt));
        let copy_large_objects = OptionFuture::from(copying);
        let (ranges, mut copied) = tokio::try_join!(
            Box::pin(copy_rows),
            Box::pin(copy_large_objects.map(Option::transpose))
        )?;
        if let (Some(source), None) = (&source, &copied) {
            let dump = source.start_after_the_rows().await?;
            copied = Some(Box::pin(source.copy(dump, attempt)).await?);
        }

        if let Some(copied) = copied {
            database.large_objects = Some(copied.stored);
            database.large_object_entries = Some(copied.entries);
            warnings.extend(copied.warnings);
        }
        warnings.retain(|warning| omissions::is_passed_on(warning));
        for warning in BTreeSet::from_iter(warnings).into_iter().chain(unseen) {
            tracker.warn(format!("database {name:?}: {warning}"));
            database.warnings.push(warning);
        }
        for (table, ranges) in database.tables.iter_mut().zip(ranges) {
            table.ranges = ranges;
        }
        attach_chunks(&mut toc, &database.tables);
        Ok((database, toc, settings))
    }

    /// The previous incremental backup of this database, or the reason why none is used.
    async fn find_earlier(
        &self,
        previous: &mut Previous,
    ) -> Result<(BackupFolder, Database), ReadReason> {
        let request = &self.attempt.request;
        if !request.reading.incremental {
            return Err(ReadReason::NoPrevious);
        }
        if self.attempt.is_reuse_disabled() {
            return Err(ReadReason::SampleDiffered);
        }
        previous.find(&request.parent, self.name).await
    }

    /// Checks that nothing happened, while the rows were read, that could have made them wrong.
    async fn check_unchanged(
        &self,
        leader: &Leader,
        catalog: &Catalog,
        coverage: &Coverage,
    ) -> Result<()> {
        // If the leader's session ended unnoticed, a table may have been truncated before a worker
        // read it.
        leader.check_locks().await?;
        snapshot::check_names(self.observer, &leader.locked).await?;
        catalog.types.check_unchanged(self.observer).await?;
        if catalog.types.may_print_names() {
            let changes = Changes {
                in_snapshot: &leader.session,
                outside: self.observer,
            };
            changes.check_names(coverage).await?;
        }
        Ok(())
    }

    /// The roles that the database's objects refer to.
    async fn roles(&self, toc: &Toc, catalog: &Catalog) -> Result<Vec<String>> {
        let mut roles: BTreeSet<_> = catalog.roles.iter().cloned().collect();
        let mut owners: BTreeSet<_> = toc.entries.iter().map(Entry::owner).collect();
        owners.retain(|owner| !owner.is_empty());
        for owner in owners {
            let name = self
                .observer
                .decode(owner, &catalog.locale.encoding)
                .await?;
            roles.insert(name);
        }
        let bootstrap_role = &catalog.bootstrap_role;
        if toc
            .entries
            .iter()
            .any(|entry| may_grant_to(entry, bootstrap_role))
        {
            roles.insert(bootstrap_role.clone());
        }
        Ok(roles.into_iter().collect())
    }
}

/// True for a grant, a policy or a user mapping whose text contains the role's name.
fn may_grant_to(entry: &Entry, role: &str) -> bool {
    let names_roles = entry.is_grant() || entry.is("POLICY") || entry.is("USER MAPPING");
    names_roles && memchr::memmem::find(entry.definition(), role.as_bytes()).is_some()
}

/// Makes the table of contents point to each table's chunks.
fn attach_chunks(toc: &mut Toc, tables: &[Table]) {
    let by_entry: HashMap<_, _> = tables.iter().map(|table| (table.entry, table)).collect();
    toc.attach_files(|entry| {
        let table = by_entry[&entry.id];
        let files = table.chunks().map(|chunk| layout::chunk_in_toc(chunk.file));
        (files.collect(), table.extension)
    });
}

fn record_of(table: &TablePlan) -> Table {
    Table {
        entry: table.entry,
        oid: table.relation.oid,
        schema: table.relation.schema.clone(),
        name: table.relation.name.clone(),
        extension: table.storage.extension_condition.is_some(),
        shape: table.shape.clone(),
        ranges: Vec::new(),
    }
}
