//! The settings that `kubectl pg archive set` changes.

use pg_api::WalArchive;

use super::create::{Create, loss_by_shortening};
use crate::error::Result;
use crate::set::{Settable, Setting};

impl Settable for WalArchive {
    type Flags = Create;

    fn settings() -> Vec<Setting> {
        vec![
            Setting::one::<i64>("keep-for", "keepForSeconds"),
            Setting::one::<String>("base-cron", "baseCron"),
            Setting::one::<i64>("upload-every", "uploadEverySeconds"),
            Setting::one::<bool>("verify", "verify"),
            Setting::one::<i32>("event-rows", "eventRows"),
            Setting::one::<bool>("allow-unbounded-slot", "allowUnboundedSlot"),
        ]
    }

    fn admit(&self, before: &Self) -> Result<Option<String>> {
        super::refuse_if_of_a_cluster(before)?;
        self.spec.settings.validate()?;
        Ok(loss_by_shortening(
            &before.spec.settings,
            &self.spec.settings,
        ))
    }
}
