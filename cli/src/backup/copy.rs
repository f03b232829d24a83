//! `kubectl pg backup copy`.

use kube::ResourceExt;
use pg_api::{Backup, BackupStore, names};
use pg_core::{Reason, text};

use super::latest;
use crate::error::Result;
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::run::start::StartFlags;

const HELP: &str = "\
Example:
  kubectl pg backup copy latest --to azure
The copy is a Backup of its own, and no schedule prunes it. An encrypted backup needs no private key.";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Copy {
    /// The backup's name, or `latest` for the newest good backup.
    #[arg(value_parser = object_name)]
    backup: String,
    /// The store to copy it to.
    #[arg(long, value_name = "STORE", value_parser = object_name)]
    to: String,
    /// The copy's name [default: the backup's name, with -copy and a suffix]
    #[arg(long, value_parser = object_name)]
    name: Option<String>,
    /// Pin the copy, so that nothing deletes it.
    #[arg(long)]
    keep: bool,
    /// Fail if it has not finished within this time [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    deadline: Option<i64>,
    #[command(flatten)]
    start: StartFlags,
}

impl Copy {
    pub async fn run(self, session: &Session) -> Result {
        let original = latest::get(session, &self.backup).await?;
        let from: BackupStore = session.get(&original.spec.store).await?;
        let to: BackupStore = session.get(&self.to).await?;
        match original.admit_copy(&from, &to) {
            // The copy will wait for the backup to finish.
            Err(failure) if failure.reason == Reason::BackupNotReady => {}
            admitted => admitted?,
        }
        let name = self.name.unwrap_or_else(|| default_name(&original));
        let mut copy = original.copy_to(&self.to, &name);
        copy.spec.keep = self.keep;
        if let Some(seconds) = self.deadline {
            copy.spec.run.deadline_seconds = seconds;
        }
        self.start.submit(session, copy).await
    }
}

fn default_name(original: &Backup) -> String {
    let suffix = rand::random::<u16>();
    format!(
        "{}-copy-{suffix:04x}",
        names::shorten(&original.name_any(), 240)
    )
}
