//! What the server is, and which of its databases to back up.

use std::collections::BTreeSet;

use pg_api::{Failure, Reason, text};

use super::Request;
use super::scope::Scope;
use crate::Result;
use crate::format::manifest;
use crate::postgres::Session;
use crate::postgres::errors::Doing;
use crate::restore::is_our_name;
use crate::tracker::Tracker;

/// Managed services keep these for themselves, and let no customer in.
const PROVIDERS_OWN: [&str; 4] = ["rdsadmin", "cloudsqladmin", "alloydbadmin", "azure_maintenance"];

pub struct Survey {
    pub server: manifest::Server,
    pub may_read_passwords: bool,
    /// With their sizes on disk.
    pub databases: Vec<(String, i64)>,
}

pub async fn take(session: &Session, request: &Request, tracker: &Tracker) -> Result<Survey> {
    let facts = "SELECT current_setting('server_version'), has_table_privilege('pg_authid', 'SELECT')";
    let facts = session.query_one(facts, &[]).await.doing("read the server's version")?;
    let identifier = session.query_one("SELECT system_identifier::text FROM pg_control_system()", &[]).await;
    let server = manifest::Server {
        major: session.major,
        version: facts.get(0),
        system_identifier: identifier.ok().map(|row| row.get(0)),
    };
    let mut names = match (request.selection.all_databases, &request.selection.databases[..]) {
        (true, _) => all_databases(session, tracker).await?,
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
    Ok(Survey { server, may_read_passwords: facts.get(1), databases })
}

/// Those in which the filter takes anything. Each pattern must match in at least one.
async fn matching(databases: Vec<(String, i64)>, request: &Request, tracker: &Tracker) -> Result<Vec<(String, i64)>> {
    let (mut taken, mut passed, mut unmatched) = (Vec::new(), Vec::new(), None::<BTreeSet<_>>);
    for (name, size) in databases {
        let scope = Scope::read(&Session::open(&request.server, &name).await?, &request.selection.filter).await?;
        if scope.is_empty() {
            passed.push(format!("{name:?}"))
        } else {
            taken.push((name, size))
        }
        unmatched = Some(unmatched.map_or(scope.unmatched.clone(), |so_far| &so_far & &scope.unmatched));
    }
    if let Some(patterns) = unmatched.filter(|patterns| !patterns.is_empty()) {
        return Err(Failure::new(
            Reason::NoMatch,
            format!("nothing matches {}", text::some_of(&Vec::from_iter(patterns))),
            "as to pg_dump, a table outside the search path needs its schema or '*.' before it, and upper case needs double quotes",
        ));
    }
    if !passed.is_empty() {
        tracker
            .warn(format!("these databases have nothing that matches, and were left out: {}", text::some_of(&passed)));
    }
    Ok(taken)
}

async fn all_databases(session: &Session, tracker: &Tracker) -> Result<Vec<String>> {
    // A limit of -2 marks a database whose DROP was interrupted.
    let query = "SELECT datname::text, datallowconn FROM pg_database WHERE NOT datistemplate AND datconnlimit <> -2";
    let mut names = Vec::new();
    for row in session.query(query, &[]).await.doing("list the databases")? {
        match (row.get::<_, String>(0), row.get(1)) {
            (name, _) if is_our_name(&name) || PROVIDERS_OWN.contains(&name.as_str()) => {}
            (name, false) => tracker.warn(format!("database {name:?} takes no connections, and was left out")),
            (name, true) => names.push(name),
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
    let row = session.query_opt(query, &[&name, &measure]).await.doing("measure a database")?;
    let missing =
        || Failure::new(Reason::DatabaseNotFound, format!("database {name:?} does not exist"), "check its name");
    row.ok_or_else(missing)?.get::<_, Option<i64>>(0).ok_or_else(|| {
        let cause = format!("cannot connect to database {name:?}: permission denied");
        Failure::new(
            Reason::PermissionDenied,
            cause,
            "GRANT CONNECT on it to the role, or name the databases to back up",
        )
    })
}
