//! `kubectl pg backup create`.

use pg_api::backup::BackupSpec;
use pg_api::{Backup, names};

use super::template::TemplateFlags;
use crate::error::{Error, Result};
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::run::start::{StartFlags, generated_name};

const EXAMPLES: &str = "\
Examples:
  # If the namespace has one connection and one store
  kubectl pg backup create

  kubectl pg backup create before-migration --connection db --store s3 --keep
  kubectl pg backup create --all-databases --incremental --max-rate 50MB
  kubectl pg backup create --exclude-schema 'tmp_*' --exclude-table-data log";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Create {
    /// The backup's name [default: the connection's name and the time]
    #[arg(value_parser = object_name)]
    name: Option<String>,
    #[command(flatten)]
    template: TemplateFlags,
    /// Pin the backup, so that nothing deletes it.
    #[arg(long)]
    keep: bool,
    #[command(flatten)]
    start: StartFlags,
}

impl Create {
    pub async fn run(self, session: &Session) -> Result {
        if let Some(name) = &self.name {
            refuse_reserved_name(name)?;
        }
        let template = self.template.template(session).await?;
        let spec = BackupSpec {
            keep: self.keep,
            ..template.spec()
        };
        let name = self
            .name
            .unwrap_or_else(|| generated_name(&spec.connection));
        self.start.submit(session, Backup::new(&name, spec)).await
    }
}

/// The API server refuses this name too, but its message is hard to read.
fn refuse_reserved_name(name: &str) -> Result {
    if name == names::LATEST {
        return Err(Error::new(
            format!("{name:?} is reserved: it stands for the newest good backup"),
            "choose another name",
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backup_cannot_be_named_latest() {
        let error = refuse_reserved_name("latest").unwrap_err();
        let explanation = error.explanation().unwrap();
        assert!(explanation.cause.starts_with(r#""latest" is reserved"#));
        assert_eq!(explanation.hint, "choose another name");
        assert!(refuse_reserved_name("latest-2").is_ok());
    }
}
