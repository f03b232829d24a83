//! Trying a configuration on an empty server. It shows whether PostgreSQL starts with it, and whether the instance and
//! a replica can log in.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use pg_api::cluster::Setup;

use crate::config::{self, Config};
use crate::process::{Exit, Process};
use crate::{Result, probe};

const SCRATCH: &str = "/tmp/kubectl-pg-trial";
/// Kubernetes copies this file into the pod's status.
const TERMINATION_LOG: &str = "/dev/termination-log";
const LOGINS: &str = "local all postgres trust\nhostssl replication postgres 127.0.0.1/32 trust\n";

/// PostgreSQL still checks a value in the file that an option overrides. Archiving is off since this server's WAL
/// would spoil the real archive, and huge pages since the real server has them.
const SCRIPT: &str = r#"
    export PGDATA="$SCRATCH/data" PGHOST="$SCRATCH" PGPORT=5433 PGUSER=postgres PGCONNECT_TIMEOUT=30
    trap 'pg_ctl stop --mode immediate 2>/dev/null || true; rm -rf "$SCRATCH"' EXIT
    initdb --username postgres --encoding UTF8 --auth reject --no-sync
    pg_ctl start --wait --timeout 300 -o "--config-file=$SCRATCH/postgresql.conf -c hba_file=$SCRATCH/pg_hba.conf \
        -k $SCRATCH -h 127.0.0.1 -p $PGPORT -c archive_mode=off -c huge_pages=off" >&2
    PGOPTIONS=$OPTIONS psql -Xw -c "$STATE" postgres
    psql -Xw -c IDENTIFY_SYSTEM "host=127.0.0.1 sslmode=require replication=true""#;

/// It succeeds if the configuration works.
pub fn start(config: &Config) -> Result<Process> {
    let scratch = Path::new(SCRATCH);
    if scratch.exists() {
        fs::remove_dir_all(scratch)?;
    }
    fs::create_dir(scratch)?;
    config::write_certificate()?;
    let alone = Config { upstream: None, ..config.clone() };
    fs::write(scratch.join("postgresql.conf"), alone.settings())?;
    fs::write(scratch.join("pg_hba.conf"), LOGINS)?;
    let mut command = Command::new("sh");
    command.args(["-ec", SCRIPT]).current_dir("/tmp");
    command.env("SCRATCH", SCRATCH).env("OPTIONS", probe::OPTIONS).env("STATE", probe::STATE);
    Process::start(&mut command)
}

/// The whole work of the pod that the controller starts before a rollout.
pub fn run(setup: &Setup) -> Result {
    let result = start(&Config::new(&setup.cluster, &setup.parameters)).and_then(wait);
    if let Err(error) = &result {
        fs::write(TERMINATION_LOG, error.to_string()).ok();
    }
    result
}

fn wait(mut process: Process) -> Result {
    loop {
        match process.exit() {
            None => std::thread::sleep(Duration::from_millis(20)),
            Some(Exit::Success) => return Ok(()),
            Some(_) => return Err(process.complaint().unwrap_or("see the log".into()).into()),
        }
    }
}
