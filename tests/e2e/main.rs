//! End-to-end tests. They run inside `tests/testbed/cluster exec`: see docs/development.md.

#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "all of this is test code"
)]

mod harness;
mod promises;

/// The executor on its own, against real servers and MinIO. These need no Kubernetes.
mod executor {
    mod accidents;
    mod all_databases;
    mod archiver;
    mod as_of;
    mod azure;
    mod base_backups;
    mod cascades;
    mod concurrency;
    mod copies;
    mod damage;
    mod diagnostics;
    mod differences;
    mod differential;
    mod encryption;
    mod environment;
    mod events;
    mod filters;
    mod half_open;
    mod histories;
    mod incremental;
    mod keep_going;
    mod limits;
    mod masking;
    mod migrations;
    mod missing_rows;
    mod omissions;
    mod parts;
    pub mod providers;
    mod recoveries;
    mod recovery;
    mod replacing;
    mod round_trip;
    mod servers;
    mod services;
    mod stores;
    mod targets;
    mod tls;
    mod undo;
}

/// The product as installed: the plugin, the controller and its Jobs.
mod installed {
    mod access;
    mod archives;
    mod commands;
    mod copies;
    mod coverage;
    mod deletion;
    mod discovery;
    mod distribution;
    mod failures;
    mod faults;
    mod first_minute;
    mod incidents;
    mod kubeconfigs;
    mod masking;
    mod notifications;
    mod pods;
    mod policies;
    mod recovery;
    mod restores;
    mod rules;
    mod runs;
    mod schedules;
    mod settings;
    mod verification;
}

/// PostgresCluster.
mod replicated {
    mod archives;
    mod backups;
    mod changes;
    mod failover;
    mod resources;
    mod settings;
    mod upgrades;
}

/// These disturb the controller, so they run after the rest, and one at a time.
mod alone {
    mod chaos;
    mod clusters;
    mod controller;
    mod failovers;
    mod installation;
    mod lost_runs;
    mod nodes;
    mod unreadable;
    mod upgrades;
}
