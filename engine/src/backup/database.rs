//! Backing up one database, on one snapshot.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use pg_core::{Failure, Reason, Result, names, text};
use pg_repository::format::layout::{self, DatabasePaths};
use pg_repository::format::manifest::{Database, Pages, Stored, Table};
use pg_repository::format::toc::Toc;

use super::catalog::{self, Catalog};
use super::changes::Changes;
use super::contention::Contention;
use super::dump::Dumper;
use super::plan::{self, TablePlan};
use super::previous::Previous;
use super::reuse::Doubt;
use super::rows::{self, Earlier, Plan};
use super::schema::{self, Schema};
use super::snapshot::{self, Guard};
use super::{Attempt, settings};
use crate::postgres::interruption::Interruptions;
use crate::postgres::programs::Programs;
use crate::postgres::{Session, sql};
use crate::workers;

/// `estimate` is what the database has so far counted for in the total.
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
    let (folder, paths) = (&attempt.folder, DatabasePaths::new(name));
    let (toc_path, settings_path) = (paths.toc(), paths.settings());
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
    /// Everything that needs the snapshot. The locks are gone when this returns.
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
        let encoding = observer
            .texts(
                "SELECT current_setting('server_encoding')",
                "read the encoding",
            )
            .await?
            .concat();
        // The guard takes one of them.
        let free_connections = observer.free_connections().await?.saturating_sub(1);
        let workers = workers::count(request.jobs, workers::cpus(), free_connections);

        let dumper = Dumper {
            programs,
            server: &request.server,
            database: name,
            encoding: &encoding,
            observer,
        };
        let find_earlier = async {
            Ok(
                match (request.reading.incremental, attempt.is_distrusted()) {
                    (true, false) => previous.find(&request.parent, name).await,
                    (true, true) => Err(Doubt::Distrusted),
                    (false, _) => Err(Doubt::NoPrevious),
                },
            )
        };
        let (schema, mut earlier) = tokio::try_join!(
            Box::pin(schema::read(attempt, &dumper, contention)),
            find_earlier
        )?;
        let Schema {
            guard,
            snapshot_at,
            scope,
            mut toc,
            coverage,
            catalog,
        } = schema;
        let large_objects = catalog.large_objects.filter(|_| !scope.is_exclusive);
        let earlier_tables = earlier
            .as_mut()
            .map(|(_, database)| std::mem::take(&mut database.tables))
            .unwrap_or_default();
        let tables = self.plan(&toc, &guard, &catalog, earlier_tables).await?;
        let settings = settings::script(observer, &toc, &encoding).await?;
        tracker.expect(
            tables
                .iter()
                .map(|table| table.storage.bytes)
                .chain(large_objects)
                .sum::<i64>()
                - estimate,
        );

        let mut database = Database {
            name: name.into(),
            oid: catalog.oid,
            snapshot_at,
            locale: catalog.locale.clone(),
            lc_monetary: catalog
                .types
                .has_money()
                .then(|| catalog.lc_monetary.clone()),
            roles: self.roles(&toc, &catalog).await?,
            lineage: catalog.lineage.clone(),
            tables: tables.iter().map(record_of).collect(),
            ..Default::default()
        };
        if let Some(expected) = large_objects {
            tracker.step("copying large objects");
            let stored = database
                .large_objects
                .insert(self.large_objects(&dumper, &guard, expected).await?);
            tracker.expect(stored.bytes - expected);
        }

        tracker.step("copying rows");
        let earlier = earlier.map(|(url, database)| Earlier {
            url,
            lineage: database.lineage,
        });
        let plan = Plan {
            database: name.into(),
            encoding,
            snapshot_at,
            lineage: catalog.lineage,
            earlier,
            tables,
        };
        let (ranges, guard) = rows::back_up(attempt, plan, guard, contention, workers).await?;
        // Had the guard died unnoticed, a table could have been emptied before its worker came to it.
        guard.check_locks().await?;
        snapshot::check_names(observer, &guard.locked).await?;
        catalog.types.check_unchanged(observer).await?;
        if catalog.types.may_print_names() {
            Changes {
                in_snapshot: &guard.session,
                outside: observer,
            }
            .check_names(&coverage)
            .await?;
        }

        database
            .tables
            .iter_mut()
            .zip(ranges)
            .for_each(|(table, ranges)| table.ranges = ranges);
        let by_entry: HashMap<_, _> = database
            .tables
            .iter()
            .map(|table| (table.entry, table))
            .collect();
        toc.attach_files(|entry| {
            let table = by_entry[&entry.id];
            (
                table
                    .chunks()
                    .map(|chunk| layout::chunk_in_toc(chunk.file))
                    .collect(),
                table.extension,
            )
        });
        Ok((database, toc, settings))
    }

    async fn large_objects(
        &self,
        dumper: &Dumper<'_>,
        guard: &Guard,
        expected: i64,
    ) -> Result<Stored> {
        let changes = Changes {
            in_snapshot: &guard.session,
            outside: self.observer,
        };
        let interruptions = Interruptions::watch(self.observer, dumper.server, self.name).await?;
        match dumper.large_objects(guard, self.attempt, expected).await? {
            Ok(stored) => changes
                .check_roles_of_large_objects()
                .await
                .map(|()| stored),
            // pg_dump reads much of the schema, even for this.
            Err(failure) if changes.are_any_permanent().await? => Err(Failure {
                reason: Reason::ConcurrentChange,
                ..failure
            }),
            Err(failure) => Err(interruptions.explain(failure).await),
        }
    }

    /// pg_dump decides which tables' rows belong in the backup.
    async fn plan(
        &self,
        toc: &Toc,
        guard: &Guard,
        catalog: &Catalog,
        earlier: Vec<Table>,
    ) -> Result<Vec<TablePlan>> {
        let mut earlier: HashMap<_, _> = earlier
            .into_iter()
            .map(|table| (table.oid, table))
            .collect();
        let mut unread: HashMap<_, _> = guard
            .locked
            .iter()
            .filter_map(|r| Some((r.oid, (r, catalog.tables.get(&r.oid)?))))
            .collect();
        // Before 14, each range would be a scan of the whole table.
        let may_split = self.attempt.request.reading.split_tables && guard.session.major >= 14;
        let mut tables = Vec::new();
        for entry in toc.entries.iter().filter(|entry| entry.is("TABLE DATA")) {
            let Some((relation, storage)) = entry.oid().and_then(|oid| unread.remove(&oid)) else {
                let cause = format!(
                    "pg_dump lists rows of {:?}, which is not a table that was locked",
                    String::from_utf8_lossy(entry.tag())
                );
                return Err(Failure::new(
                    Reason::DatabaseError,
                    cause,
                    "report this, naming the extensions that the database has",
                ));
            };
            let columns = sql::copy_columns(
                &self
                    .observer
                    .decode(entry.copy_statement(), &catalog.locale.encoding)
                    .await?,
            );
            let earlier = earlier.remove(&relation.oid);
            let earlier_length = earlier
                .as_ref()
                .and_then(|table| table.ranges.first()?.pages.end);
            tables.push(TablePlan {
                entry: entry.id,
                relation: relation.clone(),
                storage: storage.clone(),
                shape: shape(
                    catalog,
                    storage,
                    &columns,
                    &self.attempt.request.recipients.keys,
                ),
                ranges: if may_split {
                    plan::split(storage, earlier_length)
                } else {
                    vec![Pages::default()]
                },
                columns,
                earlier,
            });
        }
        let is_exclusive = self.attempt.request.selection.filter.is_exclusive();
        unread.retain(|_, (_, storage)| !is_exclusive || storage.extension_condition.is_none());
        let left_out: BTreeSet<_> = unread
            .values()
            .map(|(relation, _)| format!("{:?}", relation.label()))
            .collect();
        if !left_out.is_empty() {
            let why = if catalog.is_standby {
                "a standby has no rows of unlogged tables"
            } else {
                "pg_dump leaves them out"
            };
            let names = text::some_of(&Vec::from_iter(left_out));
            self.attempt.tracker.warn(format!(
                "the rows of {names} in database {:?} are not in the backup: {why}",
                self.name
            ));
        }
        Ok(tables)
    }

    async fn roles(&self, toc: &Toc, catalog: &Catalog) -> Result<Vec<String>> {
        let mut roles: BTreeSet<_> = catalog.roles.iter().cloned().collect();
        for owner in toc
            .entries
            .iter()
            .map(|entry| entry.owner())
            .filter(|owner| !owner.is_empty())
            .collect::<BTreeSet<_>>()
        {
            roles.insert(
                self.observer
                    .decode(owner, &catalog.locale.encoding)
                    .await?,
            );
        }
        let grants = toc
            .entries
            .iter()
            .filter(|entry| entry.is_grant() || entry.is("POLICY") || entry.is("USER MAPPING"));
        if grants.into_iter().any(|entry| {
            memchr::memmem::find(entry.definition(), catalog.bootstrap_role.as_bytes()).is_some()
        }) {
            roles.insert(catalog.bootstrap_role.clone());
        }
        Ok(roles.into_iter().collect())
    }
}

/// A hash of all that decides the text of a table's stored rows, where its ranges may be reused at all.
fn shape(
    catalog: &Catalog,
    storage: &catalog::Storage,
    columns: &str,
    recipients: &[String],
) -> Option<String> {
    catalog.lineage.as_ref()?;
    let is_filtered = storage
        .extension_condition
        .as_ref()
        .is_some_and(|condition| !condition.is_empty());
    let types = catalog
        .types
        .describe(&storage.column_types)
        .filter(|_| storage.is_heap && storage.is_logged && !is_filtered)?;
    let Catalog {
        extensions,
        lc_monetary,
        locale,
        ..
    } = catalog;
    let all = serde_json::json!([
        storage.layout,
        columns,
        types,
        extensions,
        lc_monetary,
        locale.encoding,
        "zstd",
        recipients
    ]);
    Some(names::digest(&all.to_string(), 32))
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
