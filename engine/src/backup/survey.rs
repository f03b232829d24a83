//! What the server is, and which of its databases to back up.

use std::collections::BTreeSet;

use pg_core::{Failure, Reason, Result, text};
use pg_repository::format::manifest;

use super::Request;
use super::scope::Scope;
use crate::inventory;
use crate::postgres::Session;
use crate::postgres::errors::Doing;
use crate::tracker::Tracker;

pub struct Survey {
    pub server: manifest::Server,
    pub may_read_passwords: bool,
    /// With their sizes on disk.
    pub databases: Vec<(String, i64)>,
}

pub async fn take(session: &Session, request: &Request, tracker: &Tracker) -> Result<Survey> {
    let facts =
        "SELECT current_setting('server_version'), has_table_privilege('pg_authid', 'SELECT')";
    let facts = session
        .query_one(facts, &[])
        .await
        .doing("read the server's version")?;
    let on_server = inventory::databases(session).await?;
    let mut names = match (
        request.selection.all_databases,
        &request.selection.databases[..],
    ) {
        (true, _) => all_databases(&on_server, tracker)?,
        (false, []) => vec![request.server.database.clone()],
        (false, named) => named.to_vec(),
    };
    names.sort();
    names.dedup();
    let mut databases = Vec::new();
    for name in &names {
        databases.push((name.clone(), size(session, name, names.len() > 1).await?));
    }
    if !request.selection.filter.is_empty() {
        databases = matching(databases, request, tracker).await?;
    }
    let is_taken = |name: &String| databases.iter().any(|(taken, _)| taken == name);
    let others = on_server
        .into_iter()
        .filter(|database| database.is_worth_naming() && !is_taken(&database.name));
    let server = manifest::Server {
        major: session.major,
        version: facts.get(0),
        other_databases: Some(others.map(|database| database.name).collect()),
        system_identifier: inventory::system_identifier(session).await,
        wal_position: inventory::wal_position(session).await,
        connection_database: Some(request.server.database.clone()),
    };
    Ok(Survey {
        server,
        may_read_passwords: facts.get(1),
        databases,
    })
}

/// Those in which the filter takes anything. Each pattern must match in at least one.
async fn matching(
    databases: Vec<(String, i64)>,
    request: &Request,
    tracker: &Tracker,
) -> Result<Vec<(String, i64)>> {
    let (mut taken, mut passed, mut unmatched) = (Vec::new(), Vec::new(), None::<BTreeSet<_>>);
    for (name, size) in databases {
        let scope = Scope::read(
            &Session::open(&request.server, &name).await?,
            &request.selection.filter,
        )
        .await?;
        if scope.is_empty() {
            passed.push(format!("{name:?}"))
        } else {
            taken.push((name, size))
        }
        unmatched =
            Some(unmatched.map_or(scope.unmatched.clone(), |so_far| &so_far & &scope.unmatched));
    }
    if let Some(patterns) = unmatched.filter(|patterns| !patterns.is_empty()) {
        return Err(Failure::new(
            Reason::NoMatch,
            format!(
                "nothing matches {}",
                text::some_of(&Vec::from_iter(patterns))
            ),
            "as to pg_dump, a table outside the search path needs its schema or '*.' before it, and upper case needs double quotes",
        ));
    }
    if !passed.is_empty() {
        tracker.warn(format!(
            "these databases have nothing that matches, and were left out: {}",
            text::some_of(&passed)
        ));
    }
    Ok(taken)
}

fn all_databases(on_server: &[inventory::Database], tracker: &Tracker) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for database in on_server.iter().filter(|database| database.is_users()) {
        if database.takes_connections {
            names.push(database.name.clone());
        } else {
            tracker.warn(format!(
                "database {:?} takes no connections, and was left out",
                database.name
            ));
        }
    }
    if names.is_empty() {
        return Err(Failure::new(
            Reason::DatabaseNotFound,
            "the server has only template databases",
            "name the one to back up",
        ));
    }
    Ok(names)
}

/// Also fails for a database that cannot be entered, before hours go into the ones ahead of it. The size only
/// stands in for a database until its tables are listed, so a lone one needs none.
async fn size(session: &Session, name: &str, measure: bool) -> Result<i64> {
    let query = "SELECT CASE WHEN NOT has_database_privilege(oid, 'CONNECT') THEN NULL
                             WHEN $2 THEN pg_database_size(oid) ELSE 0 END
                 FROM pg_database WHERE datname = $1";
    let row = session
        .query_opt(query, &[&name, &measure])
        .await
        .doing("measure a database")?;
    let missing = || {
        Failure::new(
            Reason::DatabaseNotFound,
            format!("database {name:?} does not exist"),
            "check its name",
        )
    };
    row.ok_or_else(missing)?
        .get::<_, Option<i64>>(0)
        .ok_or_else(|| {
            let cause = format!("cannot connect to database {name:?}: permission denied");
            Failure::new(
                Reason::PermissionDenied,
                cause,
                "GRANT CONNECT on it to the role, or name the databases to back up",
            )
        })
}
