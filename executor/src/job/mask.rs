//! The masking rules and the key of the connection that is restored into.

use std::sync::Arc;

use pg_api::PostgresConnection;
use pg_api::task::{Task, mounts};
use pg_core::{Failure, Reason, Result};
use pg_engine::restore::masking::Mask;
use pg_masking::{Key, packed};

use super::api_server::{self, PATIENCE_AT_START};
use super::secret::MountedSecret;

pub async fn of_target(task: &Task) -> Result<Option<Arc<Mask>>> {
    let Some(of_the_task) = &task.connection.restore.mask else {
        return Ok(None);
    };
    let name = task.masked_by.as_deref().unwrap_or_default();
    let api = api_server::api::<PostgresConnection>(task).await?;
    let connection =
        api_server::retry(PATIENCE_AT_START, || api_server::send(api.get_opt(name))).await?;
    let present = connection.and_then(|connection| connection.spec.restore.mask);
    let Some(mask) = present.filter(|mask| mask.key_secret == of_the_task.key_secret) else {
        return Err(Failure::new(
            Reason::MaskRejected,
            format!(
                "connection {name:?} has lost its masking rules or their key since the restore was made"
            ),
            "start it again",
        ));
    };

    let secret = MountedSecret::new(&mask.key_secret, mounts::MASK_KEY);
    let file = secret.folder.join(pg_api::mask::Mask::choose_key(
        &secret.name,
        &secret.keys(),
    )?);
    let content = std::fs::read(file).map_err(Failure::internal)?;
    let key = Key::new(&content, &format!("Secret {:?}", mask.key_secret))?;
    let rules = packed::rules(mask.rules.as_deref(), mask.compressed_rules.as_deref())?;
    Mask::new(&rules, key).map(Some)
}
