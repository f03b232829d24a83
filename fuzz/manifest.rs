//! Whatever parses as a manifest has sums that fit, and paths that stay in its folder.

#![no_main]

use pg_executor::format::manifest::Manifest;

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    if let Ok(manifest) = Manifest::parse(json) {
        assert!(manifest.rows() >= 0 && manifest.bytes() >= manifest.reused_bytes());
        assert!(manifest.objects().all(|(path, _)| !path.contains("..") && !path.contains("//")));
    }
});
