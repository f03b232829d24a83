//! Whatever parses as a table of contents is written back alike.

#![no_main]

use pg_executor::format::toc::Toc;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(toc) = Toc::parse(bytes) {
        assert!(toc.encoding().is_none_or(|name| !name.contains('\'')));
        assert_eq!(Toc::parse(&toc.to_bytes()), Ok(toc));
    }
});
