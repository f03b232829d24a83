//! A certificate authority of a test's own.

use tempfile::TempDir;

use super::postgres::Postgres;
use super::process::run;

const NEW_KEY: &str =
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";

pub struct Authority(TempDir);

impl Authority {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        run(&format!(
            "{NEW_KEY} -subj /CN=authority -keyout ca.key -out ca.crt"
        ))
        .dir(&folder)
        .ok();
        Self(folder)
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Writes `NAME.crt` and `NAME.key`. `alt_name` is a subjectAltName, such as
    /// `DNS:example.com`.
    pub fn issue(&self, name: &str, alt_name: &str) {
        let leaf = format!("-addext basicConstraints=CA:FALSE -addext subjectAltName={alt_name}");
        let files = format!("-CA ca.crt -CAkey ca.key -keyout {name}.key -out {name}.crt");
        run(&format!("{NEW_KEY} -subj /CN={name} {leaf} {files}"))
            .dir(&self.0)
            .ok();
    }
}

impl Postgres {
    /// Starts a stopped server that accepts only TLS, with this authentication method.
    pub fn require_tls(&mut self, authority: &Authority, alt_name: &str, method: &str) {
        authority.issue("server", alt_name);
        for name in ["server.crt", "server.key", "ca.crt"] {
            self.write(&format!("data/{name}"), &authority.read(name));
        }
        self.write("data/postgresql.conf", "ssl = on\nssl_ca_file = 'ca.crt'\n");
        self.write(
            "data/pg_hba.conf",
            &format!("hostssl all all all {method}\n"),
        );
        self.up();
    }
}
