//! Which settings of postgresql.conf are safe for replication and failover.
//!
//! These rules are about values that PostgreSQL accepts. Other bad values are found by trying them
//! on an empty server before any instance is restarted: those that PostgreSQL refuses, and those
//! with which the instance or a replica cannot log in.

pub mod reload;
pub mod value;

use std::collections::BTreeMap;

use pg_core::{Failure, Reason, text};

pub type Parameters = BTreeMap<String, String>;

enum Rule {
    /// The instance sets it, or needs its default.
    Reserved,
    /// The values that are allowed, and how a message names them.
    OneOf(&'static [&'static str], &'static str),
    Off,
    Zero,
    AtLeast(i64),
    /// A timeout that must be on. It must not be so short that it ends a healthy connection, or so
    /// long that it never ends a dead one.
    RequiredTimeout,
    /// At least a second. The setting's own unit is the second.
    Interval,
    /// 0 for none, or at least a second.
    Timeout,
}

/// Each replica needs a sender and a slot, and one more while it is cloned. So a cluster needs one
/// for each instance.
const FOR_EACH_INSTANCE: [&str; 2] = ["max_wal_senders", "max_replication_slots"];
/// Enough for three instances, the smallest cluster that loses no commit.
const MIN_SENDERS_AND_SLOTS: i64 = 3;
const REPLICAS_NEED_THEM: &str = "each replica needs one, and cloning needs one more";
const SECOND: i64 = 1000;
const LONGEST_REQUIRED_TIMEOUT: i64 = 600 * SECOND;

/// The rule for a name in lower case, and the reason for the rule.
fn rule(name: &str) -> Option<(Rule, &'static str)> {
    Some(match name {
        "config_file" | "data_directory" | "hba_file" | "ident_file" | "include"
        | "include_dir" | "include_if_exists" => {
            (Rule::Reserved, "the instance chooses the server's files")
        }
        "listen_addresses"
        | "port"
        | "unix_socket_directories"
        | "password_encryption"
        | "ssl"
        | "ssl_cert_file"
        | "ssl_key_file"
        | "role"
        | "session_authorization" => (Rule::Reserved, "logins depend on it"),
        "lc_messages" | "log_destination" | "log_min_messages" | "logging_collector" => {
            (Rule::Reserved, "the status quotes the server's log")
        }
        "fsync"
        | "full_page_writes"
        | "hot_standby"
        | "wal_log_hints"
        | "primary_conninfo"
        | "primary_slot_name"
        | "promote_trigger_file"
        | "restore_command"
        | "recovery_end_command"
        | "recovery_min_apply_delay"
        | "synchronous_standby_names"
        | "wal_retrieve_retry_interval" => {
            (Rule::Reserved, "replication or failover depends on it")
        }
        _ if name.starts_with("recovery_target") => {
            (Rule::Reserved, "replication or failover depends on it")
        }
        "wal_level" => (
            Rule::OneOf(
                &["replica", "logical", "hot_standby", "archive"],
                "replica or logical",
            ),
            "replicas need that much WAL",
        ),
        "synchronous_commit" => (
            Rule::OneOf(
                &["on", "true", "yes", "1", "remote_apply"],
                "on or remote_apply",
            ),
            "a failover could lose commits; where that is acceptable, lower it for one role or \
             transaction",
        ),
        _ if FOR_EACH_INSTANCE.contains(&name) => {
            (Rule::AtLeast(MIN_SENDERS_AND_SLOTS), REPLICAS_NEED_THEM)
        }
        "superuser_reserved_connections" => (
            Rule::AtLeast(1),
            "clients could lock the instance out of its server",
        ),
        "wal_sender_timeout" | "wal_receiver_timeout" => (
            Rule::RequiredTimeout,
            "the instances need it to notice a lost connection",
        ),
        "wal_receiver_status_interval" => {
            (Rule::Interval, "commits wait for the replicas' reports")
        }
        "idle_session_timeout" | "idle_in_transaction_session_timeout" | "transaction_timeout" => (
            Rule::Timeout,
            "it also ends the sessions that a failover needs; set a shorter one for a role",
        ),
        "pre_auth_delay" | "post_auth_delay" => {
            (Rule::Zero, "the instance would think that its server hangs")
        }
        "data_sync_retry"
        | "zero_damaged_pages"
        | "ignore_checksum_failure"
        | "ignore_invalid_pages" => (
            Rule::Off,
            "the server would keep running with lost or damaged data",
        ),
        "db_user_namespace" => (Rule::Off, "logins depend on it"),
        _ => return None,
    })
}

impl Rule {
    fn allows(&self, text: &str) -> bool {
        match self {
            Self::Reserved => false,
            Self::OneOf(words, _) => words.iter().any(|word| word.eq_ignore_ascii_case(text)),
            Self::Off => value::boolean(text) == Some(false),
            Self::Zero => value::milliseconds(text, SECOND) == Some(0),
            Self::AtLeast(least) => value::integer(text).is_some_and(|number| number >= *least),
            Self::RequiredTimeout => value::milliseconds(text, 1)
                .is_some_and(|ms| (SECOND..=LONGEST_REQUIRED_TIMEOUT).contains(&ms)),
            Self::Interval => value::milliseconds(text, SECOND).is_some_and(|ms| ms >= SECOND),
            Self::Timeout => value::milliseconds(text, 1).is_some_and(|ms| ms == 0 || ms >= SECOND),
        }
    }

    /// What it allows, in words.
    fn allowed(&self) -> Option<String> {
        Some(match self {
            Self::Reserved => return None,
            Self::OneOf(_, words) => (*words).into(),
            Self::Off => "off".into(),
            Self::Zero => "0".into(),
            Self::AtLeast(least) => format!("a number of at least {least}"),
            Self::RequiredTimeout => "a time from 1s to 10min".into(),
            Self::Interval => "a time of at least 1s".into(),
            Self::Timeout => "0 or a time of at least 1s".into(),
        })
    }
}

/// If a name is given twice, in different case, the later one counts.
pub fn get<'a>(parameters: &'a Parameters, name: &str) -> Option<&'a str> {
    let mut all = parameters.iter();
    let (_, value) = all.rfind(|(other, _)| other.eq_ignore_ascii_case(name))?;
    Some(value)
}

/// Refuses a setting that is not safe to run with.
pub fn check(name: &str, value: &str) -> Result<(), Failure> {
    let refusal = |why: String, hint: &str| {
        Err(Failure::new(
            Reason::InvalidConfiguration,
            format!("the parameter {name:?} {why}"),
            hint,
        ))
    };
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '.';
    if name.is_empty() || !name.chars().all(is_allowed) {
        return refusal(
            "is not the name of a setting".into(),
            "remove it from spec.parameters",
        );
    }
    let Some((rule, why)) = rule(&name.to_ascii_lowercase()) else {
        return Ok(());
    };
    if rule.allows(value) {
        return Ok(());
    }
    match rule.allowed() {
        // The message leaves out the value, because primary_conninfo can have a password.
        None => refusal(
            format!("cannot be set: {why}"),
            "remove it from spec.parameters",
        ),
        Some(allowed) => refusal(
            format!(
                "must be {allowed}, but is {:?}: {why}",
                text::clip(value, 40)
            ),
            "correct it in spec.parameters, or remove it",
        ),
    }
}

pub fn check_all(parameters: &Parameters) -> Result<(), Failure> {
    parameters
        .iter()
        .try_for_each(|(name, value)| check(name, value))
}

/// Like [`check`], but it also checks that the value is enough for this number of instances.
pub fn check_for(instances: i32, name: &str, text: &str) -> Result<(), Failure> {
    check(name, text)?;
    let is_too_few = value::integer(text).is_some_and(|number| number < instances.into());
    if FOR_EACH_INSTANCE.contains(&name.to_ascii_lowercase().as_str()) && is_too_few {
        return Err(Failure::new(
            Reason::InvalidConfiguration,
            format!(
                "the parameter {name:?} must be at least {instances} for {instances} instances: \
                 {REPLICAS_NEED_THEM}"
            ),
            "raise it in spec.parameters, or remove it",
        ));
    }
    Ok(())
}

/// Leaves out the values that [`check`] refuses. An object that was stored before a rule existed
/// can have them.
pub fn only_safe(parameters: &Parameters) -> Parameters {
    let mut safe = parameters.clone();
    safe.retain(|name, value| check(name, value).is_ok());
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unsafe_value_is_refused_in_any_spelling() {
        let unsafe_values: &[(&str, &[&str])] = &[
            (
                "max_wal_senders",
                &[
                    "0", "1", "2", " 0", "0x0", "00", "0.4", "-1", "'10'", "none",
                ],
            ),
            ("Max_Replication_Slots", &["0", "1", "02"]),
            ("superuser_reserved_connections", &["0"]),
            ("wal_level", &["minimal", "MINIMAL"]),
            (
                "synchronous_commit",
                &["off", "Local", "remote_write", "false", "0", "no"],
            ),
            ("wal_sender_timeout", &["0", "60", "1ms", "1d", "6S"]),
            ("wal_receiver_timeout", &["0s", "500ms"]),
            ("wal_receiver_status_interval", &["0", "100ms"]),
            ("transaction_timeout", &["1", "5ms"]),
            ("post_auth_delay", &["5", "1min"]),
            ("data_sync_retry", &["on", "T", "1", "yes", "o"]),
            ("zero_damaged_pages", &["true"]),
            ("FSync", &["off"]),
            ("recovery_target_lsn", &["0/0"]),
            ("recovery_end_command", &["/no/such/hook"]),
            ("include", &["x"]),
            ("a\nfsync", &["off"]),
        ];
        for (name, values) in unsafe_values {
            for value in *values {
                let failure = check(name, value).expect_err(&format!("{name} = {value}"));
                assert_eq!(failure.reason, Reason::InvalidConfiguration);
                assert!(failure.cause.contains(&format!("{name:?}")), "{failure}");
            }
        }
    }

    #[test]
    fn a_safe_value_is_accepted_in_any_spelling() {
        let safe_values: &[(&str, &[&str])] = &[
            ("max_wal_senders", &["3", "10", " 20 ", "0x10"]),
            ("max_replication_slots", &["10", "100"]),
            ("wal_level", &["replica", "Logical"]),
            (
                "synchronous_commit",
                &["on", "ON", "true", "1", "Remote_Apply"],
            ),
            ("wal_sender_timeout", &["5s", "60000", "1 min"]),
            ("wal_receiver_status_interval", &["10", "1s"]),
            ("statement_timeout", &["0", "500ms", "1h"]),
            ("data_sync_retry", &["off", "False", "0", "n"]),
            ("work_mem", &["8MB"]),
            ("auto_explain.log_format", &["'\n"]),
        ];
        for (name, values) in safe_values {
            for value in *values {
                assert_eq!(check(name, value), Ok(()), "{name} = {value}");
            }
        }
    }

    #[test]
    fn a_larger_cluster_needs_more_senders_and_slots() {
        assert_eq!(check_for(3, "max_wal_senders", "3"), Ok(()));
        assert!(
            check_for(5, "Max_Replication_Slots", "4")
                .unwrap_err()
                .cause
                .contains("at least 5 for 5 instances")
        );
    }

    #[test]
    fn a_refusal_does_not_repeat_a_value_that_can_have_a_password() {
        assert!(
            !check("primary_conninfo", "password=hunter2")
                .unwrap_err()
                .to_string()
                .contains("hunter2")
        );
    }
}
