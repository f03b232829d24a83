//! A new database. It is built under a scratch name, so that its own name never stands for half of it.

use std::time::Duration;

use pg_core::{Failure, Reason, Result, names};
use pg_repository::format::damaged;
use tokio_postgres::error::SqlState;

use super::contents::Contents;
use super::schema::TABLESPACES;
use super::target::Target;
use super::{settings, subscriptions};
use crate::postgres::errors::{self, Doing};
use crate::postgres::{Session, sql};
use crate::reserved_names::{SCRATCH_PREFIX, is_our_name};

/// Ends the sessions in a database that this role may end.
const EVICT: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity a JOIN pg_roles r ON r.oid = a.usesysid
    WHERE datname = $1
      AND (current_setting('is_superuser')::bool
           OR NOT r.rolsuper AND (pg_has_role(r.oid, 'USAGE') OR pg_has_role('pg_signal_backend', 'USAGE')))";

/// Always the same for one target, so that the next restore finds what a killed one left.
pub fn scratch_name(target: &str) -> String {
    format!("{SCRATCH_PREFIX}{}", names::digest(target, 16))
}

pub async fn check(target: &Target) -> Result<()> {
    let query =
        "SELECT rolname::text, rolcreatedb OR rolsuper FROM pg_roles WHERE rolname = current_user";
    let row = target
        .session
        .query_one(query, &[])
        .await
        .doing("read the role's rights")?;
    let (role, name): (&str, _) = (row.get(0), &target.name);
    if is_our_name(name) {
        return Err(Failure::new(
            Reason::InvalidConfiguration,
            format!("names such as {name:?} are for unfinished restores and replaced databases"),
            "choose another",
        ));
    }
    if row.get(1) {
        return Ok(());
    }
    if target.replaces {
        let cause = format!(
            "role {role:?} may not create databases, and so cannot build one beside {name:?}"
        );
        return Err(Failure::new(
            Reason::PermissionDenied,
            cause,
            format!("ALTER ROLE {} CREATEDB", sql::identifier(role)),
        ));
    }
    Err(Failure::new(
        Reason::PermissionDenied,
        format!("database {name:?} does not exist, and role {role:?} may not create databases"),
        format!(
            "have an admin run CREATE DATABASE {} OWNER {}, and restore again",
            sql::identifier(name),
            sql::identifier(role)
        ),
    ))
}

pub async fn begin(target: &Target, contents: &Contents<'_>) -> Result<()> {
    remove(target).await?;
    let original = contents
        .toc
        .entries
        .iter()
        .find(|entry| entry.is("DATABASE"))
        .map(|entry| entry.definition());
    let original = contents
        .text(&target.session, original.unwrap_or_default())
        .await?;
    let tablespaces = target
        .session
        .texts(TABLESPACES, "list the tablespaces")
        .await?;
    let create = creation(
        &original,
        &target.working_name(),
        target.session.major,
        &tablespaces,
    )
    .ok_or_else(|| damaged("toc.dat has no CREATE DATABASE"))?;
    target.session.batch_execute(&create).await.doing("create the database").map_err(|failure| {
        match failure.reason {
            Reason::DatabaseError => failure.with_hint(format!(
                "if the server lacks the source's locale, create an empty database {:?} yourself, and restore again",
                target.name
            )),
            _ => failure,
        }
    })?;
    settings::give_to_its_owner(target, contents).await
}

/// pg_dump's own statement, which has the encoding and the locale, under another name.
fn creation(original: &str, name: &str, major: u32, tablespaces: &[String]) -> Option<String> {
    let statement = sql::statements(original)
        .into_iter()
        .find(|statement| statement.starts_with(&["CREATE", "DATABASE"]))?;
    // Before 15 there was only libc, and a newer server's default may be another provider.
    let provider = if major >= 15 && statement.position("LOCALE_PROVIDER").is_none() {
        " LOCALE_PROVIDER = libc"
    } else {
        ""
    };
    // The tablespace, if there is one, comes last.
    let lacking = statement.position("TABLESPACE").filter(|at| {
        !statement
            .name(at + 2)
            .is_some_and(|name| tablespaces.contains(&name))
    });
    let options = lacking.map_or(statement.span(3..), |at| statement.span(3..at));
    Some(format!(
        "CREATE DATABASE {} {options}{provider}",
        sql::identifier(name)
    ))
}

/// Renames a database in the target's transaction. The statement first takes a lock that keeps new sessions out until
/// that transaction ends, however it ends, and then waits five seconds for the old ones, which are ended meanwhile.
pub async fn rename(target: &Target, from: &str, to: &str) -> Result<()> {
    let action = &format!("rename database {from:?}");
    let own = target
        .session
        .texts("SELECT current_database()::text", action)
        .await?
        .concat();
    let evict = async {
        // Most databases have no sessions, and are renamed by then.
        tokio::time::sleep(Duration::from_millis(20)).await;
        let other = Session::open_on(&target.session.postmaster, &target.server, &own).await?;
        loop {
            other.execute(EVICT, &[&from]).await.doing(action)?;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let statement = format!(
        "ALTER DATABASE {} RENAME TO {}",
        sql::identifier(from),
        sql::identifier(to)
    );
    tokio::select! {
        failure = evict => failure,
        renamed = target.session.batch_execute(&statement) => renamed.map_err(|error| rename_failure(action, &error)),
    }
}

fn rename_failure(action: &str, error: &tokio_postgres::Error) -> Failure {
    let failure = errors::failure(action, error);
    if error.code() != Some(&SqlState::OBJECT_IN_USE) {
        return failure;
    }
    let hint = "end its sessions and prepared transactions, or GRANT pg_signal_backend to the role that restores";
    Failure::new(Reason::TargetBusy, failure.cause, hint)
}

pub async fn remove(target: &Target) -> Result<()> {
    target.end_other_restores().await?;
    let scratch = target.working_name();
    // A database that has one cannot be dropped.
    for name in subscriptions::names(&target.session, &scratch).await? {
        subscriptions::drop_here_only(&Session::open(&target.server, &scratch).await?, &name)
            .await?;
    }
    let drop = format!("DROP DATABASE IF EXISTS {}", sql::identifier(&scratch));
    // FORCE needs a right over every session there, autovacuum's too, so it is only the second resort.
    if target.session.batch_execute(&drop).await.is_ok() {
        return Ok(());
    }
    target
        .session
        .batch_execute(&format!("{drop} WITH (FORCE)"))
        .await
        .doing("drop the unfinished database")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_new_database_has_the_sources_locale_and_provider() {
        let old =
            "CREATE DATABASE \"a b\" WITH TEMPLATE = template0 ENCODING = 'LATIN1' LOCALE = 'C';\n";
        let same =
            "CREATE DATABASE \"new\" WITH TEMPLATE = template0 ENCODING = 'LATIN1' LOCALE = 'C'";
        assert_eq!(creation(old, "new", 14, &[]).unwrap(), same);
        assert_eq!(
            creation(old, "new", 18, &[]).unwrap(),
            format!("{same} LOCALE_PROVIDER = libc")
        );
        assert_eq!(creation("DROP DATABASE a;", "new", 18, &[]), None);
    }
}
