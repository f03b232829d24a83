//! The controller's command line.

use std::net::SocketAddr;

/// Turns the resources of kubectl pg into Jobs and CronJobs.
#[derive(clap::Parser)]
#[command(version)]
pub struct Options {
    /// The image of the Jobs, where a store names none. By default, that of the controller's own pod.
    #[arg(
        long,
        value_name = "IMAGE",
        default_value = "",
        hide_default_value = true
    )]
    pub executor_image: String,
    /// What marks this installation's backups in a bucket. By default, the UID of the controller's namespace.
    #[arg(long, value_name = "ID")]
    pub installation: Option<String>,
    /// The namespaces to watch, in place of all.
    #[arg(long, value_name = "NAMESPACES", value_delimiter = ',')]
    pub watch: Vec<String>,
    /// How many backups and verifications may run at once. Restores have as many again, and so do syncs and deletions.
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    pub max_jobs: u16,
    /// Leave PostgresClusters alone, and need no rights for them.
    #[arg(long)]
    pub backups_only: bool,
    /// The most requests a second to the API server.
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..))]
    pub max_requests: u64,
    /// Where /metrics, /healthz and /readyz are served.
    #[arg(long, value_name = "ADDRESS", default_value = "[::]:8080")]
    pub listen: SocketAddr,
}
