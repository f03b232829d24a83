//! Shows a run's progress on standard error: a live bar on a terminal, plain lines elsewhere.

use std::collections::VecDeque;
use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use pg_core::progress::Progress;
use pg_core::text;

const BETWEEN_LINES: Duration = Duration::from_secs(5);
/// The rate is the average over this long.
const WINDOW: Duration = Duration::from_secs(10);

pub struct Display {
    bar: ProgressBar,
    last: Progress,
    last_line: Instant,
    samples: VecDeque<(Instant, i64)>,
}

impl Default for Display {
    fn default() -> Self {
        let bar = ProgressBar::new(1000).with_style(style("{spinner} {wide_msg}"));
        bar.enable_steady_tick(Duration::from_millis(120));
        Self {
            bar,
            last: Progress::default(),
            last_line: Instant::now(),
            samples: VecDeque::new(),
        }
    }
}

impl Display {
    /// A line that stays on the screen.
    pub fn say(&self, message: &str) {
        // A closed standard error must not end the run.
        self.bar
            .suspend(|| writeln!(std::io::stderr(), "{}", text::printable_lines(message)).ok());
    }

    /// For output of the caller's own.
    pub fn suspend(&self, print: impl FnOnce()) {
        self.bar.suspend(print);
    }

    pub fn show(&mut self, progress: &Progress) {
        if let Some(blocking) = progress
            .blocking
            .as_ref()
            .filter(|_| self.last.blocking.is_none())
        {
            self.say(&format!("warning: {}", text::printable(blocking)));
        }
        let pace = pace(progress, self.rate(progress.bytes));
        let is_new_step =
            (&progress.step, &progress.database) != (&self.last.step, &self.last.database);
        if !self.bar.is_hidden() {
            self.draw(progress, &pace);
        } else if !progress.step.is_empty()
            && (is_new_step || self.last_line.elapsed() >= BETWEEN_LINES)
        {
            self.say(&format!("{}{pace}", progress.line()));
            self.last_line = Instant::now();
        }
        self.last = progress.clone();
    }

    fn draw(&self, progress: &Progress, pace: &str) {
        let (done, total, figures) = match *progress {
            Progress {
                items,
                total_items: total_items @ 1..,
                ..
            } => (
                items,
                total_items,
                format!("{} of {}", text::number(items), text::number(total_items)),
            ),
            Progress {
                bytes, total_bytes, ..
            } => (
                bytes,
                total_bytes,
                format!(
                    "{} of ~{}{pace}",
                    text::size(bytes),
                    text::size(total_bytes)
                ),
            ),
        };
        let measured = "{spinner} {wide_msg}\n  {wide_bar:.cyan/blue} {percent:>3}% {prefix}";
        self.bar.set_style(style(if total > 0 {
            measured
        } else {
            "{spinner} {wide_msg}"
        }));
        self.bar.set_position(
            (done.saturating_mul(1000) / total.max(1))
                .clamp(0, 1000)
                .unsigned_abs(),
        );
        self.bar.set_prefix(figures);
        self.bar.set_message(progress.activity());
    }

    fn rate(&mut self, bytes: i64) -> Option<f64> {
        let now = Instant::now();
        // Time before the first byte says nothing of the rate, nor do bytes of an attempt that started over.
        if self
            .samples
            .back()
            .is_some_and(|&(_, before)| bytes == 0 || bytes < before)
        {
            self.samples.clear();
        }
        self.samples.push_back((now, bytes));
        while self.samples.len() > 2
            && self
                .samples
                .front()
                .is_some_and(|&(at, _)| now - at > WINDOW)
        {
            self.samples.pop_front();
        }
        let &(since, before) = self.samples.front()?;
        (bytes > before && now > since)
            .then(|| (bytes - before) as f64 / (now - since).as_secs_f64())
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

/// The rate and the time left, while bytes are moving.
fn pace(progress: &Progress, rate: Option<f64>) -> String {
    let left = progress.total_bytes - progress.bytes;
    match rate {
        Some(rate) if left > 0 && progress.total_items == 0 => {
            format!(
                ", {}/s, {} left",
                text::size(rate as i64),
                text::duration((left as f64 / rate).ceil() as i64)
            )
        }
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_is_shown_only_while_bytes_remain() {
        let at = |bytes| Progress {
            bytes,
            total_bytes: 100 << 20,
            ..Default::default()
        };
        assert_eq!(
            pace(&at(10 << 20), Some(1_048_576.0)),
            ", 1.0 MiB/s, 1m30s left"
        );
        assert_eq!(pace(&at(100 << 20), Some(1_048_576.0)), "");
        assert_eq!(pace(&at(10 << 20), None), "");
    }
}
