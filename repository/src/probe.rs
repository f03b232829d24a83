//! Trying each kind of request on a store, before a run needs it.

use pg_core::store::StoreMode;
use pg_core::{Failure, Reason, Result};

use crate::catalog::Catalog;

/// No connection can have this name, so no listing of backups looks here.
const FOLDER: &str = "_check";

/// Tries the requests that `mode` needs, within a namespace's folder. It says in a sentence what
/// works.
pub async fn run(catalog: &Catalog, namespace: &str, mode: StoreMode) -> Result<String> {
    let folder = catalog.root.impatient().join(namespace).join(FOLDER);
    let name = format!("{:016x}", rand::random::<u64>());
    let copy_name = format!("{name}-copy");
    let original = folder.join(&name);
    folder.paths(&name).await?;
    if mode == StoreMode::ReadOnly {
        original.exists().await?;
        return Ok(format!("{catalog} can be listed and read"));
    }

    // Errors are looked at only after the deletion, so that a failed check leaves nothing behind.
    let etag = original.put_data(name.clone()).await?.unwrap_or_default();
    let read = original.read(name.len()).await;
    let copied = folder.join(&copy_name).copy_from(&original, &etag).await;
    let may_delete = mode == StoreMode::ReadWrite;
    let deleted = if may_delete {
        folder.delete_all(vec![name.clone(), copy_name]).await
    } else {
        Ok(())
    };

    if read?.as_deref() != Some(name.as_bytes()) {
        return Err(Failure::new(
            Reason::StoreError,
            format!("{original} did not read back as it was written"),
            "check that the endpoint is an S3 API, with no cache in front of it",
        ));
    }
    if let Err(failure) = deleted {
        let hint = format!("{}; or make the store AppendOnly", failure.hint);
        return Err(failure.with_hint(hint));
    }
    let and_delete = if may_delete { " and delete" } else { "" };
    Ok(match copied {
        Ok(_) => format!("{catalog} can list, write, read, copy{and_delete}"),
        Err(failure) => format!(
            "{catalog} can list, write, read{and_delete}; incremental backups will read \
             everything: {}",
            failure.cause
        ),
    })
}
