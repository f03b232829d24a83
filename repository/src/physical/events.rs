//! A lineage's index of events. It only saves reading the WAL, so any of it may be missing.

use std::io::Read;

use chrono::{DateTime, NaiveDateTime, Utc};
use pg_core::event::Event;
use pg_core::{Failure, Result};

use super::lineage::LineageFolder;
use super::packing;
use crate::encryption::{Identities, Recipients};
use crate::format::{damaged, layout};

const EVENTS: &str = "events";
const TIME: &str = "%Y%m%dT%H%M%S%.6fZ";
const MAX_BYTES: usize = 64 << 20;

/// One object of the index. With the others of the same time, it has every event of that time.
#[derive(Clone, Debug, PartialEq)]
pub struct IndexSpan {
    pub since: DateTime<Utc>,
    pub until: DateTime<Utc>,
    /// Smaller deletes and updates are left out.
    pub min_rows: i64,
    pub events: usize,
    pub is_encrypted: bool,
}

impl IndexSpan {
    /// `SINCE-UNTIL-MIN_ROWS-EVENTS.json.zst`
    fn name(&self) -> String {
        let since = self.since.format(TIME);
        let until = self.until.format(TIME);
        let name = format!("{since}-{until}-{}-{}.json.zst", self.min_rows, self.events);
        layout::as_stored(&name, self.is_encrypted)
    }

    fn parse(name: &str) -> Option<Self> {
        let (stem, _) = name.split_once(".json.zst")?;
        let [since, until, min_rows, events] = Vec::from_iter(stem.split('-'))[..] else {
            return None;
        };
        let time = |text| Some(NaiveDateTime::parse_from_str(text, TIME).ok()?.and_utc());
        let span = Self {
            since: time(since)?,
            until: time(until)?,
            min_rows: min_rows.parse().ok()?,
            events: events.parse().ok()?,
            is_encrypted: name.ends_with(".age"),
        };
        (span.name() == name).then_some(span)
    }
}

impl LineageFolder {
    /// The oldest comes first.
    pub async fn index(&self) -> Result<Vec<IndexSpan>> {
        let names = self.location.join(EVENTS).paths("").await?;
        Ok(names
            .iter()
            .filter_map(|name| IndexSpan::parse(name))
            .collect())
    }

    pub async fn put_events(
        &self,
        span: &IndexSpan,
        events: &[Event],
        recipients: &Recipients,
    ) -> Result<()> {
        let json = serde_json::to_vec(events).map_err(Failure::internal)?;
        let content = recipients.encrypt(packing::compress(&json)?)?;
        let object = self.location.join(EVENTS).join(&span.name());
        object.put_metadata(content).await
    }

    pub async fn read_events(
        &self,
        span: &IndexSpan,
        identities: &Identities,
    ) -> Result<Vec<Event>> {
        let name = span.name();
        let stored = self
            .location
            .join(EVENTS)
            .join(&name)
            .read(MAX_BYTES)
            .await?;
        let mut content = stored.ok_or_else(|| damaged(format!("{name} is missing")))?;
        if span.is_encrypted {
            content = identities.decrypt(&name, &content, &[])?;
        }
        let parse = || -> std::io::Result<_> {
            let json = zstd::Decoder::new(&content[..])?.take(MAX_BYTES as u64);
            Ok(serde_json::from_reader(std::io::BufReader::new(json))?)
        };
        parse().map_err(|error| damaged(format!("{name}: {error}")))
    }

    pub async fn delete_events_before(&self, time: DateTime<Utc>) -> Result<()> {
        let mut spans = self.index().await?;
        spans.retain(|span| span.until < time);
        let names = spans.iter().map(IndexSpan::name).collect();
        self.location.join(EVENTS).delete_all(names).await
    }
}
