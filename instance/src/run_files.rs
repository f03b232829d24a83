//! The server's run folder, which is in memory. It holds the configuration files and the socket.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use pg_api::cluster::names::mounts;

use crate::error::Result;
use crate::secrets;

/// The server makes this file when it makes its socket.
pub const SOCKET_LOCK: &str = ".s.PGSQL.5432.lock";

#[derive(Clone, Copy, PartialEq)]
pub enum Written {
    Changed,
    Unchanged,
}

pub fn path(name: &str) -> PathBuf {
    Path::new(mounts::RUN).join(name)
}

/// The names and contents of the TLS files, as their Secret has them.
pub fn tls_files() -> Result<Vec<(&'static str, String)>> {
    Ok(vec![
        ("tls.crt", secrets::read(mounts::TLS, "tls.crt")?),
        ("tls.key", secrets::read(mounts::TLS, "tls.key")?),
    ])
}

/// Takes names and contents, and replaces each file whose content differs.
pub fn write(files: &[(&str, String)]) -> Result<Written> {
    let mut written = Written::Unchanged;
    for (name, content) in files {
        let is_current = fs::read_to_string(path(name)).is_ok_and(|current| current == *content);
        if !is_current {
            replace(name, content)?;
            written = Written::Changed;
        }
    }
    Ok(written)
}

fn replace(name: &str, content: &str) -> Result {
    let temporary = path("new");
    let mut file = fs::File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(&temporary)?;
    file.write_all(content.as_bytes())?;
    fs::rename(temporary, path(name))?;
    Ok(())
}
