//! Which folder of the store a Backup refers to, and which namespace wrote it.

use kube::ResourceExt;
use pg_core::names::shorten;

use super::spec::Backup;
use crate::names;

impl Backup {
    /// The existing folder that this object refers to. If there is one, the backup must never be
    /// run. A Backup that has succeeded has its folder in an annotation, which survives when the
    /// object is saved and applied again without its status. Under another name, it is a new
    /// backup.
    pub fn folder(&self) -> Option<&str> {
        if let Some(imported) = &self.spec.folder {
            return Some(imported);
        }
        let annotated = self.annotations().get(names::ANNOTATION_FOLDER)?;
        // The folder of a second copy has its original's name.
        let writer = self.spec.copy_of.clone().unwrap_or(self.name_any());
        let own_name = shorten(&writer, names::LABEL_LENGTH);
        let is_its_own = annotated.split('/').nth(1) == Some(&self.spec.connection)
            && backup_name_in(annotated) == Some(&own_name);
        is_its_own.then_some(annotated)
    }

    /// The end of its URL: NAMESPACE/CONNECTION/FOLDER. A base backup's FOLDER has four parts.
    pub fn written_folder(&self) -> Option<&str> {
        let url = self.status.as_ref()?.url.as_deref()?;
        let parts = if self.is_physical() { 6 } else { 3 };
        let (slash, _) = url.rmatch_indices('/').nth(parts - 1)?;
        Some(&url[slash + 1..])
    }

    /// The namespace that wrote it, or will write it.
    pub fn source_namespace(&self) -> &str {
        let of_folder = self
            .written_folder()
            .or(self.spec.folder.as_deref())
            .and_then(|path| path.split('/').next());
        of_folder
            .or(self.metadata.namespace.as_deref())
            .unwrap_or_default()
    }

    /// Its connection's name, as NAMESPACE/CONNECTION if that is in another namespace.
    pub fn source(&self) -> String {
        if self.is_foreign() {
            format!("{}/{}", self.source_namespace(), self.spec.connection)
        } else {
            self.spec.connection.clone()
        }
    }

    /// True if it is in another namespace's folder, which this namespace may only read.
    pub fn is_foreign(&self) -> bool {
        self.written_folder()
            .is_some_and(|folder| folder.split('/').next() != self.metadata.namespace.as_deref())
    }
}

/// The last part of a folder's path is TIME-NAME-HASH.
fn backup_name_in(folder: &str) -> Option<&str> {
    let last_part = folder.rsplit('/').next()?;
    let (_time, rest) = last_part.split_once('-')?;
    let (name, _hash) = rest.rsplit_once('-')?;
    Some(name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backup::BackupSpec;

    #[test]
    fn a_saved_backup_refers_to_its_folder_only_under_its_own_name() {
        let saved = |name| {
            let mut saved = Backup::new(
                name,
                BackupSpec {
                    connection: "db".into(),
                    ..Default::default()
                },
            );
            saved.annotations_mut().insert(
                names::ANNOTATION_FOLDER.into(),
                "n/db/20260101T000000Z-a-b-0123abcd".into(),
            );
            saved.folder().is_some()
        };
        assert_eq!(["a-b", "a", "b"].map(saved), [true, false, false]);
    }

    #[test]
    fn a_saved_copy_refers_to_the_folder_that_has_its_originals_name() {
        let spec = BackupSpec {
            connection: "db".into(),
            ..Default::default()
        };
        let mut copy = Backup::new("night", spec).copy_to("second", "night-copy");
        let folder = "n/db/20260101T000000Z-night-0123abcd";
        copy.annotations_mut()
            .insert(names::ANNOTATION_FOLDER.into(), folder.into());
        assert_eq!(copy.folder(), Some(folder));
    }
}
