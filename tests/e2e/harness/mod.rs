//! What the tests set up: servers, buckets and namespaces of their own, so that they can run side by side.

mod api;
mod authority;
mod bucket;
mod cluster;
mod identity;
mod keys;
mod namespace;
mod pod;
mod postgres;
mod process;
mod proxy;
mod relay;
mod terminal;
mod writers;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

pub use self::api::*;
pub use self::authority::*;
pub use self::bucket::*;
pub use self::cluster::*;
pub use self::identity::*;
pub use self::keys::*;
pub use self::namespace::*;
pub use self::pod::*;
pub use self::postgres::*;
pub use self::process::*;
pub use self::proxy::*;
pub use self::relay::*;
pub use self::terminal::*;
pub use self::writers::*;

/// The testbed's node, where pods and tests alike reach MinIO and the tests' own servers.
pub const NODE: &str = "10.244.0.1";

pub const IMAGE: &str = "localhost/kubectl-pg:dev";

pub fn testbed(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set: run these tests with `make test`"))
}

/// A file of the repository.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub fn unique(stem: &str) -> String {
    format!("{stem}-{:08x}", rand::random::<u32>())
}

/// A file whose lock is shared with the other test processes on this testbed.
pub fn lock_file(name: &str) -> File {
    File::create(format!("{}/{name}.lock", testbed("CLUSTER_STATE"))).unwrap()
}

/// Below the ports that the kernel hands out, so that no client takes one while its server restarts. Each test process
/// has a range of its own.
pub fn free_port() -> u16 {
    static RANGE: LazyLock<(AtomicU16, File)> = LazyLock::new(|| {
        let mut ranges = [20_000, 24_000, 28_000]
            .map(|first| (first.into(), lock_file(&format!("ports-{first}"))))
            .into_iter();
        let free = ranges.find(|(_, file)| file.try_lock().is_ok());
        free.unwrap_or_else(|| panic!("a testbed has ports for only three test processes"))
    });
    let mut ports = std::iter::repeat_with(|| RANGE.0.fetch_add(1, Ordering::Relaxed));
    // Binding it to find out would keep it taken for a moment, in any child that another thread is just starting.
    ports
        .find(|&port| std::net::TcpStream::connect((NODE, port)).is_err())
        .unwrap()
}

/// The shell commands of a page of the manual, from the first block under a heading.
pub fn documented(page: &str, heading: &str) -> String {
    let text = std::fs::read_to_string(project(page)).unwrap();
    let section = text
        .split_once(&format!("# {heading}\n"))
        .unwrap_or_else(|| panic!("{page} has no {heading:?}"))
        .1;
    section
        .split_once("```sh\n")
        .unwrap()
        .1
        .split_once("```")
        .unwrap()
        .0
        .into()
}

/// One of `manifests/templates`, with the testbed's image.
pub fn template(name: &str) -> String {
    std::fs::read_to_string(project("manifests/templates").join(name))
        .unwrap()
        .replace("REGISTRY/kubectl-pg:0.1.0", IMAGE)
}

pub fn text(value: &serde_json::Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is not a string"))
}

/// That the controller has each of the chosen metrics that our alerts and our dashboard use.
pub fn assert_serves_the_shipped_metrics(is_chosen: fn(&str) -> bool) {
    let read = |file| std::fs::read_to_string(project("manifests/monitoring").join(file)).unwrap();
    let (all, shipped) = (
        Pod::leader().fetch("metrics"),
        read("rules.yaml") + &read("dashboard.json"),
    );
    let words = shipped.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("kubectl_pg_") && is_chosen(word)) {
        assert!(
            all.lines()
                .any(|line| line.split(['{', ' ']).next() == Some(name)),
            "there is no metric {name}"
        );
    }
}

/// A number from the environment, for the suites that can run at length.
pub fn setting(variable: &str, default: usize) -> usize {
    std::env::var(variable).map_or(default, |value| value.parse().unwrap())
}
