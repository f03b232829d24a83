//! The flags of a masked restore, and the draft of its rules.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use pg_core::{Failure, Reason, Result};
use pg_engine::restore::masking::Mask;
use pg_engine::tables;
use pg_masking::draft::{Draft, Extent};
use pg_masking::{Key, Rules};
use pg_repository::{BackupFolder, BackupReader};

use super::arguments::{Keys, in_a_bucket_or_on_disk};

#[derive(clap::Args)]
pub struct MaskFlags {
    /// Mask the rows with the rules in this YAML file.
    #[arg(long, value_name = "FILE", requires = "mask_key")]
    mask: Option<PathBuf>,
    /// A file with at least 16 random bytes. The same key always gives the same masks.
    #[arg(long, value_name = "FILE", requires = "mask")]
    mask_key: Option<PathBuf>,
}

impl MaskFlags {
    pub fn read(&self) -> Result<Option<Arc<Mask>>> {
        let (Some(rules), Some(key)) = (&self.mask, &self.mask_key) else {
            return Ok(None);
        };
        let key = Key::new(&read(key, "--mask-key")?, "the file that --mask-key names")?;
        Mask::new(&text_of(rules)?, key).map(Some)
    }
}

fn text_of(rules: &Path) -> Result<String> {
    pg_masking::text_of_file(&read(rules, "--mask")?)
}

/// The path is not repeated: it may be the key itself, given by mistake.
fn read(file: &Path, flag: &str) -> Result<Vec<u8>> {
    std::fs::read(file).map_err(|error| {
        Failure::new(
            Reason::InvalidConfiguration,
            format!("cannot read the file that {flag} names: {error}"),
            "check its path",
        )
    })
}

#[derive(clap::Args)]
pub struct MaskDraft {
    /// The backup: s3://BUCKET/FOLDER, or a folder on disk.
    #[arg(long, value_name = "BACKUP_URL_OR_FOLDER")]
    from: String,
    /// Which database, if the backup has several.
    #[arg(long, value_name = "NAME")]
    source_database: Option<String>,
    /// The present rules. Only those that they lack are printed.
    #[arg(long, value_name = "FILE")]
    mask: Option<PathBuf>,
    /// Print the present rules too, as one complete file.
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    keys: Keys,
}

impl MaskDraft {
    pub async fn run(self, patience: Duration) -> Result<()> {
        let present = match &self.mask {
            Some(file) => Rules::parse(&text_of(file)?)?,
            None => Rules::default(),
        };
        let folder = BackupFolder::new(in_a_bucket_or_on_disk(&self.from, patience).await?);
        let backup = BackupReader::open(folder)
            .await?
            .with_keys(self.keys.read()?);
        let schema = tables::of_database(&backup, self.source_database).await?;
        let extent = if self.all {
            Extent::WholeFile
        } else {
            Extent::Additions
        };
        let draft = Draft::new(&schema, &present, extent);
        print!("{}", draft.yaml);
        for problem in &draft.problems {
            eprintln!("warning: {}", pg_core::text::printable(problem));
        }
        eprintln!("{}", draft.summary());
        Ok(())
    }
}
