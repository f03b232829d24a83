//! The steps of a major upgrade at which a test injects a fault.

use super::cluster::Cluster;
use super::pod::{Firewall, Pod};
use super::wait::wait_until;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UpgradeStep {
    Copy,
    PgUpgrade,
    /// The primary's pod runs the new image, and is about to take the new data.
    Switch,
}

impl Cluster<'_> {
    /// The upgrade's Job must be running. It cannot be completed until the result is dropped, because the
    /// primary cannot write to the Lease.
    #[track_caller]
    pub fn bring_an_upgrade_to(&self, step: UpgradeStep, primary: &Pod) -> Firewall {
        if step != UpgradeStep::Copy {
            wait_until("the Job to take the Lease", || {
                self.record()["holder"]["name"] == "upgrade"
            });
        }
        let cut_off = primary.cut_off_from_the_api();
        if step == UpgradeStep::Switch {
            let object = format!("pod/{}", primary.name());
            self.namespace.wait_for(&object, "its new image", |pod| {
                let now = Pod::from(pod.clone());
                now.is_running() && now.container()["image"] != primary.container()["image"]
            });
        }
        cut_off
    }
}
