//! A Backup that is a copy of another one, in another store.

use kube::ResourceExt;
use pg_core::failure::DESPITE_ITS_HASHES;
use pg_core::{Failure, Reason};

use super::spec::{Backup, BackupSpec};
use crate::names::ANNOTATION_COPIED;
use crate::run::Run;
use crate::store::BackupStore;

impl Backup {
    /// True if it was copied here, or is to be. An import of a copy is only an import.
    pub fn is_copy(&self) -> bool {
        self.spec.copy_of.is_some()
    }

    /// True for a copy, and for an import of one. A mirror that another tool has made is neither.
    pub fn was_copied(&self) -> bool {
        self.is_copy() || self.annotations().contains_key(ANNOTATION_COPIED)
    }

    /// True if its own Job read the server.
    pub fn is_original(&self) -> bool {
        !self.is_import() && !self.is_copy()
    }

    /// The Backup that copies this one to a store.
    pub fn copy_to(&self, store: &str, name: &str) -> Self {
        let spec = BackupSpec {
            connection: self.spec.connection.clone(),
            store: store.into(),
            method: self.spec.method,
            copy_of: Some(self.name_any()),
            ..Default::default()
        };
        Self::new(name, spec)
    }

    /// True if both stand for the same backup, whichever stores they are in.
    pub fn has_the_data_of(&self, other: &Self) -> bool {
        self.written_folder().is_some() && self.written_folder() == other.written_folder()
    }

    pub fn is_being_copied(&self, others: &[&Self]) -> bool {
        let reads_it = |other: &&Self| other.spec.copy_of == self.metadata.name;
        others
            .iter()
            .any(|other| reads_it(other) && !other.phase().is_final())
    }

    /// True if a copy may be reading or writing this one's own folder.
    pub fn is_being_copied_over(&self, others: &[&Self]) -> bool {
        let has_its_data = |name: &String| {
            let mut named = others.iter().filter(|other| other.name_any() == *name);
            named.any(|original| original.has_the_data_of(self))
        };
        others.iter().any(|other| {
            let has_begun =
                !other.phase().is_final() && other.problem() != Some(Reason::BackupNotReady);
            has_begun
                && other.spec.store == self.spec.store
                && other.spec.copy_of.as_ref().is_some_and(has_its_data)
        })
    }

    /// A failed verification that is about the backup's content, and not about one store's objects
    /// or keys. It holds for every copy.
    pub fn failure_of_content(&self) -> Option<Failure> {
        let failure = self.verification_failure()?;
        let is_of_its_store = match failure.reason {
            Reason::BackupDamaged => !failure.cause.contains(DESPITE_ITS_HASHES),
            Reason::BackupNotFound | Reason::WrongKey | Reason::WalDamaged => true,
            _ => false,
        };
        (!is_of_its_store).then_some(failure)
    }

    /// Fails unless this backup, which is in the store `from`, may be copied to `to`.
    pub fn admit_copy(&self, from: &BackupStore, to: &BackupStore) -> Result<(), Failure> {
        self.restorable_url()?;
        from.admit_copies_to(to)?;
        let name = self.name_any();
        let refuse = |cause: String, hint: &str| Err(Failure::new(Reason::NotAllowed, cause, hint));
        let is_encrypted = self.status.as_ref().is_some_and(|status| status.encrypted);
        if self.is_foreign() {
            let cause = format!("backup {name:?} is in another namespace's folder");
            refuse(cause, "copy it from that namespace")
        } else if !self.is_good() {
            let cause = format!("backup {name:?} failed its verification");
            refuse(cause, "take a new backup, and copy that")
        } else if !is_encrypted && !to.spec.encryption.recipients.is_empty() {
            Err(not_encrypted(to, &format!("backup {name:?}")))
        } else {
            Ok(())
        }
    }
}

fn not_encrypted(to: &BackupStore, subject: &str) -> Failure {
    Failure::new(
        Reason::NotAllowed,
        format!(
            "store {:?} takes only encrypted backups, and {subject} is not encrypted",
            to.name_any()
        ),
        "a copy has the same bytes: give the first store a --recipient too, and take a new backup",
    )
}

impl BackupStore {
    /// Fails unless the backups that are written here from now on may be copied to `to`.
    pub fn admit_new_backups_copied_to(&self, to: &Self) -> Result<(), Failure> {
        self.admit_copies_to(to)?;
        let encrypts = |store: &Self| !store.spec.encryption.recipients.is_empty();
        if encrypts(to) && !encrypts(self) {
            return Err(not_encrypted(to, &format!("store {:?}", self.name_any())));
        }
        Ok(())
    }

    /// Fails unless one Job can read this store and write to `to`.
    fn admit_copies_to(&self, to: &Self) -> Result<(), Failure> {
        to.admit_backup()?;
        let invalid = |cause, hint| Err(Failure::new(Reason::InvalidConfiguration, cause, hint));
        let stores = format!("stores {:?} and {:?}", self.name_any(), to.name_any());
        let root = self.spec.root()?;
        if self.name_any() == to.name_any() {
            let cause = format!("store {:?} has the original", to.name_any());
            return invalid(cause, "copy to another store");
        }
        // A status names a folder by its URL alone, without the endpoint.
        if root == to.spec.root()? {
            let cause = format!("{stores} both have the URL {root}");
            return invalid(cause, "give the second store another bucket name or prefix");
        }
        let both_have_identities = self.spec.secret.is_none() && to.spec.secret.is_none();
        if both_have_identities && self.spec.service_account_name != to.spec.service_account_name {
            let cause = format!("{stores} have two service accounts, and a pod has only one");
            return invalid(
                cause,
                "give both the same service account, or give one a Secret",
            );
        }
        Ok(())
    }
}
