//! How a connection appears in `connection list` and `connection describe`.

use kube::ResourceExt;
use pg_api::PostgresConnection;
use pg_api::condition::{self, NOTIFIED};
use pg_core::text;

use crate::output::describe::{self, Field};
use crate::output::list::Row;
use crate::settings::check;

impl Row for PostgresConnection {
    const COLUMNS: &[&str] = &["HOST", "DATABASE", "SECRET", "RESTORE", "STATE", "AGE"];
    const WIDE_COLUMNS: &[&str] = &["USERNAME", "TLS"];
    const LEAST_USEFUL: &[&str] = &["AGE", "SECRET", "RESTORE", "HOST"];

    fn cells(&self) -> Vec<String> {
        let spec = &self.spec;
        let or_secret = |value: &Option<String>| value.clone().unwrap_or("<secret>".into());
        vec![
            or_secret(&spec.host),
            or_secret(&spec.database),
            spec.secret.name.clone(),
            spec.restore.allow.to_string(),
            check::state(self),
            describe::age(self.creation_timestamp()),
            or_secret(&spec.username),
            spec.tls.mode.to_string(),
        ]
    }
}

pub fn fields(connection: &PostgresConnection) -> Vec<Field> {
    let spec = &connection.spec;
    let or_secret = |value: Option<String>| value.unwrap_or("from the Secret".into());
    let restore = &spec.restore;
    let sources = match restore.from.len() {
        0 => "its own backups".into(),
        _ => format!("the backups of {}", restore.from.join(", ")),
    };
    let restore_login = restore
        .secret
        .as_ref()
        .map(|login| format!(", with the Secret {}", login.name));
    let replication = spec
        .replication
        .as_ref()
        .map(|replication| format!("with the Secret {}", replication.secret.name));
    let authority = spec
        .tls
        .ca
        .as_ref()
        .map(|ca| format!(", with the authority in the Secret {}", ca.name));
    let checks = Vec::from_iter(
        spec.verification
            .checks
            .iter()
            .map(|check| check.name.as_str()),
    );
    let server = connection
        .status
        .as_ref()
        .and_then(|status| status.server.as_ref());

    vec![
        ("Secret", spec.secret.name.clone()),
        ("Host", or_secret(spec.host.clone())),
        ("Port", or_secret(spec.port.map(|port| port.to_string()))),
        ("Replicas", spec.replicas.join(", ")),
        ("Database", or_secret(spec.database.clone())),
        (
            "Others",
            server
                .map(|server| server.other_databases.join(", "))
                .unwrap_or_default(),
        ),
        ("Username", or_secret(spec.username.clone())),
        (
            "TLS",
            format!("{}{}", spec.tls.mode, authority.unwrap_or_default()),
        ),
        (
            "Certificate",
            spec.tls
                .client_certificate_secret
                .clone()
                .unwrap_or_default(),
        ),
        ("Replication", replication.unwrap_or_default()),
        (
            "Restores",
            format!(
                "{}, from {sources}{}",
                restore.allow,
                restore_login.unwrap_or_default()
            ),
        ),
        ("New roles", restore.roles.to_string()),
        ("Masks", super::mask::describe(connection)),
        (
            "Overdue",
            spec.overdue_after_seconds
                .map(text::duration)
                .unwrap_or_default(),
        ),
        ("May lack", spec.complete_filter.flags()),
        (
            "Verify in",
            spec.verification.image.clone().unwrap_or_default(),
        ),
        ("Checks", checks.join("\n")),
        ("Notifies", notifications(connection)),
        ("Opted out", spec.opt_out.clone().unwrap_or_default()),
    ]
}

fn notifications(connection: &PostgresConnection) -> String {
    let Some(secret) = &connection.spec.notify_secret else {
        return String::new();
    };
    let status = connection.status.as_ref();
    let last = status.and_then(|status| condition::find(&status.conditions, NOTIFIED));
    format!(
        "the URLs in the Secret {secret}\n{}",
        describe::message(last)
    )
}
