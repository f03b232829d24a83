//! Reading a login from a URL, as applications keep theirs in `DATABASE_URL`.

use percent_encoding::percent_decode_str;

use crate::connection::SslMode;

/// What a URL says. Deliberately not `Debug`.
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
    /// Takes `postgres://`, `postgresql://`, `postgresql+DRIVER://` and `jdbc:postgresql://`. Parameters that are for
    /// the application's own driver are passed over. No error repeats a part of the URL.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let jdbc = text.trim().strip_prefix("jdbc:");
        let url = url::Url::parse(jdbc.unwrap_or(text.trim())).map_err(
            |_| "is not a URL of one server, or has one of / ? # in its password that is not percent-encoded",
        )?;
        if !matches!(
            url.scheme().split('+').next(),
            Some("postgres" | "postgresql")
        ) {
            return Err("does not start with postgres://, postgresql:// or jdbc:postgresql://");
        }
        if url.fragment().is_some()
            || url.path().contains('@')
            || url.query().unwrap_or_default().split('&').any(|pair| {
                pair.split('=')
                    .next()
                    .is_some_and(|name| name.contains('@'))
            })
        {
            return Err("has one of / ? # in its password that is not percent-encoded");
        }
        let decode = |part: &str| {
            Some(percent_decode_str(part).decode_utf8_lossy().into_owned())
                .filter(|part| !part.is_empty())
        };
        let mut login = Self {
            host: url
                .host_str()
                .and_then(|host| decode(host.trim_matches(['[', ']']))),
            port: url.port().map(|port| port.to_string()),
            database: url.path().strip_prefix('/').and_then(decode),
            username: decode(url.username()),
            password: url.password().and_then(decode),
            ssl_mode: None,
        };
        for (name, value) in url
            .query()
            .unwrap_or_default()
            .split('&')
            .filter_map(|pair| pair.split_once('='))
        {
            // To JDBC a plus is a space, and to libpq it is itself.
            let value = if jdbc.is_some() {
                decode(&value.replace('+', " "))
            } else {
                decode(value)
            };
            match (name, value.as_deref()) {
                ("host", _) => login.host = value,
                ("port", _) => login.port = value,
                ("dbname", _) => login.database = value,
                ("user", _) => login.username = value,
                ("password", _) => login.password = value,
                ("sslmode", Some("no-verify")) => login.ssl_mode = Some(SslMode::Require),
                ("sslmode", Some(mode)) => {
                    login.ssl_mode = Some(mode.parse().map_err(|_| "has an unknown sslmode")?)
                }
                ("ssl", Some("true" | "require")) => {
                    login.ssl_mode = login.ssl_mode.or(Some(SslMode::Require))
                }
                _ => {}
            }
        }
        Ok(login)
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
