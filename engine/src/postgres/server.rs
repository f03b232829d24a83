//! Where a server is and how to log in, and reading that from a URL.

use std::path::PathBuf;
use std::time::Duration;

use pg_core::credential::{Credential, without_line_end};
use pg_core::names::{check_database_name, check_host};
use pg_core::postgres_url::{PostgresUrl, SslMode, UrlError};
use pg_core::retry::DEFAULT_PATIENCE;
use pg_core::{Failure, Reason, Result};

pub const DEFAULT_PORT: u16 = 5432;
const URL_PARAMETERS: [&str; 9] = [
    "host",
    "port",
    "dbname",
    "user",
    "password",
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
];

#[derive(Clone)]
pub struct Server {
    pub host: String,
    pub port: u16,
    /// The database that the connection or the URL names.
    pub database: String,
    pub username: Credential,
    pub password: Credential,
    pub ssl_mode: SslMode,
    pub ca: Option<PathBuf>,
    /// The client's certificate and its key.
    pub certificate: Option<(PathBuf, PathBuf)>,
    /// The `application_name` of our sessions.
    pub application: String,
    /// How long to wait for a server that accepted a login before, and then stops answering.
    pub patience: Duration,
}

impl Server {
    pub fn address(&self) -> String {
        if self.host.contains(':') {
            format!("[{}]:{}", self.host, self.port)
        } else {
            format!("{}:{}", self.host, self.port)
        }
    }

    pub fn username(&self) -> Result<String> {
        Ok(without_line_end(&self.username.read()?).into())
    }

    /// The same server, with another `application_name`.
    pub fn named(&self, application: &str) -> Self {
        Self {
            application: application.into(),
            ..self.clone()
        }
    }

    /// Reads a libpq URL. What it leaves out comes from the `PG*` variables, which `variable` looks
    /// up. No error repeats the URL, since it may hold a password.
    pub fn from_url(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let url = PostgresUrl::parse(url).map_err(unparsable_url)?;
        if url.is_for_a_driver {
            return Err(unparsable_url(UrlError::NotPostgres));
        }
        if url
            .parameter_names()
            .any(|name| !URL_PARAMETERS.contains(&name))
        {
            let known = URL_PARAMETERS.join(", ");
            return Err(invalid_url(&format!("has a parameter other than {known}")));
        }
        let setting = |parameter: &str, variable_name: &str| -> Result<Option<String>> {
            let value = url.get(parameter).map_err(unparsable_url)?;
            Ok(value.or_else(|| variable(variable_name)))
        };

        let Some(user) = setting("user", "PGUSER")?.or_else(|| variable("USER")) else {
            return Err(invalid_url("names no user"));
        };
        let Some(host) = setting("host", "PGHOST")? else {
            return Err(invalid_url("names no host"));
        };
        let port = match setting("port", "PGPORT")? {
            Some(port) => port.parse().map_err(|_| invalid_url("has a bad port"))?,
            None => DEFAULT_PORT,
        };
        let Some(database) = setting("dbname", "PGDATABASE")? else {
            return Err(invalid_url("names no database"));
        };
        let password = setting("password", "PGPASSWORD")?.unwrap_or_default();
        let ssl_mode = match setting("sslmode", "PGSSLMODE")? {
            Some(mode) => mode
                .parse()
                .map_err(|_| invalid_url("has an unknown sslmode"))?,
            None => SslMode::Prefer,
        };
        let ca = setting("sslrootcert", "PGSSLROOTCERT")?.filter(|path| path != "system");
        let certificate = setting("sslcert", "PGSSLCERT")?.map(PathBuf::from);
        let key = setting("sslkey", "PGSSLKEY")?.map(PathBuf::from);
        check_host(&host)?;
        check_database_name(&database)?;
        Ok(Self {
            host,
            port,
            database,
            username: Credential::Given(user),
            password: Credential::Given(password),
            ssl_mode,
            ca: ca.map(PathBuf::from),
            certificate: certificate.zip(key),
            application: "kubectl-pg".into(),
            patience: DEFAULT_PATIENCE,
        })
    }
}

fn invalid_url(problem: &str) -> Failure {
    Failure::new(
        Reason::InvalidConfiguration,
        format!("the PostgreSQL URL {problem}"),
        "write postgres://USER@HOST:PORT/DATABASE, with any of @ : / ? # % in a part \
         percent-encoded; the password can come from PGPASSWORD",
    )
}

fn unparsable_url(error: UrlError) -> Failure {
    match error {
        UrlError::Syntax(error) => invalid_url(&format!("is not valid: {error}")),
        UrlError::NotPostgres => invalid_url("does not start with postgres://"),
        UrlError::HasFragment => invalid_url("has a # in it"),
        UrlError::NotUtf8 => invalid_url("is not UTF-8"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_decoded_as_libpq_does() {
        let server = Server::from_url(
            "postgresql://a%40b:p%3A%5C+@[::1]:6000/x%3Dy%20z?sslmode=verify-ca",
            |_| None,
        )
        .unwrap();
        assert_eq!(server.address(), "[::1]:6000");
        assert_eq!(server.database, "x=y z");
        assert_eq!(server.username().unwrap(), "a@b");
        assert_eq!(server.password.read().unwrap(), r"p:\+");
        assert_eq!(server.ssl_mode, SslMode::VerifyCa);
        assert_eq!(
            Server::from_url("postgres://u@h/..", |_| None)
                .unwrap()
                .database,
            ".."
        );
    }

    #[test]
    fn variables_fill_only_what_the_url_leaves_out() {
        let variable =
            |name: &str| matches!(name, "PGPASSWORD" | "PGUSER").then(|| name.to_lowercase());
        let server = Server::from_url("postgres://me@db/app", variable).unwrap();
        assert_eq!(server.username().unwrap(), "me");
        assert_eq!(server.password.read().unwrap(), "pgpassword");
    }

    #[test]
    fn a_bad_url_is_refused_without_repeating_it() {
        for (url, cause) in [
            ("mysql://u:hunter2@db/app", "postgres://"),
            ("postgres://u:hunter2@db", "no database"),
            ("postgres://u:hunter2/x@db/app", "not valid"),
            ("postgres://u:hunter2@db/app?options=x", "parameter"),
            ("postgres://u:hunter2@db/app?sslmode=on", "sslmode"),
        ] {
            let message = Server::from_url(url, |_| None).err().unwrap().to_string();
            assert!(
                message.contains(cause) && !message.contains("hunter2"),
                "{message}"
            );
        }
    }
}
