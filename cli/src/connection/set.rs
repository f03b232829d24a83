//! `kubectl pg connection set`.

use pg_api::PostgresConnection;
use pg_api::connection::AllowRestore;
use pg_core::options::MissingRoles;
use pg_core::postgres_url::SslMode;
use serde_json::json;

use super::mask;
use super::secret::{KeyFlags, SecretContents};
use crate::error::{Error, Result};
use crate::kubernetes::Session;
use crate::set::{Set, Settable, Setting};
use crate::settings::check;

impl Settable for PostgresConnection {
    type Flags = super::Add;

    fn settings() -> Vec<Setting> {
        vec![
            Setting::secret("secret", "secret"),
            Setting::one::<String>("host", "host"),
            Setting::one::<u16>("port", "port"),
            Setting::one::<String>("database", "database"),
            Setting::one::<String>("username", "username"),
            Setting::one::<SslMode>("sslmode", "tls.mode"),
            Setting::secret("ca-secret", "tls.ca"),
            Setting::one::<String>("client-certificate-secret", "tls.clientCertificateSecret"),
            Setting::one::<String>("verify-image", "verification.image"),
            Setting::one::<i64>("verify-run-as-user", "verification.runAsUser"),
            Setting::new("verify-check", "verification.checks", |matches, id| {
                let queries = matches.get_many::<String>(id).into_iter().flatten();
                json!(Vec::from_iter(queries.map(|sql| super::check_of(sql))))
            }),
            Setting::one::<i64>("overdue-after", "overdueAfterSeconds"),
            Setting::one::<AllowRestore>("allow-restore", "restore.allow"),
            Setting::list::<String>("restore-from", "restore.from"),
            Setting::secret("restore-secret", "restore.secret"),
            Setting::one::<MissingRoles>("restore-roles", "restore.roles"),
            // `run` puts the file's text in place of its path.
            Setting::one::<String>("mask", "restore.mask.rules").removing("restore.mask"),
            Setting::one::<String>("mask-key-secret", "restore.mask.keySecret")
                .removing("restore.mask"),
            Setting::one::<String>("notify-secret", "notifySecret"),
            Setting::one::<String>("opt-out", "optOut"),
            Setting::secret("replication-secret", "replication.secret").removing("replication"),
        ]
    }

    fn admit(&self, before: &Self) -> Result<Option<String>> {
        self.spec.validate()?;
        let loses_replication =
            before.spec.replication.is_some() && self.spec.replication.is_none();
        let opts_out = before.spec.opt_out.is_none() && self.spec.opt_out.is_some();
        let loses_mask = before.spec.restore.mask.is_some() && self.spec.restore.mask.is_none();
        let warning = if loses_mask {
            "Without its masking rules, restores into this connection bring REAL DATA."
        } else if loses_replication {
            "Without its login for replication, an archive of this connection STOPS."
        } else if opts_out {
            "Every policy STOPS its backups and its archive of this connection."
        } else {
            return Ok(None);
        };
        Ok(Some(warning.into()))
    }
}

pub async fn run(mut set: Set<PostgresConnection>, session: &Session) -> Result {
    super::notifications::check_secret(session, set.changes["notifySecret"].as_str()).await?;
    check_mask(&mut set, session).await?;
    // Another Secret may have other keys.
    for field in ["/secret", "/restore/secret", "/replication/secret"] {
        if let Some(login) = set.changes.pointer_mut(field)
            && let Some(secret) =
                SecretContents::read(session, login["name"].as_str().unwrap_or_default()).await
        {
            let keys = secret.login_keys(&KeyFlags::default());
            login["keys"] = json!(keys);
            login["keys"]["url"] = json!(keys.url);
        }
    }
    check::report_change(session, set.run(session).await?).await
}

async fn check_mask(set: &mut Set<PostgresConnection>, session: &Session) -> Result {
    let changes = &set.changes["restore"]["mask"];
    let file = changes["rules"].as_str().map(String::from);
    let secret = changes["keySecret"].as_str();
    if changes.is_null() {
        return Ok(());
    }
    let is_first = set.object(session).await?.spec.restore.mask.is_none();
    if is_first && (file.is_none() || secret.is_none()) {
        return Err(Error::new(
            "the connection has no masking rules yet",
            "give both --mask FILE and --mask-key-secret SECRET",
        ));
    }
    if let Some(secret) = secret {
        mask::check_key(session, secret).await?;
    }
    mask::require_support(session).await?;
    if let Some(file) = file {
        let new = mask::of_file(&file)?;
        let changes = &mut set.changes["restore"]["mask"];
        changes["rules"] = json!(new.rules);
        changes["compressedRules"] = json!(new.compressed_rules);
    }
    Ok(())
}
