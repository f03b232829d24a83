//! PostgresConnection: where a server is, how to log in, and what may be restored into it.

use k8s_openapi::jiff::Timestamp;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::SettingsStatus;
use crate::names::{self, OBJECT_NAME, SECRET_KEY};
pub use crate::released::in_connection::*;
use crate::selection::Filter;
use crate::verification::Verification;
use crate::{Failure, Reason};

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
    doc = "A PostgreSQL server to back up or restore into. Whoever can write one can read the namespace's Secrets.",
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
    /// Standbys of this server, on the same port. A backup reads from the first that has caught up, or else from `host`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(min = 1, max = 253)))]
    pub replicas: Vec<String>,
    /// The server's port. 5432 where the Secret has none either.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<i32>,
    /// The database that a Backup takes unless it names others.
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
    /// The connection is overdue when its newest good backup is older than this. By default 26 hours, or longer where
    /// its schedules are rarer. 0 means that it needs no backups.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = i32::MAX))]
    pub overdue_after_seconds: Option<i64>,
    /// A filter that leaves out nothing of value, such as the rows of a log. A backup that takes all that this one
    /// does counts as complete: it can be `latest`, and it keeps the connection from being overdue.
    #[serde(default, skip_serializing_if = "Filter::is_empty")]
    pub complete_filter: Filter,
    /// How backups of this server are verified.
    #[serde(default)]
    pub verification: Verification,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LoginSecret {
    /// The Secret's name.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub name: String,
    /// Which of the Secret's keys holds what.
    #[serde(default)]
    pub keys: LoginKeys,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LoginKeys {
    /// The key of the host.
    #[schemars(length(max = 253), regex(pattern = SECRET_KEY))]
    pub host: String,
    /// The key of the port.
    #[schemars(length(max = 253), regex(pattern = SECRET_KEY))]
    pub port: String,
    /// The key of the database's name.
    #[schemars(length(max = 253), regex(pattern = SECRET_KEY))]
    pub database: String,
    /// The key of the role's name.
    #[schemars(length(max = 253), regex(pattern = SECRET_KEY))]
    pub username: String,
    /// The key of the password.
    #[schemars(length(max = 253), regex(pattern = SECRET_KEY))]
    pub password: String,
    /// The key of a postgres:// or jdbc:postgresql:// URL. What the URL says comes before the other keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = SECRET_KEY))]
    pub url: Option<String>,
}

impl Default for LoginKeys {
    fn default() -> Self {
        let [host, port, database, username, password] =
            ["host", "port", "dbname", "username", "password"].map(String::from);
        Self {
            host,
            port,
            database,
            username,
            password,
            url: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// As libpq's `sslmode`. With `prefer`, the mode in the Secret's URL counts, if it has one.
    #[serde(default)]
    pub mode: SslMode,
    /// The certificates, in PEM, that the server's must be signed by. Without it, `verify-ca` and `verify-full`
    /// use the public authorities.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<CaSecret>,
    /// The name of a Secret whose tls.crt and tls.key identify the client. With it, a password is optional.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub client_certificate_secret: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CaSecret {
    /// The name of a Secret in this namespace.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub name: String,
    /// The key of the certificates.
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
    /// `None` refuses every restore. `NewDatabase` lets one make a database, fill an empty one or add missing
    /// tables, and never change what is there. `Replace` also lets one take a database's place.
    #[serde(default)]
    pub allow: AllowRestore,
    /// The connections whose backups may be restored here. By default, only this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 253), regex(pattern = OBJECT_NAME)))]
    pub from: Vec<String>,
    /// How missing roles are made. `NoLogin` makes those that the database needs, with no attributes or password.
    /// `Whole` makes all of the backup's, with their attributes, passwords and memberships. Existing roles never change.
    #[serde(default)]
    pub roles: MissingRoles,
    /// Another login for restores, so that backups can use a read-only one. Only its username and password are read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<LoginSecret>,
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
    Replace,
}

impl PostgresConnectionSpec {
    pub fn validate(&self) -> Result<(), Failure> {
        self.host
            .iter()
            .chain(&self.replicas)
            .try_for_each(|host| check_host(host))?;
        self.database.as_deref().map_or(Ok(()), check_database_name)
    }

    /// It changes when the spec may lead to another server or database.
    pub fn address_digest(&self) -> String {
        let LoginKeys {
            host,
            port,
            database,
            url,
            ..
        } = &self.secret.keys;
        let given = (&self.host, &self.port, &self.database);
        names::spec_digest(&(given, &self.secret.name, host, port, database, url))
    }
}

impl PostgresConnection {
    /// What was seen of the server before this time may have been of another. It is in the future while the
    /// controller has yet to see a change.
    pub fn address_changed_at(&self) -> Timestamp {
        match self
            .status
            .as_ref()
            .and_then(|status| status.address.as_ref())
        {
            Some(address) if address.digest == self.spec.address_digest() => address.since.0,
            Some(_) => Timestamp::MAX,
            None => self
                .creation_timestamp()
                .map_or(Timestamp::UNIX_EPOCH, |time| time.0),
        }
    }

    pub fn admit_replacement(&self) -> Result<(), Failure> {
        if self.spec.restore.allow == AllowRestore::Replace {
            return Ok(());
        }
        let (name, namespace) = (self.name_any(), self.namespace().unwrap_or_default());
        let patch = serde_json::json!({"spec": {"restore": {"allow": AllowRestore::Replace}}});
        Err(Failure::new(
            Reason::NotAllowed,
            format!("connection {name:?} does not allow a database to be replaced"),
            format!(
                "have an admin run: kubectl patch pgconnection {name} -n {namespace} --type merge -p '{patch}'"
            ),
        ))
    }

    /// Whether a backup of the connection `source` may be restored into this one.
    pub fn admit_restore(&self, source: &str) -> Result<(), Failure> {
        let (name, policy) = (self.name_any(), &self.spec.restore);
        if policy.allow == AllowRestore::None {
            return Err(Failure::new(
                Reason::NotAllowed,
                format!("connection {name:?} allows no restores"),
                "restore into another connection, or have an admin set its spec.restore.allow to NewDatabase",
            ));
        }
        let admitted = if policy.from.is_empty() {
            source == name
        } else {
            policy.from.iter().any(|c| c == source)
        };
        if admitted {
            return Ok(());
        }
        Err(Failure::new(
            Reason::NotAllowed,
            format!("connection {name:?} does not accept backups of connection {source:?}"),
            format!("have an admin add {source:?} to its spec.restore.from"),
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
        let refusal =
            |to: PostgresConnection, source| to.admit_restore(source).err().map(|f| f.reason);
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
