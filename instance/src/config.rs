//! The server's configuration files. They are in memory, and written anew from what the instance knows.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use pg_api::cluster::names::{self, REPLICATION_PASSWORD, mounts};
use pg_api::cluster::parameters::{self, Parameters, value};
use pg_api::cluster::record::Quorum;

use crate::needs::Needs;
use crate::{Result, secrets, volume};

pub const REPLICATION_ROLE: &str = "kubectl_pg_replication";
/// The one database in which that role may read the files that pg_rewind needs.
pub const REWIND_DATABASE: &str = "kubectl_pg_rewind";
pub const SLOT_PREFIX: &str = "kubectl_pg_";

/// A standby cannot run with less of these than its primary had. Each has its name in pg_controldata, and its default.
const LIMITS: [(&str, &str, u32); 5] = [
    ("max_connections", "max_connections setting", 100),
    ("max_worker_processes", "max_worker_processes setting", 8),
    ("max_wal_senders", "max_wal_senders setting", 10),
    ("max_prepared_transactions", "max_prepared_xacts setting", 0),
    (
        "max_locks_per_transaction",
        "max_locks_per_xact setting",
        64,
    ),
];

const DEFAULT_SLOTS: i64 = 20;

/// The user's parameters come after these, and so take their place.
const DEFAULTS: &str = "
hot_standby_feedback = on
wal_sender_timeout = 6s
wal_receiver_timeout = 6s
wal_receiver_status_interval = 1s
log_checkpoints = off
timezone = UTC
ssl_min_protocol_version = 'TLSv1.2'
";

const FIXED: &str = "
listen_addresses = '*'
ssl = on
password_encryption = scram-sha-256
wal_log_hints = on
wal_retrieve_retry_interval = 300ms
lc_messages = C
";

#[derive(Clone, Default)]
pub struct Config {
    pub me: String,
    /// Only safe ones.
    pub parameters: Parameters,
    pub volume_bytes: i64,
    pub raised: Vec<(&'static str, u32)>,
    /// Those of the data, when the server was started.
    pub needs: Needs,
    /// The address and the term of the primary to stream from.
    pub upstream: Option<(String, u64)>,
    pub quorum: Quorum,
    pub lets_clients_in: bool,
}

pub fn file(name: &str) -> PathBuf {
    Path::new(mounts::RUN).join(name)
}

/// A slot is for one term, so a replica that has missed an election cannot stream, and so cannot acknowledge.
pub fn slot(instance: &str, term: u64) -> String {
    format!(
        "{SLOT_PREFIX}{}_{term}",
        names::ordinal(instance).unwrap_or_default()
    )
}

/// Channel binding proves that the server knows the password, whoever has signed its certificate. The primary's
/// end needs a timeout too: a WAL sender that cannot send its last words keeps its slot, and so holds up checkpoints.
pub fn connection(address: &str) -> String {
    let passfile = file("pgpass");
    format!(
        "host={address} user={REPLICATION_ROLE} dbname=postgres passfile={} sslmode=require channel_binding=require \
         connect_timeout=3 keepalives_idle=5 keepalives_interval=2 keepalives_count=3 tcp_user_timeout=20000 \
         options='-ctcp_user_timeout=15000 -cstatement_timeout=0'",
        passfile.display()
    )
}

fn line(name: &str, value: &str) -> String {
    format!(
        "{name} = '{}'\n",
        value
            .replace('\\', r"\\")
            .replace('\'', "''")
            .replace('\n', r"\n")
            .replace('\r', r"\r")
    )
}

/// The value of synchronous_standby_names.
pub fn standby_names(quorum: &Quorum) -> String {
    if quorum.acks == 0 {
        return String::new();
    }
    let names = Vec::from_iter(quorum.replicas.iter().map(|name| format!("\"{name}\"")));
    format!("ANY {} ({})", quorum.acks, names.join(", "))
}

/// Says whether the file has changed.
fn write_file(name: &str, content: &str) -> Result<bool> {
    if fs::read_to_string(file(name)).is_ok_and(|there| there == content) {
        return Ok(false);
    }
    let mut new = fs::File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(file("new"))?;
    new.write_all(content.as_bytes())?;
    fs::rename(file("new"), file(name))?;
    Ok(true)
}

/// Says whether it has changed.
pub fn write_certificate() -> Result<bool> {
    let certificate = secrets::read(mounts::TLS, "tls.crt")?;
    let key = secrets::read(mounts::TLS, "tls.key")?;
    Ok(write_file("tls.crt", &certificate)? | write_file("tls.key", &key)?)
}

impl Config {
    /// Whoever made the pod, the server never runs with an unsafe parameter.
    pub fn new(me: &str, given: &Parameters) -> Self {
        Self {
            me: me.into(),
            parameters: parameters::only_safe(given),
            ..Default::default()
        }
    }

    /// Of two spellings of a name, the later one counts.
    fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters
            .iter()
            .rfind(|(other, _)| other.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.as_str())
    }

    /// The server's arguments. ALTER SYSTEM cannot override what is set here, not even for a moment.
    pub fn arguments(&self) -> [String; 4] {
        [
            format!("--config-file={}", file("postgresql.conf").display()),
            format!(
                "--synchronous-commit={}",
                self.parameter("synchronous_commit").unwrap_or("on")
            ),
            "--fsync=on".into(),
            "--full-page-writes=on".into(),
        ]
    }

    /// The limits that must be higher than the parameters have them, for a standby with this pg_controldata.
    pub fn to_raise(&self, control: &BTreeMap<String, String>) -> Vec<(&'static str, u32)> {
        let raise = |(name, field, default): (&'static str, &str, u32)| {
            let own = self
                .parameter(name)
                .and_then(|text| value::integer(text)?.try_into().ok());
            Some((name, control.get(field)?.parse().ok()?))
                .filter(|(_, needed)| *needed > own.unwrap_or(default))
        };
        LIMITS.into_iter().filter_map(raise).collect()
    }

    /// The settings that stay higher than the parameters have them, because the server would not start otherwise.
    pub fn held_back(&self) -> Vec<(&'static str, String)> {
        let mut settings = Vec::new();
        let is_logical = self
            .parameter("wal_level")
            .is_some_and(|level| level.eq_ignore_ascii_case("logical"));
        if self.needs.has_logical_slot && !is_logical {
            settings.push(("wal_level", "logical".into()));
        }
        let counts = [
            ("max_replication_slots", DEFAULT_SLOTS, self.needs.slots),
            (
                "max_prepared_transactions",
                0,
                self.needs.prepared_transactions,
            ),
        ];
        for (name, default, needed) in counts {
            if self
                .parameter(name)
                .and_then(value::integer)
                .unwrap_or(default)
                < needed
            {
                settings.push((name, needed.to_string()));
            }
        }
        settings
    }

    pub fn settings(&self) -> String {
        // WAL that is kept for a replica must never fill the volume.
        let share = |parts: i64, most: i64| {
            format!("{}MB", ((self.volume_bytes >> 20) / parts).clamp(32, most))
        };
        // initdb's own file has the locale, the text search language and the usual sizes.
        let mut text = line(
            "include_if_exists",
            &volume::path(volume::DATA)
                .join("postgresql.conf")
                .display()
                .to_string(),
        ) + DEFAULTS;
        text += &line("max_slot_wal_keep_size", &share(4, 1 << 20));
        text += &(line("wal_keep_size", &share(16, 1024)) + &line("max_wal_size", &share(8, 4096)));
        text += &line("max_replication_slots", &DEFAULT_SLOTS.to_string());
        text += &line("cluster_name", &self.me);
        text.extend(
            self.parameters
                .iter()
                .map(|(name, value)| line(name, value)),
        );
        text.extend(
            self.held_back()
                .iter()
                .map(|(name, value)| line(name, value)),
        );
        text.extend(
            self.raised
                .iter()
                .map(|(name, value)| line(name, &value.to_string())),
        );
        text += FIXED;
        let files = [
            ("hba_file", "pg_hba.conf"),
            ("ssl_cert_file", "tls.crt"),
            ("ssl_key_file", "tls.key"),
            ("ident_file", "pg_ident.conf"),
        ];
        text.extend(files.map(|(name, base)| line(name, &file(base).display().to_string())));
        text += &line("unix_socket_directories", mounts::RUN);
        text += &line("synchronous_standby_names", &standby_names(&self.quorum));
        if let Some((address, term)) = &self.upstream {
            text += &line(
                "primary_conninfo",
                &format!("{} application_name={}", connection(address), self.me),
            );
            text += &line("primary_slot_name", &slot(&self.me, *term));
        }
        text
    }

    fn logins(&self) -> String {
        let clients = if self.lets_clients_in {
            "hostssl all all all scram-sha-256\n"
        } else {
            ""
        };
        format!(
            "local all postgres trust\n\
             hostssl replication,postgres,{REWIND_DATABASE} {REPLICATION_ROLE} all scram-sha-256\n{clients}"
        )
    }

    /// Says whether any file has changed.
    pub fn write(&self) -> Result<bool> {
        let password = secrets::read(mounts::SUPERUSER, REPLICATION_PASSWORD)?
            .replace('\\', r"\\")
            .replace(':', r"\:");
        let mut has_changed = write_certificate()?;
        for (name, content) in [
            ("postgresql.conf", self.settings()),
            ("pg_hba.conf", self.logins()),
            ("pg_ident.conf", String::new()),
            ("pgpass", format!("*:*:*:{REPLICATION_ROLE}:{password}\n")),
        ] {
            has_changed |= write_file(name, &content)?;
        }
        Ok(has_changed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameters_value_cannot_add_a_setting() {
        assert_eq!(
            line("a", "x'\nfsync = off #\\"),
            "a = 'x''\\nfsync = off #\\\\'\n"
        );
    }

    #[test]
    fn an_unsafe_parameter_of_a_stored_cluster_never_reaches_the_server() {
        let given = [
            ("max_wal_senders", "0"),
            ("Max_Replication_Slots", "1"),
            ("work_mem", "8MB"),
        ];
        let settings =
            Config::new("db-0", &given.map(|(a, b)| (a.into(), b.into())).into()).settings();
        assert!(settings.contains("work_mem = '8MB'"));
        assert!(
            !settings.contains("max_wal_senders") && !settings.contains("Max_Replication_Slots"),
            "{settings}"
        );
    }

    #[test]
    fn a_standby_keeps_a_limit_that_its_primary_had_higher() {
        let config = Config {
            parameters: [("max_connections".into(), "50".into())].into(),
            ..Default::default()
        };
        let control = [
            ("max_connections setting", "100"),
            ("max_locks_per_xact setting", "64"),
        ];
        assert_eq!(
            config.to_raise(&control.map(|(a, b)| (a.into(), b.into())).into()),
            [("max_connections", 100)]
        );
    }
}
