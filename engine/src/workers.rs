//! How many sessions work at the same time, and running them so that one failure stops them all.

use pg_core::{Failure, Result};
use tokio::task::JoinSet;

/// The number of CPUs, within the container's CPU limit.
pub fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The number of workers. The default is at least two, even on one CPU, because each often waits
/// for the server. The server has other work, so the default is at most four, and at most half of
/// the free connections.
pub fn count(requested: Option<usize>, cpus: usize, free_connections: usize) -> usize {
    let default = cpus.clamp(2, 4).min(free_connections / 2);
    requested.unwrap_or(default).max(1)
}

/// Runs each future on its own task. When one fails, or this future is dropped, the others are
/// aborted.
pub async fn all<F>(work: impl IntoIterator<Item = F>) -> Result<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let mut tasks: JoinSet<_> = work.into_iter().collect();
    while let Some(result) = tasks.join_next().await {
        result.map_err(Failure::internal)??;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::count;

    #[test]
    fn the_default_follows_the_cpus_and_spares_the_server() {
        assert_eq!([1, 3, 64].map(|cpus| count(None, cpus, 90)), [2, 3, 4]);
        assert_eq!([0, 3, 6].map(|free| count(None, 64, free)), [1, 1, 3]);
        assert_eq!(count(Some(12), 1, 0), 12);
    }
}
