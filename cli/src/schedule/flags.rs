//! The flags that say when to back up, and what follows a backup. `schedule create` and `policy create`
//! share them.

use pg_api::cron::Cron;
use pg_api::retention::Retention;
use pg_api::schedule::{CopyTo, Verify, default_time_zone};
use pg_api::verification::Depth;

use crate::error::{Error, Result};
use crate::flags::{number_in, object_name};

#[derive(clap::Args)]
pub struct ScheduleFlags {
    /// When to back up: MINUTE HOUR DAY MONTH WEEKDAY, or @hourly, @daily, @weekly, @monthly or
    /// @yearly.
    #[arg(long, value_name = "EXPR")]
    cron: String,
    /// The time zone of --cron, and of the days that the --keep rules count.
    #[arg(long, value_name = "ZONE", default_value_t = default_time_zone())]
    pub time_zone: String,
    /// Verify every backup by restoring it.
    #[arg(long)]
    verify: bool,
    /// Verify the first backup, and then every Nth.
    #[arg(long, value_name = "N", value_parser = number_in(1..=10_000))]
    verify_every: Option<i32>,
    /// Verify only the hashes of a backup's files, and do not restore it.
    #[arg(long)]
    verify_quick: bool,
    /// Copy each backup to this second store.
    #[arg(long, value_name = "STORE", value_parser = object_name)]
    pub copy_to: Option<String>,
    /// Which copies to keep: all, or rules such as daily=30,monthly=12 [default: the --keep rules]
    #[arg(long, value_name = "RULES")]
    pub copy_keep: Option<Retention>,
}

impl ScheduleFlags {
    pub fn cron(&self) -> Result<String> {
        let cron = self.cron.split_whitespace().collect::<Vec<_>>().join(" ");
        Cron::parse(&cron, &self.time_zone)?;
        Ok(cron)
    }

    pub fn verification(&self) -> Option<Verify> {
        if !self.verify && !self.verify_quick && self.verify_every.is_none() {
            return None;
        }
        let depth = if self.verify_quick {
            Depth::Quick
        } else {
            Depth::Full
        };
        Some(Verify {
            every: self.verify_every.unwrap_or(1),
            depth,
        })
    }

    pub fn copies(&self) -> Result<Option<CopyTo>> {
        if self.copy_to.is_none() && self.copy_keep.is_some() {
            return Err(Error::new(
                "--copy-keep is for copies, and none are made",
                "add --copy-to STORE",
            ));
        }
        Ok(self.copy_to.clone().map(|store| CopyTo {
            store,
            retention: self.copy_keep.clone(),
        }))
    }
}
