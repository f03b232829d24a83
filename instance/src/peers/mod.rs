//! The work that runs beside the agent's turns and must not wait for them: the kubelet's probes,
//! promises between instances, and the watchdog.

mod http;
mod promises;
mod shared;
mod watchdog;

use std::sync::Arc;

use pg_api::cluster::record::Holder;

pub use self::shared::Shared;
use crate::error::Result;

pub async fn start(me: &Holder) -> Result<Arc<Shared>> {
    let shared = Arc::new(Shared::new(&me.name));
    http::start(&me.address, shared.clone()).await?;
    tokio::spawn(promises::collect(shared.clone()));
    watchdog::start(shared.clone());
    Ok(shared)
}
