//! The places of the row versions that one transaction ended and made. Nothing here does I/O.

use std::collections::HashMap;
use std::num::NonZeroU16;

use pg_repository::format::physical::RelationFile;

use crate::physical::records::{Action, RowChange, Tid};

/// It is small, because there is one for each version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The file's place in [`Versions::files`].
    pub file: u16,
    block: u32,
    offset: NonZeroU16,
}

impl Place {
    pub fn tid(self) -> Tid {
        Tid {
            block: self.block,
            offset: self.offset.get(),
        }
    }
}

/// One step of a row, and in the end all its steps together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub old: Option<Place>,
    pub new: Option<Place>,
    /// The transaction or subtransaction that made the new version.
    pub xid: u32,
    pub may_change_key: bool,
    moves_out: bool,
}

#[derive(Default)]
pub struct Versions {
    files: Vec<RelationFile>,
    places_of_files: HashMap<RelationFile, usize>,
    /// In the order of the WAL.
    steps: Vec<Step>,
}

impl Versions {
    pub fn files(&self) -> &[RelationFile] {
        &self.files
    }

    pub fn has_too_many_files(&self) -> bool {
        self.files.len() > usize::from(u16::MAX)
    }

    pub fn add(&mut self, change: &RowChange, xid: u32) {
        let file = *self.places_of_files.entry(change.file).or_insert_with(|| {
            self.files.push(change.file);
            self.files.len() - 1
        });
        let place = |tid: Option<Tid>| {
            Some(Place {
                file: file as u16,
                block: tid?.block,
                offset: NonZeroU16::new(tid?.offset)?,
            })
        };
        let step = Step {
            old: place(change.old),
            new: place(change.new),
            xid,
            may_change_key: change.action == Action::UpdateOfKey,
            moves_out: change.action == Action::MoveOut,
        };
        match change.action {
            Action::Overwrite => {}
            // Its place can be used again at once, so it must leave no trace.
            Action::Withdraw => {
                if let Some(insert) = self.steps.iter().rposition(|other| other.new == step.old) {
                    self.steps.remove(insert);
                }
            }
            _ => self.steps.push(step),
        }
    }

    /// For each row, the version from before the transaction and the one that it left, in the order of
    /// the old places. `root_of` gives the table that a file belongs to, or its partitioned table.
    pub fn into_rows(self, root_of: impl Fn(u16) -> Option<u32>) -> Vec<Step> {
        let mut steps = self.steps;
        join_moves(&mut steps, root_of);
        steps.sort_unstable_by_key(|step| step.old);
        let mut own_versions = Vec::from_iter(steps.iter().filter_map(|step| step.new));
        own_versions.sort_unstable();
        let is_first = |step: &Step| {
            step.old
                .is_none_or(|old| own_versions.binary_search(&old).is_err())
        };
        for place in 0..steps.len() {
            if is_first(&steps[place]) {
                steps[place] = follow_to_the_end(steps[place], &steps);
            }
        }
        steps.retain(|step| is_first(step) && (step.old.is_some() || step.new.is_some()));
        steps
    }
}

/// A move to another partition is a delete, and then an insert into the same partitioned table.
fn join_moves(steps: &mut [Step], root_of: impl Fn(u16) -> Option<u32>) {
    let mut moving = HashMap::new();
    for place in 0..steps.len() {
        match steps[place] {
            Step {
                moves_out: true,
                old: Some(old),
                ..
            } => drop(moving.insert(root_of(old.file), place)),
            Step {
                old: None,
                new: Some(new),
                ..
            } if !moving.is_empty() => {
                if let Some(delete) = moving.remove(&root_of(new.file)) {
                    steps[place].old = steps[delete].old.take();
                    steps[place].may_change_key = true;
                }
            }
            _ => {}
        }
    }
}

/// `steps` are in the order of their old places. Only forged WAL can have a circle.
fn follow_to_the_end(mut row: Step, steps: &[Step]) -> Step {
    for _ in 0..steps.len() {
        let next = steps.binary_search_by_key(&row.new, |step| step.old);
        let Some(next) = next
            .ok()
            .filter(|_| row.new.is_some())
            .map(|place| steps[place])
        else {
            break;
        };
        row.new = next.new;
        row.xid = next.xid;
        row.may_change_key |= next.may_change_key;
    }
    row
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    type At = Option<(u32, u32)>;

    fn change(action: Action, file: u32, old: At, new: At) -> RowChange<'static> {
        let tid = |at: At| at.map(|(_, block)| Tid { block, offset: 1 });
        RowChange {
            action,
            file: RelationFile {
                database: 5,
                number: file,
            },
            old: tid(old),
            new: tid(new),
            same_bytes: 0,
            values: None,
        }
    }

    proptest! {
        #[test]
        fn each_row_has_its_first_and_its_last_place(script in prop::collection::vec((0..5, 0..30_usize), 0..80)) {
            // For each row, its file and block before the transaction, and now.
            let mut rows = Vec::from_iter((0..20).map(|block| (Some((block % 2, block)), Some((block % 2, block)))));
            let mut versions = Versions::default();
            for ((operation, row), block) in script.into_iter().zip(100..) {
                let fresh = Some((0, block));
                let Some((_, now @ Some(_))) = rows.get_mut(row).filter(|_| operation < 3) else {
                    versions.add(&change(Action::Insert, 0, None, fresh), 9);
                    match operation {
                        4 => versions.add(&change(Action::Withdraw, 0, fresh, None), 9),
                        _ => rows.push((None, fresh)),
                    }
                    continue;
                };
                let old = *now;
                let file = old.unwrap().0;
                *now = [None, Some((file, block)), Some((1 - file, block))][operation as usize];
                match operation {
                    0 => versions.add(&change(Action::Delete, file, old, None), 9),
                    1 => versions.add(&change(Action::Update, file, old, *now), 9),
                    _ => {
                        versions.add(&change(Action::MoveOut, file, old, None), 9);
                        versions.add(&change(Action::Insert, 1 - file, None, *now), 9);
                    }
                }
            }

            let files = versions.files().to_vec();
            let at = |place: Option<Place>| place.map(|place| (files[usize::from(place.file)].number, place.block));
            let found = versions.into_rows(|_| Some(1));

            rows.retain(|(before, now)| before != now);
            prop_assert_eq!(found.len(), rows.len());
            prop_assert_eq!(BTreeSet::from_iter(found.iter().map(|row| (at(row.old), at(row.new)))), BTreeSet::from_iter(rows));
        }
    }
}
