//! A PostgreSQL server of a test's own, as a process on the testbed's node.

use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use openssl::ssl::{SslConnector, SslMethod, SslVerifyMode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use postgres::{Client, NoTls, SimpleQueryMessage};
use postgres_openssl::MakeTlsConnector;
use tempfile::TempDir;

use super::{Cmd, NODE, Process, free_port, lock_file, project, run, testbed, wait_until};

/// It has what breaks a password that is pasted into a URL, a shell or a password file.
pub const PASSWORD: &str = r#"p@ss:/w\o'r"d $(x) #%41"#;
const NOBODY: u32 = 65534;

pub struct Postgres {
    pub major: u32,
    pub port: u16,
    process: Option<Process>,
    folder: TempDir,
}

pub fn programs(major: u32) -> String {
    format!("{}/postgres/{major}/bin", testbed("CLUSTER_TOOLS"))
}

/// It ends when the thread that started it does.
pub fn unprivileged(words: &str) -> Cmd {
    run(&format!(
        "setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups --pdeathsig QUIT {words}"
    ))
    .dir("/")
}

impl Postgres {
    pub fn start(major: u32) -> Self {
        Self::start_with(major, "")
    }

    /// `settings` are lines of postgresql.conf.
    pub fn start_with(major: u32, settings: &str) -> Self {
        let mut server = Self::empty(major);
        server.initialize();
        server.write(
            "data/pg_hba.conf",
            "host all all all scram-sha-256\nhost replication all all scram-sha-256\n",
        );
        let usual = "fsync = off\nunix_socket_directories = ''\nmax_prepared_transactions = 5\nshared_buffers = 32MB\n\
                     wal_keep_size = 256MB\nwal_init_zero = off";
        server.write(
            "data/postgresql.auto.conf",
            &format!("{usual}\n{settings}\n"),
        );
        server.up();
        server
    }

    /// Copying a new server's files is quicker than initdb. Servers that are made so share a system identifier.
    fn initialize(&self) {
        let template = format!("{}/initdb-{}", testbed("CLUSTER_STATE"), self.major);
        let turn = lock_file(&format!("initdb-{}", self.major));
        turn.lock().unwrap();
        if std::fs::exists(&template).unwrap() {
            drop(turn);
            run("cp -a").arg(template).arg(self.path("data")).ok();
        } else {
            let init = self
                .program("initdb --no-sync --locale=C.UTF-8 -U postgres -A scram-sha-256 --pwfile");
            init.arg(self.write("password", PASSWORD)).ok();
            run("cp -a").arg(self.path("data")).arg(template).ok();
        }
    }

    pub fn standby(&self) -> Self {
        let mut standby = Self::empty(self.major);
        let clone = standby
            .program("pg_basebackup -R --no-sync -c fast -D")
            .arg(standby.path("data"));
        clone.arg("-d").arg(self.url("postgres")).ok();
        standby.up();
        standby
    }

    fn empty(major: u32) -> Self {
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        Self {
            major,
            port: free_port(),
            process: None,
            folder,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A file that only the server can read.
    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.path(name);
        std::fs::write(&path, content).unwrap();
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o600)).unwrap();
        chown(&path, Some(NOBODY), Some(NOBODY)).unwrap();
        path
    }

    fn program(&self, words: &str) -> Cmd {
        unprivileged(&format!("{}/{words}", programs(self.major))).env("PGDATA", self.path("data"))
    }

    pub fn up(&mut self) {
        let mut process = self
            .program(&format!("postgres -h {NODE} -p {}", self.port))
            .start();
        process.wait_to_say("ready to accept");
        self.process = Some(process);
    }

    /// `signal` is INT for a clean stop, or QUIT for none.
    pub fn down(&mut self, signal: &str) {
        if let Some(mut process) = self.process.take()
            && !process.has_ended()
        {
            process.signal(signal);
            process.finish();
        }
    }

    pub fn url(&self, database: &str) -> String {
        self.url_as("postgres", database)
    }

    pub fn url_as(&self, role: &str, database: &str) -> String {
        let [role, password, database] =
            [role, PASSWORD, database].map(|s| utf8_percent_encode(s, NON_ALPHANUMERIC));
        format!(
            "postgres://{role}:{password}@{NODE}:{}/{database}",
            self.port
        )
    }

    /// Points a script's client programs at this server.
    pub fn environment(&self, script: Cmd) -> Cmd {
        let script = script.env(
            "PATH",
            format!("{}:{}", programs(self.major), testbed("PATH")),
        );
        script
            .env("PGHOST", NODE)
            .env("PGPORT", self.port.to_string())
            .env("PGUSER", "postgres")
            .env("PGPASSWORD", PASSWORD)
    }

    /// A copy of a database as it is now, made by stock tools. Gives its URL.
    pub fn reference(&self, database: &str, name: &str) -> String {
        let url = self.create(name, "");
        self.environment(
            run("bash -o pipefail -c").arg(format!("pg_dump {database} | psql -Xq {name}")),
        )
        .ok();
        url
    }

    pub fn try_session(&self, database: &str) -> Result<Session, postgres::Error> {
        let calm = "-c statement_timeout=0 -c idle_in_transaction_session_timeout=0";
        Ok(Session(
            self.url(database)
                .parse::<postgres::Config>()?
                .options(calm)
                .connect(NoTls)?,
        ))
    }

    #[track_caller]
    pub fn session(&self, database: &str) -> Session {
        self.try_session(database).unwrap()
    }

    #[track_caller]
    pub fn sql(&self, database: &str, script: &str) -> String {
        self.session(database).sql(script)
    }

    /// Makes a database, and gives its URL.
    #[track_caller]
    pub fn create(&self, database: &str, script: &str) -> String {
        self.sql(
            "postgres",
            &format!("CREATE DATABASE \"{}\"", database.replace('"', "\"\"")),
        );
        self.sql(database, script);
        self.url(database)
    }

    /// Makes a database from one of `tests/databases`, and gives its URL.
    pub fn load(&self, database: &str, file: &str, flags: &str) -> String {
        let url = self.create(database, "");
        run("psql -Xq -f")
            .arg(project("tests/databases").join(file))
            .words(flags)
            .arg(&url)
            .ok();
        url
    }

    /// A role that can log in, with the one password.
    pub fn role(&self, name: &str, options: &str) {
        self.sql(
            "postgres",
            &format!("CREATE ROLE {name} LOGIN PASSWORD $pw${PASSWORD}$pw$ {options}"),
        );
    }

    /// Apart from those that every server has.
    pub fn databases(&self) -> Vec<String> {
        let query =
            "SELECT datname FROM pg_database WHERE datname !~ '^(postgres|template.)$' ORDER BY 1";
        self.sql("postgres", query)
            .lines()
            .map(Into::into)
            .collect()
    }

    /// Waits for a session of which this holds in `pg_stat_activity`.
    #[track_caller]
    pub fn wait_for_session(&self, condition: &str) {
        let query = format!(
            "SELECT 1 FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND {condition} LIMIT 1"
        );
        let mut session = self.session("postgres");
        wait_until(condition, || !session.sql(&query).is_empty());
    }

    pub fn catch_up_with(&self, primary: &Self) {
        let position = primary.sql("postgres", "SELECT pg_current_wal_flush_lsn()");
        let query = format!("SELECT pg_last_wal_replay_lsn() >= '{position}'");
        wait_until("the standby", || self.sql("postgres", &query) == "t");
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.down("QUIT");
    }
}

pub struct Session(Client);

impl Session {
    /// Over TLS, with any certificate. It gives up on a server whose packets have stopped.
    pub fn encrypted(url: &str) -> Result<Self, postgres::Error> {
        static TLS: LazyLock<SslConnector> = LazyLock::new(|| {
            let mut tls = SslConnector::builder(SslMethod::tls()).unwrap();
            tls.set_verify(SslVerifyMode::NONE);
            tls.build()
        });
        let (mut config, second) = (url.parse::<postgres::Config>()?, Duration::from_secs(1));
        config
            .connect_timeout(5 * second)
            .tcp_user_timeout(20 * second)
            .keepalives_idle(5 * second)
            .keepalives_interval(second);
        config.connect(MakeTlsConnector::new(TLS.clone())).map(Self)
    }

    /// The rows of all its statements, a line each, with `|` between columns.
    pub fn try_sql(&mut self, script: &str) -> Result<String, postgres::Error> {
        let line = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => Some(
                (0..row.len())
                    .map(|i| row.get(i).unwrap_or_default())
                    .collect::<Vec<_>>()
                    .join("|"),
            ),
            _ => None,
        };
        Ok(self
            .0
            .simple_query(script)?
            .iter()
            .filter_map(line)
            .collect::<Vec<_>>()
            .join("\n"))
    }

    #[track_caller]
    pub fn sql(&mut self, script: &str) -> String {
        match self.try_sql(script) {
            Ok(rows) => rows,
            Err(error) => panic!("{script}\n{error:?}"),
        }
    }
}

pub fn same(flags: &str, a: &str, b: &str) -> Cmd {
    // Debian's, which the testbed installs. A version manager's stand-in can take longer than the comparison.
    run("/usr/bin/python3")
        .arg(project("tests/databases/same"))
        .words(flags)
        .arg(a)
        .arg(b)
}

/// That two databases are equal in schema, rows, sequences and settings.
#[track_caller]
pub fn assert_same(a: &str, b: &str) {
    same("", a, b).ok();
}

/// A table that does not compress, of about `megabytes`.
pub fn noise(table: &str, megabytes: u32) -> String {
    format!(
        "CREATE TABLE public.{table} AS SELECT i AS id, encode(sha384(int4send(i)), 'hex') AS body
         FROM pg_catalog.generate_series(1, {megabytes} * 7500) i;"
    )
}

/// A large object that takes more than one part to upload.
pub const LARGE_OBJECT: &str = "SELECT lo_from_bytea(0, (SELECT string_agg(sha512(int4send(i)), '') FROM generate_series(1, 150000) i))";
