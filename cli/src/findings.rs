//! What `status` and `doctor` have found, and how that looks.

use console::style;
use serde::Serialize;

use crate::error::{Error, Result};
use crate::flags::Format;
use crate::kubernetes::Session;
use crate::output;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    Note,
    Problem,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub level: Level,
    pub subject: String,
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub hint: String,
}

impl Level {
    pub fn of(self, subject: &str, message: impl Into<String>, hint: impl Into<String>) -> Finding {
        Finding {
            level: self,
            subject: subject.into(),
            message: message.into(),
            hint: hint.into(),
        }
    }
}

impl Finding {
    /// A failure becomes a problem. Ctrl-C stays what it is.
    pub fn from_result(subject: &str, result: Result<String>) -> Result<Self> {
        match result {
            Ok(message) => Ok(Level::Ok.of(subject, message, "")),
            Err(Error::Failed { cause, hint }) => Ok(Level::Problem.of(subject, cause, hint)),
            Err(Error::NotInstalled) => Self::from_result(subject, Err(Error::not_installed())),
            Err(other) => Err(other),
        }
    }

    pub fn lines(&self) -> String {
        let lead = match self.level {
            Level::Ok => style("ok      ").green(),
            Level::Note => style("note    ").yellow(),
            Level::Problem => style("PROBLEM ").red().bold(),
        };
        let hints = self
            .hint
            .lines()
            .map(|line| output::hanging("        hint: ", line));
        output::hanging(
            &lead.to_string(),
            &format!("{}: {}", self.subject, self.message),
        ) + &hints.collect::<String>()
    }
}

pub fn are_fine<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> bool {
    findings
        .into_iter()
        .all(|finding| finding.level != Level::Problem)
}

/// Prints a report as `-o` asks for it, or else as `screen`.
pub fn print(session: &Session, report: &serde_json::Value, screen: &str) -> Result {
    match session.flags.output {
        Some(Format::Json) => output::print(&format!("{report:#}")),
        Some(Format::Yaml) => output::print(&output::yaml(std::slice::from_ref(report))?),
        _ => output::print(screen),
    }
}
