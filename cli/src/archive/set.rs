//! The settings that `kubectl pg archive set` changes.

use kube::ResourceExt;
use pg_api::WalArchive;
use pg_api::names::LABEL_POLICY;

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
        // A policy leaves this one setting to the team.
        let is_only_the_slot = self.spec.settings == before.spec.settings;
        if !(is_only_the_slot && before.labels().contains_key(LABEL_POLICY)) {
            super::refuse_if_owned(before)?;
        }
        self.spec.settings.validate()?;
        Ok(loss_by_shortening(
            &before.spec.settings,
            &self.spec.settings,
        ))
    }
}
