//! A run's progress, warnings and stop signal. The data path only adds to counters; whoever reports reads them.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pg_core::progress::Progress;
use pg_core::sync::lock;
use pg_core::{Failure, Reason, Result, text};
use pg_progress::Display;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Status must stay small, whatever a database holds.
const MAX_WARNINGS: usize = 20;

#[derive(Default)]
pub struct Tracker {
    rows: AtomicI64,
    bytes: AtomicI64,
    total_bytes: AtomicI64,
    words: Mutex<Progress>,
    warnings: Mutex<Vec<String>>,
    display: Mutex<Option<Display>>,
    stop: CancellationToken,
}

impl Tracker {
    /// Runs the work while its progress is shown, and asks it to stop on SIGINT or SIGTERM.
    pub async fn watch<T>(self: &Arc<Self>, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut interrupt = signal(SignalKind::interrupt()).map_err(Failure::internal)?;
        let mut terminate = signal(SignalKind::terminate()).map_err(Failure::internal)?;
        *lock(&self.display) = Some(Display::default());
        let mut tick = tokio::time::interval(Duration::from_millis(250));
        let mut work = std::pin::pin!(work);
        let result = loop {
            tokio::select! {
                result = &mut work => break result,
                _ = tick.tick() => self.show(),
                _ = interrupt.recv() => self.stop(),
                _ = terminate.recv() => self.stop(),
            }
        };
        *lock(&self.display) = None;
        result
    }

    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// Drops the work if the run is asked to stop. Tidying up and final commits happen outside of this.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let stopped = || {
            Failure::new(
                Reason::Interrupted,
                "the executor was told to stop",
                "run it again",
            )
        };
        self.stop
            .run_until_cancelled(work)
            .await
            .unwrap_or_else(|| Err(stopped()))
    }

    fn show(&self) {
        let progress = self.progress();
        if let Some(display) = lock(&self.display).as_mut() {
            display.show(&progress);
        }
    }

    pub fn progress(&self) -> Progress {
        let bytes = self.bytes.load(Relaxed);
        let total_bytes = self.total_bytes.load(Relaxed).max(bytes);
        Progress {
            rows: self.rows.load(Relaxed),
            bytes,
            total_bytes,
            ..lock(&self.words).clone()
        }
    }

    pub fn step(&self, step: &str) {
        self.step_of(step, 0);
    }

    /// A step that is measured in items.
    pub fn step_of(&self, step: &str, items: usize) {
        {
            let mut words = lock(&self.words);
            (words.step, words.table, words.items, words.total_items) =
                (step.into(), None, 0, items as i64);
        }
        self.show();
    }

    pub fn item_done(&self) {
        let mut words = lock(&self.words);
        words.items = words.total_items.min(words.items + 1);
    }

    pub fn database(&self, name: Option<&str>) {
        lock(&self.words).database = name.map(Into::into);
    }

    pub fn table(&self, name: &str) {
        lock(&self.words).table = Some(name.into());
    }

    pub fn blocking(&self, whom: Option<String>) {
        lock(&self.words).blocking = whom;
        // It may be over by the next tick, and the log must still have it.
        self.show();
    }

    pub fn moved(&self, rows: i64, bytes: i64) {
        self.rows.fetch_add(rows, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
    }

    /// Corrects the estimate of the total, up or down.
    pub fn expect(&self, bytes: i64) {
        self.total_bytes.fetch_add(bytes, Relaxed);
    }

    /// For an attempt that starts over.
    pub fn reset(&self) {
        for counter in [&self.rows, &self.bytes, &self.total_bytes] {
            counter.store(0, Relaxed);
        }
        self.blocking(None);
    }

    pub fn say(&self, message: &str) {
        if let Some(display) = lock(&self.display).as_ref() {
            display.say(&text::printable(message));
        }
    }

    pub fn warn(&self, warning: String) {
        let warning = text::clip(&warning, 1000);
        let mut warnings = lock(&self.warnings);
        if !warnings.contains(&warning) {
            self.say(&format!("warning: {warning}"));
            match warnings.len() {
                ..MAX_WARNINGS => warnings.push(warning),
                MAX_WARNINGS => warnings.push("there are more warnings in the log".into()),
                _ => {}
            }
        }
    }

    pub fn forget_warnings(&self) {
        lock(&self.warnings).clear();
    }

    pub fn warnings(&self) -> Vec<String> {
        lock(&self.warnings).clone()
    }
}
