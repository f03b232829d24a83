//! `kubectl pg archive create`.

use kube::ResourceExt;
use pg_api::archive::{ArchiveSettings, WalArchiveSpec};
use pg_api::{BackupStore, PostgresConnection, WalArchive, names};
use pg_core::text;

use super::{refuse_if_owned, wait};
use crate::error::{Error, Result};
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::output;
use crate::overwrite::{OverwriteFlag, created_or_changed};
use crate::prompt::Confirmation;

const MAX_NAME_LENGTH: usize = 40;

const EXAMPLES: &str = "\
Examples:
  # The connection was added with --replication-secret, or is that of a cluster
  kubectl pg archive create
  kubectl pg archive create --connection db --keep-for 14d --base-cron '0 */6 * * *' --verify";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Create {
    /// The archive's name [default: the connection's]
    #[arg(value_parser = object_name)]
    name: Option<String>,
    /// The connection to archive [default: the only one]
    #[arg(long, value_parser = object_name)]
    connection: Option<String>,
    /// The store to write to [default: the only one]
    #[arg(long, value_parser = object_name)]
    store: Option<String>,
    #[command(flatten)]
    settings: ArchiveSettings,
    /// Archive a server that has no max_slot_wal_keep_size. Its disk fills up if archiving stops.
    #[arg(long)]
    allow_unbounded_slot: bool,
    #[command(flatten)]
    overwrite: OverwriteFlag,
    #[command(flatten)]
    confirmation: Confirmation,
    /// Return at once, and do not wait until the server can be recovered.
    #[arg(long)]
    no_wait: bool,
}

impl Create {
    pub async fn run(self, session: &Session) -> Result {
        self.settings.validate()?;
        let (connection, store) = self.connection_and_store(session).await?;
        let default_name = || names::shorten(&connection.replace('.', "-"), MAX_NAME_LENGTH);
        let name = self.name.unwrap_or_else(default_name);
        let spec = WalArchiveSpec {
            connection,
            store,
            settings: self.settings,
            allow_unbounded_slot: self.allow_unbounded_slot,
            suspend: false,
        };
        let archive = WalArchive::new(&name, spec);
        if !session.is_client_dry_run() {
            let archives = session.list::<WalArchive>().await?;
            refuse_a_second_archive(&archives, &archive)?;
            if self.overwrite.is_given()
                && let Some(warning) = loss_by_replacing(&archives, &archive)
            {
                self.confirmation.ask(session, &warning)?;
            }
        }
        let archive = self
            .overwrite
            .save_with(session, archive, replacement)
            .await?;
        let action = created_or_changed(&archive);
        if self.no_wait || session.is_dry_run() || archive.spec.suspend {
            return output::changed(session, &archive, action);
        }
        let archive = wait::until_recoverable(session, archive).await?;
        wait::report(session, &archive, action)
    }

    async fn connection_and_store(&self, session: &Session) -> Result<(String, String)> {
        // A dry run that names both needs no API server.
        if session.is_client_dry_run()
            && let Some(named) = self.connection.clone().zip(self.store.clone())
        {
            return Ok(named);
        }
        let connection: PostgresConnection = session
            .named_or_only(self.connection.as_deref(), "--connection")
            .await?;
        let store: BackupStore = session
            .named_or_only(self.store.as_deref(), "--store")
            .await?;
        connection.admit_physical()?;
        store.admit_backup()?;
        require_a_key_to_verify(&self.settings, &store)?;
        Ok((connection.name_any(), store.name_any()))
    }
}

/// Each verification would fail, and then nothing would be pruned.
pub fn require_a_key_to_verify(settings: &ArchiveSettings, store: &BackupStore) -> Result {
    let encryption = &store.spec.encryption;
    if settings.verify && !encryption.recipients.is_empty() && encryption.identity.is_none() {
        return Err(Error::new(
            format!(
                "--verify needs a private key, and store {:?} has none",
                store.name_any()
            ),
            "give it one with `store set --identity-secret`, or leave out --verify",
        ));
    }
    Ok(())
}

fn refuse_a_second_archive(archives: &[WalArchive], new: &WalArchive) -> Result {
    let is_the_same = |other: &&WalArchive| {
        other.spec.connection == new.spec.connection
            && other.spec.store == new.spec.store
            && other.name_any() != new.name_any()
    };
    let Some(other) = archives.iter().find(is_the_same) else {
        return Ok(());
    };
    let other = other.name_any();
    Err(Error::new(
        format!("archive {other:?} has that connection and store already"),
        format!(
            "to change its settings, repeat this command with the name {other} and --overwrite"
        ),
    ))
}

/// `--keep-for` has a default, so leaving it out can shorten it.
fn loss_by_replacing(archives: &[WalArchive], new: &WalArchive) -> Option<String> {
    let existing = archives
        .iter()
        .find(|archive| archive.name_any() == new.name_any())?;
    loss_by_shortening(&existing.spec.settings, &new.spec.settings)
}

pub fn loss_by_shortening(before: &ArchiveSettings, after: &ArchiveSettings) -> Option<String> {
    let before = before.keep_for_seconds;
    let after = after.keep_for_seconds;
    (after < before).then(|| {
        let (before, after) = (text::duration(before), text::duration(after));
        format!("This shortens --keep-for from {before} to {after}, and PERMANENTLY DELETES the moments before that.")
    })
}

/// What `--overwrite` writes in place of an existing archive.
fn replacement(existing: &WalArchive, mut new: WalArchive) -> Result<WalArchive> {
    refuse_if_owned(existing)?;
    // Only `archive resume` ends a suspension.
    new.spec.suspend = existing.spec.suspend;
    Ok(new)
}
