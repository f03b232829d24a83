//! The limit on bytes per second, shared by all of a backup's readers.

use std::sync::Mutex;
use std::time::Duration;

use pg_core::sync::lock;
use tokio::time::Instant;

/// How much idle time readers may catch up on. Without it, every timer that fires late would lower
/// the rate.
const MAX_CATCH_UP: Duration = Duration::from_millis(100);

pub struct Throttle {
    bytes_per_second: Option<f64>,
    /// When the bytes that were read so far are within the limit.
    resume_at: Mutex<Instant>,
}

impl Throttle {
    pub fn new(bytes_per_second: Option<i64>) -> Self {
        Self {
            bytes_per_second: bytes_per_second.map(|rate| rate.max(1) as f64),
            resume_at: Mutex::new(Instant::now()),
        }
    }

    /// Waits until the bytes that were just read are within the limit.
    pub async fn wait(&self, bytes: usize) {
        if let Some(until) = self.reserve(bytes, Instant::now()) {
            tokio::time::sleep_until(until).await;
        }
    }

    fn reserve(&self, bytes: usize, now: Instant) -> Option<Instant> {
        let delay = Duration::from_secs_f64(bytes as f64 / self.bytes_per_second?);
        let mut resume_at = lock(&self.resume_at);
        *resume_at = (*resume_at).max(now - MAX_CATCH_UP) + delay;
        Some(*resume_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_queue_up_and_idle_time_earns_no_burst() {
        let throttle = Throttle::new(Some(1000));
        let later = Instant::now() + Duration::from_secs(60);
        assert_eq!(
            throttle.reserve(1000, later),
            Some(later - MAX_CATCH_UP + Duration::from_secs(1))
        );
        assert_eq!(
            throttle.reserve(2000, later),
            Some(later - MAX_CATCH_UP + Duration::from_secs(3))
        );
        assert_eq!(Throttle::new(None).reserve(1000, later), None);
    }
}
