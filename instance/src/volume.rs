//! The instance's volume: the data, and beside it what the protocol must remember.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use pg_api::cluster::names::mounts;

use crate::Result;
use crate::protocol::VolumeState;

/// Data has this name only while it is whole. It is made and mended under the other.
pub const DATA: &str = "data";
pub const UNFINISHED: &str = "unfinished";
const STATE: &str = "state.json";

pub fn path(name: &str) -> PathBuf {
    Path::new(mounts::VOLUME).join(name)
}

pub struct Volume {
    /// No two pods may use the volume at once, as they could on one node after a forced deletion.
    _lock: File,
    pub disk: VolumeState,
}

impl Volume {
    pub fn open() -> Result<Self> {
        let lock = File::options()
            .create(true)
            .append(true)
            .open(path("lock"))?;
        lock.try_lock()
            .map_err(|_| "another pod is still using this volume")?;
        let disk = match fs::read(path(STATE)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => VolumeState::default(),
            read => serde_json::from_slice(&read?)?,
        };
        let mut volume = Self { _lock: lock, disk };
        volume.look()?;
        Ok(volume)
    }

    /// Whether the data is there. An error must never pass for an empty volume.
    pub fn look(&mut self) -> Result {
        if !fs::exists(path("lock"))? {
            return Err("the volume has been emptied".into());
        }
        self.disk.has_data = fs::exists(path(DATA))?;
        Ok(())
    }

    /// The change is on the disk when this returns.
    pub fn change(&mut self, change: impl FnOnce(&mut VolumeState)) -> Result {
        let mut disk = self.disk.clone();
        change(&mut disk);
        if disk != self.disk {
            let mut file = File::create(path("state.new"))?;
            file.write_all(&serde_json::to_vec(&disk)?)
                .and_then(|()| file.sync_all())?;
            rename("state.new", STATE)?;
            self.disk = disk;
        }
        Ok(())
    }

    pub fn adopt(&mut self, term: u64) -> Result {
        let system_identifier = control(UNFINISHED)?
            .remove("Database system identifier")
            .ok_or("the data has no identifier")?;
        self.change(|disk| {
            *disk = VolumeState {
                system_identifier,
                term,
                promotion: None,
                has_quorum_lapsed: false,
                ..disk.clone()
            }
        })?;
        rename(UNFINISHED, DATA)?;
        self.look()
    }

    /// No process may be using the data.
    pub fn prepare(&self, as_standby: bool) -> Result {
        let data = path(DATA);
        // Kubernetes gives the pod's group the right to write, and PostgreSQL refuses that.
        fs::set_permissions(&data, fs::Permissions::from_mode(0o700))?;
        // ALTER SYSTEM would reach one instance only, and could undo the protocol's settings.
        fs::write(data.join("postgresql.auto.conf"), "")?;
        for stale in ["postmaster.pid", "standby.signal", "promote"] {
            fs::remove_file(data.join(stale)).ok();
        }
        if as_standby {
            Ok(fs::write(data.join("standby.signal"), "")?)
        } else {
            Ok(())
        }
    }
}

fn rename(from: &str, to: &str) -> std::io::Result<()> {
    fs::rename(path(from), path(to))?;
    File::open(mounts::VOLUME)?.sync_all()
}

/// What pg_controldata says of the data under one of its names.
pub fn control(name: &str) -> Result<BTreeMap<String, String>> {
    let output = Command::new("pg_controldata")
        .arg(path(name))
        .env("LC_ALL", "C")
        .output()?;
    let fields = String::from_utf8_lossy(&output.stdout);
    Ok(fields
        .lines()
        .filter_map(|line| line.split_once(':'))
        .map(|(name, value)| (name.into(), value.trim().into()))
        .collect())
}

/// Says so if the programs are not of the data's major. The server itself would first trip over some setting.
pub fn other_major() -> Option<String> {
    let of_data = fs::read_to_string(path(DATA).join("PG_VERSION")).ok()?;
    let of_programs = programs_major()?;
    let of_data = of_data.trim();
    (of_data != of_programs).then(|| {
        format!("its volume needs a cluster of version {of_data}, and this is {of_programs}")
    })
}

pub fn programs_major() -> Option<String> {
    let said = String::from_utf8(
        Command::new("postgres")
            .arg("--version")
            .output()
            .ok()?
            .stdout,
    )
    .ok()?;
    said.split(|c: char| !c.is_ascii_digit())
        .find(|digits| !digits.is_empty())
        .map(String::from)
}

/// After a primary's clean stop: where the last record of its WAL begins.
pub fn floor() -> Option<u64> {
    let control = control(DATA).ok().filter(|control| {
        control
            .get("Database cluster state")
            .is_some_and(|state| state == "shut down")
    })?;
    control
        .get("Latest checkpoint location")?
        .parse::<tokio_postgres::types::PgLsn>()
        .ok()
        .map(u64::from)
}

/// The size that was asked for, unless the volume has not grown to it.
pub fn bytes(asked_for: i64) -> i64 {
    let real = rustix::fs::statvfs(mounts::VOLUME)
        .ok()
        .and_then(|disk| i64::try_from(disk.f_blocks * disk.f_frsize).ok());
    real.map_or(asked_for, |real| real.min(asked_for))
}

/// False if a server could fail for lack of space: it needs a few WAL segments to start.
pub fn has_room() -> bool {
    let is_roomy = |disk: rustix::fs::StatVfs| {
        let has_inodes = disk.f_files == 0 || disk.f_favail > 100;
        has_inodes && disk.f_bavail * disk.f_frsize > 64 << 20
    };
    rustix::fs::statvfs(mounts::VOLUME).is_ok_and(is_roomy)
}
