//! The passwords of the cluster's roles, which follow their Secrets.

use pg_api::cluster::names::{APP_ROLE, ARCHIVE_ROLE, REPLICATION_PASSWORD, RESTORE_ROLE, mounts};
use postgres_protocol::password::scram_sha_256;

use crate::error::Result;
use crate::replication::REPLICATION_ROLE;
use crate::{roles, secrets};

#[derive(PartialEq)]
pub struct Password {
    role: &'static str,
    value: String,
}

impl Password {
    fn read(role: &'static str, folder: &str, key: &str) -> Result<Self> {
        let value = secrets::read(folder, key)?;
        Ok(Self { role, value })
    }
}

pub fn read() -> Result<Vec<Password>> {
    let mut passwords = vec![
        Password::read("postgres", mounts::SUPERUSER, "password")?,
        Password::read(REPLICATION_ROLE, mounts::SUPERUSER, REPLICATION_PASSWORD)?,
        Password::read(ARCHIVE_ROLE, mounts::SUPERUSER, REPLICATION_PASSWORD)?,
        Password::read(APP_ROLE, mounts::APP, "password")?,
    ];
    // Only restores need this one, so the server does not wait for its Secret.
    if let Ok(password) = Password::read(RESTORE_ROLE, mounts::RESTORE, "password") {
        passwords.push(password);
    }
    Ok(passwords)
}

/// The SQL has only SCRAM verifiers. If someone has dropped the role `app`, it is not made again.
pub fn sql_to_set(passwords: &[Password]) -> String {
    let mut sql = roles::create_restore_role() + &roles::create_archive_role();
    for Password { role, value } in passwords {
        let verifier = scram_sha_256(value.as_bytes());
        sql += &format!(
            "DO $do$ BEGIN ALTER ROLE {role} PASSWORD '{verifier}'; \
             EXCEPTION WHEN undefined_object THEN END $do$;"
        );
    }
    sql
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_reaches_the_server_only_as_a_verifier() {
        let sql = sql_to_set(&[Password {
            role: "app",
            value: "it's secret".into(),
        }]);
        assert!(
            sql.contains("ALTER ROLE app PASSWORD 'SCRAM-SHA-256$"),
            "{sql}"
        );
        assert!(!sql.contains("it's secret"), "{sql}");
    }
}
