use super::*;
use crate::packed;
use crate::samples::schema;

#[test]
fn a_draft_reads_back_whatever_the_names_are() {
    let names = [
        "null", "no", "123", "a: b", "#x", "Größe", "a\nb", " ", "<<", "~", "constant",
    ];
    let schema = schema(&[("a.\"b", &names), ("true", &names)]);
    let draft = Draft::new(&schema, &Rules::default(), Extent::Additions);
    let rules = Rules::parse(&draft.yaml).unwrap();

    let again = Draft::new(&schema, &rules, Extent::Additions);
    assert_eq!(again.problems, [""; 0]);
    assert_eq!(again.yaml, "");
    let whole = Draft::new(&schema, &rules, Extent::WholeFile);
    assert_eq!(Rules::parse(&whole.yaml).unwrap().tables, rules.tables);
}

#[test]
fn a_whole_file_keeps_the_rules_of_other_databases() {
    let file = "tables: {public.a: {columns: {x: keep, y: name}}, public.b: {columns: {z: email}}, public.c: empty}";
    let present = Rules::parse(file).unwrap();
    let whole = Draft::new(&schema(&[("a", &["x"])]), &present, Extent::WholeFile);
    assert_eq!(Rules::parse(&whole.yaml).unwrap().tables, present.tables);
    assert_eq!(whole.yaml.matches(MATCHES_NOTHING).count(), 3);
}

#[test]
fn the_tables_of_migration_tools_are_kept() {
    let schema = schema(&[("schema_migrations", &["version"])]);
    let draft = Draft::new(&schema, &Rules::default(), Extent::Additions);
    assert!(draft.yaml.ends_with("version: keep\n"), "{}", draft.yaml);
}

#[test]
fn the_rules_of_5000_tables_fit_into_a_connection() {
    // The names have nothing in common, so they compress worse than real ones.
    let name = |number: u64| format!("c_{:x}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32);
    let mut schema = schema(&[]);
    for table in 0..5000 {
        let columns = Vec::from_iter((0..20).map(|column| name(table * 20 + column)));
        let columns = Vec::from_iter(columns.iter().map(String::as_str));
        schema
            .tables
            .extend(crate::samples::schema(&[(&name(table), &columns)]).tables);
    }
    let draft = Draft::new(&schema, &Rules::default(), Extent::Additions);

    let packed = packed::pack(&draft.yaml).unwrap();
    assert!(packed.len() < 1200 << 10, "{}", packed.len());
    let rules = Rules::parse(&packed::unpack(&packed, "it").unwrap()).unwrap();
    assert_eq!(Checked::new(&schema, &rules).gaps, [""; 0]);
}
