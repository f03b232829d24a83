//! Which parameters a running server takes with a reload.

use std::collections::BTreeSet;

use super::{Parameters, check};

/// Those with the context `postmaster` in any major version from 13 to 18.
const READ_AT_START: &[&str] = &[
    "archive_mode",
    "autovacuum_freeze_max_age",
    "autovacuum_max_workers",
    "autovacuum_multixact_freeze_max_age",
    "autovacuum_worker_slots",
    "bonjour",
    "bonjour_name",
    "cluster_name",
    "commit_timestamp_buffers",
    "data_directory",
    "data_sync_retry",
    "debug_io_direct",
    "dynamic_shared_memory_type",
    "event_source",
    "external_pid_file",
    "hba_file",
    "hot_standby",
    "huge_page_size",
    "huge_pages",
    "ident_file",
    "ignore_invalid_pages",
    "io_max_combine_limit",
    "io_max_concurrency",
    "io_method",
    "jit_provider",
    "listen_addresses",
    "logging_collector",
    "max_active_replication_origins",
    "max_connections",
    "max_files_per_process",
    "max_locks_per_transaction",
    "max_logical_replication_workers",
    "max_notify_queue_pages",
    "max_pred_locks_per_transaction",
    "max_prepared_transactions",
    "max_replication_slots",
    "max_wal_senders",
    "max_worker_processes",
    "min_dynamic_shared_memory",
    "multixact_member_buffers",
    "multixact_offset_buffers",
    "notify_buffers",
    "old_snapshot_threshold",
    "port",
    "recovery_target",
    "recovery_target_action",
    "recovery_target_inclusive",
    "recovery_target_lsn",
    "recovery_target_name",
    "recovery_target_time",
    "recovery_target_timeline",
    "recovery_target_xid",
    "reserved_connections",
    "restore_command",
    "serializable_buffers",
    "shared_buffers",
    "shared_memory_type",
    "shared_preload_libraries",
    "subtransaction_buffers",
    "superuser_reserved_connections",
    "trace_connection_negotiation",
    "track_activity_query_size",
    "track_commit_timestamp",
    "transaction_buffers",
    "unix_socket_directories",
    "unix_socket_group",
    "unix_socket_permissions",
    "wal_buffers",
    "wal_decode_buffer_size",
    "wal_level",
    "wal_log_hints",
];

/// Any other parameter of an extension may need a restart, and gets one.
const OF_EXTENSIONS: &[&str] = &[
    "auto_explain.",
    "pg_stat_statements.track",
    "pg_stat_statements.save",
];

pub fn needs_restart(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    if name.contains('.') {
        return !OF_EXTENSIONS.iter().any(|start| name.starts_with(start));
    }
    let is_on_the_command_line = name == "synchronous_commit";
    let names_a_mounted_file = name.starts_with("ssl_") && name.ends_with("_file");
    READ_AT_START.contains(&name.as_str()) || is_on_the_command_line || names_a_mounted_file
}

/// Those that only a new pod changes. One with a value that is not safe must be replaced too.
pub fn fixed_at_start(parameters: &Parameters) -> Parameters {
    let mut fixed = parameters.clone();
    fixed.retain(|name, value| needs_restart(name) || check(name, value).is_err());
    fixed
}

/// What a server has that was started with `at_start`, and has reloaded `wanted`.
pub fn after_reload(at_start: &Parameters, wanted: &Parameters) -> Parameters {
    let kept = at_start.iter().filter(|(name, _)| needs_restart(name));
    let reloaded = wanted.iter().filter(|(name, _)| !needs_restart(name));
    let all = kept.chain(reloaded);
    all.map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

/// The names of the parameters that such a server does not have as they are wanted.
pub fn pending_restart(at_start: &Parameters, wanted: &Parameters) -> BTreeSet<String> {
    let names = at_start.keys().chain(wanted.keys());
    names
        .filter(|name| needs_restart(name) && at_start.get(*name) != wanted.get(*name))
        .cloned()
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parameters(pairs: &[(&str, &str)]) -> Parameters {
        pairs
            .iter()
            .map(|&(name, value)| (name.into(), value.into()))
            .collect()
    }

    #[test]
    fn a_reload_sets_and_removes_only_what_it_can() {
        let at_start = parameters(&[("jit", "off"), ("Max_Connections", "50"), ("cron.x", "1")]);
        let wanted = parameters(&[("work_mem", "8MB"), ("Max_Connections", "60")]);
        let expected = [
            ("work_mem", "8MB"),
            ("Max_Connections", "50"),
            ("cron.x", "1"),
        ];
        assert_eq!(after_reload(&at_start, &wanted), parameters(&expected));
        let pending = pending_restart(&at_start, &wanted);
        assert_eq!(Vec::from_iter(pending), ["Max_Connections", "cron.x"]);
    }
}
