//! The rules that match nothing in a database.

use std::collections::BTreeMap;

/// The problems, by a table's name and maybe a column's, as they are typed.
#[derive(Debug, Default)]
pub struct Unmatched(BTreeMap<(String, Option<String>), String>);

impl Unmatched {
    pub(crate) fn add(&mut self, table: &str, column: Option<&str>, problem: String) {
        self.0
            .insert((table.into(), column.map(String::from)), problem);
    }

    pub(crate) fn has_table(&self, typed: &str) -> bool {
        self.0.contains_key(&(typed.into(), None))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those that match nothing in another database either.
    pub fn also_in(self, other: Self) -> Self {
        let left_by = |own: &Self, other: &Self| {
            let mut left = own.0.clone();
            left.retain(|key, _| {
                let lacks_the_table = other.0.contains_key(&(key.0.clone(), None));
                lacks_the_table || other.0.contains_key(key)
            });
            left
        };
        let mut both = left_by(&other, &self);
        both.extend(left_by(&self, &other));
        Self(both)
    }

    pub fn into_problems(self) -> Vec<String> {
        self.0.into_values().collect()
    }
}
