//! Working out what a Secret's keys hold, from the layouts that operators, charts and applications use.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use pg_api::connection::{LoginKeys, PostgresConnectionSpec, SslMode};
use pg_api::login::Login;
use pg_api::text;

use crate::error::{Error, Result};
use crate::kubernetes::Session;

// In order of preference, in lower case and with `_` for `-`.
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
/// The superuser's password in Bitnami's chart.
const BITNAMI: [&str; 2] = ["postgres-password", "postgresql-postgres-password"];

/// The keys that flags have named.
#[derive(clap::Args, Clone, Default)]
pub struct Keys {
    /// The Secret's key for the password, where it cannot be told.
    #[arg(long, value_name = "KEY")]
    password_key: Option<String>,
    /// The Secret's key for the role's name.
    #[arg(long, value_name = "KEY")]
    username_key: Option<String>,
    /// The Secret's key for a postgres:// or jdbc:postgresql:// URL.
    #[arg(long, value_name = "KEY")]
    url_key: Option<String>,
}

/// What is known of a Secret. Its values are looked at here, and go nowhere.
#[derive(Default)]
pub struct Seen {
    name: String,
    values: BTreeMap<String, String>,
    labels: BTreeMap<String, String>,
    /// For Bitnami's chart: the StatefulSet's name, which its Service shares, and its variables.
    workload: Option<(String, BTreeMap<String, String>)>,
}

impl Keys {
    /// With the usual keys for those that are not named.
    pub fn or(&self, usual: LoginKeys) -> LoginKeys {
        let Self {
            password_key,
            username_key,
            url_key,
        } = self.clone();
        LoginKeys {
            password: password_key.unwrap_or(usual.password),
            username: username_key.unwrap_or(usual.username),
            url: url_key.or(usual.url),
            ..usual
        }
    }
}

impl Seen {
    /// `None` where it is missing, or the user may not read it.
    pub async fn read(session: &Session, name: &str) -> Option<Self> {
        let secret = session.api::<Secret>().ok()?.get(name).await.ok()?;
        let values = secret
            .data
            .iter()
            .flatten()
            .map(|(key, value)| (key.clone(), String::from_utf8_lossy(&value.0).into()));
        let mut seen = Self {
            name: name.into(),
            values: values.collect(),
            labels: secret.labels().clone(),
            workload: None,
        };
        for workload in [format!("{name}-primary"), name.into()]
            .into_iter()
            .filter(|_| seen.is_bitnamis())
        {
            if let Ok(found) = session.api::<StatefulSet>().ok()?.get(&workload).await {
                let containers = found
                    .spec
                    .and_then(|spec| spec.template.spec)
                    .into_iter()
                    .flat_map(|pod| pod.containers);
                let variables = containers.flat_map(|container| container.env.unwrap_or_default());
                seen.workload = Some((
                    workload,
                    variables
                        .filter_map(|one| Some((one.name, one.value?)))
                        .collect(),
                ));
                break;
            }
        }
        Some(seen)
    }

    fn is_bitnamis(&self) -> bool {
        self.labels
            .get("app.kubernetes.io/name")
            .is_some_and(|name| name == "postgresql")
    }

    fn key(&self, spellings: &[&str]) -> Option<String> {
        spellings
            .iter()
            .find_map(|spelling| {
                self.values
                    .keys()
                    .find(|key| key.to_lowercase().replace('-', "_") == *spelling)
            })
            .cloned()
    }

    fn url_key(&self) -> Option<String> {
        let is_url = |key: &&String| {
            ["postgres", "jdbc:postgres"]
                .iter()
                .any(|start| self.values[*key].starts_with(start))
                && self.values[*key].contains("://")
        };
        let urls = Vec::from_iter(self.values.keys().filter(is_url));
        let usual = self
            .key(URL)
            .filter(|key| urls.contains(&key) || key.eq_ignore_ascii_case("database_url"));
        usual.or_else(|| {
            urls.first()
                .filter(|_| urls.len() == 1)
                .map(ToString::to_string)
        })
    }

    /// Which key holds what. Beside a URL, an application's own HOST and PORT are not the database's.
    pub fn keys(&self, named: &Keys) -> LoginKeys {
        let (url, usual) = (
            self.url_key()
                .filter(|_| self.key(HOST).is_none() || self.key(DATABASE).is_none()),
            LoginKeys::default(),
        );
        let place = |spellings| {
            self.key(spellings)
                .filter(|_| url.is_none() && named.url_key.is_none())
        };
        named.or(LoginKeys {
            url: url.clone(),
            host: place(HOST).unwrap_or(usual.host),
            port: place(PORT).unwrap_or(usual.port),
            database: self.key(DATABASE).unwrap_or(usual.database),
            username: self.key(USERNAME).unwrap_or(usual.username),
            password: self.key(PASSWORD).unwrap_or(usual.password),
        })
    }

    /// Fills in the keys, and what the Secret's makers leave unsaid. A database is never guessed: a backup of the
    /// wrong one would look as good as any.
    pub fn complete(&self, spec: &mut PostgresConnectionSpec, named: &Keys) -> Result {
        let mut keys = self.keys(named);
        let has = |key: &String| {
            self.values
                .get(key)
                .is_some_and(|value| !matches!(value.trim(), "" | "*"))
        };
        let url = keys.url.as_ref().map(|key| {
            let why = |why| {
                Error::new(
                    format!("key {key:?} of Secret {:?} {why}", self.name),
                    "correct it, or name another with --url-key",
                )
            };
            self.values
                .get(key)
                .ok_or("does not exist")
                .and_then(|url| Login::parse(url))
                .map_err(why)
        });
        let url = url.transpose()?.unwrap_or_default();
        if spec.tls.mode == SslMode::default() {
            let of_url = || Login::parse(&self.values[&self.url_key()?]).ok()?.ssl_mode;
            let own = self
                .key(&["pgsslmode", "sslmode"])
                .and_then(|key| self.values[&key].trim().parse().ok());
            spec.tls.mode = own.or_else(of_url).unwrap_or_default();
        }
        let variable = |names: &[&str]| {
            names
                .iter()
                .find_map(|name| self.workload.as_ref()?.1.get(*name).cloned())
        };
        let superuser = BITNAMI
            .into_iter()
            .find(|key| self.values.contains_key(*key));
        if let Some(key) = superuser.filter(|_| {
            named.password_key.is_none()
                && spec.username.as_ref().is_none_or(|name| name == "postgres")
                && !has(&keys.username)
        }) {
            (keys.password, spec.username) = (key.into(), Some("postgres".into()));
        }
        let zalandos = self
            .name
            .strip_suffix(".credentials.postgresql.acid.zalan.do")
            .and_then(|start| start.rsplit('.').next());
        let bitnamis = self
            .workload
            .as_ref()
            .map(|(name, _)| name.as_str())
            .or(self.is_bitnamis().then_some(&self.name));
        let password = (url.password.is_some() || spec.tls.client_certificate_secret.is_some())
            .then(String::new);
        let parts = [
            (
                &mut spec.host,
                url.host,
                &keys.host,
                zalandos.or(bitnamis).map(String::from),
                "--host HOST",
            ),
            (
                &mut spec.database,
                url.database,
                &keys.database,
                variable(&["POSTGRES_DATABASE", "POSTGRES_DB"]),
                "--database NAME",
            ),
            (
                &mut spec.username,
                url.username,
                &keys.username,
                variable(&["POSTGRES_USER"]),
                "--username ROLE",
            ),
            (
                &mut None,
                password,
                &keys.password,
                None,
                "--password-key KEY",
            ),
        ];
        let mut flags = Vec::new();
        for (given, in_url, key, implied, flag) in parts {
            if given.is_none() && in_url.is_none() && !has(key) {
                flags.extend(implied.is_none().then_some(flag));
                *given = implied;
            }
        }
        spec.secret.keys = keys;
        if flags.is_empty() {
            return Ok(());
        }
        let seen = text::some_of(&Vec::from_iter(self.values.keys()));
        let or_url = if flags.len() == 4 {
            ", or --url-key KEY"
        } else {
            ""
        };
        Err(Error::new(
            format!(
                "Secret {:?} does not say all that is needed; its keys are: {seen}",
                self.name
            ),
            format!("add {}{or_url}", flags.join(" ")),
        ))
    }
}
