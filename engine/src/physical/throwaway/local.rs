//! A throwaway server outside of Kubernetes. It is the `postgres` on the PATH, run as this user.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use pg_core::{Failure, Reason, Result};

/// The server gets no credential.
const VARIABLES: [&str; 4] = ["PATH", "LD_LIBRARY_PATH", "LOCPATH", "LANG"];

/// Its input ends with this process, even if that is killed.
const CLEAN_UP: &str = r#"
read -r nothing
pg_ctl stop --mode immediate --pgdata "$1/data"
rm -rf "$1""#;

pub struct Local {
    pub folder: PathBuf,
    pub port: u16,
    cleaner: Child,
}

impl Local {
    pub fn prepare(parent: &Path) -> Result<Self> {
        if rustix::process::geteuid().is_root() {
            return Err(Failure::new(
                Reason::InvalidConfiguration,
                "this starts a PostgreSQL server, and that does not run as root",
                "run it as another user",
            ));
        }
        Self::in_a_new_folder(parent).map_err(|error| {
            Failure::new(
                Reason::InvalidConfiguration,
                format!("cannot prepare a server in {parent:?}: {error}"),
                "give --scratch a folder that this user may write to",
            )
        })
    }

    fn in_a_new_folder(parent: &Path) -> io::Result<Self> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let mut builder = tempfile::Builder::new();
        let folder = builder
            .prefix("pg-executor-")
            .permissions(private)
            .tempdir_in(parent)?
            .keep();
        let mut cleaner = shell(&folder);
        cleaner
            .args(["-c", CLEAN_UP, "clean-up"])
            .arg(&folder)
            .current_dir("/");
        cleaner
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Ok(Self {
            port: TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
                .local_addr()?
                .port(),
            cleaner: cleaner.spawn()?,
            folder,
        })
    }

    /// Does for one script what the server's container does in a pod.
    pub async fn run(&self, number: usize) -> io::Result<()> {
        let log = File::create(self.folder.join(format!("{number}.log")))?;
        let mut command = shell(&self.folder);
        command.args([
            "-e",
            &format!("{number}.sh"),
            "-c",
            &format!("port={}", self.port),
        ]);
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        let status = tokio::process::Command::from(command)
            .kill_on_drop(true)
            .status()
            .await?;
        fs::write(
            self.folder.join(format!("{number}.exit")),
            status.code().unwrap_or(1).to_string(),
        )
    }
}

impl Drop for Local {
    /// Waiting closes the cleaner's input.
    fn drop(&mut self) {
        self.cleaner.wait().ok();
    }
}

/// Ctrl-C does not reach it.
fn shell(folder: &Path) -> Command {
    let mut command = Command::new("sh");
    command.env_clear().current_dir(folder).process_group(0);
    command.envs(std::env::vars_os().filter(|(name, _)| VARIABLES.iter().any(|kept| name == kept)));
    command
}
