//! What a backup's filter matches in one database, and the table of contents cut down to that.
//!
//! pg_dump's own filters would leave out partitions and types, and keep foreign keys to tables that are not there.
//! So it lists all that it can read, and the part is chosen here.

use std::collections::{BTreeSet, HashSet};

use pg_core::options::Filter;
use pg_core::{Failure, Reason, Result, text};
use pg_repository::format::outline::{Outline, RELATIONS, TABLES, Wish};
use pg_repository::format::toc::{Entry, Toc};

use crate::postgres::errors::Doing;
use crate::postgres::{Session, patterns};

const SCHEMAS: &str =
    "SELECT oid FROM pg_namespace WHERE nspname ~ $1 AND nspname !~ '^pg_|^information_schema$'";

/// With their partitions, children and sequences. A name with no schema is the first one on the search path.
const MATCHING_TABLES: &str = "
    WITH RECURSIVE found (id) AS (
        (SELECT DISTINCT ON (relname, CASE WHEN $1::text IS NOT NULL THEN nspname END) c.oid
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE relkind IN ('r', 'p', 'v', 'm', 'f', 'S') AND relname ~ $2 AND nspname !~ '^pg_|^information_schema$'
           AND coalesce(nspname ~ $1, nspname::text = ANY ($3))
         ORDER BY relname, CASE WHEN $1::text IS NOT NULL THEN nspname END, array_position($3, nspname::text))
        UNION SELECT objid FROM found JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = id
        WHERE classid = 'pg_class'::regclass
          AND (EXISTS (SELECT FROM pg_inherits WHERE inhrelid = objid AND inhparent = id)
               OR EXISTS (SELECT FROM pg_sequence WHERE seqrelid = objid)))
    SELECT id FROM found";

/// What refers to one of some tables or to its row type, by the address that its entry has.
const USERS: &str = "
    SELECT CASE WHEN whole IS NULL THEN classid ELSE 'pg_class'::regclass::oid END, coalesce(whole, objid)
    FROM pg_depend, LATERAL (SELECT coalesce(
        (SELECT ev_class FROM pg_rewrite WHERE classid = tableoid AND oid = objid AND rulename = '_RETURN'),
        (SELECT adrelid FROM pg_attrdef WHERE classid = tableoid AND oid = objid))) AS part_of (whole)
    WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY ($1)
       OR refclassid = 'pg_type'::regclass AND refobjid IN (SELECT reltype FROM pg_class WHERE oid = ANY ($1))";

#[derive(Clone, Copy, PartialEq)]
enum Subject {
    Schemas,
    Tables,
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Include,
    Exclude,
    ExcludeRows,
}

/// The sets have the OIDs of schemas and of relations alike.
#[derive(Default)]
pub struct Scope {
    is_filtered: bool,
    pub is_exclusive: bool,
    included: HashSet<u32>,
    excluded: HashSet<u32>,
    rowless: HashSet<u32>,
    /// The patterns that match nothing here, with their flags.
    pub unmatched: BTreeSet<String>,
    /// Left out and not readable, so pg_dump must not try to lock them. Each has its name in SQL.
    pub hidden: Vec<(u32, String)>,
}

impl Scope {
    pub async fn read(session: &Session, filter: &Filter) -> Result<Self> {
        let mut scope = Self {
            is_filtered: !filter.is_empty(),
            is_exclusive: filter.is_exclusive(),
            ..Self::default()
        };
        if !scope.is_filtered {
            return Ok(scope);
        }
        let action = "read the search path";
        session
            .batch_execute("RESET search_path")
            .await
            .doing(action)?;
        let path = session
            .texts(
                "SELECT pg_catalog.unnest(pg_catalog.current_schemas(false))::pg_catalog.text",
                action,
            )
            .await?;
        session
            .batch_execute("SET search_path = ''")
            .await
            .doing(action)?;
        let flags = [
            (
                "--schema",
                &filter.schemas,
                Subject::Schemas,
                Effect::Include,
            ),
            ("--table", &filter.tables, Subject::Tables, Effect::Include),
            (
                "--exclude-schema",
                &filter.exclude_schemas,
                Subject::Schemas,
                Effect::Exclude,
            ),
            (
                "--exclude-table",
                &filter.exclude_tables,
                Subject::Tables,
                Effect::Exclude,
            ),
            (
                "--exclude-table-data",
                &filter.exclude_table_data,
                Subject::Tables,
                Effect::ExcludeRows,
            ),
        ];
        let each_pattern = flags
            .into_iter()
            .flat_map(|(flag, patterns, subject, effect)| {
                patterns
                    .iter()
                    .map(move |pattern| (flag, pattern, subject, effect))
            });
        for (flag, pattern, subject, effect) in Vec::from_iter(each_pattern) {
            let shown = format!("{flag} {pattern:?}");
            let of_schemas = subject == Subject::Schemas;
            let found = match patterns::expressions(pattern) {
                Some((None, name)) if of_schemas => session.query(SCHEMAS, &[&name]).await,
                Some((schema, name)) if !of_schemas => {
                    session
                        .query(MATCHING_TABLES, &[&schema, &name, &path])
                        .await
                }
                _ => {
                    let hint = "write NAME, or for tables SCHEMA.NAME, with * and ? as wildcards and quotes in pairs";
                    return Err(Failure::new(
                        Reason::InvalidConfiguration,
                        format!("{shown} is not a pattern"),
                        hint,
                    ));
                }
            };
            let mut found = found.doing(&format!("match {shown}"))?;
            scope.unmatched.extend(found.is_empty().then_some(shown));
            // Its tables may have partitions in other schemas.
            if of_schemas
                && effect == Effect::Include
                && let Some((_, schema)) = patterns::expressions(pattern)
            {
                found.extend(
                    session
                        .query(MATCHING_TABLES, &[&schema, &"", &path])
                        .await
                        .doing(action)?,
                );
            }
            let set = match effect {
                Effect::Include => &mut scope.included,
                Effect::Exclude => &mut scope.excluded,
                Effect::ExcludeRows => &mut scope.rowless,
            };
            set.extend(found.iter().map(|row| row.get::<_, u32>(0)));
        }
        Ok(scope)
    }

    pub fn is_empty(&self) -> bool {
        self.is_exclusive && self.included.is_empty()
    }

    pub fn excludes(&self, schema: u32, object: u32) -> bool {
        self.excluded.contains(&schema) || self.excluded.contains(&object)
    }

    pub fn takes(&self, schema: u32, object: u32) -> bool {
        !self.excludes(schema, object)
            && (!self.is_exclusive
                || self.included.contains(&schema)
                || self.included.contains(&object))
    }

    pub fn is_rowless(&self, table: u32) -> bool {
        self.rowless.contains(&table)
    }

    /// Leaves only what is in scope and can be restored. It gives warnings of what else that changed.
    pub async fn trim(
        &self,
        toc: &mut Toc,
        session: &Session,
        locked: &HashSet<u32>,
    ) -> Result<Vec<String>> {
        if !self.is_filtered {
            return Ok(Vec::new());
        }
        let (hidden, action) = (
            Vec::from_iter(self.hidden.iter().map(|(oid, _)| *oid)),
            "apply the filter",
        );
        let users = session.query(USERS, &[&hidden]).await.doing(action)?;
        let users: HashSet<(u32, u32)> = users.iter().map(|row| (row.get(0), row.get(1))).collect();
        let query = "SELECT convert_to(nspname, current_setting('server_encoding')::name), oid FROM pg_namespace";
        let schemas = session.query(query, &[]).await.doing(action)?;
        let schemas: std::collections::HashMap<&[u8], u32> =
            schemas.iter().map(|row| (row.get(0), row.get(1))).collect();

        let outline = Outline::new(toc);
        let is_broken = |entry: &&Entry| {
            entry
                .address()
                .is_some_and(|address| users.contains(&address))
        };
        let broken: BTreeSet<_> = toc
            .entries
            .iter()
            .filter(is_broken)
            .map(|entry| outline.head(entry.id))
            .collect();
        let mut wish = Wish {
            barred: broken.clone(),
            ..Default::default()
        };
        for entry in outline.objects() {
            let (schema, oid) = (
                schemas.get(entry.schema()).copied().unwrap_or_default(),
                entry.oid().unwrap_or_default(),
            );
            match self.takes(schema, oid) {
                true if entry.is_any(TABLES) => wish.chosen.insert(entry.id),
                true => wish.optional.insert(entry.id),
                false => {
                    self.excludes(schema, oid)
                        && entry.is_any(RELATIONS)
                        && wish.barred.insert(entry.id)
                }
            };
            wish.rowless
                .extend(self.is_rowless(oid).then_some(entry.id));
        }
        wish.optional.extend(
            outline
                .dependents(&wish.chosen)
                .into_iter()
                .filter(|&id| outline.entry(id).is("FK CONSTRAINT")),
        );
        let part = outline.part(&wish);
        let stuck = &part.objects & &broken;
        if !stuck.is_empty() {
            let names = text::some_of(&Vec::from_iter(self.hidden.iter().map(|(_, name)| name)));
            let cause = format!(
                "{} cannot do without what is left out and cannot be read: {names}",
                outline.labels(&stuck)
            );
            return Err(Failure::new(
                Reason::PermissionDenied,
                cause,
                "let the role read that, or leave this out too",
            ));
        }
        let warnings = [
            (
                &part.left_out,
                "left out, since they rest on what the filter leaves out",
            ),
            (
                &part.hollow,
                "in the backup without their rows, since others need them",
            ),
        ];
        let warnings = warnings
            .iter()
            .filter(|(ids, _)| !ids.is_empty())
            .map(|(ids, what)| format!("{what}: {}", outline.labels(ids)));
        let warnings = warnings.collect();
        let stays = |entry: &&Entry| {
            let is_read =
                !entry.is("TABLE DATA") || entry.oid().is_some_and(|oid| locked.contains(&oid));
            entry.is_frame() || part.objects.contains(&outline.head(entry.id)) && is_read
        };
        toc.entries = toc.entries.iter().filter(stays).cloned().collect();
        Ok(warnings)
    }
}
