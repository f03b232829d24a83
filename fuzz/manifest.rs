//! Whatever parses as a manifest has sums that fit, and paths that stay in its folder.

#![no_main]

use pg_repository::format::manifest::Manifest;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(manifest) = Manifest::parse(bytes) {
        assert!(manifest.rows() >= 0 && manifest.bytes() >= manifest.reused_bytes());
        for (path, _) in manifest.objects() {
            assert!(
                path.split('/').all(|part| !matches!(part, "" | "." | "..")),
                "{path}"
            );
        }
    }
});
