//! Backup: one run that copies databases to a store, and the record of its result.

mod copy;
mod location;
mod result;
mod spec;
mod status;

pub use self::result::{gone, holds_its_default, last_of_another_server};
pub(crate) use self::spec::selection_rule;
pub use self::spec::{Backup, BackupSpec, Method};
pub use self::status::{BackupStatus, BaseSummary, DatabaseSummary, TableSummary};
pub use crate::released::in_backup::*;
