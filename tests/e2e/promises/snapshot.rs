//! Compares the product with the snapshots in `tests/promises/releases`.
//!
//! A snapshot is a file of facts, one on each line, such as `kubectl-pg backup create --keep`.
//! Every fact must stay true. A fact of the form `SUBJECT requires SOMETHING` is the opposite: it
//! may go, but a subject that the release had must not get a new one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::harness::{project, wait_for};

pub type Facts = BTreeSet<String>;

/// How long a fact may take to appear, where the controller writes it in the background.
const TIME_TO_SETTLE: Duration = Duration::from_secs(60);

/// The release that `tests/promises/record` has installed. The tests then write its snapshots.
pub fn release_being_recorded() -> Option<String> {
    std::env::var("RECORD_RELEASE").ok()
}

/// The names of the releases that have snapshots.
pub fn releases() -> Vec<String> {
    let folders = std::fs::read_dir(project("tests/promises/releases")).unwrap();
    let names: Vec<_> = folders
        .map(|folder| folder.unwrap().file_name().into_string().unwrap())
        .collect();
    assert!(!names.is_empty(), "no release has snapshots");
    names
}

fn path(release: &str, topic: &str) -> PathBuf {
    project(&format!("tests/promises/releases/{release}/{topic}.txt"))
}

pub fn read(release: &str, topic: &str) -> Facts {
    let text = std::fs::read_to_string(path(release, topic)).unwrap();
    assert!(!text.is_empty(), "{topic} of release {release} is empty");
    text.lines().map(String::from).collect()
}

fn write(path: &Path, facts: &Facts) {
    let text: String = facts.iter().map(|fact| format!("{fact}\n")).collect();
    std::fs::write(path, text).unwrap();
}

#[track_caller]
pub fn assert_kept(topic: &str, today: &Facts) {
    if let Some(release) = release_being_recorded() {
        write(&path(&release, topic), today);
        return;
    }
    let broken = broken_in_any_release(topic, today);
    assert!(
        broken.is_empty(),
        "a change may only add to a release's {topic}:\n{}",
        broken.join("\n")
    );
}

/// Like `assert_kept`, for facts that may take a moment to appear.
#[track_caller]
pub fn assert_kept_soon(topic: &str, observe: impl Fn() -> Facts) {
    let start = Instant::now();
    let today = wait_for(topic, || {
        let today = observe();
        let is_complete =
            release_being_recorded().is_none() && broken_in_any_release(topic, &today).is_empty();
        let is_settled = is_complete || start.elapsed() > TIME_TO_SETTLE;
        is_settled.then_some(today)
    });
    assert_kept(topic, &today);
}

fn broken_in_any_release(topic: &str, today: &Facts) -> Vec<String> {
    let mut lines = Vec::new();
    for release in releases() {
        for problem in broken(&read(&release, topic), today) {
            lines.push(format!("  since {release}, {problem}"));
        }
    }
    lines
}

fn broken(released: &Facts, today: &Facts) -> Vec<String> {
    let mut problems = Vec::new();
    for fact in released.difference(today) {
        if subject_of_requirement(fact).is_none() {
            problems.push(format!("missing: {fact}"));
        }
    }
    for fact in today.difference(released) {
        if subject_of_requirement(fact).is_some_and(|subject| mentions(released, subject)) {
            problems.push(format!("new requirement: {fact}"));
        }
    }
    problems
}

fn subject_of_requirement(fact: &str) -> Option<&str> {
    let (subject, _) = fact.split_once(" requires ")?;
    Some(subject)
}

fn mentions(facts: &Facts, subject: &str) -> bool {
    let start = format!("{subject} ");
    facts.contains(subject) || facts.iter().any(|fact| fact.starts_with(&start))
}

mod tests {
    use super::*;

    fn facts(lines: &[&str]) -> Facts {
        lines.iter().map(|line| line.to_string()).collect()
    }

    #[test]
    fn a_fact_may_be_added_but_not_taken_away() {
        let fewer = facts(&["list"]);
        let more = facts(&["list", "list --all"]);
        assert!(broken(&fewer, &more).is_empty());
        assert_eq!(broken(&more, &fewer), ["missing: list --all"]);
    }

    #[test]
    fn a_requirement_may_go_but_only_a_new_subject_may_get_one() {
        let lenient = facts(&[".spec is object"]);
        let strict = facts(&[".spec is object", ".spec requires url"]);
        let extended = facts(&[".spec is object", ".spec.tls requires name"]);
        assert!(broken(&strict, &lenient).is_empty());
        assert!(broken(&lenient, &extended).is_empty());
        assert_eq!(
            broken(&lenient, &strict),
            ["new requirement: .spec requires url"]
        );
    }
}
