//! The kinds of our resources, and their names in commands.

use pg_api::{
    Backup, BackupSchedule, BackupStore, Object, PostgresCluster, PostgresConnection, Restore,
    WalArchive,
};

/// The kind of one of our resources.
pub trait Kind: Object {
    /// The subcommand for this kind, such as `backup` in `kubectl pg backup list`.
    const COMMAND: &'static str;
    /// An example of the arguments, after `COMMAND`, that create an object of this kind.
    const CREATE_ARGUMENTS: &'static str;
}

impl Kind for PostgresConnection {
    const COMMAND: &'static str = "connection";
    const CREATE_ARGUMENTS: &'static str = "add NAME --secret SECRET";
}

impl Kind for BackupStore {
    const COMMAND: &'static str = "store";
    const CREATE_ARGUMENTS: &'static str = "add NAME --url s3://BUCKET --secret SECRET";
}

impl Kind for Backup {
    const COMMAND: &'static str = "backup";
    const CREATE_ARGUMENTS: &'static str = "create";
}

impl Kind for Restore {
    const COMMAND: &'static str = "restore";
    const CREATE_ARGUMENTS: &'static str = "create --backup latest --database NAME";
}

impl Kind for BackupSchedule {
    const COMMAND: &'static str = "schedule";
    const CREATE_ARGUMENTS: &'static str = "create nightly --cron '0 4 * * *' --keep-daily 7";
}

impl Kind for WalArchive {
    const COMMAND: &'static str = "archive";
    const CREATE_ARGUMENTS: &'static str = "create --keep-for 7d";
}

impl Kind for PostgresCluster {
    const COMMAND: &'static str = "cluster";
    const CREATE_ARGUMENTS: &'static str = "create NAME --storage-size 10Gi";
}

/// The arguments that give a connection a nightly schedule of the same name.
pub fn nightly_schedule_arguments(connection: &str) -> String {
    format!(
        "schedule create {connection} --connection {connection} --cron '0 4 * * *' --keep-daily 7"
    )
}
