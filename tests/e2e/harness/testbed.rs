//! The testbed that the tests run on, and the settings that `make` passes to them.

use std::fs::File;
use std::net::TcpStream;
use std::ops::Range;

/// The testbed's node. Pods and tests reach MinIO and the tests' own servers at this address.
pub const NODE: &str = "10.244.0.1";

pub const LOOPBACK: &str = "127.0.0.1";

pub const IMAGE: &str = "localhost/kubectl-pg:dev";

/// These are below the ports that the kernel gives to clients, so that no client takes one while
/// its server restarts. SeaweedFS also listens 10,000 above each of its ports.
const PORTS: Range<u16> = 11_000..21_000;

/// An environment variable that `tests/testbed/cluster exec` sets.
pub fn testbed(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set: run these tests with `make test`"))
}

/// A path in the folder that has the testbed's state.
pub fn state_path(name: &str) -> String {
    format!("{}/{name}", testbed("CLUSTER_STATE"))
}

/// Takes a lock that all test processes on this testbed share. Dropping the file releases it.
pub fn lock(name: &str) -> File {
    let file = File::create(state_path(&format!("{name}.lock"))).unwrap();
    file.lock().unwrap();
    file
}

pub fn unique(stem: &str) -> String {
    format!("{stem}-{:08x}", rand::random::<u32>())
}

/// Ports are given out in turn, so that a pod that is left from one test does not reach the server
/// of the next.
pub fn free_port() -> u16 {
    let _lock = lock("ports");
    let counter = state_path("last-port");
    let last = match std::fs::read_to_string(&counter) {
        Ok(port) => port.parse().unwrap(),
        Err(_) => PORTS.start,
    };
    let mut candidates = (last + 1..PORTS.end).chain(PORTS);
    // Connect, and do not bind: a child process that another thread is just starting would inherit
    // the bound socket, and keep the port taken for a moment.
    let port = candidates
        .find(|&port| TcpStream::connect((NODE, port)).is_err())
        .unwrap();
    std::fs::write(counter, port.to_string()).unwrap();
    port
}

/// A number from the environment.
pub fn setting(variable: &str, default: usize) -> usize {
    match std::env::var(variable) {
        Ok(value) => value.parse().unwrap(),
        Err(_) => default,
    }
}

/// The seeds for a seeded test: `RUNS` seeds from `FIRST_SEED` on, or else the `usual` ones.
pub fn seeds(usual: &[usize]) -> Vec<usize> {
    let first = setting("FIRST_SEED", 0);
    match setting("RUNS", 0) {
        0 => usual.to_vec(),
        runs => (first..first + runs).collect(),
    }
}
