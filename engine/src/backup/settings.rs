//! `database.sql`: the database's owner, settings, grants and comment, for whichever name it is
//! restored under. pg_restore has the same statements, but applies them only under the original
//! name.

use pg_core::Result;
use pg_repository::format::layout::THIS_DATABASE;
use pg_repository::format::toc::Toc;

use crate::postgres::{Session, sql};

const HEADER: &str = "\
-- The database's own owner, settings, grants and comment. \
Run this with psql, connected to the restored database.
SET client_encoding = 'UTF8';
";

pub async fn script(session: &Session, toc: &Toc, encoding: &str) -> Result<String> {
    let mut original = String::new();
    for entry in &toc.entries {
        if entry.is("DATABASE") {
            let owner = session.decode(entry.owner(), encoding).await?;
            let owner = sql::identifier(&owner);
            original += &format!("ALTER DATABASE original OWNER TO {owner};");
        } else if entry.is("STDSTRINGS") || entry.is_of_the_database() {
            original += &session.decode(entry.definition(), encoding).await?;
        }
    }
    Ok(HEADER.to_owned() + &for_any_name(&original))
}

fn for_any_name(script: &str) -> String {
    let rewrite = |statement: &sql::Statement| match statement.position("DATABASE") {
        Some(at) => statement.replacing(at + 1..at + 2, THIS_DATABASE) + ";\n",
        None => format!("{};\n", statement.text()),
    };
    sql::statements(script).iter().map(rewrite).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_databases_name_is_replaced() {
        let script = concat!(
            r#"ALTER ROLE database IN DATABASE "a; ""b""" SET x TO 'DATABASE y'; "#,
            "RESET SESSION AUTHORIZATION;",
        );
        let expected = concat!(
            "ALTER ROLE database IN DATABASE :\"DBNAME\" SET x TO 'DATABASE y';\n",
            "RESET SESSION AUTHORIZATION;\n",
        );
        assert_eq!(for_any_name(script), expected);
    }
}
