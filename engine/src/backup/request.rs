//! What to back up, and where to put it.

use std::collections::BTreeSet;

use pg_core::options::{ReadOptions, Selection};
use pg_repository::ConnectionFolder;
use pg_repository::encryption::Recipients;
use pg_repository::format::manifest::Origin;

use crate::postgres::Server;

#[derive(Clone)]
pub struct Request {
    pub server: Server,
    /// Hosts of its standbys, which each attempt prefers.
    pub replicas: Vec<String>,
    /// With no database named, it means the one that `server` names.
    pub selection: Selection,
    /// The folder that the backup's own folder goes in.
    pub parent: ConnectionFolder,
    /// For the folder's name.
    pub name: String,
    pub origin: Option<Origin>,
    pub may_delete: bool,
    pub jobs: Option<usize>,
    pub reading: ReadOptions,
    pub recipients: Recipients,
    /// If this is set, the backup has every definition, but rows only of the tables with these OIDs,
    /// and no large objects. It is for a restore that needs no others.
    pub rows_of: Option<BTreeSet<u32>>,
}

impl Request {
    pub(super) fn first_database(&self) -> &str {
        self.selection
            .databases
            .first()
            .unwrap_or(&self.server.database)
    }
}
