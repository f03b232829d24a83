//! The repository's own files that tests run or check: docs, templates and alerts.

use std::path::{Path, PathBuf};

use super::testbed::IMAGE;

/// A file of the repository.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn read(path: &str) -> String {
    std::fs::read_to_string(project(path)).unwrap()
}

/// The first block of shell commands under a heading of a page of the docs.
pub fn documented(page: &str, heading: &str) -> String {
    documented_nth(page, heading, 0)
}

/// The same for the block that has so many before it.
pub fn documented_nth(page: &str, heading: &str, blocks_before: usize) -> String {
    let content = read(page);
    let Some((_, section)) = content.split_once(&format!("# {heading}\n")) else {
        panic!("{page} has no {heading:?}");
    };
    let from_block = section.split("```sh\n").nth(1 + blocks_before).unwrap();
    let (commands, _) = from_block.split_once("```").unwrap();
    commands.into()
}

/// A file of `manifests/templates`, with the testbed's image.
pub fn template(name: &str) -> String {
    read(&format!("manifests/templates/{name}")).replace("REGISTRY/kubectl-pg:0.1.0", IMAGE)
}

/// Asserts that the controller's `metrics` have each chosen metric that our alerts and our
/// dashboard use.
pub fn assert_serves_the_shipped_metrics(metrics: &str, is_chosen: fn(&str) -> bool) {
    let served: Vec<&str> = metrics
        .lines()
        .filter_map(|line| line.split(['{', ' ']).next())
        .collect();
    for file in ["rules.yaml", "dashboard.json"] {
        let content = read(&format!("manifests/monitoring/{file}"));
        let words = content.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        for name in words.filter(|word| word.starts_with("kubectl_pg_") && is_chosen(word)) {
            assert!(served.contains(&name), "there is no metric {name}");
        }
    }
}
