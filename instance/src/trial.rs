//! Trying a configuration on an empty server. That shows whether PostgreSQL starts with it, and
//! whether the instance and a replica can log in.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use pg_api::cluster::Setup;
use pg_api::cluster::names::MAJOR_VARIABLE;
use pg_api::image::ENSURE_USER_NAME;

use crate::config::Config;
use crate::error::Result;
use crate::process::{Exit, Process};
use crate::{control, overrides, probe, run_files};

const SCRATCH: &str = "/tmp/kubectl-pg-trial";
const PG_HBA_CONF: &str = "local all postgres trust\n\
                           hostssl replication postgres 127.0.0.1/32 trust\n";

/// PostgreSQL checks a value in the file even if an option overrides it. Archiving is off, because
/// this server's WAL would damage the real archive.
const SCRIPT: &str = r#"
    export PGDATA="$SCRATCH/data" PGHOST="$SCRATCH" PGPORT=5433 PGUSER=postgres PGCONNECT_TIMEOUT=30
    trap 'pg_ctl stop --mode immediate 2>/dev/null || true; rm -rf "$SCRATCH"' EXIT
    initdb --username postgres --encoding UTF8 --auth reject --no-sync
    if [ -f "$OVERRIDES" ]; then cp "$OVERRIDES" "$PGDATA"; fi
    pg_ctl start --wait --timeout 300 -o "--config-file=$SCRATCH/postgresql.conf \
        -c hba_file=$SCRATCH/pg_hba.conf -k $SCRATCH -h 127.0.0.1 -p $PGPORT \
        -c archive_mode=off $MORE_OPTIONS" >&2
    PGOPTIONS=$OPTIONS psql -Xw -c "$STATE" postgres
    psql -Xw -c IDENTIFY_SYSTEM "host=127.0.0.1 sslmode=require replication=true""#;

/// Starts an empty server with the same settings as the instance's own, including those of ALTER
/// SYSTEM. The data can be blamed for a failure only if this server starts.
pub fn start(config: &Config) -> Result<Process> {
    start_with(config, "")
}

fn start_with(config: &Config, options: &str) -> Result<Process> {
    let scratch = Path::new(SCRATCH);
    if scratch.exists() {
        fs::remove_dir_all(scratch)?;
    }
    fs::create_dir(scratch)?;
    run_files::write(&run_files::tls_files()?)?;
    let standalone = Config {
        upstream: None,
        ..config.clone()
    };
    fs::write(
        scratch.join("postgresql.conf"),
        standalone.postgresql_conf(),
    )?;
    fs::write(scratch.join("pg_hba.conf"), PG_HBA_CONF)?;
    let mut command = Command::new("sh");
    let script = format!("{ENSURE_USER_NAME}\n{SCRIPT}");
    command.args(["-ec", &script]).current_dir("/tmp");
    command
        .env("SCRATCH", SCRATCH)
        .env("OPTIONS", probe::SESSION_OPTIONS)
        .env("STATE", probe::STATUS_QUERY)
        .env("MORE_OPTIONS", options)
        .env("OVERRIDES", overrides::file());
    Process::start(&mut command)
}

/// This is all that the pod does which the controller starts before a rollout.
pub fn run(setup: &Setup) -> Result {
    check_major()?;
    let config = Config::new(&setup.cluster, &setup.parameters);
    // The node's huge pages are in use by the running server.
    let process = start_with(&config, "-c huge_pages=off")?;
    wait(process)
}

/// An empty server of any major version starts, but the volumes work with only one.
fn check_major() -> Result {
    if let Ok(of_data) = std::env::var(MAJOR_VARIABLE)
        && let Some(of_image) = control::program_major()
        && of_data != of_image
    {
        let message =
            format!("the image has PostgreSQL {of_image}, and the volumes need {of_data}");
        return Err(message.into());
    }
    Ok(())
}

fn wait(mut process: Process) -> Result {
    loop {
        match process.poll_exit() {
            None => std::thread::sleep(Duration::from_millis(20)),
            Some(Exit::Success) => return Ok(()),
            Some(Exit::Failure | Exit::Killed) => {
                let cause = process
                    .first_error()
                    .unwrap_or_else(|| "see the log".into());
                return Err(cause.into());
            }
        }
    }
}
