//! A PostgreSQL server of a test's own, as a process on the testbed's node.

use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tempfile::TempDir;

use super::process::{Cmd, Process, run};
use super::project::project;
use super::session::Session;
use super::testbed::{NODE, free_port, lock, state_path, testbed};
use super::wait::wait_until;

/// Its characters are those that need escaping in a URL, a shell or a password file.
pub const PASSWORD: &str = r#"p@ss:/w\o'r"d $(x) #%41"#;
const NOBODY: u32 = 65534;
const USUAL_SETTINGS: &str = "
    fsync = off
    unix_socket_directories = ''
    max_prepared_transactions = 5
    shared_buffers = 32MB
    wal_keep_size = 256MB
    wal_init_zero = off";

pub struct Postgres {
    pub major: u32,
    pub port: u16,
    process: Option<Process>,
    folder: TempDir,
}

/// The folder with the programs of a major version.
pub fn programs(major: u32) -> String {
    format!("{}/postgres/{major}/bin", testbed("CLUSTER_TOOLS"))
}

/// A command that runs as the user `nobody`. It ends when the thread that started it ends.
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

        server.write(
            "data/postgresql.auto.conf",
            &format!("{USUAL_SETTINGS}\n{settings}\n"),
        );
        server.up();
        server
    }

    /// Only the first server of a major runs initdb. The others copy its files, which is quicker,
    /// and so they all have the same system identifier.
    fn initialize(&self) {
        let name = format!("initdb-{}", self.major);
        let template = state_path(&name);
        let lock = lock(&name);
        if std::fs::exists(&template).unwrap() {
            drop(lock);
            run("cp -a").arg(template).arg(self.path("data")).ok();
        } else {
            let init = self
                .program("initdb --no-sync --locale=C.UTF-8 -U postgres -A scram-sha-256 --pwfile");
            init.arg(self.write("password", PASSWORD)).ok();
            run("cp -a").arg(self.path("data")).arg(template).ok();
        }
    }

    pub fn standby(&self) -> Self {
        self.standby_with_tablespace("none")
    }

    /// The tablespace is in the folder of that name, on both servers.
    pub fn standby_with_tablespace(&self, name: &str) -> Self {
        let mut standby = Self::empty(self.major);
        let [own, standbys] = [self, &standby].map(|server| server.path(name));
        let clone = standby
            .program("pg_basebackup -R --no-sync -c fast -D")
            .arg(standby.path("data"))
            .arg(format!("-T{}={}", own.display(), standbys.display()));
        clone.arg("-d").arg(self.url("postgres")).ok();
        standby.up();
        standby
    }

    /// A server without files, for [`Self::start_recovered`].
    pub fn empty(major: u32) -> Self {
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        Self {
            major,
            port: free_port(),
            process: None,
            folder,
        }
    }

    /// Starts it on the files that a recovery has put into its folder `data`, and waits until they are
    /// replayed.
    pub fn start_recovered(&mut self) {
        run(&format!("chown -R {NOBODY}:{NOBODY}"))
            .arg(self.path("data"))
            .ok();
        let settings = "fsync = off\nunix_socket_directories = ''\nmax_slot_wal_keep_size = 1GB\n";
        let own = std::fs::read_to_string(self.path("data/postgresql.auto.conf")).unwrap();
        self.write("data/postgresql.auto.conf", &(own + settings));
        self.up();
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

    pub fn log(&self) -> String {
        self.process.as_ref().unwrap().errors()
    }

    /// `signal` is INT for a fast shutdown, or QUIT for an immediate one, which is like a crash.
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
        let role = utf8_percent_encode(role, NON_ALPHANUMERIC);
        let password = utf8_percent_encode(PASSWORD, NON_ALPHANUMERIC);
        let database = utf8_percent_encode(database, NON_ALPHANUMERIC);
        format!(
            "postgres://{role}:{password}@{NODE}:{}/{database}",
            self.port
        )
    }

    /// Points a script's client programs at this server.
    pub fn environment(&self, script: Cmd) -> Cmd {
        let path = format!("{}:{}", programs(self.major), testbed("PATH"));
        script
            .env("PATH", path)
            .env("PGHOST", NODE)
            .env("PGPORT", self.port.to_string())
            .env("PGUSER", "postgres")
            .env("PGPASSWORD", PASSWORD)
    }

    /// A copy of a database as it is now, made by stock tools. Gives its URL.
    pub fn reference(&self, database: &str, name: &str) -> String {
        let url = self.create(name, "");
        let copy = run("bash -o pipefail -c").arg(format!("pg_dump {database} | psql -Xq {name}"));
        self.environment(copy).ok();
        url
    }

    pub fn try_session(&self, database: &str) -> Result<Session, postgres::Error> {
        Session::plain(&self.url(database))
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

    /// Loads one of `tests/databases/cases` into the database `src`, and gives its URL. Their roles
    /// have no passwords, so the server no longer asks for any.
    pub fn load_case(&self, name: &str) -> String {
        self.set_access("host all all all trust");
        self.load("src", &format!("cases/{name}.sql"), "-v ON_ERROR_STOP=1")
    }

    /// Replaces pg_hba.conf, and waits until new sessions get it.
    pub fn set_access(&self, rules: &str) {
        let mut session = self.session("postgres");
        let loaded_at = "SELECT pg_conf_load_time()";
        let before = session.sql(loaded_at);
        self.write("data/pg_hba.conf", &format!("{rules}\n"));
        session.sql("SELECT pg_reload_conf()");
        wait_until("the reload", || session.sql(loaded_at) != before);
    }

    /// Makes an extension available whose only file is this script. It needs PostgreSQL 18.
    pub fn mock_extension(&self, name: &str, script: &str) {
        let folder = self.path("mocks");
        std::fs::create_dir_all(folder.join("extension")).unwrap();
        self.write(
            &format!("mocks/extension/{name}.control"),
            "default_version = '1'",
        );
        self.write(&format!("mocks/extension/{name}--1.sql"), script);
        let mut session = self.session("postgres");
        let path = format!("$system:{}", folder.display());
        session.sql(&format!(
            "ALTER SYSTEM SET extension_control_path = '{path}'"
        ));
        session.sql("SELECT pg_reload_conf()");
        wait_until("the reload", || {
            session.sql("SHOW extension_control_path") == path
        });
    }

    /// Makes a role that can log in with [`PASSWORD`].
    pub fn role(&self, name: &str, options: &str) {
        self.sql(
            "postgres",
            &format!("CREATE ROLE {name} LOGIN PASSWORD $pw${PASSWORD}$pw$ {options}"),
        );
    }

    /// The names of its databases, sorted, without those that every server has.
    pub fn databases(&self) -> Vec<String> {
        let query =
            "SELECT datname FROM pg_database WHERE datname !~ '^(postgres|template.)$' ORDER BY 1";
        self.sql("postgres", query)
            .lines()
            .map(Into::into)
            .collect()
    }

    /// Waits for a row of `pg_stat_activity` that meets this SQL condition.
    #[track_caller]
    pub fn wait_for_session(&self, condition: &str) {
        let query = format!(
            "SELECT 1 FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND {condition} LIMIT 1"
        );
        let mut session = self.session("postgres");
        wait_until(condition, || !session.sql(&query).is_empty());
    }

    /// Waits until no restore holds an advisory lock. A killed one does until its sessions end.
    #[track_caller]
    pub fn wait_for_no_restore(&self) {
        let query = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'";
        wait_until("the advisory locks to go", || {
            self.sql("postgres", query) == "0"
        });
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

/// The command `tests/databases/same`, which compares two databases.
pub fn same(flags: &str, a: &str, b: &str) -> Cmd {
    // This is Debian's Python. A version manager's shim can take longer than the comparison.
    run("/usr/bin/python3")
        .arg(project("tests/databases/same"))
        .words(flags)
        .arg(a)
        .arg(b)
}

/// Asserts that two databases are equal in schema, rows, sequences and settings.
#[track_caller]
pub fn assert_same(a: &str, b: &str) {
    same("", a, b).ok();
}

/// SQL that makes a table of about `megabytes`, with 7,500 rows in each. It compresses badly.
pub fn noise(table: &str, megabytes: u32) -> String {
    format!(
        "CREATE TABLE public.{table} AS SELECT i AS id, encode(sha384(int4send(i)), 'hex') AS body
         FROM pg_catalog.generate_series(1, {megabytes} * 7500) i;"
    )
}

/// SQL that makes a large object which takes more than one part to upload.
pub const LARGE_OBJECT: &str = "SELECT lo_from_bytea(0,
    (SELECT string_agg(sha512(int4send(i)), '') FROM generate_series(1, 150000) i))";
