//! The limit on bytes a second, shared by all of a backup's readers.

use std::sync::Mutex;
use std::time::Duration;

use pg_core::sync::lock;
use tokio::time::Instant;

/// Idle time that may be made up for. Without any, each timer's lateness would lower the rate.
const CREDIT: Duration = Duration::from_millis(100);

pub struct Throttle {
    bytes_per_second: Option<f64>,
    paid_until: Mutex<Instant>,
}

impl Throttle {
    pub fn new(bytes_per_second: Option<i64>) -> Self {
        Self {
            bytes_per_second: bytes_per_second.map(|rate| rate.max(1) as f64),
            paid_until: Mutex::new(Instant::now()),
        }
    }

    /// Waits until bytes that were just read are paid for.
    pub async fn pay(&self, bytes: usize) {
        if let Some(until) = self.charge(bytes, Instant::now()) {
            tokio::time::sleep_until(until).await;
        }
    }

    fn charge(&self, bytes: usize, now: Instant) -> Option<Instant> {
        let price = Duration::from_secs_f64(bytes as f64 / self.bytes_per_second?);
        let mut paid_until = lock(&self.paid_until);
        *paid_until = (*paid_until).max(now - CREDIT) + price;
        Some(*paid_until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_queue_up_and_idle_time_earns_no_burst() {
        let (throttle, later) = (
            Throttle::new(Some(1000)),
            Instant::now() + Duration::from_secs(60),
        );
        assert_eq!(
            throttle.charge(1000, later),
            Some(later - CREDIT + Duration::from_secs(1))
        );
        assert_eq!(
            throttle.charge(2000, later),
            Some(later - CREDIT + Duration::from_secs(3))
        );
        assert_eq!(Throttle::new(None).charge(1000, later), None);
    }
}
