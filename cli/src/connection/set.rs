//! `kubectl pg connection set`.

use pg_api::PostgresConnection;
use pg_api::connection::AllowRestore;
use pg_core::options::MissingRoles;
use pg_core::postgres_url::SslMode;
use serde_json::json;

use super::secret::{KeyFlags, SecretContents};
use crate::error::Result;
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
        let warning = if loses_replication {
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
