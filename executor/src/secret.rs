//! Credentials: given once, or read from a mounted Secret each time that they are needed, so that they can rotate.

use std::path::{Path, PathBuf};

use pg_api::login::Login;
use pg_api::task::mounts;
use pg_api::{Failure, Reason, text};

use crate::Result;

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

    pub fn login(&self, key: &str) -> Result<Login> {
        Login::parse(&self.required(key)?).map_err(|why| {
            Failure::new(
                Reason::InvalidConfiguration,
                format!("key {key:?} of Secret {:?} {why}", self.name),
                "correct it",
            )
        })
    }

    pub fn required(&self, key: &str) -> Result<String> {
        let hint = if self.folder == Path::new(mounts::CONNECTION) {
            "add that key, name another in spec.secret.keys, or give the host, database and username in its spec"
        } else {
            "add that key, or name another in the spec that refers to this Secret"
        };
        self.optional(key)?.ok_or_else(|| {
            let keys = self.keys();
            let found = if keys.is_empty() {
                "none".into()
            } else {
                text::some_of(&keys)
            };
            Failure::new(
                Reason::InvalidConfiguration,
                format!(
                    "Secret {:?} has no key {key:?}; of the keys that we read, it has: {found}",
                    self.name
                ),
                hint,
            )
        })
    }
}

/// `echo` and editors end a value with a line break, which is never meant as part of a name or a key.
pub fn without_line_end(value: &str) -> &str {
    value.trim_end_matches(['\r', '\n'])
}

/// Deliberately not `Debug`.
#[derive(Clone)]
pub enum Credential {
    Given(String),
    Mounted {
        secret: MountedSecret,
        key: String,
    },
    /// A part of the URL that a key holds.
    InUrl {
        secret: MountedSecret,
        key: String,
        part: fn(Login) -> Option<String>,
    },
}

impl Credential {
    pub fn read(&self) -> Result<String> {
        match self {
            Self::Given(value) => Ok(value.clone()),
            Self::Mounted { secret, key } => secret.required(key),
            Self::InUrl { secret, key, part } => Ok(part(secret.login(key)?).unwrap_or_default()),
        }
    }
}
