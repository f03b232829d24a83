//! What a restore is asked to do.

use std::sync::Arc;

use jiff::Timestamp;
use pg_core::options::{DatabaseChoice, MissingRoles, RestoreOptions};
use pg_repository::BackupFolder;
use pg_repository::encryption::Identities;

use super::journal::Journal;
use super::masking::Mask;
use super::plan::Purpose;
use crate::postgres::Server;

#[derive(Clone)]
pub struct Request {
    pub purpose: Purpose,
    pub source: BackupFolder,
    pub server: Server,
    pub databases: DatabaseChoice,
    pub options: RestoreOptions,
    pub roles: MissingRoles,
    pub mask: Option<Arc<Mask>>,
    pub jobs: Option<usize>,
    pub identities: Identities,
    pub journal: Arc<Journal>,
    /// The age of the copies that earlier replacements kept is measured at this time.
    pub asked_at: Timestamp,
}
