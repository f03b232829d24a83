//! Where a server is and how to log in, and reading that from a URL.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use pg_api::connection::{SslMode, check_database_name, check_host};
use pg_api::{Failure, Reason};

use crate::Result;
use crate::secret::{Credential, without_line_end};

pub const DEFAULT_PORT: u16 = 5432;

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

    pub fn named(&self, application: &str) -> Self {
        Self {
            application: application.into(),
            ..self.clone()
        }
    }

    /// Reads a libpq URL. What it leaves out comes from the `PG*` variables, which `variable` looks up.
    /// No error repeats the URL, since it may hold a password.
    pub fn from_url(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let invalid = |what: &str| {
            let hint = "write postgres://USER@HOST:PORT/DATABASE, with any of @ : / ? # % in a part percent-encoded; \
                        the password can come from PGPASSWORD";
            Failure::new(
                Reason::InvalidConfiguration,
                format!("the PostgreSQL URL {what}"),
                hint,
            )
        };
        let parsed =
            url::Url::parse(url).map_err(|error| invalid(&format!("is not valid: {error}")))?;
        if !matches!(parsed.scheme(), "postgres" | "postgresql") {
            return Err(invalid("does not start with postgres://"));
        }
        if parsed.fragment().is_some() {
            return Err(invalid("has a # in it"));
        }
        // The URL's own path is normalized, which would turn a database called `..` into none.
        let path = url
            .split('?')
            .next()
            .and_then(|start| start.splitn(4, '/').nth(3));
        let port = parsed.port().map(|port| port.to_string());
        let mut parts = [
            (
                "host",
                "PGHOST",
                parsed.host_str().map(|host| host.trim_matches(['[', ']'])),
            ),
            ("port", "PGPORT", port.as_deref()),
            ("dbname", "PGDATABASE", path),
            ("user", "PGUSER", Some(parsed.username())),
            ("password", "PGPASSWORD", parsed.password()),
            ("sslmode", "PGSSLMODE", None),
            ("sslrootcert", "PGSSLROOTCERT", None),
            ("sslcert", "PGSSLCERT", None),
            ("sslkey", "PGSSLKEY", None),
        ];
        for parameter in parsed
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|parameter| !parameter.is_empty())
        {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let known = parts.iter_mut().find(|(known, ..)| *known == name);
            let only = "has a parameter other than host, port, dbname, user, password, sslmode, sslrootcert, sslcert and sslkey";
            known.ok_or_else(|| invalid(only))?.2 = Some(value);
        }
        let [
            host,
            port,
            database,
            user,
            password,
            mode,
            ca,
            certificate,
            key,
        ] = parts.map(|(_, fallback, value)| match value {
            None | Some("") => Ok(variable(fallback)),
            Some(value) => percent_decode_str(value)
                .decode_utf8()
                .map(|v| Some(v.into_owned()))
                .map_err(|_| invalid("is not UTF-8")),
        });
        let user = user?
            .or_else(|| variable("USER"))
            .ok_or_else(|| invalid("names no user"))?;
        let server = Self {
            host: host?.ok_or_else(|| invalid("names no host"))?,
            port: port?
                .map_or(Ok(DEFAULT_PORT), |port| port.parse())
                .map_err(|_| invalid("has a bad port"))?,
            database: database?.ok_or_else(|| invalid("names no database"))?,
            username: Credential::Given(user),
            password: Credential::Given(password?.unwrap_or_default()),
            ssl_mode: mode?
                .map_or(Ok(SslMode::Prefer), |mode| mode.parse())
                .map_err(|_| invalid("has an unknown sslmode"))?,
            ca: ca?.filter(|path| path != "system").map(Into::into),
            certificate: certificate?
                .zip(key?)
                .map(|(certificate, key)| (certificate.into(), key.into())),
            application: "kubectl-pg".into(),
        };
        check_host(&server.host)?;
        check_database_name(&server.database)?;
        Ok(server)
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
        assert_eq!(
            (server.address(), server.database.as_str()),
            ("[::1]:6000".into(), "x=y z")
        );
        assert_eq!(
            (server.username().unwrap(), server.password.read().unwrap()),
            ("a@b".into(), r"p:\+".into())
        );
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
        assert_eq!(
            (server.username().unwrap(), server.password.read().unwrap()),
            ("me".into(), "pgpassword".into())
        );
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
