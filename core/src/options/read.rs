//! How a backup reads the server.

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
    /// Read only the rows that have changed since the previous incremental backup, and have S3 copy
    /// the rest. The new backup is still complete on its own.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[arg(long)]
    pub incremental: bool,
    /// In an incremental backup, read unchanged rows too if they were last read this long ago.
    #[schemars(range(min = 0, max = text::MAX_SECONDS))]
    #[arg(long = "reread-after", value_name = "DURATION")]
    #[arg(default_value = REREAD_AFTER, value_parser = text::parse_duration)]
    pub reread_after_seconds: i64,
    /// Read large tables in ranges of pages, on several connections (PostgreSQL 14 and later). Such
    /// reads pass through all of shared_buffers. Turn this off if the server's cache matters more
    /// than speed.
    #[arg(long = "no-split", action = ArgAction::SetFalse)]
    #[arg(
        help = "Read each table whole, on one connection. This is slower, but disturbs the \
                server's cache less"
    )]
    pub split_tables: bool,
    /// Read at most this many bytes per second from the server, over all connections together.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = MIN_RATE))]
    #[arg(long = "max-rate", value_name = "SIZE", value_parser = parse_rate)]
    pub max_bytes_per_second: Option<i64>,
    /// If another session has waited this long for one of the backup's locks, release all locks and
    /// start the backup again.
    #[schemars(range(min = 0, max = text::MAX_SECONDS))]
    #[arg(long = "give-way-after", value_name = "DURATION")]
    #[arg(default_value = GIVE_WAY_AFTER, value_parser = text::parse_duration)]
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
    let bytes = text::parse_size(rate)?;
    if bytes < MIN_RATE {
        return Err("that is under 1 KiB a second: add a unit, as in 20MB".into());
    }
    Ok(bytes)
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
        assert_eq!(bare, ReadOptions::default());
        assert_eq!(bare.reread_after_seconds, 604_800);
        assert_eq!(bare.give_way_after_seconds, 60);
        let given = Flags::parse_from(["x", "--no-split", "--max-rate", "2Mi"]).reading;
        assert!(!given.split_tables);
        assert_eq!(given.max_bytes_per_second, Some(2 << 20));
    }
}
