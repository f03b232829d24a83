//! What `status` and `doctor` have found, and how it is printed.

use console::style;
use serde::Serialize;

use crate::error::{Error, Result};
use crate::flags::Format;
use crate::kubernetes::Session;
use crate::{output, terminal};

/// Turns arguments into the whole `kubectl pg` command for a hint, with the right namespace.
pub type FormatCommand<'a> = &'a dyn Fn(&str) -> String;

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

impl Finding {
    pub fn ok(subject: &str, message: impl Into<String>) -> Self {
        Self::new(Level::Ok, subject, message.into(), String::new())
    }

    pub fn note(subject: &str, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Level::Note, subject, message.into(), hint.into())
    }

    pub fn problem(subject: &str, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Level::Problem, subject, message.into(), hint.into())
    }

    fn new(level: Level, subject: &str, message: String, hint: String) -> Self {
        Self {
            level,
            subject: subject.into(),
            message,
            hint,
        }
    }

    /// A failure becomes a problem. An error that ends the command, such as Ctrl-C, stays an error.
    pub fn from_result(subject: &str, result: Result<String>) -> Result<Self> {
        match result {
            Ok(message) => Ok(Self::ok(subject, message)),
            Err(error) => match error.explanation() {
                Some(explanation) => {
                    Ok(Self::problem(subject, explanation.cause, explanation.hint))
                }
                None => Err(error),
            },
        }
    }

    pub fn is_problem(&self) -> bool {
        self.level == Level::Problem
    }

    pub fn render(&self) -> String {
        let label = match self.level {
            Level::Ok => style("ok      ").green(),
            Level::Note => style("note    ").yellow(),
            Level::Problem => style("PROBLEM ").red().bold(),
        };
        let message = Vec::from_iter(self.message.lines().map(str::trim)).join(" ");
        let line = format!("{}: {message}", self.subject);
        let mut rendered = terminal::wrap(&label.to_string(), &line);
        for line in self.hint.lines() {
            rendered += &terminal::wrap("        hint: ", line);
        }
        rendered
    }
}

pub fn has_problem(findings: &[Finding]) -> bool {
    findings.iter().any(Finding::is_problem)
}

/// Ends the command with exit code 3 if there is a problem.
pub fn fail_on_problem(findings: &[Finding]) -> Result {
    if has_problem(findings) {
        Err(Error::ProblemFound)
    } else {
        Ok(())
    }
}

/// Prints `report` if `-o` asks for JSON, YAML or a part of it, and otherwise `screen`.
pub fn print(session: &Session, report: &serde_json::Value, screen: &str) -> Result {
    match session.flags.output {
        Some(Format::Json | Format::Yaml | Format::JsonPath(_)) => {
            output::print_object(session, report)
        }
        _ => output::print(screen),
    }
}
