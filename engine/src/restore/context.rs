//! What the steps that change a database share.

use std::sync::Arc;

use pg_core::Result;
use pg_repository::format::outline::Outline;

use super::claim::Claim;
use super::contents::Contents;
use super::journal::Journal;
use super::live_rows::RowWork;
use super::objects::SearchPaths;
use super::plan::Purpose;
use super::plan::{Loss, StepMaker};
use crate::postgres::programs::Programs;
use crate::tracker::Tracker;

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub contents: &'a Contents<'a>,
    pub outline: &'a Outline<'a>,
    pub claim: &'a Claim,
    pub journal: &'a Journal,
    pub row_work: Option<&'a dyn RowWork>,
    pub programs: &'a Programs,
    pub paths: &'a Arc<SearchPaths>,
    /// How many sessions may work at the same time.
    pub workers: usize,
    pub tracker: &'a Arc<Tracker>,
}

impl<'a> Context<'a> {
    /// Warns of each tablespace that cannot be used.
    pub async fn step_maker(self) -> Result<StepMaker<'a>> {
        let contents = self.contents;
        let tablespaces = self.claim.session.tablespaces().await?;
        for entry in contents.entries() {
            let name = String::from_utf8_lossy(entry.tablespace());
            if !name.is_empty() && !tablespaces.iter().any(|usable| *usable == name) {
                self.tracker.warn(format!(
                    "the server has no tablespace {name:?} that the role may use, so what was in it \
                     goes in the default one"
                ));
            }
        }
        let with_rows = contents.tables().filter(|table| table.rows() > 0);
        Ok(StepMaker {
            outline: self.outline,
            has_owners: !contents.options.no_owner,
            tablespaces,
            with_rows: with_rows
                .map(|table| self.outline.head(table.entry))
                .collect(),
            loss_of_an_extension: match contents.purpose {
                Purpose::Restore => Loss::Guard,
                Purpose::Verification => Loss::Harmless,
            },
        })
    }
}
