//! Running the SQL checks that the backup's owner wrote.

use pg_core::options::Check;
use pg_core::{Failure, Reason, Result};
use tokio_postgres::SimpleQueryMessage;

use crate::postgres::{Session, errors};

/// A check that names no database runs in every one.
pub fn applies_to(check: &Check, database: &str) -> bool {
    check.database.as_ref().is_none_or(|name| name == database)
}

/// A check passes if it gives exactly one value, and that is true.
pub async fn run(session: &Session, check: &Check, database: &str) -> Result<()> {
    let query = format!("RESET search_path; {}", check.sql);
    let why = match session.simple_query(&query).await {
        Err(error) if error.as_db_error().is_none() => {
            return Err(errors::failure("run a check", &error));
        }
        Err(error) => errors::words(&error),
        Ok(answers) => match values(&answers)[..] {
            [Some("t")] => return Ok(()),
            [Some("f")] => "it gave false".into(),
            [None] => "it gave null".into(),
            _ => "it did not give one boolean".into(),
        },
    };
    let name = &check.name;
    Err(Failure::new(
        Reason::CheckFailed,
        format!("check {name:?} failed in database {database:?}: {why}"),
        "look at the data, or correct the check in the connection's spec.verification.checks",
    ))
}

/// Every value of every row.
fn values(answers: &[SimpleQueryMessage]) -> Vec<Option<&str>> {
    let mut values = Vec::new();
    for answer in answers {
        if let SimpleQueryMessage::Row(row) = answer {
            values.extend((0..row.len()).map(|column| row.get(column)));
        }
    }
    values
}
