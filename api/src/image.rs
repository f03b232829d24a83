//! What our pods need to know about PostgreSQL's container images.

/// A fully qualified name. CRI-O refuses a short one on a node that has several registries.
pub fn official(tag: &str) -> String {
    format!("docker.io/library/postgres:{tag}")
}

/// For each major version, the first minor whose plain tag is built on Debian 12 (bookworm), and
/// the first on Debian 13 (trixie).
const FIRST_MINORS: [(u32, u32, u32); 5] = [
    (13, 11, 22),
    (14, 8, 19),
    (15, 3, 14),
    (16, 0, 10),
    (17, 0, 6),
];

/// The Debian release for a new cluster of a version such as `16` or `16.2`. `None` for a minor
/// that is older than both releases.
pub fn debian_release(version: &str) -> Option<&'static str> {
    for (major, first_on_bookworm, first_on_trixie) in FIRST_MINORS {
        let minor = version.strip_prefix(&format!("{major}."));
        match minor.and_then(|minor| minor.parse::<u32>().ok()) {
            Some(minor) if minor < first_on_bookworm => return None,
            Some(minor) if minor < first_on_trixie => return Some("bookworm"),
            _ => {}
        }
    }
    Some("trixie")
}

/// The official image of this version, on this Debian release if one is given.
pub fn of_version(version: &str, debian_release: Option<&str>) -> String {
    match debian_release {
        Some(release) => official(&format!("{version}-{release}")),
        None => official(version),
    }
}

/// The official image of another major version, on the same Debian release. Any other image stays.
pub fn with_major(image: &str, major: u32) -> String {
    let tag = image
        .strip_prefix(&official(""))
        .or(image.strip_prefix("postgres:"));
    match tag {
        Some(tag) if pg_core::version::major(tag).is_some_and(|own| own != major) => {
            let variant = tag.split_once('-').map(|(_, variant)| variant);
            of_version(&major.to_string(), variant)
        }
        _ => image.into(),
    }
}

/// Shell commands to run before `initdb` or `postgres --single`, which fail if the user ID is not
/// in /etc/passwd. The official images have nss_wrapper for that case, which their entrypoint would
/// load.
pub const ENSURE_USER_NAME: &str = r#"
    if ! id -un >/dev/null 2>&1; then
        wrapper=$(ls /usr/lib*/libnss_wrapper.so /usr/lib/*/libnss_wrapper.so 2>/dev/null | head -n 1)
        if [ -z "$wrapper" ]; then
            echo "postgres: the image has no user with the ID $(id -u): set runAsUser to" \
                "$(id -u postgres 2>/dev/null || echo the ID of its user)" >&2
            exit 1
        fi
        echo "postgres:x:$(id -u):$(id -g)::/tmp:/bin/sh" >/tmp/passwd
        export LD_PRELOAD="$wrapper" NSS_WRAPPER_PASSWD=/tmp/passwd NSS_WRAPPER_GROUP=/etc/group
    fi"#;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_cluster_gets_a_debian_release_that_its_version_was_built_on() {
        for (version, tag) in [
            ("13", "13-trixie"),
            ("18", "18-trixie"),
            ("18.0", "18.0-trixie"),
            ("16.10", "16.10-trixie"),
            ("16.9", "16.9-bookworm"),
            ("15.3", "15.3-bookworm"),
            ("15.2", "15.2"),
        ] {
            let image = of_version(version, debian_release(version));
            assert_eq!(image, format!("docker.io/library/postgres:{tag}"));
        }
    }
}
