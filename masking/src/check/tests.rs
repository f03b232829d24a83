use super::*;
use crate::samples::schema;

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
