//! Trying a configuration on an empty server. It shows whether PostgreSQL starts with it, and whether the instance and
//! a replica can log in.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use pg_api::cluster::Setup;
use pg_api::cluster::names::MAJOR_VARIABLE;

use crate::config::{self, Config};
use crate::process::{Exit, Process};
use crate::{Result, overrides, probe, volume};

const SCRATCH: &str = "/tmp/kubectl-pg-trial";
/// Kubernetes copies this file into the pod's status.
const TERMINATION_LOG: &str = "/dev/termination-log";
const LOGINS: &str = "local all postgres trust\nhostssl replication postgres 127.0.0.1/32 trust\n";

/// PostgreSQL still checks a value in the file that an option overrides. Archiving is off since this server's WAL
/// would spoil the real archive.
const SCRIPT: &str = r#"
    export PGDATA="$SCRATCH/data" PGHOST="$SCRATCH" PGPORT=5433 PGUSER=postgres PGCONNECT_TIMEOUT=30
    trap 'pg_ctl stop --mode immediate 2>/dev/null || true; rm -rf "$SCRATCH"' EXIT
    initdb --username postgres --encoding UTF8 --auth reject --no-sync
    if [ -f "$OVERRIDES" ]; then cp "$OVERRIDES" "$PGDATA"; fi
    pg_ctl start --wait --timeout 300 -o "--config-file=$SCRATCH/postgresql.conf -c hba_file=$SCRATCH/pg_hba.conf \
        -k $SCRATCH -h 127.0.0.1 -p $PGPORT -c archive_mode=off $MORE_OPTIONS" >&2
    PGOPTIONS=$OPTIONS psql -Xw -c "$STATE" postgres
    psql -Xw -c IDENTIFY_SYSTEM "host=127.0.0.1 sslmode=require replication=true""#;

/// Starts an empty server just as the instance's own would start, with what ALTER SYSTEM has set. Only if that works can
/// the data be at fault.
pub fn start(config: &Config) -> Result<Process> {
    start_with(config, "")
}

fn start_with(config: &Config, options: &str) -> Result<Process> {
    let scratch = Path::new(SCRATCH);
    if scratch.exists() {
        fs::remove_dir_all(scratch)?;
    }
    fs::create_dir(scratch)?;
    config::write_certificate()?;
    let alone = Config {
        upstream: None,
        ..config.clone()
    };
    fs::write(scratch.join("postgresql.conf"), alone.settings())?;
    fs::write(scratch.join("pg_hba.conf"), LOGINS)?;
    let mut command = Command::new("sh");
    command.args(["-ec", SCRIPT]).current_dir("/tmp");
    command
        .env("SCRATCH", SCRATCH)
        .env("OPTIONS", probe::OPTIONS)
        .env("STATE", probe::STATE);
    command
        .env("MORE_OPTIONS", options)
        .env("OVERRIDES", overrides::file());
    Process::start(&mut command)
}

/// The whole work of the pod that the controller starts before a rollout.
pub fn run(setup: &Setup) -> Result {
    // The huge pages that there are belong to the running server.
    let try_it = || {
        wait(start_with(
            &Config::new(&setup.cluster, &setup.parameters),
            "-c huge_pages=off",
        )?)
    };
    let result = check_major().and_then(|()| try_it());
    if let Err(error) = &result {
        fs::write(TERMINATION_LOG, error.to_string()).ok();
    }
    result
}

/// An empty server of any major starts, and the volumes suit only one.
fn check_major() -> Result {
    match std::env::var(MAJOR_VARIABLE)
        .ok()
        .zip(volume::programs_major())
    {
        Some((of_data, of_image)) if of_data != of_image => Err(format!(
            "the image has PostgreSQL {of_image}, and the volumes need {of_data}"
        )
        .into()),
        _ => Ok(()),
    }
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
