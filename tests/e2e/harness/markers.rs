//! The marker values of tests/databases/personal.sql, and where they turn up.

use super::{Postgres, project, run};

pub const MASK_KEY: &str = "a key for tests, of enough bytes\n";
/// A server's own files have the word "marker" in their comments, but never with what follows here.
const IN_TEXT: &str = "MARKER|[Mm]arker[0-9@]|73577357|1987-06-05|73\\.57\\.73";
/// As the server stores the uuid and the address.
const IN_BINARY: &str = r"(\x73\x57){8}|\x02\x20\x49\x39\x49\x39";

pub fn personal_rules() -> String {
    std::fs::read_to_string(project("tests/databases/personal.mask.yaml")).unwrap()
}

pub fn assert_has_no_marker(text: &str) {
    let found = run("grep -P").arg(IN_TEXT).input(text).finish();
    assert_eq!(found.exits_with(1).out, "");
}

/// Among the files of its tables, its WAL and its log.
pub fn files_with_markers(server: &Postgres) -> String {
    server.sql("postgres", "CHECKPOINT");
    server.write("log", &server.log());
    let search = run("grep -rlaP").env("LC_ALL", "C");
    search
        .arg(format!("{IN_TEXT}|{IN_BINARY}"))
        .arg(server.path(""))
        .finish()
        .out
}
