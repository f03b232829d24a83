//! Tables with aligned columns.

use console::{Alignment, measure_text_width, pad_str};
use pg_core::text;

use crate::terminal;

const FEWEST_COLUMNS: usize = 2;

/// Rows of cells, with or without a header.
#[derive(Default)]
pub struct Table {
    header: Vec<&'static str>,
    rows: Vec<Vec<String>>,
    /// The columns that are left out first when it is too wide, in that order.
    least_useful: &'static [&'static str],
}

impl Table {
    pub fn with_header(header: &[&'static str]) -> Self {
        Self {
            header: header.to_vec(),
            ..Default::default()
        }
    }

    pub fn leaving_out_first(self, least_useful: &'static [&'static str]) -> Self {
        Self {
            least_useful,
            ..self
        }
    }

    pub fn push(&mut self, row: Vec<String>) {
        self.rows.push(row);
    }

    /// A table without rows renders as nothing, not even its header.
    pub fn render(&self) -> String {
        if self.rows.is_empty() {
            return String::new();
        }
        let mut rows: Vec<Vec<String>> = Vec::new();
        if !self.header.is_empty() {
            rows.push(self.header.iter().map(ToString::to_string).collect());
        }
        for row in &self.rows {
            rows.push(row.iter().map(|cell| printable_cell(cell)).collect());
        }
        let widths = column_widths(&rows);
        rows.iter().map(|row| render_row(row, &widths)).collect()
    }

    /// Renders only the columns that fit the terminal.
    pub fn render_for_terminal(self) -> String {
        self.render_within(terminal::width())
    }

    /// Leaves out whole columns until the table fits. No cell is ever cut.
    fn render_within(mut self, width: usize) -> String {
        loop {
            let rendered = self.render();
            let fits = rendered
                .lines()
                .all(|line| measure_text_width(line) <= width);
            if fits || self.header.len() <= FEWEST_COLUMNS {
                return rendered;
            }
            let column = self.least_important_column();
            self.header.remove(column);
            for row in &mut self.rows {
                row.remove(column);
            }
        }
    }

    /// Never the first column, which has the names.
    fn least_important_column(&self) -> usize {
        let columns = 1..self.header.len();
        let position = |name: &&str| columns.clone().find(|&column| self.header[column] == *name);
        let last = self.header.len() - 1;
        self.least_useful.iter().find_map(position).unwrap_or(last)
    }
}

/// An empty cell gets a dash, so that scripts can split lines at spaces.
fn printable_cell(cell: &str) -> String {
    if cell.is_empty() {
        "-".into()
    } else {
        text::printable(cell)
    }
}

fn column_widths(rows: &[Vec<String>]) -> Vec<usize> {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let mut widths = vec![0; columns];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = measure_text_width(cell).max(*width);
        }
    }
    widths
}

fn render_row(row: &[String], widths: &[usize]) -> String {
    let cells: Vec<_> = row
        .iter()
        .zip(widths)
        .map(|(cell, &width)| pad_str(cell, width, Alignment::Left, None))
        .collect();
    format!("{}\n", cells.join("   ").trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_the_cells_hold() {
        let mut table = Table::with_header(&["NAME", "X"]);
        table.push(vec!["表".into(), String::new()]);
        table.push(vec!["a\x1b".into(), "y".into()]);
        assert_eq!(table.render(), "NAME      X\n表        -\na\\u{1b}   y\n");
    }

    #[test]
    fn a_wide_table_loses_its_least_important_columns_and_then_those_on_the_right() {
        let header_within = |width| {
            let mut table = Table::with_header(&["CONNECTION", "SIZE", "STATE", "AGE"]);
            table.push(vec!["x".into(); 4]);
            let rendered = table
                .leaving_out_first(&["SIZE", "CONNECTION"])
                .render_within(width);
            rendered.lines().next().unwrap().to_owned()
        };
        assert_eq!(header_within(31), "CONNECTION   SIZE   STATE   AGE");
        assert_eq!(header_within(30), "CONNECTION   STATE   AGE");
        assert_eq!(header_within(1), "CONNECTION   STATE");
    }

    #[test]
    fn a_table_without_rows_has_no_header() {
        assert_eq!(Table::with_header(&["NAME"]).render(), "");
    }
}
