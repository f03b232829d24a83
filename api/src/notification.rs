//! What a connection's webhook and ping URL are told. A notice has names and reasons, and never a
//! message, because a message may quote a row.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use pg_core::{Failure, Reason};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The names that a Secret's keys may have, in any case, and with `_` or `-`.
const WEBHOOK_KEYS: [&str; 5] = [
    "webhook",
    "webhook-url",
    "slack",
    "slack-webhook-url",
    "url",
];
const PING_KEYS: [&str; 4] = ["ping", "ping-url", "healthchecks", "healthchecks-url"];

/// The keys of a Secret that hold its URLs.
#[derive(Debug, PartialEq)]
pub struct UrlKeys {
    pub webhook: Option<String>,
    pub ping: Option<String>,
}

impl UrlKeys {
    pub fn among(keys: &[String], secret: &str) -> Result<Self, Failure> {
        let find = |names: &[&str]| {
            let is_one = |key: &&String| names.contains(&&*key.to_lowercase().replace('_', "-"));
            keys.iter().find(is_one).cloned()
        };
        let found = Self {
            webhook: find(&WEBHOOK_KEYS),
            ping: find(&PING_KEYS),
        };
        if found.webhook.is_some() || found.ping.is_some() {
            return Ok(found);
        }
        Err(Failure::new(
            Reason::InvalidConfiguration,
            format!("Secret {secret:?} has neither the key webhook nor the key ping"),
            "put a webhook's URL in the first, or a ping URL in the second",
        ))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Notifications {
    /// The problems that have been reported, and are not over.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,
    /// When the newest good backup that has been seen ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_success_at: Option<Time>,
    /// When the newest gap in an archive that has been seen was found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_gap_at: Option<Time>,
    /// The notice that is being delivered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<Delivery>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Delivery {
    /// What is to be said.
    pub notice: Notice,
    /// When the next try begins.
    pub due_at: Time,
    /// How many tries have failed.
    pub failures: i32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Notice {
    /// `Succeeded` goes only to the ping URL.
    pub event: NoticeEvent,
    /// The problems that are new, or that are over.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NoticeEvent {
    Failed,
    Recovered,
    Succeeded,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// What has gone wrong.
    pub kind: ProblemKind,
    /// The name of the backup, the schedule or the archive.
    pub name: String,
    /// The reason, as a condition has it.
    pub reason: String,
    /// When it happened.
    pub at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ProblemKind {
    Backup,
    Copy,
    Verification,
    Schedule,
    Archive,
}

impl Problem {
    fn describe(&self) -> String {
        let Self { name, reason, .. } = self;
        match self.kind {
            ProblemKind::Backup => format!("backup {name} has not succeeded ({reason})"),
            ProblemKind::Copy => format!("schedule {name} cannot copy its backup ({reason})"),
            ProblemKind::Verification => format!("the verification of {name} failed ({reason})"),
            ProblemKind::Schedule => format!("schedule {name} has a problem ({reason})"),
            ProblemKind::Archive => format!("archive {name} has a gap ({reason})"),
        }
    }
}

impl Notice {
    /// For a person to read.
    pub fn text(&self, namespace: &str, connection: &str) -> String {
        let subject = format!("kubectl pg, connection {namespace}/{connection}");
        let problems = Vec::from_iter(self.problems.iter().map(Problem::describe)).join("; ");
        match self.event {
            NoticeEvent::Failed => format!(
                "{subject}: {problems}. For the cause and the fix: kubectl pg status -n {namespace}"
            ),
            NoticeEvent::Recovered => format!("{subject} has recovered. Before that: {problems}."),
            NoticeEvent::Succeeded => format!("{subject}: a backup succeeded."),
        }
    }
}
