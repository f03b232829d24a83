//! Applying `database.sql` to the restored database.

use pg_core::Result;
use tokio_postgres::error::SqlState;

use super::contents::Contents;
use super::target::Target;
use crate::postgres::errors::{self, Doing};
use crate::postgres::sql::{self, Statement};
use crate::tracker::Tracker;

/// Runs in the transaction that finishes the restore. By then all the data is there, so a setting that this server
/// or this role cannot have is a warning. A grant that fails is not: it could leave the database open to others.
pub async fn apply(target: &Target, contents: &Contents<'_>, tracker: &Tracker) -> Result<()> {
    let (session, action) = (&target.session, "apply the database's settings and grants");
    for statement in wanted(contents) {
        let is_owner = statement.position("OWNER").is_some();
        if is_owner && target.exists {
            continue;
        }
        session
            .batch_execute("SAVEPOINT setting")
            .await
            .doing(action)?;
        let Err(error) = session
            .batch_execute(&for_database(&statement, &target.working_name()))
            .await
        else {
            continue;
        };
        if errors::may_pass(&error) {
            return Err(errors::passing(action, &error));
        }
        let is_setting = statement.starts_with(&["ALTER"]) && !is_owner;
        let is_denied = error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE);
        if !(is_setting || is_denied && (is_owner || statement.starts_with(&["COMMENT"]))) {
            return Err(errors::failure(action, &error));
        }
        session
            .batch_execute("ROLLBACK TO setting")
            .await
            .doing(action)?;
        tracker.warn(format!(
            "could not restore {} of database {:?}: {}",
            subject(&statement),
            target.name,
            errors::words(&error)
        ));
    }
    session
        .batch_execute("RESET SESSION AUTHORIZATION; SET standard_conforming_strings = on")
        .await
        .doing(action)
}

/// From 15 on, only the database's owner may create in `public`, and a role that is no superuser can give an object
/// only to a role that may create it. So for such a role, a new database gets its owner before its tables do.
pub async fn give_to_its_owner(target: &Target, contents: &Contents<'_>) -> Result<()> {
    let action = "give the database to its owner";
    let Some(statement) = wanted(contents)
        .into_iter()
        .find(|statement| statement.position("OWNER").is_some())
    else {
        return Ok(());
    };
    // If it did not inherit the owner's rights, it would lose the database.
    let owner = statement
        .position("OWNER")
        .and_then(|at| statement.name(at + 2));
    let query =
        "SELECT EXISTS (SELECT FROM pg_roles WHERE rolname = $1 AND pg_has_role(oid, 'USAGE'))
                        AND NOT current_setting('is_superuser')::bool";
    let is_needed: bool = target
        .session
        .query_one(query, &[&owner])
        .await
        .doing(action)?
        .get(0);
    if !is_needed {
        return Ok(());
    }
    match target
        .session
        .batch_execute(&for_database(&statement, &target.working_name()))
        .await
    {
        // `apply` tries again, and warns.
        Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => Ok(()),
        result => result.doing(action),
    }
}

pub fn wanted<'a>(contents: &'a Contents<'_>) -> Vec<Statement<'a>> {
    let (options, mut statements) = (contents.options, sql::statements(&contents.settings));
    statements.retain(|statement| match (statement.token(0), statement.token(1)) {
        (Some("GRANT" | "REVOKE"), _) | (_, Some("SESSION")) => !options.no_acl,
        (Some("ALTER"), Some("ROLE")) => !(options.no_owner && options.no_acl),
        _ => !(options.no_owner && statement.position("OWNER").is_some()),
    });
    statements
}

/// The name is two tokens there: a colon, and psql's variable.
fn for_database(statement: &Statement, name: &str) -> String {
    match statement.position("DATABASE") {
        Some(at) => statement.replacing(at + 1..at + 3, &sql::identifier(name)),
        None => statement.text().into(),
    }
}

/// Never the value, which may be a secret.
fn subject(statement: &Statement) -> String {
    match statement
        .position("SET")
        .and_then(|at| statement.name(at + 1))
    {
        Some(setting) => format!("the setting {setting}"),
        None if statement.position("OWNER").is_some() => "the owner".into(),
        None if statement.starts_with(&["COMMENT"]) => "the comment".into(),
        None => "a property".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use pg_repository::format::layout::THIS_DATABASE;

    #[test]
    fn the_targets_name_takes_the_place_of_psqls_variable() {
        let script = format!("ALTER DATABASE {THIS_DATABASE} SET \"app.key\" TO 'hunter2';");
        let statement = &sql::statements(&script)[0];
        assert_eq!(
            for_database(statement, "a\"b"),
            "ALTER DATABASE \"a\"\"b\" SET \"app.key\" TO 'hunter2'"
        );
        assert_eq!(subject(statement), "the setting app.key");
    }
}
