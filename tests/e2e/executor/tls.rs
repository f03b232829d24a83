//! Our own sessions and pg_dump's accept and refuse the same servers.

use crate::harness::{Authority, Bucket, NODE, Postgres, run};

#[test]
fn each_sslmode_means_what_it_does_to_libpq() {
    let mut server = Postgres::start(18);
    let bucket = Bucket::new();
    let authority = Authority::new();
    let stranger = Authority::new();
    let source = server.create("app", "CREATE TABLE t AS SELECT 1 AS n");
    let attempt = |mode: &str, trusted: Option<&Authority>| {
        let mut url = format!("{source}?sslmode={mode}");
        if let Some(authority) = trusted {
            url += &format!("&sslrootcert={}", authority.path("ca.crt"));
        }
        let ours = bucket.back_up(&url, "").finish();
        let libpq = run("psql -Xc SELECT").arg(&url).finish();
        assert_eq!(
            ours.code == Some(0),
            libpq.code == Some(0),
            "{mode}: {}{}",
            ours.err,
            libpq.err
        );
        ours
    };
    attempt("require", None).fails(&["TLS"]);

    for (name, name_matches) in [("DNS:db.example.com", false), (&format!("IP:{NODE}"), true)] {
        server.down("INT");
        server.require_tls(&authority, name, "scram-sha-256");
        attempt("disable", None).fails(&["pg_hba.conf"]);
        for mode in ["allow", "prefer", "require"] {
            attempt(mode, None).ok();
        }
        attempt("verify-ca", Some(&authority)).ok();
        attempt("verify-ca", Some(&stranger)).fails(&["certificate"]);
        attempt("require", Some(&stranger)).fails(&["certificate"]);
        assert_eq!(
            attempt("verify-full", Some(&authority)).code == Some(0),
            name_matches
        );
    }
}
