//! Creates the roles, databases and extensions of the spec, on the primary. It never drops or revokes.

use std::collections::BTreeMap;
use std::time::Duration;

use pg_api::PostgresCluster;
use pg_api::cluster::declared::{self, Database, Role};
use pg_api::cluster::names::{APP_ROLE, mounts};
use pg_api::cluster::record::Applied;
use pg_core::text;
use postgres_protocol::escape::escape_identifier;
use postgres_protocol::password::scram_sha_256;
use tokio::sync::watch;
use tokio_postgres::{Client, Error};
use tokio_util::task::AbortOnDropHandle;

use crate::probe::{self, connect};
use crate::secrets;

const INTERVAL: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(4);

#[derive(Clone, PartialEq)]
pub struct Declared {
    digest: String,
    roles: BTreeMap<String, Role>,
    databases: BTreeMap<String, Database>,
}

/// By the name of a role. One whose Secret cannot be read is missing.
type Passwords = BTreeMap<String, String>;

impl Declared {
    /// `None` if there is nothing to apply. A restore into a new cluster needs it to be empty.
    pub fn of(cluster: &PostgresCluster) -> Option<Self> {
        let spec = &cluster.spec;
        declared::validate(&spec.roles, &spec.databases).ok()?;
        let is_restored = cluster
            .status
            .as_ref()
            .is_some_and(|status| status.restored);
        if spec.begins_with_data() && !is_restored {
            return None;
        }
        Some(Self {
            digest: declared::digest(spec)?,
            roles: spec.roles.clone(),
            databases: spec.databases.clone(),
        })
    }

    fn passwords(&self) -> Passwords {
        let read = |(name, role): (&String, &Role)| {
            let password = secrets::read(mounts::ROLES, role.password_secret.as_ref()?).ok()?;
            (!password.is_empty()).then(|| (name.clone(), password))
        };
        self.roles.iter().filter_map(read).collect()
    }

    /// A failure of one does not keep the others from being applied. Returns all failures.
    async fn apply(&self, passwords: &Passwords) -> Vec<String> {
        let mut failures = Vec::new();
        let mut note = |subject: String, result: Result<(), Error>| {
            if let Err(error) = result {
                failures.push(format!("{subject}: {}", probe::error_message(&error)));
            }
        };
        let client = match connect("postgres").await {
            Ok(client) => client,
            Err(error) => return vec![probe::error_message(&error)],
        };
        for (name, role) in &self.roles {
            let result = apply_role(&client, name, role, passwords.get(name)).await;
            note(format!("role {name:?}"), result);
        }
        for (name, role) in &self.roles {
            note(format!("role {name:?}"), grant(&client, name, role).await);
        }
        for (name, database) in &self.databases {
            let result = apply_database(&client, name, database).await;
            let exists = result.is_ok();
            note(format!("database {name:?}"), result);
            for extension in database.extensions.iter().filter(|_| exists) {
                note(
                    format!("database {name:?}"),
                    create_extension(name, extension).await,
                );
            }
        }
        for (name, role) in &self.roles {
            if let Some(secret) = role
                .password_secret
                .as_ref()
                .filter(|_| !passwords.contains_key(name))
            {
                failures.push(format!(
                    "role {name:?}: the Secret {secret:?} is missing, or has no key \"password\" (a new one \
                     reaches the pod within a minute or two)"
                ));
            }
        }
        failures
    }
}

async fn exists(client: &Client, query: &str, name: &str) -> Result<bool, Error> {
    Ok(client.query_opt(query, &[&name]).await?.is_some())
}

async fn apply_role(
    client: &Client,
    name: &str,
    role: &Role,
    password: Option<&String>,
) -> Result<(), Error> {
    let mut options = String::new();
    if let Some(password) = password {
        options += &format!(" LOGIN PASSWORD '{}'", scram_sha_256(password.as_bytes()));
    }
    if let Some(limit) = role.connection_limit {
        options += &format!(" CONNECTION LIMIT {limit}");
    }
    let is_there = exists(client, "SELECT FROM pg_roles WHERE rolname = $1", name).await?;
    let verb = if is_there { "ALTER" } else { "CREATE" };
    client
        .batch_execute(&format!("{verb} ROLE {}{options}", escape_identifier(name)))
        .await
}

async fn grant(client: &Client, name: &str, role: &Role) -> Result<(), Error> {
    for granted in &role.member_of {
        let grant = format!(
            "GRANT {} TO {}",
            escape_identifier(granted),
            escape_identifier(name)
        );
        client.batch_execute(&grant).await?;
    }
    Ok(())
}

async fn apply_database(client: &Client, name: &str, database: &Database) -> Result<(), Error> {
    let in_sql = escape_identifier(name);
    let owner = escape_identifier(database.owner.as_deref().unwrap_or(APP_ROLE));
    if !exists(client, "SELECT FROM pg_database WHERE datname = $1", name).await? {
        client
            .batch_execute(&format!("CREATE DATABASE {in_sql} OWNER {owner}"))
            .await?;
    } else if database.owner.is_some() {
        client
            .batch_execute(&format!("ALTER DATABASE {in_sql} OWNER TO {owner}"))
            .await?;
    }
    Ok(())
}

async fn create_extension(database: &str, extension: &str) -> Result<(), Error> {
    let client = connect(database).await?;
    // An extension goes into the first schema of the path, unless it names its own.
    client.batch_execute("SET search_path = public").await?;
    let create = format!(
        "CREATE EXTENSION IF NOT EXISTS {} CASCADE",
        escape_identifier(extension)
    );
    client.batch_execute(&create).await
}

/// Applies them in a task of its own, at first and after each change. It stops when this is dropped.
pub struct Applier {
    _task: AbortOnDropHandle<()>,
    applied: watch::Receiver<Option<Applied>>,
}

impl Applier {
    pub fn start(wanted: watch::Receiver<Option<Declared>>) -> Self {
        let (sender, applied) = watch::channel(None);
        let task = tokio::spawn(keep_applied(wanted, sender));
        Self {
            _task: AbortOnDropHandle::new(task),
            applied,
        }
    }

    pub fn applied(&self) -> Option<Applied> {
        self.applied.borrow().clone()
    }
}

async fn keep_applied(
    wanted: watch::Receiver<Option<Declared>>,
    applied: watch::Sender<Option<Applied>>,
) {
    let mut done = None;
    loop {
        let declared = wanted.borrow().clone();
        let next = declared.map(|declared| (declared.passwords(), declared));
        if next != done
            && let Some((passwords, declared)) = &next
        {
            let failures = declared.apply(passwords).await;
            applied.send_replace(Some(Applied {
                digest: declared.digest.clone(),
                error: (!failures.is_empty()).then(|| text::clip(&failures.join("; "), 900)),
            }));
            if !failures.is_empty() {
                done = None;
                tokio::time::sleep(RETRY_DELAY).await;
                continue;
            }
        }
        done = next;
        tokio::time::sleep(INTERVAL).await;
    }
}
