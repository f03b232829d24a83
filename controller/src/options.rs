//! The controller's command line.

use std::net::SocketAddr;

/// Runs the backups, restores, schedules and PostgreSQL clusters of kubectl pg.
#[derive(clap::Parser)]
#[command(version)]
pub struct Options {
    /// The image for Jobs whose store names no image. By default, the controller's own image.
    #[arg(
        long,
        value_name = "IMAGE",
        default_value = "",
        hide_default_value = true
    )]
    pub executor_image: String,
    /// The name of a Secret for pulling that image. Pods use the Secret of this name in their own
    /// namespace.
    #[arg(long, value_name = "SECRET")]
    pub image_pull_secret: Option<String>,
    /// The ID that marks this installation's backups in a bucket. By default, the UID of the
    /// controller's namespace.
    #[arg(long, value_name = "ID")]
    pub installation: Option<String>,
    /// Watch only these namespaces. By default, all namespaces are watched.
    #[arg(long, value_name = "NAMESPACES", value_delimiter = ',')]
    pub watch: Vec<String>,
    /// How many Jobs may run at once. The limit applies separately to each of three groups: backups
    /// and verifications; restores; and checks, syncs and deletions.
    #[arg(
        long,
        value_name = "N",
        default_value_t = 10,
        value_parser = clap::value_parser!(u16).range(1..)
    )]
    pub max_jobs: u16,
    /// Ignore PostgresClusters. The controller then needs no permissions for them.
    #[arg(long)]
    pub backups_only: bool,
    /// The maximum number of requests per second to the API server.
    #[arg(
        long,
        value_name = "N",
        default_value_t = 100,
        value_parser = clap::value_parser!(u64).range(1..)
    )]
    pub max_requests: u64,
    /// Where /metrics, /healthz and /readyz are served.
    #[arg(long, value_name = "ADDRESS", default_value = "[::]:8080")]
    pub listen: SocketAddr,
    /// The duration of the leader's Lease. A cluster's Services wait this long for a lost leader.
    /// With an even number, each renewal would come just as the idle connection times out.
    #[arg(
        long,
        hide = true,
        env = "PG_CONTROLLER_LEASE_SECONDS",
        default_value_t = 13,
        value_parser = clap::value_parser!(u64).range(4..)
    )]
    pub lease_seconds: u64,
}

impl Options {
    pub fn watches_all_namespaces(&self) -> bool {
        self.watch.is_empty()
    }
}
