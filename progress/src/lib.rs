//! Shows a run's progress on standard error: a live bar on a terminal, plain lines elsewhere.

mod rate;

use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use pg_core::progress::Progress;
use pg_core::text;

use crate::rate::RateMeter;

/// Without a terminal, a line is printed this often while the step stays the same.
const LINE_INTERVAL: Duration = Duration::from_secs(5);
const SPINNER_INTERVAL: Duration = Duration::from_millis(120);
const BAR_LENGTH: i64 = 1000;
const SPINNER: &str = "{spinner} {wide_msg}";
const SPINNER_AND_BAR: &str =
    "{spinner} {wide_msg}\n  {wide_bar:.cyan/blue} {percent:>3}% {prefix}";

pub struct Display {
    bar: ProgressBar,
    previous: Progress,
    last_line_at: Instant,
    rate: RateMeter,
}

impl Default for Display {
    fn default() -> Self {
        let bar = ProgressBar::new(BAR_LENGTH.unsigned_abs()).with_style(style(SPINNER));
        bar.enable_steady_tick(SPINNER_INTERVAL);
        Self {
            bar,
            previous: Progress::default(),
            last_line_at: Instant::now(),
            rate: RateMeter::default(),
        }
    }
}

impl Display {
    /// Prints a line that stays on the screen.
    pub fn say(&self, message: &str) {
        let message = text::printable_lines(message);
        self.suspend(|| {
            // A closed standard error must not end the run.
            let _ = writeln!(std::io::stderr(), "{message}");
        });
    }

    /// Hides the bar while `print` writes to the terminal.
    pub fn suspend(&self, print: impl FnOnce()) {
        self.bar.suspend(print);
    }

    pub fn show(&mut self, progress: &Progress) {
        if let Some(blocking) = &progress.blocking
            && self.previous.blocking.is_none()
        {
            self.say(&format!("warning: {}", text::printable(blocking)));
        }
        let rate = self.rate.record(progress.bytes, Instant::now());
        let estimate = rate::estimate(progress, rate);
        if !self.bar.is_hidden() {
            self.draw_bar(progress, &estimate);
        } else if self.is_line_due(progress) {
            self.say(&format!("{}{estimate}", progress.line()));
            self.last_line_at = Instant::now();
        }
        self.previous = progress.clone();
    }

    fn is_line_due(&self, progress: &Progress) -> bool {
        if progress.step.is_empty() {
            return false;
        }
        let is_new_step =
            progress.step != self.previous.step || progress.database != self.previous.database;
        is_new_step || self.last_line_at.elapsed() >= LINE_INTERVAL
    }

    /// The bar measures items if the step counts any, and otherwise bytes.
    fn draw_bar(&self, progress: &Progress, estimate: &str) {
        if progress.total_items > 0 {
            let done = text::number(progress.items);
            let total = text::number(progress.total_items);
            self.set_fraction(progress.items, progress.total_items);
            self.bar.set_prefix(format!("{done} of {total}"));
        } else {
            let done = text::size(progress.bytes);
            let total = text::size(progress.total_bytes);
            self.set_fraction(progress.bytes, progress.total_bytes);
            self.bar.set_prefix(format!("{done} of ~{total}{estimate}"));
        }
        self.bar.set_message(progress.activity());
    }

    /// Without a total, only the spinner is shown.
    fn set_fraction(&self, done: i64, total: i64) {
        let template = if total > 0 { SPINNER_AND_BAR } else { SPINNER };
        self.bar.set_style(style(template));
        let position = done.saturating_mul(BAR_LENGTH) / total.max(1);
        self.bar
            .set_position(position.clamp(0, BAR_LENGTH).unsigned_abs());
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}
