//! How an archive appears in `archive list` and `archive describe`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::WalArchive;
use pg_api::archive::{SLOT_DROPPED, describe_windows};
use pg_api::condition::{self, VERIFIED};
use pg_core::{Failure, text};

use super::wait::recover_command;
use crate::backup::list::verification_state;
use crate::backup::retention;
use crate::error::Result;
use crate::kubernetes::Session;
use crate::output::list::Row;
use crate::output::table::Table;
use crate::output::{self, describe};

impl Row for WalArchive {
    const COLUMNS: &[&str] = &["CONNECTION", "STATE", "FROM", "TO", "GAPS", "LAG", "AGE"];
    const WIDE_COLUMNS: &[&str] = &["STORE", "KEEPS", "SLOT"];
    const LEAST_USEFUL: &[&str] = &["AGE", "CONNECTION", "GAPS", "LAG", "FROM"];

    fn cells(&self) -> Vec<String> {
        let windows = self.windows();
        let ago = |time: &MicroTime| format!("-{}", describe::age(Some(Time(time.0))));
        let slot_bytes = self
            .report()
            .map(|report| text::size(report.slot_bytes).replace(' ', ""));
        vec![
            self.spec.connection.clone(),
            state(self),
            windows
                .first()
                .map(|window| ago(&window.from))
                .unwrap_or_default(),
            windows
                .last()
                .map(|window| ago(&window.to))
                .unwrap_or_default(),
            windows.len().saturating_sub(1).to_string(),
            lag(self),
            describe::age(self.creation_timestamp()),
            self.spec.store.clone(),
            text::duration(self.spec.settings.keep_for_seconds),
            slot_bytes.unwrap_or_default(),
        ]
    }
}

pub fn state(archive: &WalArchive) -> String {
    let ready = condition::find_ready(archive.conditions());
    ready.map(|ready| ready.reason.clone()).unwrap_or_default()
}

fn lag(archive: &WalArchive) -> String {
    let seconds = archive
        .report()
        .and_then(|report| report.lag_seconds(Timestamp::now()));
    seconds.map(text::duration).unwrap_or_default()
}

/// One line for each window and each gap.
pub fn recoverable(archive: &WalArchive) -> Vec<String> {
    let mut lines = describe_windows(archive.windows());
    if lines.is_empty() {
        return vec!["at no time yet".into()];
    }
    if let Some(report) = archive.report()
        && report.is_stale(Timestamp::now())
    {
        let age = describe::age(report.reported_at.clone());
        lines.push(format!("as the archiver saw it {age} ago"));
    }
    lines
}

pub async fn print(session: &Session, archive: &WalArchive) -> Result {
    if !output::is_human_readable(session) {
        return output::print_object(session, archive);
    }
    let spec = &archive.spec;
    let settings = &spec.settings;
    let report = archive.report().cloned().unwrap_or_default();
    let message_of = |kind| describe::message(condition::find(archive.conditions(), kind));
    let ready = message_of(condition::READY);
    let (cause, hint) = Failure::split_message(&ready);
    let state = match cause {
        "" => "the controller has not seen it yet".into(),
        cause => format!("{}: {cause}", state(archive)),
    };
    let lag = match lag(archive).as_str() {
        "" => String::new(),
        time => format!("{time} ({})", text::size(report.lag_bytes)),
    };
    let slot = format!(
        "{}, which keeps {} on the server",
        archive.slot(),
        text::size(report.slot_bytes)
    );
    let verification = if settings.verify {
        ", each verified"
    } else {
        ""
    };
    let warnings = report
        .warnings
        .iter()
        .map(|warning| text::printable(warning) + "\n");
    let fields = [
        ("Name", archive.name_any()),
        ("Namespace", archive.namespace().unwrap_or_default()),
        ("State", state),
        ("Hint", hint.unwrap_or_default().into()),
        ("Deletion", message_of(SLOT_DROPPED)),
        ("Pruning", message_of(VERIFIED)),
        ("Recoverable", recoverable(archive).join("\n")),
        ("Lag", lag),
        (
            "Last gap",
            describe::time_and_age(report.last_gap_at.clone()),
        ),
        ("Warnings", warnings.collect()),
        ("Connection", spec.connection.clone()),
        ("Store", spec.store.clone()),
        ("Slot", slot),
        (
            "Uploads",
            format!("every {}", text::duration(settings.upload_every_seconds)),
        ),
        (
            "Keeps",
            format!("the last {}", text::duration(settings.keep_for_seconds)),
        ),
        (
            "Base cron",
            format!("{} (UTC){verification}", settings.base_cron),
        ),
        ("Backups", bases(session, archive).await?),
        ("Events", describe::events(session, archive).await?),
    ];
    let footer = format!("\nTo recover: {}", recover_command(session, archive));
    output::print(&(describe::fields(&fields) + &footer))
}

async fn bases(session: &Session, archive: &WalArchive) -> Result<String> {
    let mut table = Table::with_header(&["NAME", "AS OF", "VERIFIED", "KEPT"]);
    for kept in retention::of_archives(session).await? {
        let backup = &kept.backup;
        if let Some(base) = backup.base().filter(|_| archive.has_base(backup)) {
            let moment = base.consistent_at.0.strftime("%F %T").to_string();
            table.push(vec![
                backup.name_any(),
                moment,
                verification_state(backup).into(),
                kept.reason,
            ]);
        }
    }
    Ok(table.render())
}
