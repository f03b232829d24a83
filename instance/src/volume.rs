//! The instance's volume: the data directory, and beside it what the protocol must remember.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use pg_api::cluster::names::mounts;
pub use pg_api::cluster::names::on_volume::{DATA, RECOVERED, UNFINISHED};
use pg_api::cluster::record::Record;

use crate::control::{self, ControlData};
use crate::error::Result;
use crate::protocol::VolumeState;

/// The folder in which the Job of a major upgrade works.
pub const UPGRADE: &str = "upgrade";
pub const UPGRADED_DATA: &str = "upgrade/new";
/// The Job writes the system identifier of the upgraded data here, once that is complete.
pub const UPGRADED_MARK: &str = "upgrade/complete";
/// The data from before an upgrade, until the replicas have the new.
pub const FORMER_DATA: &str = "former";
/// It exists from an upgrade until its databases have been analyzed.
pub const NEEDS_STATISTICS: &str = "needs-statistics";
const STATE: &str = "state.json";
const NEW_STATE: &str = "state.new";
const LOCK: &str = "lock";

/// A server needs room for a few WAL segments to start.
const BYTES_TO_START: u64 = 64 << 20;
const INODES_TO_START: u64 = 100;

pub fn path(name: &str) -> PathBuf {
    Path::new(mounts::VOLUME).join(name)
}

pub struct Volume {
    /// Two pods must not use the volume at once. On one node they could, after a forced deletion.
    _lock: File,
    pub state: VolumeState,
}

impl Volume {
    pub fn open() -> Result<Self> {
        let lock = File::options().create(true).append(true).open(path(LOCK))?;
        lock.try_lock()
            .map_err(|_| "another pod is still using this volume")?;
        let state = match fs::read(path(STATE)) {
            Ok(json) => serde_json::from_slice(&json)?,
            Err(error) if error.kind() == ErrorKind::NotFound => VolumeState::default(),
            Err(error) => return Err(error.into()),
        };
        let mut volume = Self { _lock: lock, state };
        volume.state.program_major = control::program_major().and_then(|major| major.parse().ok());
        volume.check_for_data()?;
        Ok(volume)
    }

    /// Updates `has_data`. An error must never be mistaken for an empty volume.
    pub fn check_for_data(&mut self) -> Result {
        if !fs::exists(path(LOCK))? {
            return Err("the volume has been emptied".into());
        }
        self.state.has_data = fs::exists(path(DATA))?;
        let mark = fs::read_to_string(path(UPGRADED_MARK)).ok();
        self.state.upgraded_identifier = mark.filter(|_| path(UPGRADED_DATA).exists());
        Ok(())
    }

    /// Changes the state. The change is synced to the disk when this returns.
    pub fn update(&mut self, change: impl FnOnce(&mut VolumeState)) -> Result {
        let mut state = self.state.clone();
        change(&mut state);
        if state != self.state {
            let mut file = File::create(path(NEW_STATE))?;
            file.write_all(&serde_json::to_vec(&state)?)?;
            file.sync_all()?;
            rename_durably(NEW_STATE, STATE)?;
            self.state = state;
        }
        Ok(())
    }

    /// Makes the result of initdb, a clone or a rewind the data directory.
    pub fn install_data(&mut self, term: u64) -> Result {
        let control = ControlData::read(&path(UNFINISHED))?;
        let identifier = control
            .system_identifier()
            .ok_or("the data has no system identifier")?;
        self.update(|state| {
            state.system_identifier = identifier.into();
            state.term = term;
            state.first_timeline = control.number("Latest checkpoint's TimeLineID");
            state.promotion = None;
            state.has_quorum_lapsed = false;
        })?;
        rename_durably(UNFINISHED, DATA)?;
        self.check_for_data()
    }

    /// Makes the result of a major upgrade the data directory. After a crash it can be done again.
    pub fn install_upgrade(&mut self, record: &Record) -> Result {
        if fs::exists(path(DATA))? {
            if fs::exists(path(FORMER_DATA))? {
                fs::remove_dir_all(path(FORMER_DATA))?;
            }
            rename_durably(DATA, FORMER_DATA)?;
        }
        fs::write(path(NEEDS_STATISTICS), "")?;
        let epoch = record.epochs.last().ok_or("the record has no epoch")?;
        self.update(|state| {
            state.system_identifier = record.system_identifier.clone();
            state.term = epoch.term;
            state.first_timeline = Some(epoch.timeline);
            state.promotion = None;
            state.awaits_first_startup = false;
            state.has_quorum_lapsed = false;
            state.record = Some(record.clone());
        })?;
        rename_durably(UPGRADED_DATA, DATA)?;
        self.check_for_data()
    }

    /// No process may be using the data.
    pub fn prepare_for_start(&self, as_standby: bool) -> Result {
        let data = path(DATA);
        // Kubernetes makes the directory writable for the pod's group, and PostgreSQL refuses that.
        fs::set_permissions(&data, fs::Permissions::from_mode(0o700))?;
        // ALTER SYSTEM reaches only one instance, and could undo the protocol's settings.
        fs::write(data.join("postgresql.auto.conf"), "")?;
        for stale in ["postmaster.pid", "standby.signal", "promote"] {
            fs::remove_file(data.join(stale)).ok();
        }
        if as_standby {
            fs::write(data.join("standby.signal"), "")?;
        }
        Ok(())
    }
}

/// A rename changes two folders, and each must reach the disk.
pub fn rename_durably(from: &str, to: &str) -> std::io::Result<()> {
    let from = path(from);
    let to = path(to);
    fs::rename(&from, &to)?;
    let mut folders = Vec::from_iter(to.parent().into_iter().chain(from.parent()));
    folders.dedup();
    for folder in folders {
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}

/// The requested size in bytes, or the real size if the volume has not grown that far.
pub fn size(requested: i64) -> i64 {
    let Ok(stats) = rustix::fs::statvfs(mounts::VOLUME) else {
        return requested;
    };
    let real = i64::try_from(stats.f_blocks * stats.f_frsize).unwrap_or(i64::MAX);
    real.min(requested)
}

/// The bytes of the file system that are free, and all its bytes.
pub fn free_and_total_bytes() -> Result<(i64, i64)> {
    let stats = rustix::fs::statvfs(mounts::VOLUME)?;
    let bytes = |blocks: u64| i64::try_from(blocks * stats.f_frsize);
    Ok((bytes(stats.f_bavail)?, bytes(stats.f_blocks)?))
}

/// False if a server could fail to start for lack of space.
pub fn has_room() -> bool {
    let Ok(stats) = rustix::fs::statvfs(mounts::VOLUME) else {
        return false;
    };
    // Some file systems do not count inodes.
    let has_inodes = stats.f_files == 0 || stats.f_favail > INODES_TO_START;
    has_inodes && stats.f_bavail * stats.f_frsize > BYTES_TO_START
}
