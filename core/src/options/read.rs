//! How a backup reads the server. The same settings are fields of a Backup and flags of both command lines.

use clap::ArgAction;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text;

const REREAD_AFTER: &str = "7d";
const GIVE_WAY_AFTER: &str = "1m";
const MIN_RATE: i64 = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(default, rename_all = "camelCase")]
pub struct ReadOptions {
    /// Have S3 copy what has not changed since the previous incremental backup, in place of reading it. The backup
    /// is complete in itself all the same.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[arg(long)]
    pub incremental: bool,
    /// An incremental backup reads rows again, changed or not, once they were last read this long ago.
    #[schemars(range(min = 0, max = text::MAX_SECONDS))]
    #[arg(long = "reread-after", value_name = "DURATION", default_value = REREAD_AFTER, value_parser = text::parse_duration)]
    pub reread_after_seconds: i64,
    /// Read large tables in page ranges, on several connections (PostgreSQL 14 and later). Such reads pass through
    /// all of shared_buffers, so turn this off where the server's cache matters more than speed.
    #[arg(long = "no-split", action = ArgAction::SetFalse)]
    #[arg(
        help = "Read each table whole, on one connection. That is slower, and spares the server's cache"
    )]
    pub split_tables: bool,
    /// The most bytes a second to read from the server, over all connections.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = MIN_RATE))]
    #[arg(long = "max-rate", value_name = "SIZE", value_parser = parse_rate)]
    pub max_bytes_per_second: Option<i64>,
    /// Once another session has waited this long for one of the backup's locks, the backup lets go of them all and
    /// starts over.
    #[schemars(range(min = 0, max = text::MAX_SECONDS))]
    #[arg(long = "give-way-after", value_name = "DURATION", default_value = GIVE_WAY_AFTER, value_parser = text::parse_duration)]
    pub give_way_after_seconds: i64,
}

impl Default for ReadOptions {
    fn default() -> Self {
        let seconds = |duration| text::parse_duration(duration).unwrap_or_default();
        Self {
            incremental: false,
            reread_after_seconds: seconds(REREAD_AFTER),
            split_tables: true,
            max_bytes_per_second: None,
            give_way_after_seconds: seconds(GIVE_WAY_AFTER),
        }
    }
}

/// A bare `20` more likely means megabytes than bytes.
fn parse_rate(rate: &str) -> Result<i64, String> {
    Some(text::parse_size(rate)?)
        .filter(|&bytes| bytes >= MIN_RATE)
        .ok_or("that is under 1 KiB a second: add a unit, as in 20MB".into())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        reading: ReadOptions,
    }

    #[test]
    fn the_flags_have_the_defaults_of_the_fields() {
        let bare = Flags::parse_from(["x"]).reading;
        assert_eq!(
            (
                bare.reread_after_seconds,
                bare.give_way_after_seconds,
                &bare
            ),
            (604_800, 60, &ReadOptions::default())
        );
        let given = Flags::parse_from(["x", "--no-split", "--max-rate", "2Mi"]).reading;
        assert_eq!(
            (given.split_tables, given.max_bytes_per_second),
            (false, Some(2 << 20))
        );
    }
}
