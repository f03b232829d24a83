//! Making the roles that the target lacks. A role that exists is never changed.

use std::collections::BTreeSet;

use pg_core::options::MissingRoles;
use pg_core::{Reason, Result, text};
use pg_repository::BackupReader;
use pg_repository::format::layout;

use super::contents::Contents;
use super::settings;
use crate::postgres::Session;
use crate::postgres::errors::Doing;
use crate::postgres::sql::{self, Statement};
use crate::tracker::Tracker;

pub async fn create_missing(
    session: &Session,
    archive: &BackupReader,
    contents: &Contents<'_>,
    how: MissingRoles,
    tracker: &Tracker,
) -> Result<()> {
    // Read in any case: a restore must not pass over damage to the backup.
    let script = archive.read(layout::ROLES, &archive.manifest.roles).await?;
    let script = String::from_utf8_lossy(&script);
    let statements = if how == MissingRoles::Whole {
        sql::statements(&script)
    } else {
        Vec::new()
    };
    let existing = session
        .texts("SELECT rolname::text FROM pg_roles", "list the roles")
        .await?;
    let created = statements
        .iter()
        .filter(|statement| statement.starts_with(&["CREATE", "ROLE"]))
        .filter_map(|s| s.name(2));
    let missing: BTreeSet<_> = needed(session, contents)
        .await?
        .into_iter()
        .chain(created)
        .filter(|role| !existing.contains(role))
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    let is_superuser = session
        .texts(
            "SELECT current_setting('is_superuser')",
            "read the role's rights",
        )
        .await?
        == ["on"];
    let names = text::some_of(
        &missing
            .iter()
            .map(|role| format!("{role:?}"))
            .collect::<Vec<_>>(),
    );
    // Several statements in one query are one transaction.
    let made = session
        .batch_execute(&plan(&missing, &statements, is_superuser).join(";\n"))
        .await;
    made.doing(&format!("create the missing roles {names}")).map_err(|failure| match failure.reason {
        Reason::PermissionDenied => failure.with_hint(
            "have an admin create them, and grant them to the role that restores; or use --no-owner and --no-acl",
        ),
        _ => failure,
    })?;
    if how == MissingRoles::NoLogin {
        tracker.warn(format!(
            "created the missing roles {names} with NOLOGIN and no password"
        ));
    }
    Ok(())
}

/// Those of the database's roles that what is restored of it names.
async fn needed(session: &Session, contents: &Contents<'_>) -> Result<Vec<String>> {
    let (options, mut roles) = (contents.options, contents.database.roles.clone());
    // Nothing tells who owns the large objects, or may read them.
    let has_unknown = contents.large_objects().is_some() && !(options.no_owner && options.no_acl);
    if has_unknown || !(options.is_part() || options.no_owner || options.no_acl) {
        return Ok(roles);
    }
    let mut named: BTreeSet<_> = settings::wanted(contents)
        .iter()
        .flat_map(roles_in)
        .collect();
    for entry in contents
        .toc
        .entries
        .iter()
        .filter(|entry| contents.takes(entry) && !entry.is_frame())
    {
        if !options.no_owner {
            named.insert(contents.text(session, entry.owner()).await?);
        }
        if entry.is_grant() || entry.is_any(&["POLICY", "USER MAPPING"]) {
            named.extend(
                sql::statements(&contents.text(session, entry.definition()).await?)
                    .iter()
                    .flat_map(roles_in),
            );
        }
    }
    roles.retain(|role| named.contains(role));
    Ok(roles)
}

/// The names that stand where a role's can.
fn roles_in(statement: &Statement) -> Vec<String> {
    let leads = statement
        .tokens()
        .enumerate()
        .filter(|(_, token)| ["TO", "FROM", "FOR", "ROLE", "AUTHORIZATION", ","].contains(token));
    leads.filter_map(|(at, _)| statement.name(at + 1)).collect()
}

/// `whole` is pg_dumpall's script, or nothing.
fn plan(missing: &BTreeSet<String>, whole: &[Statement], is_superuser: bool) -> Vec<String> {
    let mut plan: Vec<_> = missing
        .iter()
        .map(|role| format!("CREATE ROLE {} NOLOGIN", sql::identifier(role)))
        .collect();
    let about_missing = whole
        .iter()
        .filter(|statement| subject(statement).is_some_and(|role| missing.contains(&role)));
    plan.extend(about_missing.map(replayable));
    if !is_superuser {
        // Only a member can give a role its objects.
        plan.extend(
            missing
                .iter()
                .map(|role| format!("GRANT {} TO CURRENT_USER", sql::identifier(role))),
        );
    }
    plan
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

/// Without the grantor, who need not have the right here, and without defaults that only a superuser may spell out.
fn replayable(statement: &Statement) -> String {
    if let Some(grantor) = statement.position("GRANTED") {
        return statement.span(..grantor).into();
    }
    if statement.token(3) != Some("WITH") {
        return statement.text().into();
    }
    let kept = statement.tokens().filter(|token| {
        !["NOSUPERUSER", "NOREPLICATION", "NOBYPASSRLS", "NOCREATEDB"].contains(token)
    });
    kept.collect::<Vec<_>>().join(" ")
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
