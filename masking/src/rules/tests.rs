use super::*;
use crate::samples::rule;

const CLEAN: &str = "\
tables:
  public.customer: {columns: {id: keep, email: email, no: clear}}
  public.log: empty
";

#[test]
fn a_file_as_people_write_it_gives_the_same_rules() {
    let expected = Rules::parse(CLEAN).unwrap().tables;
    let in_blocks = "--- # rules\nTables:\n    \"public.customer\":\n        columns:\n          \
        id: Keep\n\n          'email': \"EMAIL \" # personal\n          no: clear\n    public.log: Empty";
    let with_an_anchor = "tables:\n  public.customer:\n    columns:\n      id: keep\n      \
        email: email\n      <<: &shared {no: clear}\n  public.log: empty\n...\n";
    let in_utf16 = format!("\u{feff}{CLEAN}");
    let files = [
        in_blocks.into(),
        with_an_anchor.into(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into_bytes(),
        in_utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for file in files {
        let rules = Rules::parse(&text_of_file(&file).unwrap()).unwrap();
        assert_eq!(rules.problems, [""; 0]);
        assert_eq!(rules.tables, expected);
    }
}

#[test]
fn a_constant_stays_as_it_is_typed_and_every_rule_is_printed_as_it_is_read() {
    for typed in ["007", "1.10", "no", "2020-01-01", "1e3", "0x10"] {
        assert_eq!(
            rule(&format!("{{constant: {typed}}}")),
            Rule::Constant(typed.into())
        );
    }
    for yaml in [
        "token",
        "json",
        "{constant: ''}",
        "{constant: 'null'}",
        "{json: {'a[*]': {constant: '#'}}}",
    ] {
        assert_eq!(rule(&rule(yaml).to_string()), rule(yaml));
    }
}

#[test]
fn all_mistakes_of_a_file_are_named_at_once() {
    let file = "
version: 1
tables:
  s.a: keep
  s.b: {colums: {id: keep}}
  s.c:
    columns:
      a: null
      b: emial
      c: constant
      d: {constant: null}
      e: {name: {seed: 1}}
      f: {json: {'a[0]': keep, b: keep, b.c: email, d: hide}}
      g: [keep]
      h: undecided";
    let problems = Rules::parse(file).unwrap().problems;
    let expected = [
        "the field \"version\" is unknown",
        "s.a: write `empty`, or",
        "s.b: the field \"colums\" is unknown",
        "s.c.a: it has no rule; the rule that gives NULL is `clear`",
        "s.c.b: there is no rule \"emial\"",
        "s.c.c: write {constant: VALUE}",
        "s.c.d: the constant has no value",
        "s.c.e: the field \"name\" is unknown",
        "s.c.f, path a[0]: write keys with dots",
        "s.c.f, path b.c: it overlaps",
        "s.c.f, path d: there is no rule \"hide\"",
        "s.c.g: write one of the rules",
        "s.c.h: its rule is still undecided",
    ];
    assert_eq!(problems.len(), expected.len(), "{problems:#?}");
    for (problem, start) in problems.iter().zip(expected) {
        assert!(problem.starts_with(start), "{problem}");
    }
}

#[test]
fn a_column_with_two_rules_and_an_empty_file_are_refused() {
    let twice = Rules::parse("tables:\n  s.t:\n    columns:\n      a: email\n      a: keep\n");
    assert!(twice.unwrap_err().cause.contains("line 5"));
    assert!(Rules::parse("# nothing\n").unwrap().problems[0].contains("has no table"));
}
