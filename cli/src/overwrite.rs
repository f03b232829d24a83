//! The `--overwrite` flag of the commands that add or create an object.

use kube::ResourceExt;

use crate::error::{Error, Result, retry_on_conflict};
use crate::kind::Kind;
use crate::kubernetes::Session;

#[derive(clap::Args, Clone, Copy)]
pub struct OverwriteFlag {
    /// If one with this name exists, replace all its settings with these.
    #[arg(long)]
    overwrite: bool,
}

impl OverwriteFlag {
    pub fn is_given(self) -> bool {
        self.overwrite
    }

    /// Creates the object. With `--overwrite`, it replaces an existing object of the same name:
    /// `merge` gets the existing and the new object, and returns the one to write.
    pub async fn save_with<K: Kind>(
        self,
        session: &Session,
        object: K,
        merge: impl Fn(&K, K) -> Result<K>,
    ) -> Result<K> {
        if !self.overwrite || session.is_client_dry_run() {
            return session.create(object).await.map_err(suggest_overwrite);
        }
        retry_on_conflict(async || {
            let new = object.clone();
            match session.api::<K>()?.get_opt(&new.name_any()).await? {
                Some(existing) => session.replace(&existing, merge(&existing, new)?).await,
                None => session.create(new).await,
            }
        })
        .await
    }
}

pub fn suggest_overwrite(error: Error) -> Error {
    match error {
        Error::AlreadyExists(cause) => Error::new(
            cause,
            "choose another name, or add --overwrite to replace its settings",
        ),
        other => other,
    }
}

/// "created" for a new object, and "changed" for one whose spec has been replaced.
pub fn created_or_changed(object: &impl Kind) -> &'static str {
    if object.meta().generation > Some(1) {
        "changed"
    } else {
        "created"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_command_that_has_the_flag_suggests_it() {
        let exists = || Error::AlreadyExists("it exists".into());
        let hint = |error: Error| error.explanation().unwrap().hint;
        assert!(hint(suggest_overwrite(exists())).contains("--overwrite"));
        assert!(!hint(exists()).contains("--overwrite"));
    }
}
