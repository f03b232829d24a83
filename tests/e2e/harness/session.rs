//! A session with a PostgreSQL server.

use std::sync::LazyLock;
use std::time::Duration;

use openssl::ssl::{SslConnector, SslMethod, SslVerifyMode};
use postgres::{Client, Config, Error, NoTls, SimpleQueryMessage};
use postgres_openssl::MakeTlsConnector;

use super::wait::record;

pub struct Session(Client);

impl Session {
    /// Without TLS, and without the timeouts that a sample database may set.
    pub fn plain(url: &str) -> Result<Self, Error> {
        let mut config: Config = url.parse()?;
        config.options("-c statement_timeout=0 -c idle_in_transaction_session_timeout=0");
        Self::from_login(config.connect(NoTls))
    }

    /// Over TLS, with any certificate. It gives up on a server whose packets have stopped.
    pub fn encrypted(url: &str) -> Result<Self, Error> {
        static TLS: LazyLock<SslConnector> = LazyLock::new(|| {
            let mut tls = SslConnector::builder(SslMethod::tls()).unwrap();
            tls.set_verify(SslVerifyMode::NONE);
            tls.build()
        });
        let mut config: Config = url.parse()?;
        config
            .connect_timeout(Duration::from_secs(5))
            .tcp_user_timeout(Duration::from_secs(20))
            .keepalives_idle(Duration::from_secs(5))
            .keepalives_interval(Duration::from_secs(1));
        Self::from_login(config.connect(MakeTlsConnector::new(TLS.clone())))
    }

    fn from_login(login: Result<Client, Error>) -> Result<Self, Error> {
        if let Err(error) = &login {
            record("logging in to PostgreSQL", format_args!("{error:?}"));
        }
        login.map(Self)
    }

    /// The rows of all the script's statements, one to a line, with `|` between columns.
    pub fn try_sql(&mut self, script: &str) -> Result<String, Error> {
        let rows = self.0.simple_query(script).map(|messages| lines(&messages));
        record(script, format_args!("{rows:?}"));
        rows
    }

    #[track_caller]
    pub fn sql(&mut self, script: &str) -> String {
        match self.try_sql(script) {
            Ok(rows) => rows,
            Err(error) => panic!("{script}\n{error:?}"),
        }
    }
}

fn lines(messages: &[SimpleQueryMessage]) -> String {
    let mut lines = Vec::new();
    for message in messages {
        if let SimpleQueryMessage::Row(row) = message {
            let columns: Vec<&str> = (0..row.len())
                .map(|column| row.get(column).unwrap_or_default())
                .collect();
            lines.push(columns.join("|"));
        }
    }
    lines.join("\n")
}
