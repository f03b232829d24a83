//! The newest events, in a list of bounded length.

use chrono::{DateTime, TimeDelta, Utc};
use pg_core::event::{self, Event};

#[derive(Clone, Debug)]
pub struct Recent {
    /// The newest comes first.
    pub events: Vec<Event>,
    /// How many older ones did not fit.
    pub left_out: i64,
    /// From this time on, none is left out.
    pub whole_since: Option<DateTime<Utc>>,
    capacity: usize,
    thins_out: bool,
}

impl Default for Recent {
    fn default() -> Self {
        Self::new(100, true)
    }
}

pub(super) fn time_of(event: &Event) -> DateTime<Utc> {
    std::time::SystemTime::from(event.time()).into()
}

impl Recent {
    /// With `thins_out`, only the last few runs of a routine job take room.
    pub fn new(capacity: usize, thins_out: bool) -> Self {
        Self {
            events: Vec::new(),
            left_out: 0,
            whole_since: None,
            capacity,
            thins_out,
        }
    }

    pub fn add(&mut self, events: impl IntoIterator<Item = Event>) {
        self.events.extend(events);
        event::sort(&mut self.events);
        if self.thins_out {
            self.events = event::thin_out(std::mem::take(&mut self.events));
        }
        if let Some(newest_left_out) = self.events.get(self.capacity) {
            let after_it = time_of(newest_left_out) + TimeDelta::microseconds(1);
            self.whole_since = self.whole_since.max(Some(after_it));
            let left_out = self.events.drain(self.capacity..);
            self.left_out += left_out.map(|event| 1 + event.more_alike).sum::<i64>();
        }
    }
}
