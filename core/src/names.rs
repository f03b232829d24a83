//! Rules for the names of objects, hosts, databases and path segments.

use std::fmt::Write;

use sha2::{Digest, Sha256};

use crate::{Failure, Reason};

/// The database that every server has.
pub const MAINTENANCE_DATABASE: &str = "postgres";

/// The first `length` hex digits of the text's SHA-256.
pub fn digest(text: &str, length: usize) -> String {
    let mut digits = hex::encode(Sha256::digest(text));
    digits.truncate(length);
    digits
}

/// An object name of at most `limit` characters. Names that are cut stay distinct through a hash.
pub fn shorten(name: &str, limit: usize) -> String {
    if name.len() <= limit {
        return name.into();
    }
    let start = &name[..name.floor_char_boundary(limit.saturating_sub(9))];
    format!("{}-{}", start.trim_end_matches(['-', '.']), digest(name, 8))
}

/// Any name as one path segment. Different names get different segments, even on a file system that
/// ignores case.
pub fn segment(name: &str) -> String {
    let needs_escaped_start = name.starts_with('-') || is_windows_device(name);
    let mut segment = String::new();
    for (index, byte) in name.bytes().enumerate() {
        let is_plain = matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-');
        let must_be_escaped = index == 0 && needs_escaped_start;
        if is_plain && !must_be_escaped {
            segment.push(byte.into());
        } else {
            write!(segment, "%{byte:02X}").ok();
        }
    }
    segment
}

/// Windows allows no file with such a name.
fn is_windows_device(name: &str) -> bool {
    match name.strip_suffix(|c: char| c.is_ascii_digit()) {
        Some(stem) => matches!(stem, "com" | "lpt"),
        None => matches!(name, "con" | "prn" | "aux" | "nul"),
    }
}

/// True if Kubernetes accepts this as the name of an object.
pub fn is_object_name(name: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && !part.starts_with('-')
            && !part.ends_with('-')
            && part
                .bytes()
                .all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    name.len() <= 253 && name.split('.').all(is_part)
}

/// libpq reads a comma as a list of hosts and a slash as a socket, and a URL here would put its
/// password in a spec.
pub fn check_host(host: &str) -> Result<(), Failure> {
    let is_name = !host.is_empty()
        && host
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b));
    if is_name || host.parse::<std::net::IpAddr>().is_ok() {
        return Ok(());
    }
    Err(Failure::new(
        Reason::InvalidConfiguration,
        "the host is neither a DNS name nor an IP address",
        "give the name alone, such as db.example.com, with no scheme, login, port or spaces",
    ))
}

/// PostgreSQL silently cuts a longer name, which would then mean another database.
pub fn check_database_name(name: &str) -> Result<(), Failure> {
    if (1..=63).contains(&name.len()) && !name.contains('\0') {
        return Ok(());
    }
    Err(Failure::new(
        Reason::InvalidConfiguration,
        format!("{name:?} cannot be the name of a database"),
        "a name has 1 to 63 bytes, and no NUL",
    ))
}

/// The names of the archivers' replication slots begin with this.
pub const ARCHIVE_SLOT_PREFIX: &str = "kubectl_pg_archive_";

/// Each archive of a server needs a slot of its own.
pub fn archive_slot(archive: &str) -> String {
    format!("{ARCHIVE_SLOT_PREFIX}{}", digest(archive, 12))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn object_names_follow_the_rules_of_kubernetes() {
        assert!(is_object_name("a-1.b"));
        for name in ["", "A", "a_b", "-a", "a.", "a/b"] {
            assert!(!is_object_name(name), "{name}");
        }
    }
}
