use proptest::prelude::*;

use super::*;
use crate::samples::{SECRET, TEXT, column, masker, rule};

fn row_mask(rules: &[&str]) -> RowMask {
    let masker = masker(SECRET, "LATIN1");
    let field = |yaml: &&str| FieldMask::new(&masker, "public.t", &column("c", TEXT), &rule(yaml));
    RowMask::new(
        "public.t",
        &vec!["c".into(); rules.len()],
        rules.iter().map(field).collect(),
    )
}

fn in_copy(fields: &[Option<Vec<u8>>]) -> Vec<u8> {
    let mut row = Vec::new();
    for field in fields {
        match field {
            Some(value) => escape(value, &mut row),
            None => row.extend(NULL),
        }
        row.push(b'\t');
    }
    row.pop();
    row.push(b'\n');
    row
}

#[test]
fn a_row_with_other_fields_fails_and_is_not_quoted() {
    for row in ["MARKER\n", "1\t2\tMARKER\n"] {
        let mut stream = row_mask(&["keep", "clear"]).stream(u64::MAX).unwrap();
        let failure = stream.mask(row.as_bytes()).unwrap_err();
        assert_eq!(failure.reason, Reason::MaskRejected);
        assert!(!failure.to_string().contains("MARKER"));
    }
}

#[test]
fn a_cleared_value_is_never_held_whole() {
    let mut stream = row_mask(&["clear"]).stream(u64::MAX).unwrap();
    assert_eq!(stream.mask(&[b'x'; 1000]).unwrap(), b"");
    assert_eq!(stream.held.len(), 3);
    assert_eq!(stream.mask(b"\n").unwrap(), b"\\N\n");
}

proptest! {
    #[test]
    fn tabs_newlines_backslashes_and_nulls_survive_wherever_a_piece_ends(
        values in prop::collection::vec(prop::option::of("[\t\n\r\x08\\\\N.aé1]{0,6}"), 1..6),
        piece_bytes in 1..40_usize,
    ) {
        let masker = masker(SECRET, "LATIN1");
        let mut text = Vec::new();
        let mut expected = Vec::new();
        for value in values {
            let value = value.map(|value| masker.encode(&value).to_vec());
            let scrambled = value.as_ref().map(|value| {
                let mut masked = Vec::new();
                masker.mask(&Rule::Scramble, &column("c", TEXT).r#type, value, &mut masked);
                masked
            });
            let constant = value.as_ref().map(|_| b"\xe9\t\\.".to_vec());
            text.extend(in_copy(&vec![value.clone(); 4]));
            expected.extend(in_copy(&[scrambled, value, None, constant]));
        }
        let mask = row_mask(&["scramble", "keep", "clear", r#"{constant: "é\t\\."}"#]);
        let mut stream = mask.stream(text.len() as u64).unwrap();
        text.extend(b"\\.\n\n\n");

        let pieces = text.chunks(piece_bytes).map(|piece| stream.mask(piece).unwrap());
        prop_assert_eq!(Vec::from_iter(pieces.flatten()), expected);
    }
}
