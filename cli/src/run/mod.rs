//! What backups and restores share. Both are runs: objects whose work is done once, by a Job.

pub mod cancel;
pub mod describe;
pub mod follow;
pub mod logs;
pub mod start;

use k8s_openapi::jiff::Timestamp;
use pg_api::{Phase, Run};

use crate::kubernetes::Session;
use crate::output::describe::{Field, time_between};
use crate::output::list::Row;

/// What the shared commands need to know about a backup or a restore.
pub trait RunKind: Run + Row {
    /// What messages call this run: "backup", "copy", "restore" or "verification".
    fn noun_in_messages(&self) -> &'static str {
        Self::NOUN
    }

    fn work_began_at(&self) -> Option<Timestamp> {
        Some(self.run_status()?.started_at.as_ref()?.0)
    }

    /// The fields of `describe` that only this kind has.
    async fn description_fields(&self, session: &Session) -> Vec<Field>;

    /// The text that `describe` prints after the fields.
    async fn description_footer(&self, _: &Session) -> String {
        String::new()
    }

    /// Prints what the user should know after a success, besides the result.
    async fn print_after_success(&self, _: &Session) {}
}

/// The STATUS column: the phase, with the reason of a problem or the percentage that is done. It
/// has no spaces.
pub fn state(run: &impl Run) -> String {
    let phase = run.phase();
    if let Some(reason) = run.problem() {
        return format!("{phase}:{reason}");
    }
    let progress = run.run_status().and_then(|status| status.progress.as_ref());
    match progress {
        Some(progress) if phase == Phase::Running && progress.total_bytes > 0 => {
            let percent = progress.bytes * 100 / progress.total_bytes;
            format!("Running:{}%", percent.min(99))
        }
        _ => phase.to_string(),
    }
}

/// How long the executor took, or has taken so far. Empty if it has not started.
pub fn duration(run: &impl RunKind) -> String {
    let end = run.completed_at().unwrap_or_else(Timestamp::now);
    let start = run.work_began_at();
    start
        .map(|start| time_between(start, end))
        .unwrap_or_default()
}
