//! How many connections work at once, and running them so that the first failure ends them all.

use pg_core::{Failure, Result};
use tokio::task::JoinSet;

/// Honours a container's CPU limit.
pub fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Two even on one CPU, since each waits on the server much of the time. Never more than four unasked, nor more
/// than half of the free connections: the server has other work.
pub fn count(asked: Option<usize>, cpus: usize, free_connections: usize) -> usize {
    asked
        .unwrap_or(cpus.clamp(2, 4).min(free_connections / 2))
        .max(1)
}

/// Runs each on a task of its own. When one fails, or this future is dropped, the others are aborted.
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
