//! Objects for tests.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use k8s_openapi::jiff::Timestamp;

use super::{WalArchive, WalArchiveSpec};
use crate::backup::{Backup, BackupStatus, BaseSummary};
use crate::run::{Phase, RunStatus};

pub fn hour(number: i64) -> Timestamp {
    Timestamp::from_second(number * 3600).unwrap()
}

pub fn archive() -> WalArchive {
    let spec = WalArchiveSpec {
        connection: "db".into(),
        store: "s3".into(),
        ..Default::default()
    };
    let mut archive = WalArchive::new("db", spec);
    archive.metadata.namespace = Some("shop".into());
    archive
}

/// A base backup of [`archive`], from this hour of the year 1970. Its folder has its name.
pub fn base(name: &str, at: i64) -> Backup {
    let mut backup = archive().base_backup(name);
    backup.metadata.namespace = Some("shop".into());
    backup.status = Some(BackupStatus {
        run: RunStatus {
            phase: Some(Phase::Succeeded),
            started_at: Some(Time(hour(at))),
            ..Default::default()
        },
        url: Some(format!("s3://bucket/shop/db/_physical/7-1-1/base/{name}")),
        base: Some(BaseSummary {
            lineage: "7-1-1".into(),
            timeline: 1,
            consistent_at: MicroTime(hour(at)),
        }),
        ..Default::default()
    });
    backup
}
