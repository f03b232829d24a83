//! What is added to a live database, and what it means if the server refuses some of it.

use pg_repository::format::outline::Ids;

use super::order::Order;
use super::table_copy::TableCopy;

/// The objects that are neither required nor optional are there because these need them. The
/// database usually has them already.
#[derive(Debug, Default)]
pub struct Addition {
    /// The missing relations. Each must come back whole.
    pub required: Ids,
    /// These come back if they are missing and can be created.
    pub optional: Ids,
    /// The optional objects that depend on the required ones.
    pub dependents: Ids,
    /// The required tables whose parent is a live table.
    pub joining: Ids,
    pub copy: Option<TableCopy>,
    pub order: Order,
}

#[derive(Debug, PartialEq)]
pub enum OnRefusal {
    Fail,
    /// An object of that name exists, and does not refer to the restored table.
    WarnStillThere,
    WarnNotPutBack,
    Ignore,
}

impl Addition {
    /// `head` is the object that the refused entry belongs to. `is_duplicate` is true if the server
    /// said that the name is taken.
    pub fn on_refusal(&self, entry: i32, head: i32, is_duplicate: bool) -> OnRefusal {
        if self.required.contains(&head) {
            return OnRefusal::Fail;
        }
        if is_duplicate && self.dependents.contains(&entry) {
            return OnRefusal::WarnStillThere;
        }
        let belongs_to_a_new_object = head != entry;
        if !is_duplicate && (self.optional.contains(&head) || belongs_to_a_new_object) {
            return OnRefusal::WarnNotPutBack;
        }
        OnRefusal::Ignore
    }
}
