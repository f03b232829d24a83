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

/// Any name as one path segment, distinct from every other name's even where case is ignored.
pub fn segment(name: &str) -> String {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_windows_device = matches!(
        (stem, name.len()),
        ("con" | "prn" | "aux" | "nul", 3) | ("com" | "lpt", 4)
    );
    let mut segment = String::new();
    for (i, byte) in name.bytes().enumerate() {
        if matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-')
            && !(i == 0 && (is_windows_device || byte == b'-'))
        {
            segment.push(byte.into());
        } else {
            write!(segment, "%{byte:02X}").ok();
        }
    }
    segment
}

/// Whether Kubernetes takes this as the name of an object.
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

/// libpq reads a comma as a list of hosts and a slash as a socket, and a URL here would put its password in a spec.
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
