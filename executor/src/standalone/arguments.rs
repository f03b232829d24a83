//! The flags that several commands share, and what their values name.

use std::path::{Path, PathBuf};
use std::time::Duration;

use pg_core::options::MAX_JOBS;
use pg_core::store::StoreUrl;
use pg_core::{Failure, Reason, Result};
use pg_engine::postgres::Server;
use pg_repository::encryption::Identities;
use pg_repository::store::{Client, Location, disk};

#[derive(clap::Args)]
pub struct Keys {
    /// A file of age private keys, for an encrypted backup.
    #[arg(long, value_name = "FILE")]
    identity: Option<PathBuf>,
}

impl Keys {
    pub fn read(&self) -> Result<Identities> {
        let Some(file) = &self.identity else {
            return Ok(Identities::default());
        };
        // The path is not repeated: it may be the key itself, given by mistake.
        let content = std::fs::read_to_string(file).map_err(|error| {
            Failure::new(
                Reason::WrongKey,
                format!("cannot read the file that --identity names: {error}"),
                "check its path",
            )
        })?;
        Identities::parse(&content, "the file that --identity names")
    }
}

#[derive(clap::Args)]
pub struct Jobs {
    /// How many connections move rows at once [default: the CPUs, from 2 to 4]
    #[arg(long, short, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=i64::from(MAX_JOBS)))]
    jobs: Option<u8>,
}

impl Jobs {
    pub fn count(&self) -> Option<usize> {
        self.jobs.map(Into::into)
    }
}

pub fn server(url: &str, patience: Duration) -> Result<Server> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let server = Server::from_url(url, variable)?;
    Ok(Server { patience, ..server })
}

pub async fn in_a_bucket(url: &str, patience: Duration) -> Result<Location> {
    let url: StoreUrl = url.parse()?;
    let client = Client::from_environment(url.provider, patience).await?;
    client.location(&url)
}

pub async fn in_a_bucket_or_on_disk(from: &str, patience: Duration) -> Result<Location> {
    if from.contains("://") {
        return in_a_bucket(from, patience).await;
    }
    let path = Path::new(from);
    if !path.is_dir() {
        return Err(Failure::new(
            Reason::BackupNotFound,
            format!("{from:?} is not a folder"),
            "give s3://BUCKET/FOLDER, az://CONTAINER/FOLDER, or a folder on disk",
        ));
    }
    Ok(disk::location(path))
}
