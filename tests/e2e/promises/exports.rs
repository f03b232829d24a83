//! What `pg-api` and `pg_executor::format` exported in each release.
//!
//! The included files use every public item with the types that it had. If one of them does not
//! compile, a change has broken a program that uses the release: undo that part of the change.

use pg_api::Reason;

use super::snapshot::{read, releases};

#[allow(
    warnings,
    clippy::all,
    reason = "generated, and compiled but never run"
)]
mod release_0c895aa {
    include!("../../promises/releases/0c895aa/exports.rs");
}

#[test]
fn every_reason_of_a_release_is_spelled_as_it_was() {
    for release in releases() {
        for name in read(&release, "reasons") {
            let Ok(reason) = name.parse::<Reason>() else {
                panic!("the reason {name} of release {release} is missing");
            };
            assert_eq!(reason.to_string(), name);
            assert_eq!(serde_json::json!(reason), name);
        }
    }
}
