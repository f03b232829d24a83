//! Stopping a run's work when that is requested.

use pg_core::{Failure, Reason, Result};
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub struct Cancellation(CancellationToken);

impl Cancellation {
    pub fn cancel(&self) {
        self.0.cancel();
    }

    /// After `cancel`, drops the work and fails with `Interrupted`.
    pub async fn run_until_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        match self.0.run_until_cancelled(work).await {
            Some(result) => result,
            None => Err(Failure::new(
                Reason::Interrupted,
                "the executor was told to stop",
                "run it again",
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn cancelled_work_fails_as_interrupted() {
        let cancellation = Cancellation::default();
        cancellation.cancel();
        let endless = std::future::pending::<Result<()>>();
        let result = cancellation.run_until_cancelled(endless).await;
        assert_eq!(result.unwrap_err().reason, Reason::Interrupted);
    }
}
