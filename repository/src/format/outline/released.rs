//! The names that a release exported. Our own code uses the new ones.

pub use super::PartRequest as Wish;
use super::{Ids, Outline};

impl Outline<'_> {
    #[doc(hidden)]
    pub fn guests(&self, tables: &Ids) -> Ids {
        self.dependents_on_other_tables(tables)
    }
}
