//! The data folder while it is filled. Until the end it has a mark and no `pg_control`, so PostgreSQL
//! refuses to start on it, and the next recovery may clear it.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use pg_core::{Failure, Reason, Result};
use tokio_util::task::TaskTracker;

const MARK: &str = "kubectl_pg_unfinished";
/// A new file system has it.
const LOST_AND_FOUND: &str = "lost+found";
const TABLESPACES: &str = "kubectl_pg_tablespaces";
pub const CONTROL_FILE: &str = "global/pg_control";
pub const UNFINISHED_CONTROL_FILE: &str = "global/pg_control.unfinished";

pub struct DataFolder {
    /// It is absolute.
    pub path: PathBuf,
    /// The threads that write to it. They cannot be cancelled.
    pub writers: TaskTracker,
    /// Locked for as long as this recovery runs.
    _mark: File,
}

impl DataFolder {
    pub fn require_unused(path: &Path) -> Result<()> {
        let names = match entries(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            names => names.map_err(cannot_write(path))?,
        };
        let is_unfinished = path.join(MARK).exists() && !path.join(CONTROL_FILE).exists();
        if names.is_empty() || is_unfinished {
            return Ok(());
        }
        Err(Failure::new(
            Reason::TargetNotEmpty,
            format!("folder {path:?} is not empty, and a recovery never overwrites anything"),
            "name a new or empty folder",
        ))
    }

    pub fn begin(path: &Path) -> Result<Self> {
        Self::require_unused(path)?;
        let prepare = || {
            create_folder(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o700))?;
            Ok((path.canonicalize()?, create_file(&path.join(MARK))?))
        };
        let (path, mark) = prepare().map_err(cannot_write(path))?;
        if mark.try_lock().is_err() {
            return Err(Failure::new(
                Reason::TargetBusy,
                format!("another recovery is filling folder {path:?}"),
                "wait for it, or name another folder",
            ));
        }
        let folder = Self {
            path,
            writers: TaskTracker::new(),
            _mark: mark,
        };
        let cleared = folder.clear().and_then(|()| create_folder(&folder.wal()));
        cleared.map_err(cannot_write(&folder.path))?;
        Ok(folder)
    }

    pub fn wal(&self) -> PathBuf {
        self.path.join("pg_wal")
    }

    /// Tablespaces are kept within the folder, whatever their paths were.
    pub fn tablespace(&self, oid: u32) -> PathBuf {
        self.path.join(TABLESPACES).join(oid.to_string())
    }

    pub fn write(&self, name: &str, content: &str) -> Result<()> {
        let path = self.path.join(name);
        let writing = create_file(&path).and_then(|mut file| file.write_all(content.as_bytes()));
        writing.map_err(cannot_write(&path))
    }

    /// All else is on the disk before the folder can be started.
    pub fn finish(&self) -> Result<()> {
        let finish = || {
            let folder = File::open(&self.path)?;
            rustix::fs::syncfs(&folder)?;
            let control_file = self.path.join(CONTROL_FILE);
            fs::rename(self.path.join(UNFINISHED_CONTROL_FILE), control_file)?;
            File::open(self.path.join("global"))?.sync_all()?;
            fs::remove_file(self.path.join(MARK))?;
            folder.sync_all()
        };
        finish().map_err(cannot_write(&self.path))
    }

    pub async fn abandon(&self) -> Result<()> {
        self.writers.close();
        self.writers.wait().await;
        let removed = self
            .clear()
            .and_then(|()| fs::remove_file(self.path.join(MARK)));
        removed.map_err(cannot_write(&self.path))
    }

    /// Removes all but the mark.
    fn clear(&self) -> io::Result<()> {
        for path in entries(&self.path)? {
            if path.is_dir() {
                fs::remove_dir_all(path)?;
            } else if !path.ends_with(MARK) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths: Vec<_> = paths.collect::<io::Result<_>>()?;
    paths.retain(|path| !path.ends_with(LOST_AND_FOUND));
    Ok(paths)
}

pub fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn create_file(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).create(true).truncate(true).mode(0o600);
    options.open(path)
}

pub fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| {
        let hint = match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                "the disk needs room for the server's files, and for all WAL since the base backup"
            }
            _ => "name a folder that this user may write to",
        };
        let cause = format!("cannot write to {path:?}: {error}");
        Failure::new(Reason::InvalidConfiguration, cause, hint)
    }
}
