//! The progress display, shared by a run's tasks. While it is closed, nothing is printed.

use std::sync::Mutex;

use pg_core::progress::Progress;
use pg_core::sync::lock;
use pg_core::text;
use pg_progress::Display;

#[derive(Default)]
pub struct SharedDisplay(Mutex<Option<Display>>);

impl SharedDisplay {
    pub fn open(&self) {
        *lock(&self.0) = Some(Display::default());
    }

    pub fn close(&self) {
        *lock(&self.0) = None;
    }

    pub fn show(&self, progress: &Progress) {
        if let Some(display) = lock(&self.0).as_mut() {
            display.show(progress);
        }
    }

    pub fn say(&self, message: &str) {
        if let Some(display) = lock(&self.0).as_ref() {
            display.say(&text::printable(message));
        }
    }
}
