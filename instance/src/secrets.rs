//! The keys of the Secrets that are mounted in the pod.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{fmt, fs, io};

use pg_core::sync::lock;

/// When a Secret is deleted, the kubelet empties its folder. That must not stop a failover.
static LAST_READ: Mutex<BTreeMap<PathBuf, String>> = Mutex::new(BTreeMap::new());

#[derive(Debug)]
pub struct MissingKey {
    path: PathBuf,
    error: io::Error,
}

impl fmt::Display for MissingKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "cannot read {}, so its Secret is missing or lacks that key: {}",
            self.path.display(),
            self.error
        )
    }
}

impl std::error::Error for MissingKey {}

/// Returns the current value. If that cannot be read, it returns the last one that could.
pub fn read(folder: &str, key: &str) -> Result<String, MissingKey> {
    let path = Path::new(folder).join(key);
    match fs::read_to_string(&path) {
        Ok(content) => {
            let value = content.trim_end_matches(['\r', '\n']).to_owned();
            lock(&LAST_READ).insert(path, value.clone());
            Ok(value)
        }
        Err(error) => {
            let last = lock(&LAST_READ).get(&path).cloned();
            last.ok_or(MissingKey { path, error })
        }
    }
}
