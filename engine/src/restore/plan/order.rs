//! Which entries run before the rows are loaded, and which run after.

use pg_repository::format::outline::{Ids, Outline};
use pg_repository::format::toc::{Entry, Toc};

use super::selection::Selection;

/// Ids of entries, each list in the order of the table of contents.
#[derive(Debug, Default, PartialEq)]
pub struct Order {
    pub before_rows: Vec<i32>,
    /// Sequence values, indexes, constraints, triggers and refreshes. All grants are here too,
    /// because one of them may forbid loading the rows.
    pub after_rows: Vec<i32>,
    /// In a live database, what locks a table that the application uses.
    pub last: Vec<i32>,
}

impl Order {
    fn add(&mut self, entry: &Entry, is_pre_data: bool) {
        if is_pre_data && !entry.is_grant() {
            self.before_rows.push(entry.id);
        } else {
            self.after_rows.push(entry.id);
        }
    }
}

/// For a database that holds nothing but the schemas and extensions in `there_before`.
pub fn for_build(
    toc: &Toc,
    selection: &Selection,
    there_before: &Ids,
    is_superuser: bool,
) -> Order {
    let mut order = Order::default();
    for (entry, is_pre_data) in toc.with_sections() {
        // The entry of `public` does not create that schema. It only sets its owner.
        let exists = there_before.contains(&entry.id) && entry.tag() != b"public";
        if !exists && selection.includes(entry) && is_to_be_run(entry, is_superuser) {
            order.add(entry, is_pre_data);
        }
    }
    order
}

/// For a live database. `joining` are the restored tables whose parent is a live table.
pub fn for_addition(toc: &Toc, outline: &Outline, selection: &Selection, joining: &Ids) -> Order {
    let mut order = Order::default();
    for (entry, is_pre_data) in toc.with_sections() {
        if !selection.includes(entry) || !is_to_be_run(entry, false) {
            continue;
        }
        let head = outline.entry(outline.head(entry.id));
        let is_joining = joining.contains(&head.id);
        // A partition has its indexes by the time it is attached, and that attaches them too.
        if is_joining && entry.is("INDEX ATTACH") {
            continue;
        }
        let attaches_to_live_table = is_joining && entry.is("TABLE ATTACH");
        if attaches_to_live_table || head.is("FK CONSTRAINT") {
            order.last.push(entry.id);
        } else {
            order.add(entry, is_pre_data);
        }
    }
    order
}

/// The database's own entries and the rows are restored by other steps.
fn is_to_be_run(entry: &Entry, is_superuser: bool) -> bool {
    if entry.is_frame() || entry.is("TABLE DATA") {
        return false;
    }
    // Only an extension's owner may comment on it, and the extension brings the same comment.
    let is_extension_comment = entry.is("COMMENT") && entry.tag().starts_with(b"EXTENSION ");
    is_superuser || !is_extension_comment
}
