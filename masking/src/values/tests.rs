use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;
use crate::samples::{SECRET, TEXT, column, masker, rule};

const OTHER_SECRET: &str = "another key of 16 bytes or more";

fn mask_with(masker: &Masker, yaml: &str, of: &Type, value: &[u8]) -> Vec<u8> {
    let mut masked = Vec::new();
    masker.mask(&rule(yaml), of, value, &mut masked).unwrap();
    masked
}

fn mask(yaml: &str, kind: Kind, value: &str) -> String {
    let of = column("c", kind).r#type;
    String::from_utf8(mask_with(
        &masker(SECRET, "UTF8"),
        yaml,
        &of,
        value.as_bytes(),
    ))
    .unwrap()
}

/// Users join this week's copy with last week's. None of these may ever change.
#[test]
fn the_masks_of_a_key_stay_the_same_in_every_release() {
    let uuid = "123e4567-e89b-12d3-a456-426614174000";
    let long = "a1".repeat(70);
    let masks = [
        mask("email", TEXT, "ada@example.com"),
        mask("token", TEXT, "ada"),
        mask("token", Kind::Uuid, uuid),
        mask("token", Kind::Bytea, r"\x0102"),
        mask("token", Kind::Inet, "192.0.2.7"),
        mask("name", TEXT, "Ada"),
        mask("name", TEXT, "Ada King Lovelace"),
        mask("scramble", TEXT, "+49 (0170) 555-0199"),
        mask("scramble", TEXT, "DE02 1203 Example"),
        mask("scramble", TEXT, "Zoë 7"),
        mask("scramble", TEXT, &long)[120..].into(),
        mask("scramble", Kind::Number, "42"),
        mask("scramble", Kind::Number, "-2147483647"),
        mask("scramble", Kind::Number, "1234.50"),
        mask("date", Kind::Date, "1987-06-05"),
        mask("date", Kind::Date, "1987-06-05 04:03:02.5+00"),
        mask("date", Kind::Date, "0044-03-15 BC"),
    ];
    let expected = [
        "d45018755579cb25325f4d9946af829a@mask.invalid",
        "85033d6c9f1b6a0d92e6a1c0011cab25",
        "03cbe17e-9602-45c1-a4ee-be249fde2a4b",
        r"\xb877bdd165d6ecf8ecd24bba9203ee1d",
        "fdfe:f5e3:eacb:42b5:ac4a:c851:83d7:6844",
        "Ariel",
        "Eden Jordan",
        "+42 (5958) 671-0872",
        "SG02 9037 Zvwiozv",
        "Fpx 7",
        "u3t2z4x7m2g5u1k9d4g7",
        "19",
        "-1175780923",
        "2002.20",
        "1987-03-26",
        "1987-03-26 04:03:02.5+00",
        "0044-05-05 BC",
    ];
    assert_eq!(masks, expected);
}

#[test]
fn values_that_a_type_takes_as_equal_get_one_mask() {
    let of_text = mask("email", TEXT, "zoë@example.com");
    assert_eq!(mask("email", Kind::Citext, "ZOË@Example.com"), of_text);
    assert_ne!(mask("email", TEXT, "ZOË@Example.com"), of_text);
    let padded = Kind::Text {
        max_length: Some(60),
        is_padded: true,
    };
    assert_eq!(mask("email", padded, "zoë@example.com   "), of_text);
    let uuid = "123e4567-e89b-12d3-a456-426614174000";
    assert_eq!(mask("token", TEXT, uuid), mask("token", Kind::Uuid, uuid));
    assert_eq!(
        mask("scramble", TEXT, "4711"),
        mask("scramble", Kind::Number, "4711")
    );
}

#[test]
fn scrambling_permutes_all_short_numbers_and_keeps_the_special_ones() {
    let masker = masker(SECRET, "UTF8");
    let numbers = BTreeSet::from_iter((0..1200).map(|number| number.to_string()));
    let masks = numbers
        .iter()
        .map(|one| scramble::number(&masker.key, one).unwrap());
    assert_eq!(BTreeSet::from_iter(masks).len(), numbers.len());
    for special in [
        "-32768",
        "-2147483648",
        "-9223372036854775808",
        "NaN",
        "-Infinity",
    ] {
        assert_eq!(mask("scramble", Kind::Number, special), special);
    }
}

#[test]
fn scrambled_numbers_are_equal_exactly_if_the_real_ones_are() {
    let scrambled = |number: &str| mask("scramble", Kind::Number, number);
    assert_eq!(scrambled("123.00"), scrambled("123") + ".00");
    assert_eq!(scrambled("3.40"), scrambled("3.4") + "0");

    let numbers = (1..1000).map(|thousandths| (3.0 + f64::from(thousandths) / 1000.0).to_string());
    let numbers = BTreeSet::from_iter(numbers);
    let masks = numbers.iter().map(|number| scrambled(number));
    let values = masks.map(|masked| masked.trim_end_matches('0').to_owned());
    assert_eq!(BTreeSet::from_iter(values).len(), numbers.len());
}

#[test]
fn a_date_stays_within_the_usual_years_and_infinity_stays() {
    for day in 1..=28 {
        assert!(mask("date", Kind::Date, &format!("9999-12-{day:02}")).starts_with("9999-"));
        assert!(!mask("date", Kind::Date, &format!("0001-01-{day:02}")).ends_with("BC"));
    }
    assert!(mask("date", Kind::Date, "5874000-07-01").starts_with("5874000-"));
    assert_eq!(mask("date", Kind::Date, "-infinity"), "-infinity");
}

#[test]
fn each_element_of_an_array_is_masked_and_its_shape_stays() {
    let mut of = column("c", TEXT).r#type;
    of.array_levels = 1;
    let array = br#"[0:1][1:2]={{ada,NULL},{"a \"b\" \\,{}","NULL"}}"#;
    let masked = mask_with(&masker(SECRET, "UTF8"), "token", &of, array);
    let [ada, odd, null] = ["ada", r#"a "b" \,{}"#, "NULL"].map(|one| mask("token", TEXT, one));
    let expected = format!(r#"[0:1][1:2]={{{{"{ada}",NULL}},{{"{odd}","{null}"}}}}"#);
    assert_eq!(String::from_utf8(masked).unwrap(), expected);
}

#[test]
fn json_lets_through_only_what_a_path_names() {
    let rule = "{json: {id: keep, '$.to[*].mail': email, 'tags.*': clear, n: scramble, at: date, \
                a.b: keep, list: token, c: {constant: 'é\"'}}}";
    let document = r#" {"id": 1.000000000000000000001, "secret@example.com": {"x": "}"},
        "to": [{"m\u0061il": "zo\u00eb@example.com", "name": "Zoë"}, "Zoë", 7, true, null],
        "tags": {"x": [1]}, "n": 4711, "at": "soon", "a": "Zoë", "list": ["Zoë"], "c": "Zoë"}"#;
    let mail = mask("email", TEXT, "zoë@example.com");
    let number = mask("scramble", Kind::Number, "4711");
    assert_eq!(
        mask(rule, Kind::Json, document),
        format!(
            r#"{{"id": 1.000000000000000000001, "to": [{{"m\u0061il": "{mail}"}},"",0,false,null], "tags": {{"x": null}}, "n": {number}, "at": "", "a": "", "list": [], "c": "é\""}}"#
        )
    );
    assert_eq!(mask("json", Kind::Json, r#"{"a": 1}"#), "{}");
    assert_eq!(
        mask("{json: {$: email}}", Kind::Json, r#""zoë@example.com""#),
        format!("\"{mail}\"")
    );
}

fn any_json() -> impl Strategy<Value = serde_json::Value> {
    let scalar = prop_oneof![
        Just(serde_json::Value::Null),
        any::<i64>().prop_map(Into::into),
        any::<String>().prop_map(|text| format!("MARKER{text}").into()),
    ];
    scalar.prop_recursive(4, 30, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Into::into),
            prop::collection::vec(("a|b|MARKER.*", inner), 0..4)
                .prop_map(serde_json::Value::from_iter),
        ]
    })
}

proptest! {
    #[test]
    fn a_mask_depends_on_the_key_and_the_value_alone(value in "(?s).{0,20}[a-z]{12}") {
        let of = column("c", TEXT).r#type;
        for rule in ["email", "token", "scramble"] {
            let with = |secret: &str| mask_with(&masker(secret, "UTF8"), rule, &of, value.as_bytes());
            prop_assert_eq!(with(SECRET), with(&format!("{SECRET}\n")));
            prop_assert_ne!(with(SECRET), with(OTHER_SECRET));
            prop_assert_ne!(with(SECRET), value.as_bytes());
        }
    }

    #[test]
    fn different_values_get_different_masks_even_in_lower_case(
        values in prop::collection::btree_set("[ab01 \t\n\\\\-]{0,7}", 2..12),
    ) {
        for rule in ["email", "token", "scramble"] {
            let masks = values.iter().map(|value| mask(rule, TEXT, value).to_lowercase());
            prop_assert_eq!(BTreeSet::from_iter(masks).len(), values.len());
        }
    }

    #[test]
    fn scrambling_keeps_the_length_and_the_punctuation(value in "(?s).{0,150}") {
        let masked = mask("scramble", TEXT, &value);
        prop_assert_eq!(masked.chars().count(), value.chars().count());
        for (real, new) in value.chars().zip(masked.chars()) {
            prop_assert_eq!(real.is_ascii_digit(), new.is_ascii_digit());
            prop_assert_eq!(real.is_ascii_uppercase(), new.is_ascii_uppercase());
            prop_assert!(new.is_ascii() && (new.is_ascii_alphanumeric() || new == real));
        }
    }

    #[test]
    fn a_scrambled_integer_fits_its_type(small: i16, medium: i32, large: i64) {
        let masked = |number: i64| mask("scramble", Kind::Number, &number.to_string());
        prop_assert!(masked(small.into()).parse::<i16>().is_ok());
        prop_assert!(masked(medium.into()).parse::<i32>().is_ok());
        prop_assert!(masked(large).parse::<i64>().is_ok());
    }

    #[test]
    fn a_value_gets_the_same_mask_in_every_encoding(value in "[а-яa-z \t\n\\\\]{0,20}") {
        let of = column("c", TEXT).r#type;
        for name in ["WIN1251", "KOI8R", "EUC_JP", "SQL_ASCII"] {
            let masker = masker(SECRET, name);
            let encoded = masker.encoding.encode(&value).unwrap();
            for rule in ["email", "token", "scramble", "name"] {
                let in_utf8 = mask(rule, TEXT, &value);
                prop_assert_eq!(mask_with(&masker, rule, &of, &encoded), in_utf8.as_bytes());
            }
        }
    }

    #[test]
    fn a_name_fits_and_has_none_of_the_real_words(value in "(Lee|Kim|Ada|Wren)( Lee| Kim)?") {
        let masked = mask("name", TEXT, &value);
        prop_assert!(masked.len() <= NAME_LENGTH);
        prop_assert!(masked.split(' ').all(|word| !value.contains(word)));
    }

    #[test]
    fn a_date_moves_by_up_to_half_a_year(day in 1..3_652_000) {
        let real = chrono::NaiveDate::from_num_days_from_ce_opt(day).unwrap();
        let masked: chrono::NaiveDate = mask("date", Kind::Date, &real.to_string()).parse().unwrap();
        prop_assert!((1..=180).contains(&(masked - real).num_days().abs()));
    }

    #[test]
    fn masked_json_is_json_and_has_no_real_text(document in any_json(), is_pretty: bool) {
        let text = if is_pretty { format!("{document:#}") } else { document.to_string() };
        let rule = "{json: {a.a: email, 'a.b[*]': scramble, b: name, '[*].a': date, '[*][*]': token}}";
        let masked = mask(rule, Kind::Json, &text);
        prop_assert!(serde_json::from_str::<serde_json::Value>(&masked).is_ok(), "{}", masked);
        prop_assert!(!masked.contains("MARKER"), "{}", masked);
    }
}
