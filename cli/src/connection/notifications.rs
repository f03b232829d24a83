//! What can be wrong with a connection's notifications.

use pg_api::PostgresConnection;
use pg_api::condition::{self, NOTIFIED};
use pg_api::notification::UrlKeys;

use super::secret::SecretContents;
use crate::error::{Error, Result};
use crate::kubernetes::Session;
use crate::output::findings::Finding;
use crate::terminal;

/// Otherwise a mistake would show only when there is something to tell.
pub async fn check_secret(session: &Session, name: Option<&str>) -> Result {
    let Some(name) = name.filter(|_| !session.is_client_dry_run()) else {
        return Ok(());
    };
    let Some(secret) = SecretContents::read(session, name).await else {
        terminal::warn(&format!(
            "cannot read Secret {name:?}; nobody is told anything until it has the key webhook \
             or ping"
        ));
        return Ok(());
    };
    let keys = UrlKeys::among(&Vec::from_iter(secret.values.keys().cloned()), name)?;
    for key in keys.webhook.iter().chain(&keys.ping) {
        let url = secret.values[key].trim().to_lowercase();
        if !url.starts_with("https://") && !url.starts_with("http://") {
            let cause = format!("key {key:?} of Secret {name:?} is not an http:// or https:// URL");
            return Err(Error::new(cause, "correct it"));
        }
    }
    Ok(())
}

pub fn undelivered(connection: &PostgresConnection, subject: &str) -> Option<Finding> {
    let notified = condition::find(&connection.status.as_ref()?.conditions, NOTIFIED)?;
    let failure = condition::failure(notified)?.within("its last notification was not delivered");
    Some(Finding::note(subject, failure.cause, failure.hint))
}
