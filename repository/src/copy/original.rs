//! A finished backup of either method, opened to be copied.

use pg_core::Result;

use crate::folder::BackupFolder;
use crate::format::layout;
use crate::format::manifest::{self, Manifest, Started, Stored};
use crate::format::physical::BaseManifest;
use crate::{physical, reader};

pub enum AnyManifest {
    Logical(Box<Manifest>),
    Physical(Box<BaseManifest>),
}

impl AnyManifest {
    pub fn started(&self) -> &Started {
        match self {
            Self::Logical(manifest) => &manifest.started,
            Self::Physical(manifest) => &manifest.started,
        }
    }

    pub fn objects(&self) -> Vec<(String, &Stored)> {
        match self {
            Self::Logical(manifest) => manifest.objects().collect(),
            Self::Physical(manifest) => manifest.objects().collect(),
        }
    }

    pub fn bytes(&self) -> i64 {
        self.objects().iter().map(|(_, stored)| stored.bytes).sum()
    }

    pub(super) fn sums(&self) -> String {
        match self {
            Self::Logical(manifest) => manifest.sums(),
            Self::Physical(manifest) => manifest.sums(),
        }
    }
}

pub struct Original {
    pub folder: BackupFolder,
    pub manifest: AnyManifest,
    /// The manifest as it is stored, with any field that this release does not know.
    pub(super) json: Vec<u8>,
}

impl Original {
    pub async fn open(folder: BackupFolder) -> Result<Self> {
        let json = reader::read_manifest(&folder).await?;
        let manifest = if manifest::is_physical(&json) {
            AnyManifest::Physical(Box::new(BaseManifest::parse(&json)?))
        } else {
            AnyManifest::Logical(Box::new(Manifest::parse(&json)?))
        };
        reader::check_sums(&folder, &manifest.sums()).await?;
        Ok(Self {
            folder,
            manifest,
            json,
        })
    }

    /// Its folder's path below that of its connection.
    pub(super) fn path_in_connection(&self) -> String {
        let name = self.folder.name();
        match self.folder.lineage() {
            Some((lineage, _)) => physical::path_of_a_base(&lineage, name),
            None if layout::is_folder_name(name) => name.into(),
            // A download has lost its name, and a listing would pass over any other.
            None => {
                let digest = pg_core::names::digest(&self.manifest.sums(), 8);
                let number = u32::from_str_radix(&digest, 16).unwrap_or_default();
                layout::folder(self.manifest.started().started_at, "copy", number)
            }
        }
    }
}
