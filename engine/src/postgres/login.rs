//! Opening a connection, and finding out why one was refused.

use std::time::Duration;

use pg_core::postgres_url::SslMode;
use pg_core::{Failure, Reason, Result};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio_postgres::config::SslMode as Negotiation;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config};

use super::Server;
use super::errors::{self, SEE_SERVER_LOG};
use super::tls::{Handshake, Tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
pub const KEEPALIVE_IDLE: Duration = Duration::from_secs(30);

const CHECK_THE_LOGIN: &str = "check the username and the password";
const CHECK_THE_NAME: &str = "check the database's name";

/// The connection is cut when the sender is dropped.
pub type Connected = (Client, oneshot::Sender<()>);

struct Refusal {
    error: tokio_postgres::Error,
    is_about_tls: bool,
}

impl Refusal {
    /// A pooler gives all its refusals this one code.
    fn is_from_a_pooler(&self) -> bool {
        self.error.code() == Some(&SqlState::PROTOCOL_VIOLATION)
    }

    /// The client library gave up, as it does when it is asked for a password and has none.
    fn is_our_own(&self) -> bool {
        !self.is_about_tls && errors::is_from_the_library(&self.error)
    }
}

pub async fn connect(server: &Server, database: &str) -> Result<Connected> {
    let password = server.password.read()?;
    let refusal = match log_in(server, config(server, database, &password)?).await? {
        Ok(connected) => return Ok(connected),
        Err(refusal) => refusal,
    };
    let words = errors::words(&refusal.error);
    let (reason, hint) = match refusal.error.code().map(SqlState::code) {
        Some("28P01") if password.ends_with(['\n', '\r']) => (
            Reason::AuthenticationFailed,
            "the password ends in a newline; if that is not meant, store it without one",
        ),
        Some("28P01") => (Reason::AuthenticationFailed, CHECK_THE_LOGIN),
        Some("28000") => (
            Reason::AuthenticationFailed,
            "check the role, the server's pg_hba.conf and the TLS mode",
        ),
        Some("3D000") => (Reason::DatabaseNotFound, CHECK_THE_NAME),
        Some("42501") => (
            Reason::PermissionDenied,
            "GRANT CONNECT on the database to the role",
        ),
        Some("53300") => (
            Reason::DatabaseError,
            "close idle sessions, or raise the limit on connections",
        ),
        _ if refusal.is_from_a_pooler() => {
            Box::pin(why_a_pooler_refuses(server, database, &password)).await?
        }
        None if refusal.is_about_tls => (
            Reason::InvalidConfiguration,
            "check the TLS mode, the CA, and the name in the server's certificate",
        ),
        None if password.is_empty() && refusal.is_our_own() => (
            Reason::AuthenticationFailed,
            "give a password: the server asks for one",
        ),
        None | Some("57P03") => return Err(errors::unreachable(server, &words)),
        Some(_) => (Reason::DatabaseError, SEE_SERVER_LOG),
    };
    let cause = format!(
        "cannot log in to {} as {:?}: {words}",
        server.address(),
        server.username()?
    );
    Err(Failure::new(reason, cause, hint))
}

/// Whether a login may bring `options`, as `PGOPTIONS` does. PgBouncer refuses them.
pub async fn accepts_options(server: &Server, database: &str, options: &str) -> Result<bool> {
    let mut config = config(server, database, &server.password.read()?)?;
    config.options(options);
    Ok(!log_in(server, config)
        .await?
        .is_err_and(|refusal| refusal.is_from_a_pooler()))
}

/// Only a pooler's words tell a missing database from a wrong password, so this tries other logins.
async fn why_a_pooler_refuses(
    server: &Server,
    database: &str,
    password: &str,
) -> Result<(Reason, &'static str)> {
    let unknown = (
        Reason::DatabaseError,
        "check the pooler's list of databases, its limits and its log",
    );
    let mut others = vec![server.database.as_str(), "postgres", "template1"];
    others.dedup();
    for other in others.into_iter().filter(|other| *other != database) {
        if let Ok((client, _hang_up)) = log_in(server, config(server, other, password)?).await? {
            let query =
                "SELECT FROM pg_catalog.pg_database WHERE datname OPERATOR(pg_catalog.=) $1";
            let found = client
                .query_typed(query, &[(&database, tokio_postgres::types::Type::NAME)])
                .await;
            let is_missing = found.is_ok_and(|rows| rows.is_empty());
            return Ok(if is_missing {
                (Reason::DatabaseNotFound, CHECK_THE_NAME)
            } else {
                unknown
            });
        }
    }
    // A pooler that is full refuses before it asks for a password.
    let without_password = log_in(server, config(server, database, "")?).await?;
    if without_password.is_err_and(|refusal| refusal.is_our_own()) {
        return Ok((
            Reason::AuthenticationFailed,
            "check the username and the password, and that the pooler has this database",
        ));
    }
    Ok(unknown)
}

fn config(server: &Server, database: &str, password: &str) -> Result<Config> {
    let mut config = Config::new();
    config
        .user(server.username()?)
        .dbname(database)
        .application_name(&server.application);
    if !password.is_empty() {
        config.password(password);
    }
    Ok(config)
}

async fn log_in(server: &Server, config: Config) -> Result<Result<Connected, Refusal>> {
    let timed_out = |_| errors::unreachable(server, "no answer within 8 s");
    tokio::time::timeout(CONNECT_TIMEOUT, Box::pin(negotiate(server, config)))
        .await
        .map_err(timed_out)?
}

/// As libpq, `allow` and `prefer` try the other way when the server turns the first one down.
async fn negotiate(server: &Server, mut config: Config) -> Result<Result<Connected, Refusal>> {
    let (first, second) = match server.ssl_mode {
        SslMode::Disable => (Negotiation::Disable, None),
        SslMode::Allow => (Negotiation::Disable, Some(Negotiation::Require)),
        SslMode::Prefer => (Negotiation::Prefer, Some(Negotiation::Disable)),
        SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => (Negotiation::Require, None),
    };
    let refusal = match start(server, config.ssl_mode(first)).await? {
        Ok(connected) => return Ok(Ok(connected)),
        Err(refusal) => refusal,
    };
    let is_turned_down = refusal.is_about_tls
        || refusal.error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION);
    let Some(second) = second.filter(|_| is_turned_down) else {
        return Ok(Err(refusal));
    };
    Ok(match start(server, config.ssl_mode(second)).await? {
        Err(later) if later.error.code() != Some(&SqlState::INVALID_PASSWORD) => Err(refusal),
        result => result,
    })
}

async fn start(server: &Server, config: &Config) -> Result<Result<Connected, Refusal>> {
    let socket = dial(server)
        .await
        .map_err(|error| errors::unreachable(server, &error.to_string()))?;
    let (tls, handshake) = Tls::new(server);
    let (client, connection) = match config
        .connect_raw(BufReader::with_capacity(256 << 10, socket), tls)
        .await
    {
        Ok(connected) => connected,
        Err(error) => {
            let is_about_tls = match *handshake.borrow() {
                Handshake::NotBegun => {
                    config.get_ssl_mode() == Negotiation::Require
                        && errors::is_from_the_library(&error)
                }
                Handshake::Begun => true,
                Handshake::Done => false,
            };
            return Ok(Err(Refusal {
                error,
                is_about_tls,
            }));
        }
    };
    let (hang_up, dropped) = oneshot::channel();
    // An idle connection says goodbye by itself. A busy one would first read its COPY to the end.
    let cut_off = async {
        dropped.await.ok();
        tokio::time::sleep(Duration::from_millis(50)).await;
    };
    tokio::spawn(async {
        tokio::select! {
            _ = connection => {}
            () = cut_off => {}
        }
    });
    Ok(Ok((client, hang_up)))
}

async fn dial(server: &Server) -> std::io::Result<TcpStream> {
    let socket = TcpStream::connect((server.host.as_str(), server.port)).await?;
    socket.set_nodelay(true)?;
    let keepalive = socket2::TcpKeepalive::new()
        .with_time(KEEPALIVE_IDLE)
        .with_interval(Duration::from_secs(10));
    socket2::SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
    Ok(socket)
}
