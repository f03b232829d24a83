//! Whatever parses as a table of contents is written back alike, and a part of it can be chosen.

#![no_main]

use pg_repository::format::outline::{Outline, PartRequest};
use pg_repository::format::toc::Toc;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(toc) = Toc::parse(bytes) {
        assert!(toc.encoding().is_none_or(|name| !name.contains('\'')));
        let outline = Outline::new(&toc);
        let chosen = outline.with_children(
            &outline.objects().step_by(3).map(|entry| entry.id).collect(),
            false,
        );
        let part = outline.part(&PartRequest {
            optional: outline.dependents(&chosen),
            chosen: chosen.clone(),
            ..Default::default()
        });
        assert!(part.objects.is_superset(&chosen));
        assert_eq!(Toc::parse(&toc.to_bytes()), Ok(toc));
    }
});
