//! Creates the roles that the target server lacks. A role that exists is never changed.

use std::collections::BTreeSet;

use pg_core::options::MissingRoles;
use pg_core::{Reason, Result, text};
use pg_repository::format::layout;

use super::contents::Contents;
use super::settings;
use crate::postgres::Session;
use crate::postgres::errors;
use crate::postgres::sql::{self, Statement};
use crate::tracker::Tracker;

/// The tokens that a role's name can follow.
const BEFORE_A_ROLE: &[&str] = &["TO", "FROM", "FOR", "ROLE", "AUTHORIZATION", ","];
/// These are defaults, and only a superuser may write them out.
const DEFAULT_ATTRIBUTES: &[&str] = &["NOSUPERUSER", "NOREPLICATION", "NOBYPASSRLS", "NOCREATEDB"];

pub async fn create_missing(
    session: &Session,
    contents: &Contents<'_>,
    mode: MissingRoles,
    tracker: &Tracker,
) -> Result<()> {
    let (missing, script) = find_missing(session, contents, mode).await?;
    let definitions = sql::statements(&script);
    if missing.is_empty() {
        return Ok(());
    }

    let statements = plan(&missing, &definitions, session.is_superuser().await?);
    let quoted: Vec<_> = missing.iter().map(|role| format!("{role:?}")).collect();
    let names = text::some_of(&quoted);
    // Several statements in one query are one transaction.
    if let Err(error) = session.batch_execute(&statements.join(";\n")).await {
        let failure = errors::failure(&format!("create the missing roles {names}"), &error);
        return Err(match failure.reason {
            Reason::PermissionDenied => failure.with_hint(
                "have an admin create them, and grant them to the role that restores; or use \
                 --no-owner and --no-acl",
            ),
            _ => failure,
        });
    }
    if mode == MissingRoles::NoLogin {
        tracker.warn(format!(
            "created the missing roles {names} with NOLOGIN and no password"
        ));
    }
    Ok(())
}

/// Also returns the script that defines them, which is empty for roles without a login.
pub async fn find_missing(
    session: &Session,
    contents: &Contents<'_>,
    mode: MissingRoles,
) -> Result<(BTreeSet<String>, String)> {
    // The script is read even if it is not used, so that damage to it fails the restore.
    let backup = contents.backup;
    let script = backup.read(layout::ROLES, &backup.manifest.roles).await?;
    let script = match mode {
        MissingRoles::Whole if contents.mask.is_some() => {
            without_passwords(&String::from_utf8_lossy(&script))
        }
        MissingRoles::Whole => String::from_utf8_lossy(&script).into_owned(),
        MissingRoles::NoLogin => String::new(),
    };
    let query = "SELECT rolname::text FROM pg_roles";
    let existing = session.texts(query, "list the roles").await?;
    let mut missing = needed(session, contents).await?;
    missing.extend(sql::statements(&script).iter().filter_map(created_role));
    missing.retain(|role| !existing.contains(role));
    Ok((missing, script))
}

fn without_passwords(script: &str) -> String {
    let without = |statement: &Statement| match statement.position("PASSWORD") {
        Some(at) => statement.replacing(at..at + 2, "") + ";\n",
        None => format!("{};\n", statement.text()),
    };
    sql::statements(script).iter().map(without).collect()
}

fn created_role(statement: &Statement) -> Option<String> {
    if !statement.starts_with(&["CREATE", "ROLE"]) {
        return None;
    }
    statement.name(2)
}

/// The roles that the restored objects name.
async fn needed(session: &Session, contents: &Contents<'_>) -> Result<BTreeSet<String>> {
    let options = contents.options;
    let all = contents.database.roles.iter().cloned().collect();
    let restores_everything = !(options.is_part() || options.no_owner || options.no_acl);
    // The table of contents does not say who owns the large objects, or who may read them.
    let has_unknown_roles =
        contents.large_objects().is_some() && !(options.no_owner && options.no_acl);
    if restores_everything || has_unknown_roles {
        return Ok(all);
    }

    let settings = settings::wanted(contents);
    let mut named: BTreeSet<_> = settings.iter().flat_map(possible_roles).collect();
    for entry in contents.entries().filter(|entry| !entry.is_frame()) {
        if !options.no_owner {
            named.insert(contents.text(session, entry.owner()).await?);
        }
        if entry.is_grant() || entry.is_any(&["POLICY", "USER MAPPING"]) {
            let definition = contents.text(session, entry.definition()).await?;
            named.extend(sql::statements(&definition).iter().flat_map(possible_roles));
        }
    }
    Ok(&all & &named)
}

/// The names that stand in a place where a role's name can stand.
fn possible_roles(statement: &Statement) -> Vec<String> {
    statement
        .tokens()
        .enumerate()
        .filter(|(_, token)| BEFORE_A_ROLE.contains(token))
        .filter_map(|(at, _)| statement.name(at + 1))
        .collect()
}

/// The statements that create the missing roles. `definitions` is pg_dumpall's script, or empty.
fn plan(missing: &BTreeSet<String>, definitions: &[Statement], is_superuser: bool) -> Vec<String> {
    let mut statements = Vec::new();
    for role in missing {
        statements.push(format!("CREATE ROLE {} NOLOGIN", sql::identifier(role)));
    }
    for definition in definitions {
        if subject(definition).is_some_and(|role| missing.contains(&role)) {
            statements.push(for_any_role(definition));
        }
    }
    if !is_superuser {
        // Only a member of a role can make it the owner of an object.
        for role in missing {
            statements.push(format!("GRANT {} TO CURRENT_USER", sql::identifier(role)));
        }
    }
    statements
}

/// The role that a statement gives something to.
fn subject(statement: &Statement) -> Option<String> {
    let keyword = match statement.token(0)? {
        "ALTER" | "COMMENT" | "SECURITY" => "ROLE",
        "GRANT" => "TO",
        _ => return None,
    };
    statement.name(statement.position(keyword)? + 1)
}

/// The statement without its grantor, who may lack the right on this server, and without the
/// attributes that only a superuser may write.
fn for_any_role(statement: &Statement) -> String {
    if let Some(grantor) = statement.position("GRANTED") {
        return statement.span(..grantor).into();
    }
    if statement.token(3) != Some("WITH") {
        return statement.text().into();
    }
    let tokens: Vec<_> = statement
        .tokens()
        .filter(|token| !DEFAULT_ATTRIBUTES.contains(token))
        .collect();
    tokens.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_missing_roles_get_their_attributes_and_memberships() {
        let script = r#"
            SET client_encoding = 'UTF8';
            CREATE ROLE live; ALTER ROLE live WITH LOGIN PASSWORD 'old';
            CREATE ROLE "New"; ALTER ROLE "New" WITH NOSUPERUSER LOGIN PASSWORD 'a  b'; ALTER ROLE "New" SET x TO 'y';
            GRANT "New" TO live GRANTED BY postgres;
            GRANT live TO "New" WITH INHERIT TRUE GRANTED BY postgres;"#;
        assert_eq!(
            plan(&["New".into()].into(), &sql::statements(script), true),
            [
                r#"CREATE ROLE "New" NOLOGIN"#,
                r#"ALTER ROLE "New" WITH LOGIN PASSWORD 'a  b'"#,
                r#"ALTER ROLE "New" SET x TO 'y'"#,
                r#"GRANT live TO "New" WITH INHERIT TRUE"#,
            ]
        );
    }
}
