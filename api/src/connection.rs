//! PostgresConnection: where a server is, how to log in, and what may be restored into it.

use k8s_openapi::jiff::Timestamp;
use kube::{CustomResource, ResourceExt};
use pg_core::options::Filter;
use pg_core::{Failure, Reason};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::SettingsStatus;
use crate::mask::Mask;
use crate::names::{self, OBJECT_NAME, SECRET_KEY};
pub use crate::released::in_connection::*;
use crate::verification::Verification;

/// Where the server is and how to log in. A field that is left out is read from the Secret.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "kubectl-pg.dev",
    version = "v1alpha1",
    kind = "PostgresConnection",
    namespaced,
    shortname = "pgconnection",
    category = "pg",
    status = "SettingsStatus",
    doc = "A PostgreSQL server to back up or restore into. Anyone who can create or edit one \
           can read the namespace's Secrets.",
    printcolumn(name = "Host", type_ = "string", json_path = ".spec.host"),
    printcolumn(name = "Database", type_ = "string", json_path = ".spec.database"),
    printcolumn(name = "Secret", type_ = "string", json_path = ".spec.secret.name"),
    printcolumn(name = "Restore", type_ = "string", json_path = ".spec.restore.allow"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct PostgresConnectionSpec {
    /// The server's DNS name or IP address.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub host: Option<String>,
    /// The hosts of standbys of this server, on the same port. A backup reads from the first one
    /// that has caught up. If none has, it reads from `host`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(min = 1, max = 253)))]
    pub replicas: Vec<String>,
    /// The server's port. If the Secret has none either, it is 5432.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<i32>,
    /// The database to back up, unless a Backup names others.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub database: Option<String>,
    /// The role to log in as.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub username: Option<String>,
    /// The Secret, in this namespace, that has the password.
    pub secret: LoginSecret,
    /// How the connection is encrypted.
    #[serde(default)]
    pub tls: Tls,
    /// What may be restored into this server.
    #[serde(default)]
    pub restore: RestorePolicy,
    /// The login for base backups and the WAL archive. Without it, neither is allowed. Such a login
    /// can read every database of the server, and every password hash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replication: Option<Replication>,
    /// The connection is overdue when its newest good backup is older than this many seconds. The
    /// default is 26 hours, or more if its schedules run less often than daily. 0 means that it
    /// needs no backups.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = i32::MAX))]
    pub overdue_after_seconds: Option<i64>,
    /// A filter that leaves out only unimportant data, such as the rows of a log table. A backup
    /// that includes everything that this filter includes counts as complete: it can be `latest`,
    /// and it keeps the connection from being overdue.
    #[serde(default, skip_serializing_if = "Filter::is_empty")]
    pub complete_filter: Filter,
    /// How backups of this server are verified.
    #[serde(default)]
    pub verification: Verification,
    /// The name of a Secret that says whom to tell about failures. Its key `webhook` has a URL that
    /// takes Slack's JSON. Its key `ping` has a URL that is called after each good backup, and with
    /// /fail after a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub notify_secret: Option<String>,
    /// Why no BackupPolicy is to back up this connection. The policy's status shows this text.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 200))]
    pub opt_out: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Replication {
    /// The Secret of a role with REPLICATION. Only its username and password are read.
    pub secret: LoginSecret,
    /// The role to log in as, instead of the Secret's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub username: Option<String>,
    /// A database that the role may connect to, by default `postgres`. The archiver stays connected
    /// to it, so it cannot be dropped or replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub database: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LoginSecret {
    /// The Secret's name.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub name: String,
    /// The names of the keys in the Secret.
    #[serde(default)]
    pub keys: LoginKeys,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LoginKeys {
    /// The key that holds the host.
    #[schemars(length(max = 253), regex(pattern = SECRET_KEY))]
    pub host: String,
    /// The key that holds the port.
    #[schemars(length(max = 253), regex(pattern = SECRET_KEY))]
    pub port: String,
    /// The key that holds the database's name.
    #[schemars(length(max = 253), regex(pattern = SECRET_KEY))]
    pub database: String,
    /// The key that holds the role's name.
    #[schemars(length(max = 253), regex(pattern = SECRET_KEY))]
    pub username: String,
    /// The key that holds the password.
    #[schemars(length(max = 253), regex(pattern = SECRET_KEY))]
    pub password: String,
    /// The key that holds a postgres:// or jdbc:postgresql:// URL. Values in the URL override the
    /// other keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = SECRET_KEY))]
    pub url: Option<String>,
}

impl Default for LoginKeys {
    fn default() -> Self {
        Self {
            host: "host".into(),
            port: "port".into(),
            database: "dbname".into(),
            username: "username".into(),
            password: "password".into(),
            url: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// The same as libpq's `sslmode`. If this is `prefer` and the Secret's URL has a mode, that
    /// mode is used.
    #[serde(default)]
    pub mode: SslMode,
    /// The Secret with the CA certificates, in PEM, that the server's certificate is checked
    /// against. Without it, `verify-ca` and `verify-full` use the public certificate authorities.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<CaSecret>,
    /// The name of a Secret with a client certificate, in the keys tls.crt and tls.key. If this is
    /// set, a password is optional.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub client_certificate_secret: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CaSecret {
    /// The name of a Secret in this namespace.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub name: String,
    /// The key that holds the certificates.
    #[serde(default = "CaSecret::default_key")]
    #[schemars(length(max = 253), regex(pattern = SECRET_KEY))]
    pub key: String,
}

impl CaSecret {
    pub fn default_key() -> String {
        "ca.crt".into()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RestorePolicy {
    /// `None` refuses every restore. With `NewDatabase`, a restore may create a database, fill an
    /// empty one, or add missing tables. It never changes existing data. With `Rows`, it may also
    /// put rows back into a table that exists, and undo a transaction. With `Replace`, it may also
    /// replace a database.
    #[serde(default)]
    pub allow: AllowRestore,
    /// The connections whose backups may be restored here. By default, only this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 253), regex(pattern = OBJECT_NAME)))]
    pub from: Vec<String>,
    /// How missing roles are created. `NoLogin` creates only those that the database needs, with no
    /// attributes or password. `Whole` creates all roles in the backup, with their attributes,
    /// passwords and memberships. Existing roles are never changed.
    #[serde(default)]
    pub roles: MissingRoles,
    /// A Secret with a separate login for restores, so that backups can use a read-only one. Only
    /// its username and password are read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<LoginSecret>,
    /// Rules that mask personal data in every restore into this connection. A column that has no
    /// rule fails the restore.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mask: Option<Mask>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(ascii_case_insensitive)]
pub enum AllowRestore {
    None,
    #[default]
    NewDatabase,
    Rows,
    Replace,
}

impl AllowRestore {
    pub fn covers_rows(self) -> bool {
        matches!(self, Self::Rows | Self::Replace)
    }
}

pub fn rows_are_not_allowed(connection: &str, namespace: &str) -> Failure {
    Failure::new(
        Reason::NotAllowed,
        format!("connection {connection:?} does not allow a restore to change the rows of a table"),
        how_to_allow(AllowRestore::Rows, connection, namespace),
    )
}

fn how_to_allow(level: AllowRestore, connection: &str, namespace: &str) -> String {
    format!(
        "have an admin run: kubectl pg connection set {connection} --allow-restore {level} -n {namespace}"
    )
}

impl PostgresConnectionSpec {
    pub fn validate(&self) -> Result<(), Failure> {
        for host in self.host.iter().chain(&self.replicas) {
            check_host(host)?;
        }
        if let Some(database) = &self.database {
            check_database_name(database)?;
        }
        Ok(())
    }

    /// A hash that changes whenever the spec may point at another server or database.
    pub fn address_digest(&self) -> String {
        // The digest is stored in the status, so the shape of this tuple must not change.
        let keys = &self.secret.keys;
        let in_spec = (&self.host, &self.port, &self.database);
        names::spec_digest(&(
            in_spec,
            &self.secret.name,
            &keys.host,
            &keys.port,
            &keys.database,
            &keys.url,
        ))
    }
}

impl PostgresConnection {
    /// Anything that was observed before this time may be about another server. The time is in the
    /// future while the controller has not yet seen a change.
    pub fn address_changed_at(&self) -> Timestamp {
        let status = self.status.as_ref();
        match status.and_then(|status| status.address.as_ref()) {
            Some(address) if address.digest == self.spec.address_digest() => address.since.0,
            Some(_) => Timestamp::MAX,
            None => self
                .creation_timestamp()
                .map_or(Timestamp::UNIX_EPOCH, |time| time.0),
        }
    }

    /// Fails unless base backups and a WAL archive are allowed.
    pub fn admit_physical(&self) -> Result<(), Failure> {
        if self.spec.replication.is_some() {
            return Ok(());
        }
        let name = self.name_any();
        let namespace = self.namespace().unwrap_or_default();
        let patch = serde_json::json!({"spec": {"replication": {"secret": {"name": "SECRET"}}}});
        Err(Failure::new(
            Reason::NotAllowed,
            format!("connection {name:?} has no login for replication"),
            format!(
                "have an admin put a role with REPLICATION into a Secret, and run: kubectl patch \
             pgconnection {name} -n {namespace} --type merge -p '{patch}'"
            ),
        ))
    }

    pub fn admit_replacement(&self) -> Result<(), Failure> {
        if self.spec.restore.allow == AllowRestore::Replace {
            return Ok(());
        }
        let name = self.name_any();
        Err(Failure::new(
            Reason::NotAllowed,
            format!("connection {name:?} does not allow a database to be replaced"),
            how_to_allow(
                AllowRestore::Replace,
                &name,
                &self.namespace().unwrap_or_default(),
            ),
        ))
    }

    pub fn admit_changed_rows(&self) -> Result<(), Failure> {
        if self.spec.restore.allow.covers_rows() {
            return Ok(());
        }
        Err(rows_are_not_allowed(
            &self.name_any(),
            &self.namespace().unwrap_or_default(),
        ))
    }

    fn how_to_patch(&self, patch: &serde_json::Value) -> String {
        let name = self.name_any();
        let namespace = self.namespace().unwrap_or_default();
        format!(
            "have an admin run: kubectl patch pgconnection {name} -n {namespace} --type merge -p '{patch}'"
        )
    }

    /// Fails unless a backup of the connection `source` may be restored into this one.
    pub fn admit_restore(&self, source: &str) -> Result<(), Failure> {
        let name = self.name_any();
        let policy = &self.spec.restore;
        if policy.allow == AllowRestore::None {
            return Err(Failure::new(
                Reason::NotAllowed,
                format!("connection {name:?} allows no restores"),
                "restore into another connection, or have an admin set its \
                 spec.restore.allow to NewDatabase",
            ));
        }
        let mut allowed = policy.from.clone();
        if allowed.is_empty() {
            allowed.push(name.clone());
        }
        if allowed.iter().any(|allowed| allowed == source) {
            return Ok(());
        }
        allowed.push(source.into());
        let patch = serde_json::json!({"spec": {"restore": {"from": allowed}}});
        Err(Failure::new(
            Reason::NotAllowed,
            format!("connection {name:?} does not accept backups of connection {source:?}"),
            self.how_to_patch(&patch),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn staging(allow: AllowRestore, from: &[&str]) -> PostgresConnection {
        let from = from.iter().map(ToString::to_string).collect();
        let restore = RestorePolicy {
            allow,
            from,
            ..Default::default()
        };
        PostgresConnection::new(
            "staging",
            PostgresConnectionSpec {
                restore,
                ..Default::default()
            },
        )
    }

    #[test]
    fn a_connection_takes_only_its_own_backups_unless_it_lists_others() {
        let refusal = |to: PostgresConnection, source| {
            to.admit_restore(source).err().map(|failure| failure.reason)
        };
        assert_eq!(
            refusal(staging(AllowRestore::NewDatabase, &[]), "staging"),
            None
        );
        assert_eq!(
            refusal(staging(AllowRestore::Replace, &[]), "prod"),
            Some(Reason::NotAllowed)
        );
        assert_eq!(
            refusal(staging(AllowRestore::NewDatabase, &["prod"]), "prod"),
            None
        );
        assert_eq!(
            refusal(staging(AllowRestore::NewDatabase, &["prod"]), "staging"),
            Some(Reason::NotAllowed)
        );
        assert_eq!(
            refusal(staging(AllowRestore::None, &["prod"]), "prod"),
            Some(Reason::NotAllowed)
        );
    }

    #[test]
    fn a_host_is_one_name_or_address() {
        assert!(
            ["db", "db-rw.prod.svc", "10.0.0.1", "::1"]
                .into_iter()
                .all(|host| check_host(host).is_ok())
        );
        for host in ["", "a,b", "/tmp", "db:5432", "postgres://u:secret@db"] {
            assert!(!check_host(host).unwrap_err().to_string().contains("secret"));
        }
    }

    #[test]
    fn a_database_name_is_measured_in_bytes() {
        assert!(check_database_name(&"a".repeat(63)).is_ok());
        assert_eq!(
            check_database_name(&"ü".repeat(32)).unwrap_err().reason,
            Reason::InvalidConfiguration
        );
    }
}
