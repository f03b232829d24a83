use super::*;
use crate::samples::schema;
use crate::schema::{ForeignKey, Kind};

fn unmatched(schema: &Schema, file: &str) -> Unmatched {
    Checked::new(schema, &Rules::parse(file).unwrap()).unmatched
}

#[test]
fn a_name_is_found_as_it_is_typed_or_as_sql_reads_it() {
    let schema = schema(&[
        ("Users", &["E-Mail"]),
        ("orders", &["id"]),
        ("a.b", &["id"]),
    ]);
    let file = r#"tables:
        public.Users: {columns: {E-Mail: email}}
        PUBLIC.Orders: {columns: {ID: keep}}
        public."a.b": empty"#;
    let rules = Rules::parse(file).unwrap();
    let checked = Checked::new(&schema, &rules);
    assert!(checked.unmatched.is_empty() && checked.conflicts.is_empty());
    assert_eq!(checked.gaps, [""; 0]);
}

#[test]
fn a_rule_needs_to_match_in_only_one_of_a_backups_databases() {
    let file = "tables: {public.a: {columns: {x: keep, y: keep, z: keep}}, public.b: {columns: {q: keep}}, public.c: empty}";
    let first = schema(&[("a", &["x"])]);
    let second = schema(&[("a", &["y"]), ("b", &["p"])]);
    let problems = unmatched(&first, file)
        .also_in(unmatched(&second, file))
        .into_problems();
    let subjects = problems.iter().map(|one| one.split(':').next().unwrap());
    assert_eq!(
        Vec::from_iter(subjects),
        ["public.a.z", "public.b.q", "public.c"]
    );
}

fn conflicts(schema: &Schema, tables: &str) -> String {
    let rules = Rules::parse(&format!("tables: {{{tables}}}")).unwrap();
    Checked::new(schema, &rules).conflicts.join("\n")
}

#[test]
fn a_partition_of_an_empty_table_cannot_have_rows() {
    let mut schema = schema(&[("events", &["day"]), ("events_1", &["day"])]);
    schema.tables[0].partition_key = vec!["day".into()];
    schema.tables[1].parents = vec![0];
    let tables = "public.events: empty, public.events_1: {columns: {day: keep}}";
    assert!(conflicts(&schema, tables).contains("a partition of an `empty` table"));
}

#[test]
fn a_generated_column_that_is_not_null_needs_its_source() {
    let mut schema = schema(&[("people", &["email", "shouted"])]);
    let shouted = &mut schema.tables[0].columns[1];
    shouted.generated_from = Some(vec!["email".into()]);
    shouted.is_not_null = true;
    let tables = "public.people: {columns: {email: clear}}";
    assert!(conflicts(&schema, tables).contains("NULL in the generated column shouted"));

    schema.tables[0].columns[1].may_hide_nulls = true;
    assert_eq!(conflicts(&schema, tables), "");
}

#[test]
fn each_element_of_a_constant_array_must_fit() {
    let mut schema = schema(&[("people", &["tags"])]);
    let tags = &mut schema.tables[0].columns[0].r#type;
    tags.array_levels = 1;
    tags.kind = Kind::Text {
        max_length: Some(3),
        is_padded: false,
    };
    let with = |array: &str| {
        let tables = format!("public.people: {{columns: {{tags: {{constant: '{array}'}}}}}}");
        conflicts(&schema, &tables)
    };
    assert_eq!(with("{one, two}"), "");
    assert!(with("{one,three}").contains("needs 5 characters"));
}

#[test]
fn a_foreign_key_from_citext_to_text_cannot_be_masked() {
    let mut schema = schema(&[("people", &["email"]), ("orders", &["email"])]);
    schema.tables[1].columns[0].r#type.kind = Kind::Citext;
    schema.foreign_keys.push(ForeignKey {
        name: "of_orders".into(),
        child: 1,
        parent: 0,
        columns: vec![("email".into(), "email".into())],
        matches_fully: false,
    });
    let columns = "{columns: {email: email}}";
    let tables = format!("public.people: {columns}, public.orders: {columns}");
    assert!(conflicts(&schema, &tables).contains("only one of its ends is citext"));
}

#[test]
fn a_child_has_its_parents_rules_and_cannot_loosen_them() {
    let mut schema = schema(&[("people", &["name"]), ("staff", &["name", "badge"])]);
    schema.tables[1].parents = vec![0];
    let problems = |of_people: &str, of_staff: &str| {
        let file = format!("tables: {{public.people: {of_people}, {of_staff}}}");
        let rules = Rules::parse(&file).unwrap();
        let checked = Checked::new(&schema, &rules);
        [checked.conflicts, checked.gaps].concat().join("\n")
    };
    let masked = "{columns: {name: name}}";
    assert_eq!(problems(masked, ""), "public.staff: no rule for badge");
    assert_eq!(problems("empty", ""), "");
    assert_eq!(
        problems("empty", "public.staff: {columns: {badge: keep}}"),
        "public.staff: no rule for name"
    );
    let loosened = problems(masked, "public.staff: {columns: {name: keep, badge: keep}}");
    assert!(loosened.starts_with("public.staff.name: it has two different rules"));
}
