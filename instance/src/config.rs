//! The server's configuration. Its files are generated from what the instance knows, and are never
//! kept on the volume.

use pg_api::cluster::names::{ARCHIVE_ROLE, REPLICATION_PASSWORD, mounts};
use pg_api::cluster::parameters::{self, Parameters, value};
use pg_api::cluster::record::Quorum;

use crate::control::ControlData;
use crate::error::Result;
use crate::replication::{self, REPLICATION_ROLE, REWIND_DATABASE};
use crate::requirements::Requirements;
use crate::run_files::{self, Written};
use crate::{secrets, volume};

/// A setting that a standby must have at least as high as its primary had it.
struct Limit {
    name: &'static str,
    /// Its name in the output of pg_controldata.
    control_field: &'static str,
    default: u32,
}

const LIMITS: [Limit; 5] = [
    Limit {
        name: "max_connections",
        control_field: "max_connections setting",
        default: 100,
    },
    Limit {
        name: "max_worker_processes",
        control_field: "max_worker_processes setting",
        default: 8,
    },
    Limit {
        name: "max_wal_senders",
        control_field: "max_wal_senders setting",
        default: 10,
    },
    Limit {
        name: "max_prepared_transactions",
        control_field: "max_prepared_xacts setting",
        default: 0,
    },
    Limit {
        name: "max_locks_per_transaction",
        control_field: "max_locks_per_xact setting",
        default: 64,
    },
];

const DEFAULT_SLOTS: i64 = 20;

/// The user's parameters come after these, and so override them.
const DEFAULTS: &str = "
hot_standby_feedback = on
wal_sender_timeout = 6s
wal_receiver_timeout = 6s
wal_receiver_status_interval = 1s
log_checkpoints = off
timezone = UTC
ssl_min_protocol_version = 'TLSv1.2'
";

/// These come after the user's parameters.
const FIXED: &str = "
listen_addresses = '*'
ssl = on
password_encryption = scram-sha-256
wal_log_hints = on
wal_retrieve_retry_interval = 300ms
lc_messages = C
";

/// The primary that a standby streams from.
#[derive(Clone)]
pub struct Upstream {
    pub address: String,
    pub term: u64,
}

#[derive(Clone, Default)]
pub struct Config {
    /// This instance's name.
    pub me: String,
    /// The user's parameters, without the unsafe ones.
    pub parameters: Parameters,
    pub volume_bytes: i64,
    /// The limits that are higher than the parameters ask for, because the primary had them higher.
    pub raised_limits: Vec<(&'static str, u32)>,
    /// What the data required when the server was started.
    pub requirements: Requirements,
    pub upstream: Option<Upstream>,
    pub quorum: Quorum,
    pub lets_clients_in: bool,
}

/// One line of postgresql.conf.
fn line(name: &str, value: &str) -> String {
    let escaped = value
        .replace('\\', r"\\")
        .replace('\'', "''")
        .replace('\n', r"\n")
        .replace('\r', r"\r");
    format!("{name} = '{escaped}'\n")
}

impl Config {
    /// Unsafe parameters are dropped here too, because an earlier release may have made the pod.
    pub fn new(me: &str, given: &Parameters) -> Self {
        Self {
            me: me.into(),
            parameters: parameters::only_safe(given),
            ..Default::default()
        }
    }

    fn parameter(&self, name: &str) -> Option<&str> {
        parameters::get(&self.parameters, name)
    }

    fn integer_parameter(&self, name: &str) -> Option<i64> {
        value::integer(self.parameter(name)?)
    }

    /// The server's arguments. ALTER SYSTEM cannot override what is set here, not even for a
    /// moment.
    pub fn arguments(&self) -> [String; 4] {
        let config_file = run_files::path("postgresql.conf");
        let synchronous_commit = self.parameter("synchronous_commit").unwrap_or("on");
        [
            format!("--config-file={}", config_file.display()),
            format!("--synchronous-commit={synchronous_commit}"),
            "--fsync=on".into(),
            "--full-page-writes=on".into(),
        ]
    }

    /// The limits that a standby with this control data needs higher than the parameters have them.
    pub fn limits_to_raise(&self, control: &ControlData) -> Vec<(&'static str, u32)> {
        let mut raised = Vec::new();
        for limit in LIMITS {
            let configured = self
                .integer_parameter(limit.name)
                .and_then(|number| u32::try_from(number).ok())
                .unwrap_or(limit.default);
            if let Some(needed) = control.number(limit.control_field)
                && needed > configured
            {
                raised.push((limit.name, needed));
            }
        }
        raised
    }

    /// The settings that stay higher than the parameters have them, because the data requires that.
    pub fn required_settings(&self) -> Vec<(&'static str, String)> {
        let required = &self.requirements;
        let mut settings = Vec::new();
        let is_logical = self
            .parameter("wal_level")
            .is_some_and(|level| level.eq_ignore_ascii_case("logical"));
        if required.has_logical_slot && !is_logical {
            settings.push(("wal_level", "logical".into()));
        }
        for (name, default, needed) in [
            ("max_replication_slots", DEFAULT_SLOTS, required.slots),
            (
                "max_prepared_transactions",
                0,
                required.prepared_transactions,
            ),
        ] {
            if self.integer_parameter(name).unwrap_or(default) < needed {
                settings.push((name, needed.to_string()));
            }
        }
        settings
    }

    /// In this file, a later line overrides an earlier one.
    pub fn postgresql_conf(&self) -> String {
        let mut text = self.default_settings();
        for (name, value) in &self.parameters {
            text += &line(name, value);
        }
        for (name, value) in self.required_settings() {
            text += &line(name, &value);
        }
        for (name, value) in &self.raised_limits {
            text += &line(name, &value.to_string());
        }
        text + &self.fixed_settings()
    }

    fn default_settings(&self) -> String {
        // The file that initdb wrote has the locale, the text search language and the usual sizes.
        let initdb_file = volume::path(volume::DATA).join("postgresql.conf");
        let mut text = line("include_if_exists", &initdb_file.display().to_string());
        text += DEFAULTS;
        // WAL that is kept for a replica must never fill the volume.
        let volume_megabytes = self.volume_bytes >> 20;
        let size = |megabytes: i64, max: i64| format!("{}MB", megabytes.clamp(32, max));
        text += &line(
            "max_slot_wal_keep_size",
            &size(volume_megabytes / 4, 1 << 20),
        );
        text += &line("wal_keep_size", &size(volume_megabytes / 16, 1024));
        text += &line("max_wal_size", &size(volume_megabytes / 8, 4096));
        text += &line("max_replication_slots", &DEFAULT_SLOTS.to_string());
        text += &line("cluster_name", &self.me);
        text
    }

    fn fixed_settings(&self) -> String {
        let mut text = String::from(FIXED);
        for (name, file) in [
            ("hba_file", "pg_hba.conf"),
            ("ssl_cert_file", "tls.crt"),
            ("ssl_key_file", "tls.key"),
            ("ident_file", "pg_ident.conf"),
        ] {
            text += &line(name, &run_files::path(file).display().to_string());
        }
        text += &line("unix_socket_directories", mounts::RUN);
        text += &line(
            "synchronous_standby_names",
            &replication::standby_names(&self.quorum),
        );
        if let Some(upstream) = &self.upstream {
            let conninfo = replication::conninfo(&upstream.address);
            text += &line(
                "primary_conninfo",
                &format!("{conninfo} application_name={}", self.me),
            );
            text += &line(
                "primary_slot_name",
                &replication::slot_name(&self.me, upstream.term),
            );
        }
        text
    }

    fn pg_hba_conf(&self) -> String {
        let mut text = format!(
            "local all postgres trust\n\
             hostssl replication,postgres,{REWIND_DATABASE} {REPLICATION_ROLE} all scram-sha-256\n"
        );
        if self.lets_clients_in {
            text += "hostssl all all all scram-sha-256\n";
            // The archiver must not see a promotion that is not in the record.
            text += &format!("hostssl replication {ARCHIVE_ROLE} all scram-sha-256\n");
        }
        text
    }

    pub fn write(&self) -> Result<Written> {
        let password = secrets::read(mounts::SUPERUSER, REPLICATION_PASSWORD)?;
        let escaped = password.replace('\\', r"\\").replace(':', r"\:");
        let mut files = run_files::tls_files()?;
        files.extend([
            ("postgresql.conf", self.postgresql_conf()),
            ("pg_hba.conf", self.pg_hba_conf()),
            ("pg_ident.conf", String::new()),
            ("pgpass", format!("*:*:*:{REPLICATION_ROLE}:{escaped}\n")),
        ]);
        run_files::write(&files)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(parameters: &[(&str, &str)]) -> Config {
        let parameters = parameters
            .iter()
            .map(|&(name, value)| (name.into(), value.into()))
            .collect();
        Config::new("db-0", &parameters)
    }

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
        let text = config(&given).postgresql_conf();
        assert!(text.contains("work_mem = '8MB'"));
        assert!(!text.contains("max_wal_senders"), "{text}");
        assert!(!text.contains("Max_Replication_Slots"), "{text}");
    }

    #[test]
    fn a_standby_keeps_a_limit_that_its_primary_had_higher() {
        let control =
            ControlData::parse("max_connections setting:  100\nmax_locks_per_xact setting:  64\n");
        assert_eq!(
            config(&[("max_connections", "50")]).limits_to_raise(&control),
            [("max_connections", 100)]
        );
    }
}
