//! What a backup's filter matches in one database.

use std::collections::{BTreeSet, HashSet};

use pg_core::options::Filter;
use pg_core::patterns;
use pg_core::{Failure, Reason, Result};

use crate::postgres::Session;
use crate::postgres::errors::Doing;

const SCHEMAS: &str =
    "SELECT oid FROM pg_namespace WHERE nspname ~ $1 AND nspname !~ '^pg_|^information_schema$'";

/// The matching relations, with their partitions, children and sequences. A name without a schema
/// means the first match on the search path.
const MATCHING_TABLES: &str = "
    WITH RECURSIVE found (id) AS (
        (SELECT DISTINCT ON (relname, CASE WHEN $1::text IS NOT NULL THEN nspname END) c.oid
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE relkind IN ('r', 'p', 'v', 'm', 'f', 'S') AND relname ~ $2
           AND nspname !~ '^pg_|^information_schema$'
           AND coalesce(nspname ~ $1, nspname::text = ANY ($3))
         ORDER BY relname, CASE WHEN $1::text IS NOT NULL THEN nspname END,
                  array_position($3, nspname::text))
        UNION SELECT objid
        FROM found JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = id
        WHERE classid = 'pg_class'::regclass
          AND (EXISTS (SELECT FROM pg_inherits WHERE inhrelid = objid AND inhparent = id)
               OR EXISTS (SELECT FROM pg_sequence WHERE seqrelid = objid)))
    SELECT id FROM found";

const READ_SEARCH_PATH: &str = "read the search path";

/// The option that a pattern was given to.
#[derive(Clone, Copy, PartialEq)]
enum Rule {
    Schema,
    Table,
    ExcludeSchema,
    ExcludeTable,
    ExcludeTableData,
}

impl Rule {
    /// For messages.
    fn flag(self) -> &'static str {
        match self {
            Self::Schema => "--schema",
            Self::Table => "--table",
            Self::ExcludeSchema => "--exclude-schema",
            Self::ExcludeTable => "--exclude-table",
            Self::ExcludeTableData => "--exclude-table-data",
        }
    }

    fn matches_schemas(self) -> bool {
        matches!(self, Self::Schema | Self::ExcludeSchema)
    }
}

/// Each set has OIDs of both schemas and relations.
#[derive(Default)]
pub struct Scope {
    pub is_filtered: bool,
    pub is_exclusive: bool,
    included: HashSet<u32>,
    excluded: HashSet<u32>,
    rowless: HashSet<u32>,
    /// The patterns that match nothing here, with their flags.
    pub unmatched: BTreeSet<String>,
    /// Relations that are left out and not readable, so pg_dump must not try to lock them. Each is
    /// an OID and a quoted name.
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
        let path = search_path(session).await?;
        let rules = [
            (Rule::Schema, &filter.schemas),
            (Rule::Table, &filter.tables),
            (Rule::ExcludeSchema, &filter.exclude_schemas),
            (Rule::ExcludeTable, &filter.exclude_tables),
            (Rule::ExcludeTableData, &filter.exclude_table_data),
        ];
        for (rule, patterns) in rules {
            for pattern in patterns {
                scope.add_matches(session, rule, pattern, &path).await?;
            }
        }
        Ok(scope)
    }

    async fn add_matches(
        &mut self,
        session: &Session,
        rule: Rule,
        pattern: &str,
        path: &[String],
    ) -> Result<()> {
        let shown = format!("{} {pattern:?}", rule.flag());
        let Some((schema, name)) = patterns::expressions(pattern) else {
            return Err(not_a_pattern(&shown));
        };
        if rule.matches_schemas() && schema.is_some() {
            return Err(not_a_pattern(&shown));
        }
        let found = if rule.matches_schemas() {
            session.query(SCHEMAS, &[&name]).await
        } else {
            session
                .query(MATCHING_TABLES, &[&schema, &name, &path])
                .await
        };
        let action = format!("match {shown}");
        let mut found = found.doing(&action)?;
        if found.is_empty() {
            self.unmatched.insert(shown);
        }
        // The schema's tables may have partitions in other schemas.
        if rule == Rule::Schema {
            let any_table = "";
            let tables = session
                .query(MATCHING_TABLES, &[&name, &any_table, &path])
                .await
                .doing(&action)?;
            found.extend(tables);
        }
        let set = match rule {
            Rule::Schema | Rule::Table => &mut self.included,
            Rule::ExcludeSchema | Rule::ExcludeTable => &mut self.excluded,
            Rule::ExcludeTableData => &mut self.rowless,
        };
        set.extend(found.iter().map(|row| row.get::<_, u32>(0)));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.is_exclusive && self.included.is_empty()
    }

    pub fn excludes(&self, schema: u32, object: u32) -> bool {
        self.excluded.contains(&schema) || self.excluded.contains(&object)
    }

    pub fn takes(&self, schema: u32, object: u32) -> bool {
        let is_included = self.included.contains(&schema) || self.included.contains(&object);
        !self.excludes(schema, object) && (!self.is_exclusive || is_included)
    }

    pub fn is_rowless(&self, table: u32) -> bool {
        self.rowless.contains(&table)
    }
}

/// The schemas on the role's own search path. Our sessions otherwise have an empty one.
async fn search_path(session: &Session) -> Result<Vec<String>> {
    session
        .batch_execute("RESET search_path")
        .await
        .doing(READ_SEARCH_PATH)?;
    let query = "SELECT pg_catalog.unnest(pg_catalog.current_schemas(false))::pg_catalog.text";
    let path = session.texts(query, READ_SEARCH_PATH).await?;
    session
        .batch_execute("SET search_path = ''")
        .await
        .doing(READ_SEARCH_PATH)?;
    Ok(path)
}

fn not_a_pattern(shown: &str) -> Failure {
    Failure::new(
        Reason::InvalidConfiguration,
        format!("{shown} is not a pattern"),
        "write NAME, or for tables SCHEMA.NAME, with * and ? as wildcards and quotes in pairs",
    )
}
