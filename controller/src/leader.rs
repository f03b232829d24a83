//! Leader election. A replica that is not the leader watches nothing, so it uses few resources.

use std::time::Duration;

use kube::{Client, Config};
use kube_lease_manager::{LeaseCreateMode, LeaseManager, LeaseManagerBuilder};
use pg_api::names::CONTROLLER;
use tokio_util::sync::CancellationToken;

use crate::error::FatalError;

const RETRY_DELAY: Duration = Duration::from_secs(2);
const RESIGN_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Election(LeaseManager);

impl Election {
    pub async fn join(mut config: Config, lease_seconds: u64) -> Result<Self, FatalError> {
        // The leader renews the Lease this long before it expires.
        let grace_seconds = lease_seconds / 2;
        let namespace = config.default_namespace.clone();
        config.read_timeout = Some(Duration::from_secs(grace_seconds));
        let mut builder = LeaseManagerBuilder::new(Client::try_from(config)?, CONTROLLER)
            .with_namespace(namespace)
            .with_create_mode(LeaseCreateMode::AutoCreate)
            .with_duration(lease_seconds)
            .with_grace(grace_seconds);
        if let Ok(pod) = std::env::var("HOSTNAME") {
            builder = builder.with_identity(pod);
        }
        Ok(Self(builder.build().await?))
    }

    /// Waits for the Lease, and then does `work`. It fails as soon as the Lease is lost or may be
    /// lost. The container then restarts, with fresh caches.
    ///
    /// Two leaders for a moment do no harm, because both would give a Job the same name.
    pub async fn while_leading(
        &self,
        stop: &CancellationToken,
        work: impl Future<Output = ()>,
    ) -> Result<(), FatalError> {
        if stop.run_until_cancelled(self.acquire()).await.is_none() {
            return Ok(());
        }
        tokio::select! {
            () = work => Ok(()),
            change = self.0.changed() => match change {
                Ok(_) => Err("the lease is lost".into()),
                Err(error) => Err(format!("the lease is lost: {error}").into()),
            },
        }
    }

    async fn acquire(&self) {
        loop {
            match self.0.changed().await {
                Ok(is_leader) if is_leader => return,
                Ok(_) => {}
                Err(error) => {
                    tracing::warn!("cannot take part in the election: {error}");
                    tokio::time::sleep(RETRY_DELAY).await;
                }
            }
        }
    }

    /// Releases the Lease, so that another replica can take over at once.
    pub async fn resign(&self) {
        tokio::time::timeout(RESIGN_TIMEOUT, self.0.release())
            .await
            .ok();
    }
}
