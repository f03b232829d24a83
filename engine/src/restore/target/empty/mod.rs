//! A database that exists and is empty. The restore marks it with a schema, and records there which transactions
//! are its own. So a retry can tell the restore's rows from any that someone has written since, and clears only
//! when there are none of those. The same goes for large objects.

mod large_objects;

use std::collections::HashSet;

use pg_core::{Failure, Reason, Result, text};
use pg_repository::format::toc::Entry;

use self::large_objects::LargeObjects;
use super::contents::Contents;
use super::subscriptions;
use super::target::Target;
use crate::postgres::errors::Doing;
use crate::postgres::{Session, sql};

const MARK: &str = "
    CREATE SCHEMA kubectl_pg_unfinished;
    COMMENT ON SCHEMA kubectl_pg_unfinished IS 'A restore into this database has not finished. Do not use its data.';
    CREATE TABLE kubectl_pg_unfinished.loads ();
    CREATE TABLE kubectl_pg_unfinished.kept AS
        SELECT 'SCHEMA' AS kind, nspname::text AS name FROM pg_namespace
        UNION ALL SELECT 'EXTENSION', extname::text FROM pg_extension";

/// Each load runs this in its own transaction, which leaves that transaction's id behind as an `xmin`.
pub const RECORD_LOAD: &str = "INSERT INTO kubectl_pg_unfinished.loads DEFAULT VALUES";
const IS_LOADED: &str = "xmin::text IN (SELECT xmin::text FROM kubectl_pg_unfinished.loads)";

/// What a user made: everything in a schema, and the kinds of object that have none. Extensions and empty schemas
/// do not count.
const CONTENT: &str = "
    SELECT pg_describe_object(classid, objid, 0) FROM (
        SELECT classid, objid FROM pg_depend d JOIN pg_namespace n ON n.oid = d.refobjid
        WHERE refclassid = 'pg_namespace'::regclass AND deptype = 'n' AND classid <> 'pg_extension'::regclass
          AND n.nspname !~ '^pg_' AND n.nspname <> 'kubectl_pg_unfinished'
        UNION SELECT 'pg_largeobject'::regclass, oid FROM pg_largeobject_metadata
        UNION SELECT tableoid, oid FROM pg_event_trigger UNION SELECT tableoid, oid FROM pg_publication
        UNION SELECT tableoid, oid FROM pg_foreign_server UNION SELECT tableoid, oid FROM pg_foreign_data_wrapper
        UNION SELECT tableoid, oid FROM pg_cast UNION SELECT tableoid, oid FROM pg_language
        UNION SELECT tableoid, oid FROM pg_transform UNION SELECT tableoid, oid FROM pg_am
        UNION SELECT 'pg_subscription'::regclass, (pg_get_object_address('subscription', ARRAY[subname::text], '{}')).objid
              FROM pg_subscription WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())
    ) made
    WHERE (objid >= 16384 OR classid = 'pg_largeobject'::regclass)
      AND (classid, objid) NOT IN (SELECT classid, objid FROM pg_depend WHERE deptype IN ('e', 'i') AND objsubid = 0)
    ORDER BY classid <> 'pg_class'::regclass, objid LIMIT 4";

/// Each table whose rows would go with the restore, and the condition on those that are a user's.
const TABLES: &str = "
    SELECT id::regclass::text, condition FROM pg_extension, unnest(extconfig, extcondition) AS config (id, condition)
    WHERE id IN (SELECT oid FROM pg_class WHERE relkind = 'r')
      AND ('EXTENSION', extname) NOT IN (SELECT kind, name FROM kubectl_pg_unfinished.kept)
    UNION ALL
    SELECT c.oid::regclass::text, '' FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind = 'r' AND n.nspname !~ '^pg_' AND n.nspname NOT IN ('information_schema', 'kubectl_pg_unfinished')
      AND c.oid NOT IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e')";

pub async fn refuse_a_template(target: &Target) -> Result<()> {
    let query = "SELECT EXISTS (SELECT FROM pg_database WHERE datname = $1 AND datistemplate)";
    if target
        .session
        .query_one(query, &[&target.name])
        .await
        .doing("look at the database")?
        .get(0)
    {
        let cause = format!(
            "database {:?} is a template, so what is in it would be in every new database",
            target.name
        );
        return Err(Failure::new(
            Reason::NotAllowed,
            cause,
            "restore under another name",
        ));
    }
    Ok(())
}

pub async fn check(target: &Target) -> Result<()> {
    if is_marked(&target.session).await? {
        require_no_foreign_rows(target).await
    } else {
        require_empty(target).await
    }
}

pub async fn begin(target: &Target, contents: &Contents<'_>) -> Result<()> {
    clear(target, contents).await?;
    require_empty(target).await?;
    require_no_extension_rows(target, contents).await?;
    target
        .session
        .batch_execute(MARK)
        .await
        .doing("mark the database as being restored")
}

/// The restored event triggers must neither record nor forbid this.
pub async fn unmark(target: &Target) -> Result<()> {
    let (session, action) = (&target.session, "remove the restore's mark");
    let triggers = "SELECT format('ALTER EVENT TRIGGER %I', evtname),
                           CASE evtenabled WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' ELSE '' END
                    FROM pg_event_trigger WHERE evtenabled <> 'D' AND pg_has_role(evtowner, 'USAGE')";
    let mut script =
        "DROP TABLE kubectl_pg_unfinished.loads, kubectl_pg_unfinished.kept; DROP SCHEMA kubectl_pg_unfinished".into();
    for row in session.query(triggers, &[]).await.doing(action)? {
        let (alter, when): (&str, &str) = (row.get(0), row.get(1));
        script = format!("{alter} DISABLE; {script}; {alter} ENABLE {when}");
    }
    session.batch_execute(&script).await.doing(action)
}

/// The schemas and extensions that were there before the restore, by the kind and tag of their entries.
pub struct Kept(HashSet<(String, String)>);

impl Kept {
    pub async fn read(session: &Session) -> Result<Self> {
        let rows = session
            .query("SELECT kind, name FROM kubectl_pg_unfinished.kept", &[])
            .await
            .doing("read the restore's mark")?;
        Ok(Self(
            rows.iter().map(|row| (row.get(0), row.get(1))).collect(),
        ))
    }

    pub async fn has(
        &self,
        entry: &Entry,
        contents: &Contents<'_>,
        session: &Session,
    ) -> Result<bool> {
        let Some(kind) = ["SCHEMA", "EXTENSION"]
            .into_iter()
            .find(|kind| entry.is(kind))
        else {
            return Ok(false);
        };
        Ok(self
            .0
            .contains(&(kind.into(), contents.text(session, entry.tag()).await?)))
    }
}

/// Drops the backup's own objects with pg_dump's own statements, so nothing else goes with them.
pub async fn clear(target: &Target, contents: &Contents<'_>) -> Result<()> {
    let (session, action) = (&target.session, "clear the unfinished restore");
    if !is_marked(session).await? {
        return Ok(());
    }
    target.end_other_restores().await?;
    require_no_foreign_rows(target).await?;
    let large_objects = LargeObjects::find(target, contents).await?;
    if let Some(oid) = large_objects.first_foreign(session).await? {
        return Err(not_empty(format!(
            "database {:?} holds an unfinished restore, and large object {oid} has been written since or is of another \
             backup (if it is not wanted, remove it with SELECT lo_unlink({oid}))",
            target.name
        )));
    }
    let kept = Kept::read(session).await?;
    let filled = "SELECT id::regclass::text FROM pg_extension, unnest(extconfig) id JOIN pg_class c ON c.oid = id
                  WHERE c.relkind = 'r' AND has_table_privilege(id, 'DELETE')";
    for table in session.texts(filled, action).await?.iter().rev() {
        session
            .batch_execute(&format!("DELETE FROM ONLY {table} WHERE {IS_LOADED}"))
            .await
            .doing(action)?;
    }
    large_objects.remove_own(session).await?;
    let subscribed = subscriptions::names(session, &target.name).await?;
    for entry in contents
        .toc
        .entries
        .iter()
        .rev()
        .filter(|entry| !entry.is("DATABASE") && !entry.is_of_the_database())
    {
        if entry.drop_statement().is_empty() || kept.has(entry, contents, session).await? {
            continue;
        }
        let (name, drop) = (
            contents.text(session, entry.tag()).await?,
            contents.text(session, entry.drop_statement()).await?,
        );
        if entry.is("TABLE") {
            drop_table(
                target,
                &sql::qualified(&contents.text(session, entry.schema()).await?, &name),
                &drop,
            )
            .await?;
        } else if !entry.is("SUBSCRIPTION") {
            // Many were never made, or go with their table. What is left at the end decides.
            session.batch_execute(&drop).await.ok();
        } else if subscribed.contains(&name) {
            subscriptions::drop_here_only(session, &name).await?;
        }
    }
    require_empty(target).await?;
    unmark(target).await
}

/// An application may be writing at this moment, so the table is looked at once more, under the lock that drops it.
async fn drop_table(target: &Target, table: &str, drop: &str) -> Result<()> {
    let (session, mut checked) = (&target.session, Ok(()));
    if session
        .batch_execute(&format!("BEGIN; LOCK TABLE {table}"))
        .await
        .is_ok()
    {
        checked = require_only_loaded(target, table, "").await;
        if checked.is_ok() {
            session.batch_execute(drop).await.ok();
        }
    }
    // After an error, this rolls back.
    session
        .batch_execute("COMMIT")
        .await
        .doing("clear the unfinished restore")?;
    checked
}

pub async fn is_marked(session: &Session) -> Result<bool> {
    let query = "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'kubectl_pg_unfinished')";
    Ok(session
        .query_one(query, &[])
        .await
        .doing("look at the database")?
        .get(0))
}

async fn require_empty(target: &Target) -> Result<()> {
    let mut found = target
        .session
        .texts(CONTENT, "look into the database")
        .await?;
    if found.is_empty() {
        return Ok(());
    }
    if let Some(fourth) = found.get_mut(3) {
        *fourth = "and more".into();
    }
    Err(not_empty(format!(
        "database {:?} exists and is not empty: it has {}",
        target.name,
        text::some_of(&found)
    )))
}

/// An extension does not count as content, but the backup's rows must not be mixed with a user's in its tables.
async fn require_no_extension_rows(target: &Target, contents: &Contents<'_>) -> Result<()> {
    let (session, action) = (&target.session, "look into the database");
    let query = "SELECT condition FROM pg_extension, unnest(extconfig, extcondition) AS config (id, condition)
                 WHERE id = to_regclass($1)";
    for table in contents
        .tables()
        .filter(|table| table.extension && table.chunks().next().is_some())
    {
        let name = sql::qualified(&table.schema, &table.name);
        let Some(row) = session.query_opt(query, &[&name]).await.doing(action)? else {
            continue;
        };
        let any = format!(
            "SELECT EXISTS (SELECT FROM ONLY {name} {}\n)",
            row.get::<_, &str>(0)
        );
        if session.query_one(&any, &[]).await.doing(action)?.get(0) {
            return Err(not_empty(format!(
                "database {:?} exists and is not empty: {name} has rows",
                target.name
            )));
        }
    }
    Ok(())
}

async fn require_no_foreign_rows(target: &Target) -> Result<()> {
    for row in target
        .session
        .query(TABLES, &[])
        .await
        .doing("look into the database")?
    {
        require_only_loaded(target, row.get(0), row.get(1)).await?;
    }
    Ok(())
}

async fn require_only_loaded(target: &Target, table: &str, condition: &str) -> Result<()> {
    let query = format!(
        "SELECT EXISTS (SELECT FROM (SELECT xmin FROM {table} {condition}\n) t WHERE NOT {IS_LOADED})"
    );
    if target
        .session
        .query_one(&query, &[])
        .await
        .doing("look into the unfinished restore")?
        .get(0)
    {
        let name = &target.name;
        return Err(not_empty(format!(
            "database {name:?} holds an unfinished restore, and rows have been written to {table} since"
        )));
    }
    Ok(())
}

fn not_empty(cause: String) -> Failure {
    Failure::new(
        Reason::TargetNotEmpty,
        cause,
        "restore under another name (--database NAME), bring back only what is missing (--table or --schema), or take its place (--replace)",
    )
}
