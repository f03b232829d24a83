//! The commands and flags of the three programs, as their help shows them.

use std::path::PathBuf;

use super::snapshot::{Facts, assert_kept};
use crate::harness::{Cmd, run};

/// Spellings that work although the help does not show them.
const HIDDEN: &[&str] = &[
    "kubectl-pg backups",
    "kubectl-pg clusters",
    "kubectl-pg connections",
    "kubectl-pg restores",
    "kubectl-pg schedules",
    "kubectl-pg stores",
    "kubectl-pg cluster scale --replicas 1",
    "kubectl-pg restore create --no-privileges",
    "pg-executor restore --no-privileges",
    // The CronJobs and Jobs of a release run these.
    "kubectl-pg schedule run --as-job name",
    "pg-executor job",
];

#[test]
fn every_command_and_flag_of_a_release_is_still_there() {
    let mut facts = Facts::new();
    for program in ["kubectl-pg", "pg-executor", "pg-controller"] {
        describe_command(program, &mut facts);
    }
    for spelling in HIDDEN {
        if ask_for_help(spelling).finish().code == Some(0) {
            facts.insert(spelling.to_string());
        }
    }
    assert_kept("commands", &facts);
}

/// The controller is not on the PATH, but it is in the folder that the executor's link leads to.
fn folder_of_the_programs() -> PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    let executor = std::env::split_paths(&path)
        .find_map(|folder| folder.join("pg-executor").canonicalize().ok())
        .unwrap();
    executor.parent().unwrap().to_owned()
}

fn ask_for_help(command: &str) -> Cmd {
    run(&format!(
        "{}/{command} -h",
        folder_of_the_programs().display()
    ))
}

fn describe_command(command: &str, facts: &mut Facts) {
    facts.insert(command.to_owned());
    let help = ask_for_help(command).ok().out;

    let usage = help.lines().find(|line| line.starts_with("Usage:"));
    for word in usage.unwrap().split_whitespace() {
        if word.starts_with("--") {
            facts.insert(format!("{command} requires {word}"));
        }
    }

    let mut position = 0;
    for entry in entries(&help) {
        if entry.heading == "Commands:" {
            describe_subcommand(command, &entry, facts);
        } else if entry.heading == "Arguments:" {
            position += 1;
            describe_argument(command, position, &entry, facts);
        } else if entry.syntax.starts_with('-') {
            describe_flag(command, &entry, facts);
        }
    }
}

fn describe_subcommand(parent: &str, entry: &Entry, facts: &mut Facts) {
    if entry.syntax == "help" {
        return;
    }
    let command = format!("{parent} {}", entry.syntax);
    for alias in entry.list("aliases") {
        facts.insert(format!("{command} has the alias {alias}"));
    }
    describe_command(&command, facts);
}

fn describe_argument(command: &str, position: usize, entry: &Entry, facts: &mut Facts) {
    facts.insert(format!("{command} takes argument {position}"));
    if entry.syntax.starts_with('<') {
        facts.insert(format!("{command} requires argument {position}"));
    }
    if entry.syntax.ends_with("...") {
        facts.insert(format!("{command} takes argument {position} many times"));
    }
}

/// The syntax is like `-y, --yes`, `--url <URL>` or `--dry-run[=<WHERE>]`.
fn describe_flag(command: &str, entry: &Entry, facts: &mut Facts) {
    let mut words = entry.syntax.split([' ', ',', '[']);
    let long = words.find(|word| word.starts_with("--")).unwrap();
    let flag = format!("{command} {long}");

    let takes_a_value = entry.syntax.contains('<');
    let value_is_optional = entry.syntax.contains('[');
    if takes_a_value {
        facts.insert(format!("{flag} VALUE"));
    }
    if !takes_a_value || value_is_optional {
        facts.insert(flag.clone());
    }
    if let Some((short, _)) = entry.syntax.split_once(", ") {
        facts.insert(format!("{flag} has the short form {short}"));
    }
    for alias in entry.list("aliases") {
        facts.insert(format!("{flag} has the alias {alias}"));
    }
    for value in entry.list("possible values") {
        facts.insert(format!("{flag} can be {value}"));
    }
    // A default of several words, such as "the only one", is a description that may be reworded.
    if let Some(default) = entry.note("default")
        && !default.contains(' ')
    {
        facts.insert(format!("{flag} defaults to {default}"));
    }
}

/// A subcommand, an argument or a flag in a help text.
struct Entry {
    heading: String,
    syntax: String,
    description: String,
}

impl Entry {
    /// The text of `[NAME: TEXT]` in the description.
    fn note(&self, name: &str) -> Option<&str> {
        let (_, rest) = self.description.split_once(&format!("[{name}: "))?;
        let (text, _) = rest.split_once("] ")?;
        Some(text)
    }

    fn list(&self, name: &str) -> Vec<&str> {
        match self.note(name) {
            Some(text) => text.split(", ").collect(),
            None => Vec::new(),
        }
    }
}

fn entries(help: &str) -> Vec<Entry> {
    // An entry is indented by 2 columns, or by 6 if it is a flag with no short form.
    const DEEPEST_ENTRY: usize = 6;

    let mut entries: Vec<Entry> = Vec::new();
    let mut heading = "";
    for line in help.lines().filter(|line| !line.trim().is_empty()) {
        let text = line.trim_start();
        let indent = line.len() - text.len();
        if indent == 0 {
            heading = line;
        } else if heading.starts_with("Example") {
            break;
        } else if indent <= DEEPEST_ENTRY {
            let (syntax, description) = text.split_once("  ").unwrap_or((text, ""));
            entries.push(Entry {
                heading: heading.to_owned(),
                syntax: syntax.to_owned(),
                description: format!("{description} "),
            });
        } else if let Some(entry) = entries.last_mut() {
            entry.description += &format!("{text} ");
        }
    }
    entries
}
