//! Whether the primary has applied the spec's roles, databases and extensions.

use pg_api::PostgresCluster;
use pg_api::cluster::declared;
use pg_api::cluster::record::Board;
use pg_core::{Failure, Reason};

use super::progress::Progress;

pub fn progress(cluster: &PostgresCluster, board: &Board) -> Result<Progress, Failure> {
    let Some(digest) = declared::digest(&cluster.spec) else {
        return Ok(Progress::Done);
    };
    let primary = board.record.as_ref().and_then(|record| record.serving());
    let report = primary.and_then(|primary| board.reports.get(&primary.name));
    let applied = report.and_then(|report| report.declared.as_ref());
    let Some(applied) = applied.filter(|applied| applied.digest == digest) else {
        return Ok(Progress::InProgress);
    };
    match &applied.error {
        None => Ok(Progress::Done),
        Some(error) => Err(Failure::new(
            Reason::InvalidConfiguration,
            error,
            "correct that, or spec.roles and spec.databases; it is tried again by itself",
        )),
    }
}
