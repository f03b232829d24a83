//! What a cluster's objects are called, and where its pods have their files.

/// Instances have the ordinals from 0 to one less than this.
pub const MAX_INSTANCES: i32 = 5;

/// On each object that belongs to a cluster: the cluster's name.
pub const LABEL_CLUSTER: &str = "kubectl-pg.dev/cluster";
/// On an instance's pod: `primary` or `replica`.
pub const LABEL_ROLE: &str = "kubectl-pg.dev/role";
/// On the primary's Lease, and on each instance's own: JSON, as in [`super::record`].
pub const ANNOTATION_STATE: &str = "kubectl-pg.dev/state";
/// On a cluster: a [`super::record::Request`].
pub const ANNOTATION_PROMOTE: &str = "kubectl-pg.dev/promote";
/// On a cluster: each new value restarts its instances, one by one.
pub const ANNOTATION_RESTART: &str = "kubectl-pg.dev/restart";

/// On a cluster, or on the StatefulSet of one that began so: its memory parameters have defaults that
/// follow its memory limit.
pub const ANNOTATION_MEMORY_DEFAULTS: &str = "kubectl-pg.dev/memory-defaults";

pub const CONTAINER: &str = "postgres";
/// The user `postgres` in the official images.
pub const DEFAULT_USER: i64 = 999;
/// The claim template of the instances.
pub const DATA_VOLUME: &str = "kubectl-pg";
pub const SETUP_VARIABLE: &str = "PG_INSTANCE_SETUP";
/// For the trial of a new configuration: the major version that the cluster runs.
pub const MAJOR_VARIABLE: &str = "PG_INSTANCE_MAJOR";
/// The port on which an instance answers the kubelet's probes and its primary.
pub const AGENT_PORT: u16 = 8008;
pub const APP_ROLE: &str = "app";
/// The role that restores log in as. It is not a superuser.
pub const RESTORE_ROLE: &str = "kubectl_pg_restore";
/// The role of base backups and the archiver. An instance would take the replicas' role for a replica.
pub const ARCHIVE_ROLE: &str = "kubectl_pg_archive";
pub const REPLICATION_PASSWORD: &str = "replication-password";

pub mod mounts {
    pub const VOLUME: &str = "/var/lib/kubectl-pg";
    /// A folder in memory, for the socket and the configuration.
    pub const RUN: &str = "/run/postgresql";
    pub const APP: &str = "/run/kubectl-pg/app";
    pub const SUPERUSER: &str = "/run/kubectl-pg/superuser";
    pub const RESTORE: &str = "/run/kubectl-pg/restore";
    /// It has a file for each Secret that `spec.roles` names.
    pub const ROLES: &str = "/run/kubectl-pg/roles";
    pub const TLS: &str = "/run/kubectl-pg/tls";
}

/// What is on an instance's volume, as far as a recovery must know it.
pub mod on_volume {
    /// The data directory has this name only while it is complete.
    pub const DATA: &str = "data";
    /// Its name during initdb, a clone, a rewind or a recovery.
    pub const UNFINISHED: &str = "unfinished";
    /// A recovery writes the cluster's UID to this file, once it has succeeded.
    pub const RECOVERED: &str = "recovered";
}

pub fn instance(cluster: &str, ordinal: i32) -> String {
    format!("{cluster}-{ordinal}")
}

/// The number at the end of the name of an instance's pod or volume.
pub fn ordinal(name: &str) -> Option<i32> {
    name.rsplit_once('-')?.1.parse().ok()
}

/// The claim that Kubernetes gives to the first instance.
pub fn first_claim(cluster: &str) -> String {
    claim(&instance(cluster, 0))
}

pub fn claim(instance: &str) -> String {
    format!("{DATA_VOLUME}-{instance}")
}

pub fn primary_lease(cluster: &str) -> String {
    format!("{cluster}-pg-primary")
}

pub fn report_lease(cluster: &str, ordinal: i32) -> String {
    format!("{cluster}-pg-{ordinal}")
}

/// The name of the Restore that is made for `fromBackup` or `recovery`.
pub fn restore(cluster: &str) -> String {
    format!("{cluster}-from-backup")
}

/// The Secret of [`RESTORE_ROLE`].
pub fn restore_secret(cluster: &str) -> String {
    format!("{cluster}-pg-restore")
}
