//! The server and the login, from a connection's spec and its mounted Secrets.

use std::io::Write;
use std::path::{Path, PathBuf};

use pg_api::connection::{LoginKeys, PostgresConnectionSpec};
use pg_api::task::mounts;
use pg_core::credential::{Credential, without_line_end};
use pg_core::login::Login;
use pg_core::names::{MAINTENANCE_DATABASE, check_database_name, check_host};
use pg_core::postgres_url::SslMode;
use pg_core::{Failure, Reason, Result};
use pg_engine::postgres::Server;
use pg_engine::postgres::server::DEFAULT_PORT;

use super::context::Context;
use super::secret::MountedSecret;

/// Each setting comes from the spec, or else from the Secret's URL, or else from its own key.
pub fn for_backup(context: &Context) -> Result<Server> {
    let spec = &context.task.connection;
    let secret = LoginSecret {
        mounted: MountedSecret::new(&spec.secret.name, mounts::CONNECTION),
        keys: &spec.secret.keys,
    };
    let url = secret.url()?;
    let port = secret.port(spec.port.map(|port| port.to_string()).or(url.port))?;
    let ca = ca_file(spec)?;
    let certificate = match &spec.tls.client_certificate_secret {
        Some(name) => Some(client_certificate(name)?),
        None => None,
    };
    let host = secret.given_or_stored(spec.host.clone().or(url.host), &secret.keys.host)?;
    let database = secret.given_or_stored(
        spec.database.clone().or(url.database),
        &secret.keys.database,
    )?;
    check_host(&host)?;
    check_database_name(&database)?;

    let username = match &spec.username {
        Some(username) => Credential::Given(username.clone()),
        None => secret.username()?,
    };
    let mut password = secret.password()?;
    if certificate.is_some() && password.read().is_err() {
        // A client certificate can take the place of a password.
        password = Credential::Given(String::new());
    }
    let ssl_mode = match url.ssl_mode {
        Some(mode) if spec.tls.mode == SslMode::default() => mode,
        _ => spec.tls.mode,
    };
    Ok(Server {
        host,
        port,
        database,
        username,
        password,
        certificate,
        ssl_mode,
        ca,
        application: "kubectl-pg".into(),
        patience: context.patience,
    })
}

/// The same server, with the connection's login for restores if it has one.
pub fn for_restore(context: &Context) -> Result<Server> {
    let mut server = for_backup(context)?;
    if let Some(login) = &context.task.connection.restore.secret {
        let secret = LoginSecret {
            mounted: MountedSecret::new(&login.name, mounts::RESTORE_LOGIN),
            keys: &login.keys,
        };
        server.username = secret.username()?;
        server.password = secret.password()?;
    }
    Ok(server)
}

/// The same server, with the connection's login for replication.
pub fn for_replication(context: &Context) -> Result<Server> {
    let Some(replication) = &context.task.connection.replication else {
        return Err(Failure::internal(
            "the connection has no login for replication",
        ));
    };
    let secret = LoginSecret {
        mounted: MountedSecret::new(&replication.secret.name, mounts::REPLICATION_LOGIN),
        keys: &replication.secret.keys,
    };
    let mut server = for_backup(context)?;
    server.username = match &replication.username {
        Some(username) => Credential::Given(username.clone()),
        None => secret.username()?,
    };
    server.password = secret.password()?;
    if server.certificate.is_some() && server.password.read().is_err() {
        server.password = Credential::Given(String::new());
    }
    let database = replication.database.as_deref();
    server.database = database.unwrap_or(MAINTENANCE_DATABASE).into();
    Ok(server)
}

struct LoginSecret<'a> {
    mounted: MountedSecret,
    keys: &'a LoginKeys,
}

impl LoginSecret<'_> {
    /// Empty if the spec names no key with a URL.
    fn url(&self) -> Result<Login> {
        match &self.keys.url {
            Some(key) => self.mounted.login(key),
            None => Ok(Login::default()),
        }
    }

    fn username(&self) -> Result<Credential> {
        self.credential(&self.keys.username, |url| url.username)
    }

    fn password(&self) -> Result<Credential> {
        self.credential(&self.keys.password, |url| url.password)
    }

    /// From the URL if it has this part, and otherwise from `key`.
    fn credential(&self, key: &str, part_of: fn(Login) -> Option<String>) -> Result<Credential> {
        if let Some(url_key) = self.keys.url.clone()
            && part_of(self.url()?).is_some()
        {
            let secret = self.mounted.clone();
            let read = move || Ok(part_of(secret.login(&url_key)?).unwrap_or_default());
            return Ok(Credential::rotating(read));
        }
        Ok(self.mounted.credential(key))
    }

    fn given_or_stored(&self, given: Option<String>, key: &str) -> Result<String> {
        match given {
            Some(value) => Ok(value),
            None => Ok(without_line_end(&self.mounted.required(key)?).to_owned()),
        }
    }

    fn port(&self, given: Option<String>) -> Result<u16> {
        let key = &self.keys.port;
        let stored = self.mounted.optional(key)?;
        let Some(port) = given.or(stored) else {
            return Ok(DEFAULT_PORT);
        };
        port.trim().parse().map_err(|_| {
            let name = &self.mounted.name;
            Failure::new(
                Reason::InvalidConfiguration,
                format!("key {key:?} of Secret {name:?} is not a port number"),
                "correct it, or give the port in the connection",
            )
        })
    }
}

fn ca_file(spec: &PostgresConnectionSpec) -> Result<Option<PathBuf>> {
    let Some(ca) = &spec.tls.ca else {
        return Ok(None);
    };
    // Read here only for the clear message if the key is missing.
    MountedSecret::new(&ca.name, mounts::CONNECTION_CA).required(&ca.key)?;
    Ok(Some(Path::new(mounts::CONNECTION_CA).join(&ca.key)))
}

/// The files of the certificate and its key. libpq refuses a key that others can read, as they can
/// a mounted one. So both files are copied to the pod's memory.
fn client_certificate(name: &str) -> Result<(PathBuf, PathBuf)> {
    let secret = MountedSecret::new(name, mounts::CLIENT_CERTIFICATE);
    let copy = |key| {
        let content = secret.required(key)?;
        let mut file = tempfile::NamedTempFile::new().map_err(Failure::internal)?;
        file.write_all(content.as_bytes())
            .map_err(Failure::internal)?;
        file.into_temp_path().keep().map_err(Failure::internal)
    };
    Ok((copy("tls.crt")?, copy("tls.key")?))
}
