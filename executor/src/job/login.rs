//! The server and the login, from a connection's spec and its mounted Secrets.

use std::io::Write;
use std::path::{Path, PathBuf};

use pg_api::connection::{
    LoginKeys, PostgresConnectionSpec, SslMode, check_database_name, check_host,
};
use pg_api::login::Login;
use pg_api::task::mounts;
use pg_api::{Failure, Reason};

use crate::Result;
use crate::postgres::Server;
use crate::postgres::server::DEFAULT_PORT;
use crate::secret::{Credential, MountedSecret, without_line_end};

/// The username and the password, each from the Secret's URL where that has it.
fn credentials(secret: &MountedSecret, keys: &LoginKeys) -> Result<[Credential; 2]> {
    let of = |key: &String, part: fn(Login) -> Option<String>| {
        Ok(match &keys.url {
            Some(url) if part(secret.login(url)?).is_some() => Credential::InUrl {
                secret: secret.clone(),
                key: url.clone(),
                part,
            },
            _ => Credential::Mounted {
                secret: secret.clone(),
                key: key.clone(),
            },
        })
    };
    Ok([
        of(&keys.username, |login| login.username)?,
        of(&keys.password, |login| login.password)?,
    ])
}

pub fn for_backup(spec: &PostgresConnectionSpec) -> Result<Server> {
    let (secret, keys) = (
        MountedSecret::new(&spec.secret.name, mounts::CONNECTION),
        &spec.secret.keys,
    );
    let url = keys
        .url
        .as_ref()
        .map(|key| secret.login(key))
        .transpose()?
        .unwrap_or_default();
    let [username, password] = credentials(&secret, keys)?;
    let given_or_stored = |given: Option<String>, key| match given {
        Some(value) => Ok(value),
        None => secret
            .required(key)
            .map(|value| without_line_end(&value).to_owned()),
    };
    let port = spec
        .port
        .map(|port| port.to_string())
        .or(url.port)
        .or(secret.optional(&keys.port)?);
    let port = port
        .map_or(Ok(DEFAULT_PORT), |port| port.trim().parse())
        .map_err(|_| {
            let cause = format!(
                "key {:?} of Secret {:?} is not a port number",
                keys.port, secret.name
            );
            Failure::new(
                Reason::InvalidConfiguration,
                cause,
                "correct it, or give the port in the connection",
            )
        })?;
    if let Some(ca) = &spec.tls.ca {
        MountedSecret::new(&ca.name, mounts::CONNECTION_CA).required(&ca.key)?;
    }
    let certificate = spec
        .tls
        .client_certificate_secret
        .as_deref()
        .map(client_certificate)
        .transpose()?;
    let server = Server {
        host: given_or_stored(spec.host.clone().or(url.host), &keys.host)?,
        port,
        database: given_or_stored(spec.database.clone().or(url.database), &keys.database)?,
        username: spec.username.clone().map_or(username, Credential::Given),
        password: if certificate.is_some() && password.read().is_err() {
            Credential::Given(String::new())
        } else {
            password
        },
        certificate,
        ssl_mode: url
            .ssl_mode
            .filter(|_| spec.tls.mode == SslMode::default())
            .unwrap_or(spec.tls.mode),
        ca: spec
            .tls
            .ca
            .as_ref()
            .map(|ca| Path::new(mounts::CONNECTION_CA).join(&ca.key)),
        application: "kubectl-pg".into(),
    };
    check_host(&server.host)?;
    check_database_name(&server.database)?;
    Ok(server)
}

/// libpq refuses a key that others can read, as a mounted one is. So both files are copied to the pod's memory.
fn client_certificate(name: &str) -> Result<(PathBuf, PathBuf)> {
    let copy = |key| {
        let (content, mut file) = (
            MountedSecret::new(name, mounts::CLIENT_CERTIFICATE).required(key)?,
            tempfile::NamedTempFile::new().map_err(Failure::internal)?,
        );
        file.write_all(content.as_bytes())
            .map_err(Failure::internal)?;
        file.into_temp_path().keep().map_err(Failure::internal)
    };
    Ok((copy("tls.crt")?, copy("tls.key")?))
}

pub fn for_restore(spec: &PostgresConnectionSpec) -> Result<Server> {
    let server = for_backup(spec)?;
    let Some(login) = &spec.restore.secret else {
        return Ok(server);
    };
    let [username, password] = credentials(
        &MountedSecret::new(&login.name, mounts::RESTORE_LOGIN),
        &login.keys,
    )?;
    Ok(Server {
        username,
        password,
        ..server
    })
}
