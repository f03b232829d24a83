//! The two Jobs of a major upgrade. They run in the new image, with the old image's programs beside its
//! own, and work on a copy of the data. The instances' own data is never touched.

mod checks;
mod lease;
pub mod leftovers;
mod live;
mod program;
mod workshop;

use std::fs;
use std::path::Path;

use pg_api::cluster::Setup;
use pg_api::cluster::upgrade::{PLAN_VARIABLE, Plan, Upgraded};

use self::lease::PrimaryLease;
use self::live::LiveServer;
use self::workshop::Workshop;
use crate::error::Result;
use crate::leases::Leases;
use crate::log::log;
use crate::volume::{self, UPGRADE, UPGRADED_DATA, UPGRADED_MARK};
use crate::{agent, control, variables};

/// Checks all that can be checked, and rehearses the upgrade on a copy of the schema.
pub async fn check(setup: Setup) -> Result {
    let job = Job::begin(&setup).await?;
    let result = job.rehearse().await;
    job.workshop.clear();
    result
}

pub async fn run(setup: Setup) -> Result {
    let job = Job::begin(&setup).await?;
    let lease = PrimaryLease::new(&job.leases, job.live.term);
    let result = tokio::select! {
        result = job.upgrade(&lease) => result,
        () = agent::termination()? => Err("the pod of its Job was stopped".into()),
    };
    if result.is_err() {
        lease.give_up().await;
        // The upgraded data is left to its instance, which alone knows whether it is wanted.
        if !volume::path(UPGRADED_MARK).exists() {
            job.workshop.clear();
        }
    }
    result
}

struct Job {
    plan: Plan,
    leases: Leases,
    live: LiveServer,
    workshop: Workshop,
}

impl Job {
    async fn begin(setup: &Setup) -> Result<Self> {
        let plan: Plan = serde_json::from_str(&variables::required(PLAN_VARIABLE)?)?;
        checks::images(&plan)?;
        let leases = Leases::new(&setup.cluster)?;
        let live = LiveServer::find(&leases, &plan).await?;
        let workshop = Workshop::open(setup, &plan, &live)?;
        Ok(Self {
            plan,
            leases,
            live,
            workshop,
        })
    }

    async fn rehearse(&self) -> Result {
        checks::room(&self.plan, &self.live).await?;
        checks::contents(&self.live).await?;
        log("trying the parameters on an empty server of the new version");
        self.workshop.create_new_server(&self.live).await?;
        let available = self.workshop.available_extensions().await?;
        checks::extensions(&self.plan, &self.live, &available).await?;

        log("rehearsing on a copy of the schema");
        self.workshop.copy_the_schema(&self.live).await?;
        self.workshop.pg_upgrade().await
    }

    /// Afterwards the copy is a standby that has nearly every commit.
    async fn copy(&self) -> Result {
        let Self {
            plan,
            live,
            workshop,
            ..
        } = self;
        checks::room(plan, live).await?;
        workshop.create_new_server(live).await?;
        log("copying the data, while the cluster serves");
        workshop.start_a_standby().await?;
        workshop
            .wait_for_replay(live.wal_position().await?, None)
            .await?;
        workshop.checkpoint().await?;
        workshop
            .wait_for_replay(live.wal_position().await?, None)
            .await?;
        checks::contents(live).await
    }

    async fn upgrade(&self, lease: &PrimaryLease<'_>) -> Result {
        let Self {
            plan,
            live,
            workshop,
            ..
        } = self;
        lease.while_the_primary_stays(self.copy()).await?;

        log("asking the primary to stop");
        let shutdown_checkpoint = lease.take().await?;
        let work = async {
            workshop.finish_the_standby(shutdown_checkpoint).await?;
            log("running pg_upgrade");
            workshop.pg_upgrade().await?;
            mark_as_complete(&volume::path(UPGRADED_DATA))
        };
        let system_identifier = lease.holding(work).await?;

        log(&format!(
            "waiting for {} to start with the new version",
            plan.instance
        ));
        let upgraded = Upgraded {
            major: plan.to,
            instance: plan.instance.clone(),
            system_identifier,
            former_system_identifiers: live.system_identifiers.clone(),
        };
        lease.offer(upgraded).await
    }
}

/// Returns the system identifier. pg_upgrade has synced the data.
fn mark_as_complete(data: &Path) -> Result<String> {
    let control = control::ControlData::read(data)?;
    let identifier = control
        .system_identifier()
        .ok_or("the upgraded data has no system identifier")?;
    let mark = volume::path(UPGRADED_MARK);
    fs::write(&mark, identifier)?;
    for written in [mark, volume::path(UPGRADE), volume::path("")] {
        fs::File::open(written)?.sync_all()?;
    }
    Ok(identifier.into())
}
