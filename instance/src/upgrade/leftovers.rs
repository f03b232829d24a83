//! Removing from a volume what a major upgrade has left there.

use std::fs::{self, File};
use std::io::ErrorKind;

use pg_api::cluster::record::Record;

use crate::error::Result;
use crate::volume::{self, FORMER_DATA, UPGRADE};

const LOCK: &str = "upgrade.lock";
/// A folder gets this name first, so that no half of it is ever used.
const DISCARDED: &str = "discarded";

/// The Jobs and the instance take turns with the folder by this lock.
fn lock_file() -> std::io::Result<File> {
    File::options()
        .create(true)
        .append(true)
        .open(volume::path(LOCK))
}

/// For a Job: an empty folder, which is its own until the result is dropped.
pub fn create_folder() -> Result<File> {
    let lock = lock_file()?;
    lock.lock()?;
    remove_discarded()?;
    discard(UPGRADE)?;
    remove_discarded()?;
    fs::create_dir(volume::path(UPGRADE))?;
    Ok(lock)
}

/// For an instance whose server runs with the record's data. The removal goes on in the background.
pub fn remove(record: &Record, instances: usize) -> Result {
    let has_leftovers = [UPGRADE, FORMER_DATA, DISCARDED]
        .iter()
        .any(|name| volume::path(name).exists());
    if !has_leftovers || record.serving().is_none() {
        return Ok(());
    }
    let lock = lock_file()?;
    if lock.try_lock().is_err() {
        return Ok(());
    }
    discard(UPGRADE)?;
    let have_all_been_cloned = record.members().count() >= instances;
    if have_all_been_cloned {
        discard(FORMER_DATA)?;
    }
    std::thread::spawn(move || {
        remove_discarded().ok();
        drop(lock);
    });
    Ok(())
}

fn discard(name: &str) -> Result {
    if fs::exists(volume::path(name))? {
        fs::create_dir_all(volume::path(DISCARDED))?;
        let target = format!("{DISCARDED}/{name}");
        if !fs::exists(volume::path(&target))? {
            volume::rename_durably(name, &target)?;
        }
    }
    Ok(())
}

fn remove_discarded() -> Result {
    match fs::remove_dir_all(volume::path(DISCARDED)) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}
