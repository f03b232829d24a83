//! From the table of contents and the catalog to the page ranges to read, and the SQL that reads each.

use pg_repository::format::manifest::{Pages, Table};

use super::catalog::Storage;
use super::snapshot::Relation;
use crate::postgres::sql;

/// Small enough that a table's busy end is cheap to read again and that workers finish together; large enough
/// that a range is worth its requests.
const RANGE_BYTES: i64 = 16 << 20;
/// Larger tables get larger ranges, which keeps the manifest small.
const MAX_RANGES: i64 = 1024;

#[derive(Debug, Default)]
pub struct TablePlan {
    pub entry: i32,
    pub relation: Relation,
    pub storage: Storage,
    /// As pg_dump lists them. Empty for a table whose columns are all generated, or that has none.
    pub columns: String,
    pub shape: Option<String>,
    pub ranges: Vec<Pages>,
    /// The same table in the previous incremental backup.
    pub earlier: Option<Table>,
}

/// Ranges of equal length from page 0, the last one open. `earlier`, the previous backup's length, is kept while it
/// is anywhere near right, since reuse needs the same bounds.
pub fn split(storage: &Storage, earlier: Option<u32>) -> Vec<Pages> {
    let mut length = u32::MAX;
    if storage.is_heap && storage.extension_condition.is_none() {
        // Pages say nothing of TOAST, so weigh each by the table's whole size.
        let bytes_a_page = (storage.bytes / i64::from(storage.pages.max(1))).max(1);
        let ideal =
            (RANGE_BYTES.max(storage.bytes / MAX_RANGES) / bytes_a_page).clamp(1, 1 << 30) as u32;
        length = earlier
            .filter(|&earlier| (ideal.div_ceil(4)..=ideal.saturating_mul(4)).contains(&earlier))
            .unwrap_or(ideal);
    }
    let count = storage.pages.div_ceil(length).max(1);
    (0..count)
        .map(|i| Pages {
            start: i * length,
            end: (i + 1 < count).then(|| (i + 1) * length),
        })
        .collect()
}

impl TablePlan {
    /// An estimate of a range's bytes.
    pub fn weight(&self, pages: Pages) -> i64 {
        let length = pages
            .end
            .unwrap_or(self.storage.pages)
            .saturating_sub(pages.start);
        (i128::from(self.storage.bytes) * i128::from(length)
            / i128::from(self.storage.pages.max(1))) as i64
    }

    fn rows_in(&self, pages: Pages) -> String {
        let from = (pages.start > 0).then(|| format!("ctid >= '({},0)'", pages.start));
        let to = pages.end.map(|end| format!("ctid < '({end},0)'"));
        let filter = match Vec::from_iter(from.into_iter().chain(to)).join(" AND ") {
            bounds if bounds.is_empty() => {
                self.storage.extension_condition.clone().unwrap_or_default()
            }
            bounds => format!("WHERE {bounds}"),
        };
        // The line break ends a comment that an extension's condition may have.
        format!("FROM ONLY {} {filter}\n", self.relation.sql())
    }

    /// Our sessions speak UTF-8, so the rows' encoding is given here.
    pub fn copy(&self, pages: Pages, encoding: &str) -> String {
        let is_whole = pages == Pages::default() && self.storage.extension_condition.is_none();
        let source = match is_whole && !self.columns.is_empty() {
            true => format!("{} ({})", self.relation.sql(), self.columns),
            false => format!("(SELECT {} {})", self.columns, self.rows_in(pages)),
        };
        format!(
            "COPY {source} TO STDOUT (ENCODING {})",
            sql::literal(encoding)
        )
    }

    /// Rows never change in place, so within one life of a server a visible position and `xmin` name one version
    /// of one row. `age` is the only way to have a transaction id as a number without formatting it.
    pub fn versions(&self, pages: Pages) -> String {
        let hash = "hashtidextended(ctid, (age('3'::xid)::int8 - age(xmin)) & 4294967295)";
        format!(
            "SELECT count(*) || ' ' || coalesce(sum({hash}), 0) {}",
            self.rows_in(pages)
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn heap(pages: u32, toast_bytes: i64) -> Storage {
        Storage {
            pages,
            bytes: i64::from(pages) * 8192 + toast_bytes,
            is_heap: true,
            ..Default::default()
        }
    }

    #[test]
    fn toast_counts_towards_the_size_of_a_range() {
        assert_eq!(split(&heap(100, 0), None), [Pages::default()]);
        assert_eq!(split(&heap(5000, 0), None).len(), 3);
        assert_eq!(split(&heap(100, 150 << 20), None).len(), 10);
    }

    #[test]
    fn a_growing_table_keeps_its_bounds() {
        let before = split(&heap(5000, 1 << 20), None);
        assert_eq!(
            split(&heap(9000, 20 << 20), before[0].end)[..2],
            before[..2]
        );
    }

    #[test]
    fn an_extensions_table_is_read_whole_with_its_condition() {
        let storage = Storage {
            extension_condition: Some("WHERE mine".into()),
            ..heap(99_999, 0)
        };
        assert_eq!(split(&storage, None), [Pages::default()]);
        let plan = TablePlan {
            storage,
            columns: "a".into(),
            ..Default::default()
        };
        assert!(
            plan.copy(Pages::default(), "UTF8")
                .contains("WHERE mine\n)")
        );
    }

    proptest! {
        #[test]
        fn ranges_cover_every_page_once(pages: u32, toast in 0..1_i64 << 45, earlier: Option<u32>) {
            let ranges = split(&heap(pages, toast), earlier);
            prop_assert_eq!((ranges[0].start, ranges[ranges.len() - 1].end), (0, None));
            prop_assert!(ranges.windows(2).all(|pair| pair[0].end == Some(pair[1].start) && pair[0].start < pair[1].start));
            prop_assert!(ranges.len() <= 8 * MAX_RANGES as usize + 1);
        }
    }
}
