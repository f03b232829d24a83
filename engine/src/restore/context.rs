//! What the steps that change a database share.

use std::sync::Arc;

use super::claim::Claim;
use super::contents::Contents;
use super::journal::Journal;
use crate::postgres::programs::Programs;
use crate::tracker::Tracker;

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub contents: &'a Contents<'a>,
    pub claim: &'a Claim,
    pub journal: &'a Journal,
    pub programs: &'a Programs,
    /// How many sessions may work at the same time.
    pub workers: usize,
    pub tracker: &'a Arc<Tracker>,
}
