//! Reading a login from a URL, as applications keep theirs in `DATABASE_URL`.

use crate::postgres_url::{PostgresUrl, SslMode, UrlError};

const UNENCODED_PASSWORD: &str = "has one of / ? # in its password that is not percent-encoded";

/// What a URL says. It is not `Debug`, so that its password cannot reach a log.
#[derive(Default)]
pub struct Login {
    pub host: Option<String>,
    pub port: Option<String>,
    pub database: Option<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub ssl_mode: Option<SslMode>,
}

impl Login {
    /// Accepts `postgres://`, `postgresql://`, `postgresql+DRIVER://` and `jdbc:postgresql://`.
    /// Parameters that are for the application's own driver are ignored. An error is the end of a
    /// sentence about the URL, and never repeats a part of it.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let url = PostgresUrl::parse(text.trim()).map_err(explain)?;
        if url.has_at_sign_after_host() {
            return Err(UNENCODED_PASSWORD);
        }
        let get = |name| url.get(name).map_err(explain);
        Ok(Self {
            host: get("host")?,
            port: get("port")?,
            database: get("dbname")?,
            username: get("user")?,
            password: get("password")?,
            ssl_mode: ssl_mode(&url)?,
        })
    }
}

/// A parameter that is repeated with no value, or as `ssl=false`, does not turn TLS off again.
fn ssl_mode(url: &PostgresUrl) -> Result<Option<SslMode>, &'static str> {
    let modes = url.get_all("sslmode").map_err(explain)?;
    match modes.last().map(String::as_str) {
        Some("no-verify") => return Ok(Some(SslMode::Require)),
        Some(mode) => return mode.parse().map(Some).map_err(|_| "has an unknown sslmode"),
        None => {}
    }
    let switches = url.get_all("ssl").map_err(explain)?;
    let asks_for_tls = |value: &String| value == "true" || value == "require";
    Ok(switches
        .iter()
        .any(asks_for_tls)
        .then_some(SslMode::Require))
}

fn explain(error: UrlError) -> &'static str {
    match error {
        UrlError::Syntax(_) => {
            "is not a URL of one server, or has one of / ? # in its password that is not \
             percent-encoded"
        }
        UrlError::NotPostgres => {
            "does not start with postgres://, postgresql:// or jdbc:postgresql://"
        }
        UrlError::HasFragment => UNENCODED_PASSWORD,
        UrlError::NotUtf8 => "is not UTF-8 once it is decoded: write a % as %25",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_urls_of_common_drivers_give_the_same_login() {
        for url in [
            "postgres://me:a%20b%2B@db:6432/shop?sslmode=require\r\n",
            "postgresql+asyncpg://me:a%20b+@db:6432/shop?schema=public&ssl=true",
            "jdbc:postgresql://db:6432/shop?user=me&password=a+b%2B&sslmode=require&ApplicationName=x",
        ] {
            let Login {
                host,
                port,
                database,
                username,
                password,
                ssl_mode,
            } = Login::parse(url).unwrap();
            assert_eq!(
                [host, port, database, username, password].map(Option::unwrap),
                ["db", "6432", "shop", "me", "a b+"]
            );
            assert_eq!(ssl_mode, Some(SslMode::Require));
        }
    }

    #[test]
    fn a_repeated_parameter_takes_away_neither_tls_nor_the_password() {
        for query in ["sslmode=require&sslmode=&password", "ssl=true&ssl=false"] {
            let login = Login::parse(&format!("postgres://me:pw@db/shop?{query}")).unwrap();
            assert_eq!(login.ssl_mode, Some(SslMode::Require), "{query}");
            assert_eq!(login.password.as_deref(), Some("pw"), "{query}");
        }
    }

    #[test]
    fn a_password_that_breaks_the_url_is_never_taken_for_another_part() {
        for url in [
            "postgres://me:12/x@db/shop",
            "postgres://me:a/x@db/shop",
            "postgres://me:1#x@db/shop",
            "postgres://me:p@ss?w@db/shop",
            "mysql://db/a",
        ] {
            assert!(Login::parse(url).is_err(), "{url}");
        }
    }
}
