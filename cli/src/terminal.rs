//! Text that is wrapped to the terminal's width, and warnings on standard error.

use console::{measure_text_width, style};
use pg_core::text;

const NARROWEST_TEXT: usize = 20;

/// The terminal's width. Output that does not go to a terminal is never cut or wrapped.
pub fn width() -> usize {
    match console::Term::stdout().size_checked() {
        Some((_rows, columns)) => columns.into(),
        None => usize::MAX,
    }
}

/// Puts `prefix` before `line`, and wraps the line at spaces. The lines after the first are
/// indented by the width of the prefix. The result ends with a newline.
pub fn wrap(prefix: &str, line: &str) -> String {
    let indent = measure_text_width(prefix);
    let text_width = width().saturating_sub(indent).max(NARROWEST_TEXT);
    let options = textwrap::Options::new(text_width)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let line = text::printable(line);
    let separator = format!("\n{}", " ".repeat(indent));
    let wrapped = textwrap::wrap(&line, options).join(&separator);
    format!("{prefix}{wrapped}\n")
}

/// Prints one wrapped line on standard error.
pub fn inform(line: &str) {
    eprint!("{}", wrap("", line));
}

pub fn warn(warning: &str) {
    let prefix = style("warning: ").for_stderr().yellow().bold().to_string();
    eprint!("{}", wrap(&prefix, warning));
}
