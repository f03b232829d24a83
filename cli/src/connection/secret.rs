//! Reading a login Secret, and finding which key holds what. Operators, Helm charts and
//! applications all name the keys differently.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use pg_api::connection::LoginKeys;

use crate::kubernetes::Session;

// The names of each key, in order of preference. They are in lower case, with `_` in place of `-`.
const HOST: &[&str] = &[
    "host",
    "pghost",
    "postgres_host",
    "postgresql_host",
    "db_host",
    "hostname",
    "endpoint",
];
const PORT: &[&str] = &[
    "port",
    "pgport",
    "postgres_port",
    "postgresql_port",
    "db_port",
];
const DATABASE: &[&str] = &[
    "dbname",
    "pgdatabase",
    "postgres_db",
    "postgres_database",
    "postgresql_database",
    "database",
    "db_name",
];
const USERNAME: &[&str] = &[
    "username",
    "user",
    "pguser",
    "postgres_user",
    "postgres_username",
    "postgresql_username",
    "db_user",
];
const PASSWORD: &[&str] = &[
    "password",
    "pgpassword",
    "postgres_password",
    "postgresql_password",
    "db_password",
];
const URL: &[&str] = &["database_url", "uri", "url", "postgres_url", "jdbc_uri"];

#[derive(clap::Args, Clone, Default)]
pub struct KeyFlags {
    /// The Secret's key for the password, if it is not found automatically.
    #[arg(long, value_name = "KEY")]
    pub password_key: Option<String>,
    /// The Secret's key for the role's name.
    #[arg(long, value_name = "KEY")]
    username_key: Option<String>,
    /// The Secret's key for a postgres:// or jdbc:postgresql:// URL.
    #[arg(long, value_name = "KEY")]
    url_key: Option<String>,
}

impl KeyFlags {
    /// Replaces each of `keys` for which a flag was given.
    pub fn applied_to(&self, keys: LoginKeys) -> LoginKeys {
        LoginKeys {
            password: self.password_key.clone().unwrap_or(keys.password),
            username: self.username_key.clone().unwrap_or(keys.username),
            url: self.url_key.clone().or(keys.url),
            ..keys
        }
    }
}

/// A Secret's values are only inspected. They are never printed or copied into an object.
pub struct SecretContents {
    pub name: String,
    pub values: BTreeMap<String, String>,
    /// Set if the Secret comes from Bitnami's Helm chart.
    pub bitnami: Option<BitnamiServer>,
}

/// What Bitnami's chart keeps in its StatefulSet, and not in its Secret.
pub struct BitnamiServer {
    pub service: String,
    pub environment: BTreeMap<String, String>,
}

impl SecretContents {
    /// `None` if the Secret is missing, or if the user may not read it.
    pub async fn read(session: &Session, name: &str) -> Option<Self> {
        let secret = session.api::<Secret>().ok()?.get(name).await.ok()?;
        let mut values = BTreeMap::new();
        for (key, value) in secret.data.iter().flatten() {
            values.insert(key.clone(), String::from_utf8_lossy(&value.0).into());
        }
        let application = secret.labels().get("app.kubernetes.io/name");
        let bitnami = match application.map(String::as_str) {
            Some("postgresql") => Some(BitnamiServer::read(session, name).await),
            _ => None,
        };
        Some(Self {
            name: name.into(),
            values,
            bitnami,
        })
    }

    /// True if the key has a real value. Some operators write `*` for "any database".
    pub fn has_value(&self, key: &str) -> bool {
        self.values
            .get(key)
            .is_some_and(|value| !matches!(value.trim(), "" | "*"))
    }

    /// The Secret's key for the first of `names` that it has, whatever its case.
    pub fn find_key(&self, names: &[&str]) -> Option<String> {
        let normalize = |key: &str| key.to_lowercase().replace('-', "_");
        let find = |name: &&str| self.values.keys().find(|key| normalize(key) == *name);
        names.iter().find_map(find).cloned()
    }

    /// The key with a usual name for a URL, or else the only key whose value is a URL.
    pub fn url_key(&self) -> Option<String> {
        if let Some(key) = self.find_key(URL)
            && (is_postgres_url(&self.values[&key]) || key.eq_ignore_ascii_case("database_url"))
        {
            return Some(key);
        }
        let keys_of_urls: Vec<_> = self
            .values
            .keys()
            .filter(|key| is_postgres_url(&self.values[*key]))
            .collect();
        match keys_of_urls[..] {
            [only] => Some(only.clone()),
            _ => None,
        }
    }

    /// Which key holds each part of the login.
    pub fn login_keys(&self, flags: &KeyFlags) -> LoginKeys {
        let mut keys = LoginKeys::default();
        let host = self.find_key(HOST);
        let database = self.find_key(DATABASE);
        if host.is_none() || database.is_none() {
            keys.url = self.url_key();
        }
        // In a Secret with a URL, HOST and PORT are the application's own, and not the database's.
        if keys.url.is_none() && flags.url_key.is_none() {
            keys.host = host.unwrap_or(keys.host);
            keys.port = self.find_key(PORT).unwrap_or(keys.port);
        }
        keys.database = database.unwrap_or(keys.database);
        keys.username = self.find_key(USERNAME).unwrap_or(keys.username);
        keys.password = self.find_key(PASSWORD).unwrap_or(keys.password);
        flags.applied_to(keys)
    }
}

fn is_postgres_url(value: &str) -> bool {
    let has_scheme = value.starts_with("postgres") || value.starts_with("jdbc:postgres");
    has_scheme && value.contains("://")
}

impl BitnamiServer {
    /// The chart gives its StatefulSet and its Service the same name. That is the Secret's name,
    /// followed by `-primary` if there are replicas.
    async fn read(session: &Session, secret: &str) -> Self {
        for name in [format!("{secret}-primary"), secret.into()] {
            if let Ok(api) = session.api::<StatefulSet>()
                && let Ok(stateful_set) = api.get(&name).await
            {
                return Self {
                    service: name,
                    environment: environment(stateful_set),
                };
            }
        }
        Self {
            service: secret.into(),
            environment: BTreeMap::new(),
        }
    }
}

/// The variables of all its containers that have a literal value.
fn environment(stateful_set: StatefulSet) -> BTreeMap<String, String> {
    let pod = stateful_set
        .spec
        .and_then(|spec| spec.template.spec)
        .unwrap_or_default();
    pod.containers
        .into_iter()
        .flat_map(|container| container.env.unwrap_or_default())
        .filter_map(|variable| Some((variable.name, variable.value?)))
        .collect()
}
