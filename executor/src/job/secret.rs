//! Reading the Secrets that are mounted in the Job's pod.

use std::path::{Path, PathBuf};

use pg_api::task::mounts;
use pg_core::credential::Credential;
use pg_core::login::Login;
use pg_core::{Failure, Reason, Result, text};

#[derive(Clone, Debug)]
pub struct MountedSecret {
    pub name: String,
    pub folder: PathBuf,
}

impl MountedSecret {
    pub fn new(name: &str, folder: &str) -> Self {
        Self {
            name: name.into(),
            folder: folder.into(),
        }
    }

    /// The value exactly as it is stored.
    pub fn optional(&self, key: &str) -> Result<Option<String>> {
        match std::fs::read_to_string(self.folder.join(key)) {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Failure::new(
                Reason::InvalidConfiguration,
                format!("cannot read key {key:?} of Secret {:?}: {error}", self.name),
                "it must hold text, in UTF-8",
            )),
        }
    }

    pub fn keys(&self) -> Vec<String> {
        let entries = std::fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten();
        let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
        // The kubelet keeps its own files beside the keys.
        let mut keys: Vec<_> = names.filter(|name| !name.starts_with("..")).collect();
        keys.sort();
        keys
    }

    /// The login in a key that holds a URL.
    pub fn login(&self, key: &str) -> Result<Login> {
        Login::parse(&self.required(key)?).map_err(|why| {
            Failure::new(
                Reason::InvalidConfiguration,
                format!("key {key:?} of Secret {:?} {why}", self.name),
                "correct it",
            )
        })
    }

    /// A key that is read again each time it is needed. The kubelet updates the file when the
    /// Secret changes.
    pub fn credential(&self, key: &str) -> Credential {
        let secret = self.clone();
        let key = key.to_owned();
        Credential::rotating(move || secret.required(&key))
    }

    pub fn required(&self, key: &str) -> Result<String> {
        self.optional(key)?.ok_or_else(|| self.missing_key(key))
    }

    fn missing_key(&self, key: &str) -> Failure {
        let keys = self.keys();
        let found = if keys.is_empty() {
            "none".into()
        } else {
            text::some_of(&keys)
        };
        let name = &self.name;
        let cause = format!(
            "Secret {name:?} has no key {key:?}; of the keys that we read, it has: {found}"
        );
        let hint = if self.folder == Path::new(mounts::CONNECTION) {
            "add that key, name another in spec.secret.keys, or give the host, database and \
             username in its spec"
        } else {
            "add that key, or name another in the spec that refers to this Secret"
        };
        Failure::new(Reason::InvalidConfiguration, cause, hint)
    }
}
