//! The gauges of an archive.

use k8s_openapi::jiff::Timestamp;
use pg_api::WalArchive;
use pg_api::condition::{self, READY, VERIFIED};

use super::gauges::{Gauges, labels_of, seconds_or_zero};

pub fn add(gauges: &mut Gauges, archive: &WalArchive, now: Timestamp) {
    let labels = labels_of("archive", archive);
    let mut set =
        |name: &str, help, value: i64| gauges.set(&format!("archive_{name}"), help, &labels, value);
    let conditions = archive.conditions();
    set(
        "ready",
        "1 while the present can be recovered",
        condition::is_true(conditions, READY).into(),
    );
    set(
        "suspended",
        "1 while it is suspended",
        archive.spec.suspend.into(),
    );
    set(
        "verification_failed",
        "1 while a failed verification stops pruning",
        condition::find(conditions, VERIFIED).is_some().into(),
    );
    let Some(report) = archive.report() else {
        return;
    };
    if let Some(lag) = report.lag_seconds(now) {
        set(
            "lag_seconds",
            "How far the bucket is behind the server",
            lag,
        );
    }
    set(
        "lag_bytes",
        "Bytes of WAL that the server has, and the bucket lacks",
        report.lag_bytes,
    );
    set(
        "slot_bytes",
        "Bytes of WAL that the server keeps for the slot",
        report.slot_bytes,
    );
    let window = report.windows.last();
    set(
        "window_start_timestamp_seconds",
        "The first moment that can be recovered since the last gap, or 0",
        seconds_or_zero(window.map(|window| window.from.0)),
    );
    set(
        "window_end_timestamp_seconds",
        "The last moment that can be recovered, or 0",
        seconds_or_zero(window.map(|window| window.to.0)),
    );
    set(
        "gaps",
        "How many gaps lie between the times that can be recovered",
        report.windows.len().saturating_sub(1) as i64,
    );
    set(
        "last_gap_timestamp_seconds",
        "When WAL was last found to be lost, or 0",
        seconds_or_zero(report.last_gap_at.as_ref().map(|at| at.0)),
    );
}
