//! The primary that is to be upgraded, as the Job reaches it.

use pg_api::cluster::names::mounts;
use pg_api::cluster::upgrade::{Plan, programs_folder};
use pg_core::retry::{DEFAULT_PATIENCE, Retry};
use tokio::process::Command;

use super::program::output_of;
use crate::error::Result;
use crate::leases::Leases;
use crate::secrets;

pub struct LiveServer {
    pub address: String,
    pub term: u64,
    /// The present one, and those from before earlier upgrades.
    pub system_identifiers: Vec<String>,
    password: String,
    psql: String,
}

impl LiveServer {
    pub async fn find(leases: &Leases, plan: &Plan) -> Result<Self> {
        let board = Retry::for_up_to(DEFAULT_PATIENCE)
            .run(|_| true, || leases.board())
            .await?;
        let record = board.record.unwrap_or_default();
        let primary = record.serving().ok_or("the cluster has no primary")?;
        let earlier = record
            .upgraded
            .iter()
            .flat_map(|upgraded| &upgraded.former_system_identifiers);
        let system_identifiers = earlier
            .chain([&record.system_identifier])
            .cloned()
            .collect();
        Ok(Self {
            address: primary.address.clone(),
            term: record.term,
            system_identifiers,
            password: secrets::read(mounts::SUPERUSER, "password")?,
            psql: format!("{}/bin/psql", programs_folder(plan.from)),
        })
    }

    /// Lets the command's clients log in as the superuser.
    pub fn log_in(&self, command: &mut Command) {
        command
            .env("PGHOST", &self.address)
            .env("PGPASSWORD", &self.password)
            .env("PGSSLMODE", "require")
            .env("PGCHANNELBINDING", "require")
            .env("PGCONNECT_TIMEOUT", "10")
            .env(
                "PGOPTIONS",
                "-c search_path=pg_catalog -c statement_timeout=0",
            );
    }

    /// The values of the query's only column.
    pub async fn values(&self, database: &str, query: &str) -> Result<Vec<String>> {
        let mut psql = Command::new(&self.psql);
        psql.args(["-XAtqw", "--record-separator-zero", "-c", query]);
        psql.env("PGDATABASE", database)
            .env("PGCLIENTENCODING", "UTF8");
        self.log_in(&mut psql);
        let output = output_of("a query on the primary", &mut psql).await?;
        Ok(output.split_terminator('\0').map(String::from).collect())
    }

    pub async fn value(&self, query: &str) -> Result<String> {
        Ok(self.values("postgres", query).await?.concat())
    }

    /// Each value of the query, with the name of its database.
    pub async fn in_each_database(&self, query: &str) -> Result<Vec<(String, String)>> {
        let databases = "SELECT datname FROM pg_database WHERE datallowconn ORDER BY 1";
        let mut found = Vec::new();
        for database in self.values("postgres", databases).await? {
            let values = self.values(&database, query).await?;
            found.extend(values.into_iter().map(|value| (value, database.clone())));
        }
        Ok(found)
    }

    pub async fn wal_position(&self) -> Result<u64> {
        Ok(self
            .value("SELECT pg_current_wal_flush_lsn() - '0/0'")
            .await?
            .parse()?)
    }
}
