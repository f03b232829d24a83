//! All that a source has of base backups and WAL.

use std::sync::Arc;

use pg_core::Result;
use pg_repository::format::physical::{Base, Inventory};
use pg_repository::physical::{BaseReader, LineageFolder};
use pg_repository::{BackupFolder, ConnectionFolder};

use super::choice::{self, Archive, Choice, Until, Wish};

pub struct Archives {
    source: BackupFolder,
    pub all: Vec<Archive>,
    named_base: Option<BackupFolder>,
}

impl Archives {
    /// If the source is a base backup's folder, no other base is used, and [`Until::NextBase`] is
    /// replaced by a time.
    pub async fn read(source: &ConnectionFolder, until: &mut Until) -> Result<Self> {
        let (all, named_base) = read_archives(source, until).await?;
        Ok(Self {
            source: source.as_backup(),
            all,
            named_base,
        })
    }

    pub fn choose(&self, wish: Wish) -> Result<Choice<'_>> {
        choice::choose(&self.all, wish, self.named_base.is_some(), &self.source)
    }

    pub fn base_of(&self, choice: &Choice) -> Arc<BaseReader> {
        let base = choice.route.base;
        let lineage = choice.archive.lineage.as_ref();
        let in_lineage = lineage.map(|lineage| lineage.base(&base.name));
        let folder = self.named_base.clone().or(in_lineage);
        Arc::new(BaseReader {
            folder: folder.unwrap_or_else(|| self.source.clone()),
            manifest: base.manifest.clone(),
        })
    }
}

/// Also returns the base backup's folder, if that is what the source is.
async fn read_archives(
    source: &ConnectionFolder,
    until: &mut Until,
) -> Result<(Vec<Archive>, Option<BackupFolder>)> {
    let folder = source.as_backup();
    if !folder.impatient().has_manifest().await? {
        let mut archives = Vec::new();
        for lineage in source.lineages().await? {
            archives.push(Archive {
                inventory: lineage.inventory().await?,
                lineage: Some(lineage),
            });
        }
        return Ok((archives, None));
    }
    let base = Base {
        name: folder.name().into(),
        manifest: BaseReader::open(folder.clone()).await?.manifest,
        is_pinned: false,
    };
    let lineage = LineageFolder::of_base(&folder).await?;
    let lineage = lineage.filter(|lineage| lineage.identity == base.manifest.server);
    let mut inventory = match &lineage {
        Some(lineage) => lineage.inventory().await?,
        None => Inventory::default(),
    };
    let others = std::mem::replace(&mut inventory.bases, vec![base]);
    inventory.complaints.clear();
    if *until == Until::NextBase {
        let (time, warning) = choice::towards_the_next_base(&inventory, &others);
        *until = time;
        inventory.complaints.extend(warning);
    }
    Ok((vec![Archive { lineage, inventory }], Some(folder)))
}
