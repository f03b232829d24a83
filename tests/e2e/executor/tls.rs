//! Our own sessions and pg_dump's take and refuse the same servers.

use crate::harness::*;

#[test]
fn each_sslmode_means_what_it_does_to_libpq() {
    let (mut server, bucket, authority) = (Postgres::start(18), Bucket::new(), Authority::new());
    let stranger = Authority::new();
    let source = server.create("app", "CREATE TABLE t AS SELECT 1 AS n");
    let attempt = |mode: &str, trusted: Option<&Authority>| {
        let ca = trusted
            .map(|authority| format!("&sslrootcert={}", authority.path("ca.crt")))
            .unwrap_or_default();
        let url = format!("{source}?sslmode={mode}{ca}");
        let (ours, libpq) = (
            bucket.back_up(&url, "").finish(),
            run("psql -Xc SELECT").arg(&url).finish(),
        );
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

    for (name, matches) in [("DNS:db.example.com", false), (&format!("IP:{NODE}"), true)] {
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
            matches
        );
    }
}
