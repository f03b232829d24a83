//! The table of events.

use std::collections::{HashMap, HashSet};

use k8s_openapi::jiff::Timestamp;
use pg_core::event::{Event, Likeness, Table as Changed};
use pg_core::text;

use crate::output::table::Table;

/// What has happened this often is routine.
const RUNS_OF_A_ROUTINE: i64 = 3;
const TABLES_SHOWN: usize = 5;

/// The newest event comes first. With `groups`, a routine job has one entry.
pub fn render(events: &[Event], groups: bool, now: Timestamp) -> String {
    let mut runs: HashMap<Likeness, i64> = HashMap::new();
    for event in events {
        *runs.entry(event.likeness()).or_default() += 1 + event.more_alike;
    }

    let mut table = Table::with_header(&["ID", "WHEN (UTC)", "WHAT", "DATABASE", "TABLES"]);
    let mut shown = HashSet::new();
    for event in events {
        let mut lines = tables(event);
        let runs = runs[&event.likeness()];
        if groups && runs >= RUNS_OF_A_ROUTINE {
            if !shown.insert(event.likeness()) {
                continue;
            }
            lines.push(format!("{} more like it: --all", text::number(runs - 1)));
        }

        let mut first_cells = vec![
            event.id.clone(),
            when(event.time(), now),
            event.kind.to_string(),
            event.database.clone(),
        ];
        for line in lines {
            let cells = std::mem::replace(&mut first_cells, vec![" ".into(); 4]);
            table.push([cells, vec![line]].concat());
        }
    }
    table.render()
}

fn when(time: Timestamp, now: Timestamp) -> String {
    let is_today = time.strftime("%F").to_string() == now.strftime("%F").to_string();
    time.strftime(if is_today { "%T" } else { "%F %T" })
        .to_string()
}

/// At least one line.
fn tables(event: &Event) -> Vec<String> {
    let describe = |table: &Changed| match table.rows {
        Some(rows) => format!("{} ({})", table.name, text::count(rows, "row")),
        None => table.name.clone(),
    };
    let mut lines = Vec::from_iter(event.tables.iter().take(TABLES_SHOWN).map(describe));
    let more = (event.tables.len() - lines.len()) as i64 + event.more_tables;
    if more > 0 {
        lines.push(format!("and {}", text::count(more, "more table")));
    }
    if lines.is_empty() {
        lines.push(String::new());
    }
    lines
}

#[cfg(test)]
mod tests {
    use pg_core::event::Kind;

    use super::*;

    fn deletion(at: &str, table: &str, rows: i64) -> Event {
        Event {
            id: "a1".into(),
            at: format!("2026-01-{at}Z"),
            kind: Kind::Delete,
            database: "shop".into(),
            tables: vec![Changed {
                name: table.into(),
                rows: Some(rows),
            }],
            more_tables: 0,
            more_alike: 0,
        }
    }

    #[test]
    fn a_routine_job_takes_one_entry_and_an_accident_stays_in_sight() {
        let mut events = vec![deletion("02T03:00:00", "log", 2000); 40];
        events.insert(20, deletion("01T23:59:59", "orders", 5000));

        let screen = render(&events, true, "2026-01-02T04:00:00Z".parse().unwrap());

        assert_eq!(
            Vec::from_iter(screen.lines()),
            [
                "ID   WHEN (UTC)            WHAT     DATABASE   TABLES",
                "a1   03:00:00              Delete   shop       log (2,000 rows)",
                "                                               39 more like it: --all",
                "a1   2026-01-01 23:59:59   Delete   shop       orders (5,000 rows)",
            ]
        );
    }
}
