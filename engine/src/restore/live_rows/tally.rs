//! What became of a batch's rows, in numbers and in words.

use pg_core::{Result, text};

use super::PREPARE;
use super::batch::{Action, Batch};
use crate::postgres::Session;
use crate::postgres::errors::Doing;
use crate::restore::plan::Name;

#[derive(Clone, Copy, PartialEq)]
pub enum Tense {
    Plan,
    Done,
}

pub struct Tally {
    pub table: Name,
    pub action: Action,
    pub changed: i64,
    /// They had their old values already.
    pub were_back: i64,
    pub stay: i64,
}

impl Tally {
    pub(super) async fn count(session: &Session, batch: &Batch) -> Result<Self> {
        let query = format!(
            "SELECT count(*), count(*) FILTER (WHERE was_back) FROM {}",
            batch.done
        );
        let row = session.query_one(&query, &[]).await.doing(PREPARE)?;
        let done: i64 = row.get(0);
        let were_back = row.get(1);
        Ok(Self {
            table: batch.table.name.clone(),
            action: batch.action,
            changed: done - were_back,
            were_back,
            stay: batch.rows - done,
        })
    }

    pub fn sentence(&self, tense: Tense) -> String {
        let verb = match (self.action, tense) {
            (Action::Update, Tense::Plan) => "will get their old values back",
            (Action::Update, Tense::Done) => "got their old values back",
            (Action::Insert, Tense::Plan) => "will come back",
            (Action::Insert, Tense::Done) => "came back",
            (Action::Remove, Tense::Plan) => "that the transaction inserted will be removed",
            (Action::Remove, Tense::Done) => "that the transaction inserted were removed",
        };
        let mut sentence = format!(
            "{} of {} {verb}.",
            text::count(self.changed, "row"),
            self.table
        );
        if self.were_back > 0 {
            sentence += &format!(" Back already: {}.", text::number(self.were_back));
        }
        if self.stay > 0 {
            let why = match self.action {
                Action::Insert => "In conflict with rows that were written since, and left out",
                _ => "Changed again since, or needed by newer rows, and left as they are",
            };
            sentence += &format!(" {why}: {}.", text::number(self.stay));
        }
        sentence
    }
}
