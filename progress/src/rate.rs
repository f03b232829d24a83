//! The rate at which a run copies bytes, and the time that it still needs.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use pg_core::progress::Progress;
use pg_core::text;

/// The rate is the average over this time.
const WINDOW: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    bytes: i64,
}

#[derive(Default)]
pub struct RateMeter {
    samples: VecDeque<Sample>,
}

impl RateMeter {
    /// Records how many bytes are done, and returns the bytes per second if that is known.
    pub fn record(&mut self, bytes: i64, now: Instant) -> Option<f64> {
        // The time before the first byte does not count, nor does an attempt that has restarted.
        let has_restarted = self.samples.back().is_some_and(|last| bytes < last.bytes);
        if bytes == 0 || has_restarted {
            self.samples.clear();
        }
        self.samples.push_back(Sample { at: now, bytes });
        while self.samples.len() > 2 && now - self.samples[0].at > WINDOW {
            self.samples.pop_front();
        }
        let oldest = self.samples[0];
        if bytes <= oldest.bytes || now <= oldest.at {
            return None;
        }
        let seconds = (now - oldest.at).as_secs_f64();
        Some((bytes - oldest.bytes) as f64 / seconds)
    }
}

/// The rate and the time left, to append to a line. Empty unless bytes are being copied.
pub fn estimate(progress: &Progress, bytes_per_second: Option<f64>) -> String {
    let bytes_left = progress.total_bytes - progress.bytes;
    match bytes_per_second {
        Some(rate) if bytes_left > 0 && progress.total_items == 0 => {
            let seconds_left = (bytes_left as f64 / rate).ceil() as i64;
            let time_left = text::duration(seconds_left);
            format!(", {}/s, {time_left} left", text::size(rate as i64))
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
            estimate(&at(10 << 20), Some(1_048_576.0)),
            ", 1.0 MiB/s, 1m30s left"
        );
        assert_eq!(estimate(&at(100 << 20), Some(1_048_576.0)), "");
        assert_eq!(estimate(&at(10 << 20), None), "");
    }

    #[test]
    fn the_rate_counts_from_the_first_byte_of_the_current_attempt() {
        let start = Instant::now();
        let second = |seconds| start + Duration::from_secs(seconds);
        let mut meter = RateMeter::default();
        assert_eq!(meter.record(0, second(0)), None);
        assert_eq!(meter.record(0, second(3)), None);
        assert_eq!(meter.record(100, second(4)), Some(100.0));
        assert_eq!(meter.record(10, second(5)), None);
        assert_eq!(meter.record(30, second(6)), Some(20.0));
    }
}
