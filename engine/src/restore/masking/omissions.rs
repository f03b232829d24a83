//! The objects that a masked restore leaves out, because real data could come in through them.

use pg_repository::format::outline::{Ids, Outline};
use pg_repository::format::toc::{Entry, Toc};

/// Statistics have real values. Our backups do not ask for them.
const NEVER_RESTORED: &[&str] = &["USER MAPPING", "SUBSCRIPTION", "STATISTICS DATA"];

/// With their comments.
pub fn with_credentials(toc: &Toc, outline: &Outline) -> Ids {
    let ids = toc.entries.iter().map(|entry| entry.id);
    ids.filter(|&id| outline.entry(outline.head(id)).is_any(NEVER_RESTORED))
        .collect()
}

/// The refreshes of the materialized views that read a foreign table, or call dblink.
pub fn refreshes_from_elsewhere(toc: &Toc, outline: &Outline) -> Ids {
    let is_elsewhere = |entry: &Entry| {
        entry.is("FOREIGN TABLE") || (entry.is("EXTENSION") && entry.tag() == b"dblink")
    };
    let reads_elsewhere = |refresh: &&Entry| {
        let mut needs = outline.with_all_needs(&[outline.head(refresh.id)].into(), |_| false);
        needs.extend(outline.with_children(&needs, false));
        needs.iter().any(|&id| is_elsewhere(outline.entry(id)))
    };
    let entries = toc.entries.iter();
    let refreshes = entries.filter(|entry| entry.is("MATERIALIZED VIEW DATA"));
    refreshes
        .filter(reads_elsewhere)
        .map(|entry| entry.id)
        .collect()
}
