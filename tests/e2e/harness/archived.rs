//! A server whose database `shop` is being archived, and the executor's commands that read the archive.

use serde_json::Value;

use super::archive::{BOUNDED_SLOTS, archiving, clock};
use super::bucket::Bucket;
use super::postgres::{Postgres, programs, unprivileged};
use super::process::{Cmd, Process, run};
use super::testbed::testbed;
use super::values::text;

pub struct Archived {
    pub archiver: Option<Process>,
    pub server: Postgres,
    pub bucket: Bucket,
}

impl Archived {
    /// The base backup has what the script makes.
    pub fn new(major: u32, settings: &str, script: &str) -> Self {
        let server = Postgres::start_with(major, &format!("{BOUNDED_SLOTS}\n{settings}"));
        server.create("shop", script);
        let bucket = Bucket::new();
        let archiver = archiving(bucket.archive(&server.url("postgres")));
        bucket.base_of(&server);
        Self {
            archiver: Some(archiver),
            server,
            bucket,
        }
    }

    #[track_caller]
    pub fn sql(&self, script: &str) -> String {
        self.server.sql("shop", script)
    }

    /// Returns the present time, once that can be recovered.
    pub fn now(&self) -> String {
        let time = clock(&self.server);
        self.bucket.wait_for_wal_of(&self.server);
        time
    }

    /// The events up to now, newest first.
    pub fn history(&self, flags: &str) -> Vec<Value> {
        self.now();
        let history = run("pg-executor history --from")
            .arg(self.bucket.url())
            .words(flags);
        history.json()["events"].as_array().unwrap().clone()
    }

    /// Runs the script, and returns the ID of its last transaction that changed a row or a table.
    #[track_caller]
    pub fn accident(&self, script: &str) -> String {
        let since = clock(&self.server);
        self.sql(script);
        self.newest_event_since(&since)
    }

    #[track_caller]
    pub fn newest_event_since(&self, time: &str) -> String {
        let events = self.history(&format!("--event-rows 1 --since {time}"));
        text(&events[0]["id"]).into()
    }

    pub fn undo(&self, event: &str) -> Cmd {
        self.with_a_throwaway_server("undo", &self.server.url("postgres"))
            .arg(event)
    }

    pub fn restore(&self, database: &str, at: &str) -> Cmd {
        self.with_a_throwaway_server("restore", &self.server.url(database))
            .arg("--at")
            .arg(at)
    }

    pub fn with_a_throwaway_server(&self, command: &str, to: &str) -> Cmd {
        let path = format!("{}:{}", programs(self.server.major), testbed("PATH"));
        unprivileged(&format!("pg-executor {command} --scratch /var/tmp --from"))
            .arg(self.bucket.url())
            .arg("--to")
            .arg(to)
            .env("PATH", path)
    }
}
