//! Leader election. Replicas that do not lead watch nothing, and so cost next to nothing.

use std::time::Duration;

use kube::{Client, Config};
use kube_lease_manager::{LeaseCreateMode, LeaseManager, LeaseManagerBuilder};
use pg_api::names::CONTROLLER;
use tokio_util::sync::CancellationToken;

use crate::Fatal;

const LEASE_SECONDS: u64 = 15;
/// The leader renews this long before the lease runs out.
const GRACE_SECONDS: u64 = 7;

pub struct Election(LeaseManager);

impl Election {
    pub async fn join(mut config: Config) -> Result<Self, Fatal> {
        let namespace = config.default_namespace.clone();
        config.read_timeout = Some(Duration::from_secs(GRACE_SECONDS));
        let builder = LeaseManagerBuilder::new(Client::try_from(config)?, CONTROLLER)
            .with_namespace(namespace)
            .with_create_mode(LeaseCreateMode::AutoCreate)
            .with_duration(LEASE_SECONDS)
            .with_grace(GRACE_SECONDS);
        let builder = if let Ok(pod) = std::env::var("HOSTNAME") {
            builder.with_identity(pod)
        } else {
            builder
        };
        Ok(Self(builder.build().await?))
    }

    /// Waits for the lease, and fails once it is lost or in doubt: the pod then starts anew, with fresh caches.
    /// Two leaders for a moment would do no harm, since every Job's name follows from what it is for.
    pub async fn while_leading(
        &self,
        stop: &CancellationToken,
        work: impl Future<Output = ()>,
    ) -> Result<(), Fatal> {
        if stop.run_until_cancelled(self.win()).await.is_none() {
            return Ok(());
        }
        tokio::select! {
            () = work => Ok(()),
            lost = self.0.changed() => Err(format!("the lease is lost{}", lost.err().map(|e| format!(": {e}")).unwrap_or_default()).into()),
        }
    }

    async fn win(&self) {
        loop {
            match self.0.changed().await {
                Ok(true) => return,
                Ok(false) => {}
                Err(error) => {
                    tracing::warn!("cannot take part in the election: {error}");
                    tokio::time::sleep(Duration::from_secs(2)).await;
                }
            }
        }
    }

    /// Lets another replica take over at once.
    pub async fn resign(&self) {
        tokio::time::timeout(Duration::from_secs(2), self.0.release())
            .await
            .ok();
    }
}
