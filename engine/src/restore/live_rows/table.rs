//! What the catalog says of a live table. A partitioned table stands for all its partitions.

use pg_core::Result;

use crate::postgres::errors::Doing;
use crate::postgres::{Session, sql};
use crate::restore::plan::Name;

const ACTION: &str = "look at the live tables";

const TABLE: &str = "
    SELECT nspname::text, relname::text, relkind = 'p' AS is_partitioned
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = $1 AND relkind IN ('r', 'p')";

const COLUMNS: &str = "
    SELECT attnum, attname::text, atttypid, atttypmod, format_type(atttypid, -1) AS type,
           attgenerated <> '' AS is_generated, attidentity = 'a' AS is_identity_always,
           coalesce((SELECT format('OPERATOR(%s.=)', typnamespace::regnamespace)
                     FROM pg_type t JOIN pg_operator ON oprnamespace = typnamespace AND oprname = '='
                     WHERE t.oid = atttypid AND (oprleft, oprright) = (t.oid, t.oid)), '=') AS equality
    FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

/// The primary key, or else the replica identity, or else any unique index that allows no null.
const KEY: &str = "
    WITH best AS (
        SELECT i.* FROM pg_index i JOIN pg_class c ON c.oid = indexrelid JOIN pg_am am ON am.oid = relam
        WHERE indrelid = $1 AND indisunique AND indisvalid AND amname = 'btree'
          AND indpred IS NULL AND indexprs IS NULL
          AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = indrelid AND NOT attnotnull
                          AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]))
        ORDER BY indisprimary DESC, indisreplident DESC, indexrelid LIMIT 1)
    SELECT attname::text, format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) AS operator
    FROM best, generate_series(0, indnkeyatts - 1) AS place, pg_attribute, pg_opclass class, pg_amop,
         pg_operator operator
    WHERE attrelid = indrelid AND attnum = indkey[place] AND class.oid = indclass[place]
      AND (amopfamily, amoplefttype, amoprighttype, amopstrategy) = (opcfamily, opcintype, opcintype, 3)
      AND operator.oid = amopopr";

const FOREIGN_KEYS: &str = "
    SELECT coalesce(pg_partition_root(conrelid), conrelid)::oid AS child,
           coalesce(pg_partition_root(confrelid), confrelid)::oid AS parent,
           CASE relkind WHEN 'p' THEN '' ELSE 'ONLY ' END || conrelid::regclass AS child_in_sql,
           confdeltype NOT IN ('a', 'r') OR confupdtype NOT IN ('a', 'r') AS changes_children,
           confupdtype NOT IN ('a', 'r') AS follows_updates,
           confdeltype IN ('n', 'd') AS orphans_children, pairs.*
    FROM pg_constraint JOIN pg_class c ON c.oid = conrelid, LATERAL (
        SELECT array_agg(child.attname::text) AS of_child, array_agg(parent.attname::text) AS of_parent,
               array_agg(format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)) AS operators
        FROM unnest(conkey, confkey, conpfeqop) AS pair (own, referenced, equals),
             pg_attribute child, pg_attribute parent, pg_operator operator
        WHERE (child.attrelid, child.attnum) = (conrelid, own)
          AND (parent.attrelid, parent.attnum) = (confrelid, referenced) AND operator.oid = equals) pairs
    WHERE contype = 'f' AND conparentid = 0";

pub struct Table {
    pub oid: u32,
    pub name: Name,
    is_partitioned: bool,
    /// The caller keeps only those that it has values for.
    pub columns: Vec<Column>,
    /// Each column's name, and its operator of equality. It is empty if the table has no key.
    key: Vec<(String, String)>,
}

#[derive(Clone)]
pub struct Column {
    pub number: i16,
    pub name: String,
    pub type_oid: u32,
    /// Its length or its precision.
    pub modifier: i32,
    /// Without a length or a precision, so that a cast to it changes no value.
    pub type_in_sql: String,
    /// The operator that comes with its type, such as that of citext.
    pub equality: String,
    pub is_generated: bool,
    pub is_identity_always: bool,
}

impl Column {
    pub fn in_sql(&self) -> String {
        sql::identifier(&self.name)
    }

    /// Its name in a batch.
    pub fn staged(&self) -> String {
        format!("c{}", self.number)
    }
}

impl Table {
    /// `None` if there is no such table. The session must be in a transaction, and until that ends,
    /// nobody can alter or rewrite the table.
    pub async fn lock_and_read(session: &Session, oid: u32) -> Result<Option<Self>> {
        let Some(unlocked) = Self::read(session, oid).await? else {
            return Ok(None);
        };
        let lock = format!("LOCK {} IN ACCESS SHARE MODE", unlocked.in_sql());
        session
            .batch_execute(&lock)
            .await
            .doing(&format!("read table {}", unlocked.name))?;
        Self::read(session, oid).await
    }

    pub async fn read(session: &Session, oid: u32) -> Result<Option<Self>> {
        let Some(table) = session.query_opt(TABLE, &[&oid]).await.doing(ACTION)? else {
            return Ok(None);
        };
        let columns = session.query(COLUMNS, &[&oid]).await.doing(ACTION)?;
        let columns = columns.iter().map(|row| Column {
            number: row.get("attnum"),
            name: row.get("attname"),
            type_oid: row.get("atttypid"),
            modifier: row.get("atttypmod"),
            type_in_sql: row.get("type"),
            equality: row.get("equality"),
            is_generated: row.get("is_generated"),
            is_identity_always: row.get("is_identity_always"),
        });
        let key = session.query(KEY, &[&oid]).await.doing(ACTION)?;
        Ok(Some(Self {
            oid,
            name: Name::new(table.get("nspname"), table.get("relname")),
            is_partitioned: table.get("is_partitioned"),
            columns: columns.collect(),
            key: key
                .iter()
                .map(|row| (row.get("attname"), row.get("operator")))
                .collect(),
        }))
    }

    /// With its partitions, and without the tables that inherit from it.
    pub fn in_sql(&self) -> String {
        let only = if self.is_partitioned { "" } else { "ONLY " };
        format!("{only}{}", self.name.in_sql())
    }

    pub fn is_partitioned(&self) -> bool {
        self.is_partitioned
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Each column with its operator. `None` if it has no key, or not all of it is among the columns.
    pub fn key(&self) -> Option<Vec<(&Column, &str)>> {
        let columns = self
            .key
            .iter()
            .map(|(name, operator)| Some((self.column(name)?, &**operator)));
        columns
            .collect::<Option<Vec<_>>>()
            .filter(|key| !key.is_empty())
    }
}

pub struct ForeignKey {
    pub child: u32,
    pub parent: u32,
    /// The table that has the key, which may be one partition.
    pub child_in_sql: String,
    /// A delete or an update of the parent cascades, or sets the child's columns.
    pub changes_children: bool,
    pub follows_updates: bool,
    /// The children of a deleted parent stay, with null or a default.
    pub orphans_children: bool,
    pub pairs: Vec<Pair>,
}

pub struct Pair {
    pub of_child: String,
    pub of_parent: String,
    /// It takes the parent's value on its left.
    pub operator: String,
}

impl ForeignKey {
    /// True if the other one refers to a column of this one's child that this one sets.
    pub fn leads_to(&self, other: &Self) -> bool {
        let is_referred_to = |own: &Pair| {
            other
                .pairs
                .iter()
                .any(|pair| pair.of_parent == own.of_child)
        };
        self.child == other.parent && self.pairs.iter().any(is_referred_to)
    }

    pub async fn all(session: &Session) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for row in session.query(FOREIGN_KEYS, &[]).await.doing(ACTION)? {
            let list = |name: &str| row.get::<_, Vec<String>>(name).into_iter();
            let pairs = list("of_child")
                .zip(list("of_parent"))
                .zip(list("operators"));
            let pair = |((of_child, of_parent), operator)| Pair {
                of_child,
                of_parent,
                operator,
            };
            all.push(Self {
                child: row.get("child"),
                parent: row.get("parent"),
                child_in_sql: row.get("child_in_sql"),
                changes_children: row.get("changes_children"),
                follows_updates: row.get("follows_updates"),
                orphans_children: row.get("orphans_children"),
                pairs: pairs.map(pair).collect(),
            });
        }
        Ok(all)
    }
}
