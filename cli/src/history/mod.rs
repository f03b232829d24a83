//! `kubectl pg history`. The archive's status has the newest events. For any others, a Job reads the
//! bucket.

mod screen;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use pg_api::WalArchive;
use pg_api::archive::ArchiverReport;
use pg_api::inspection::{HistoryQuery, Inspection};
use pg_core::event::Event;
use pg_core::text;
use pg_core::time::{in_utc, point_in_time};
use serde_json::json;

use crate::archive::source::{Source, SourceFlags};
use crate::error::Result;
use crate::flags::number_in;
use crate::kubernetes::Session;
use crate::output::findings;
use crate::restore::question;
use crate::{output, terminal};

/// An archiver that is further behind may lack the accident that the user looks for.
const USUAL_LAG_SECONDS: i64 = 10;

const EXAMPLES: &str = "\
Examples:
  kubectl pg history

  # Every change to one table, however small
  kubectl pg history --table customers --since 2h";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct History {
    /// Only what was committed since this time (in UTC, unless it has an offset), or since a while ago,
    /// such as 2h.
    #[arg(long, value_name = "TIME", value_parser = point_in_time)]
    since: Option<Timestamp>,
    /// List every transaction that deleted or updated rows of this table, however few. It can be a
    /// pattern.
    #[arg(long, value_name = "TABLE")]
    table: Option<String>,
    /// List a transaction that deleted or updated at least this many rows [default: the archive's
    /// setting]
    #[arg(long, value_name = "N", value_parser = number_in(1..=i32::MAX), conflicts_with = "table")]
    event_rows: Option<i32>,
    /// List each run of a routine job, and not only the newest.
    #[arg(long)]
    all: bool,
    /// Read all the WAL, and write the index of events again.
    #[arg(long, conflicts_with = "table")]
    rebuild: bool,
    #[command(flatten)]
    source: SourceFlags,
}

struct Answer {
    events: Vec<Event>,
    /// What the user must know of events that are not listed.
    note: Option<String>,
}

impl History {
    pub async fn run(self, session: &Session) -> Result {
        let source = self.source.find(session, None).await?;
        let archive = source.archive();
        if let Some(warning) = why_the_newest_may_be_missing(archive, Timestamp::now()) {
            terminal::warn(&warning);
        }
        let Answer { events, note } =
            match archive.and_then(|archive| self.ask_the_status(archive, session)) {
                Some(answer) => answer,
                None => self.ask_a_job(&source, session).await?,
            };

        if !output::is_human_readable(session) {
            findings::print(session, &json!({"items": events}), "")?;
        } else if events.is_empty() {
            terminal::inform(&self.nothing_found(archive, session));
        } else {
            // With --table, the user is looking for one small transaction among its like.
            let groups = !self.all && self.table.is_none();
            output::print(&screen::render(&events, groups, Timestamp::now()))?;
        }
        if let Some(note) = note {
            terminal::inform(&note);
        }
        if !events.is_empty() {
            output::suggest(
                session,
                &session.command(&format!("undo ID{}", self.source.as_arguments())),
            );
        }
        Ok(())
    }

    /// `None` if the status does not have the answer.
    fn ask_the_status(&self, archive: &WalArchive, session: &Session) -> Option<Answer> {
        if self.table.is_some() || self.event_rows.is_some() || self.rebuild {
            return None;
        }
        let report = current_report(archive, Timestamp::now())?;
        let listed_since = report.listed_since.as_ref()?.0;
        let first_moment = report.windows.first()?.from.0;
        let is_whole = listed_since <= first_moment.max(self.since.unwrap_or(first_moment));

        let mut events = report.events.clone();
        events.retain(|event| Some(event.time()) >= self.since);
        let lacks_runs = self.all && events.iter().any(|event| event.more_alike > 0);
        if lacks_runs || !is_whole && (self.since.is_some() || events.is_empty()) {
            return None;
        }

        let arguments = self.source.as_arguments();
        let earlier = session.command(&format!("history --since {first_moment:.0}{arguments}"));
        let note = format!(
            "Before {}, some may be missing. For all: {earlier}",
            in_utc(listed_since)
        );
        Some(Answer {
            events,
            note: (!is_whole).then_some(note),
        })
    }

    async fn ask_a_job(&self, source: &Source, session: &Session) -> Result<Answer> {
        let archive = source.archive();
        let setting = archive.map(|archive| archive.spec.settings.event_rows);
        let report = archive.and_then(|archive| current_report(archive, Timestamp::now()));
        let is_indexed = self.event_rows.is_none() || self.event_rows >= setting;
        let query = HistoryQuery {
            since: self.since.map(MicroTime),
            table: self.table.clone(),
            min_rows: self.event_rows.or(setting),
            indexed_since: report
                .filter(|_| is_indexed)
                .and_then(|report| report.indexed_since.clone()),
            all: self.all || self.table.is_some(),
            rebuild: self.rebuild,
        };
        let inspection = Inspection {
            history: Some(query),
            ..Default::default()
        };

        let found = question::inspect(session, &source.base, inspection).await?;
        let note = format!("{} did not fit.", text::count(found.more, "older event"));
        Ok(Answer {
            events: found.events,
            note: (found.more > 0).then_some(note),
        })
    }

    fn nothing_found(&self, archive: Option<&WalArchive>, session: &Session) -> String {
        if let Some(table) = &self.table {
            return format!(
                "No transaction has deleted from, updated, altered or dropped a table that \
                 matches {table:?}."
            );
        }
        let setting = archive.map(|archive| archive.spec.settings.event_rows);
        let rows = self
            .event_rows
            .or(setting)
            .unwrap_or(pg_core::event::DEFAULT_MIN_ROWS);
        format!(
            "Nothing was dropped or truncated, and no transaction has deleted or updated {} or \
             more. For smaller ones: {}",
            text::count(rows.into(), "row"),
            session.command(&format!(
                "history --table TABLE{}",
                self.source.as_arguments()
            ))
        )
    }
}

fn current_report(archive: &WalArchive, now: Timestamp) -> Option<&ArchiverReport> {
    archive
        .report()
        .filter(|report| !archive.spec.suspend && !report.is_stale(now))
}

fn why_the_newest_may_be_missing(archive: Option<&WalArchive>, now: Timestamp) -> Option<String> {
    let Some(archive) = archive.filter(|archive| !archive.spec.suspend) else {
        return Some(
            "the server is not being archived now, so its newest commits are missing".into(),
        );
    };
    let lag = archive.report()?.lag_seconds(now)?;
    let allowed = USUAL_LAG_SECONDS + archive.spec.settings.upload_every_seconds;
    (lag > allowed).then(|| {
        format!(
            "the archive is {} behind the server, so newer commits are missing",
            text::duration(lag)
        )
    })
}
