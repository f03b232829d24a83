//! Retention never removes the last good backup of anything. What a backup holds is worked out here
//! from a model of the tables, and not by the rules that are under test.

use std::collections::BTreeSet;

use super::*;

const TABLES: [(&str, &str); 3] = [("sales", "orders"), ("sales", "log"), ("hr", "staff")];
/// Each database's name and OID. The second is the first after it was dropped and created again.
const DATABASES: [(&str, i64); 3] = [("app", 5), ("app", 6), ("scratch", 7)];
const DATABASE_SETS: [&[usize]; 4] = [&[0], &[0, 2], &[1], &[2]];
const VERDICTS: [(&str, &str); 7] = [
    ("True", "Restored"),
    ("Unknown", "HashesMatch"),
    ("False", "BackupDamaged"),
    ("False", "ContentDiffers"),
    ("False", "DatabaseError"),
    ("False", "CheckFailed"),
    ("False", "WrongKey"),
];

fn filters() -> Vec<Value> {
    vec![
        json!({}),
        json!({"schemas": ["sales"]}),
        json!({"schemas": ["hr"]}),
        json!({"schemas": ["hr", "sales"]}),
        json!({"tables": ["orders"]}),
        json!({"excludeSchemas": ["hr"]}),
        json!({"excludeTables": ["log"]}),
        json!({"excludeTableData": ["log"]}),
        json!({"schemas": ["sales"], "excludeTableData": ["log"]}),
    ]
}

#[derive(Clone, Debug)]
struct Taken {
    store: &'static str,
    namespace: &'static str,
    installation: &'static str,
    server: &'static str,
    databases: &'static [usize],
    filter: Value,
    has_rows: bool,
    verdict: Option<(&'static str, &'static str)>,
}

/// Usually the first value, so that backups have enough in common to replace each other.
fn mostly<T: Clone + std::fmt::Debug + 'static>(values: Vec<T>) -> impl Strategy<Value = T> {
    prop_oneof![3 => Just(values[0].clone()), 1 => prop::sample::select(values)]
}

prop_compose! {
    fn taken()(
        store in mostly(vec!["s", "mirror"]),
        namespace in mostly(vec!["n", "other"]),
        installation in mostly(vec!["here", "there"]),
        server in mostly(vec!["1", "2"]),
        databases in mostly(DATABASE_SETS.to_vec()),
        filter in prop_oneof![mostly(filters()), prop::sample::select(filters())],
        has_rows in mostly(vec![true, false]),
        verdict in prop::option::weighted(0.4, mostly(VERDICTS.to_vec())),
    ) -> Taken {
        Taken { store, namespace, installation, server, databases, filter, has_rows, verdict }
    }
}

impl Taken {
    fn backup(&self, age: i64) -> Backup {
        let database = |&index: &usize| {
            let (name, oid) = DATABASES[index];
            let rows = if self.has_rows { 1 } else { 0 };
            json!({"name": name, "oid": oid, "tables": 1, "rows": rows, "bytes": 1})
        };
        let mut status = self
            .verdict
            .map_or(json!({}), |(status, reason)| verified(status, reason));
        status["url"] = json!(format!("s3://{}/{}/db/{age}", self.store, self.namespace));
        status["installation"] = json!(self.installation);
        status["systemIdentifier"] = json!(self.server);
        status["databases"] = self.databases.iter().map(database).collect();
        status["partial"] = json!(self.filter != json!({}));
        status["filter"] = self.filter.clone();
        let mut backup = backup(age, status);
        backup.spec.store = self.store.into();
        backup
    }

    /// The table definitions and rows that this backup holds, each with its source and its store.
    fn holdings(&self) -> BTreeSet<String> {
        let names = |field: &str, name: &str| {
            self.filter[field]
                .as_array()
                .is_some_and(|all| all.contains(&json!(name)))
        };
        let takes_all = self.filter["schemas"].is_null() && self.filter["tables"].is_null();
        let mut holdings = BTreeSet::new();
        for database in self.databases {
            for (schema, table) in TABLES {
                let is_named = takes_all || names("schemas", schema) || names("tables", table);
                if !is_named || names("excludeSchemas", schema) || names("excludeTables", table) {
                    continue;
                }
                let place = [self.store, self.namespace, self.installation, self.server].join(" ");
                holdings.insert(format!("{place} {database} {table}"));
                if self.has_rows && !names("excludeTableData", table) {
                    holdings.insert(format!("{place} {database} {table} rows"));
                }
            }
        }
        holdings
    }
}

/// For each thing that the chosen backups hold, the age of the newest that has it.
fn newest_of_everything(
    history: &[(i64, Taken)],
    is_chosen: impl Fn(&Taken) -> bool,
) -> HashMap<String, i64> {
    let mut newest = HashMap::new();
    for (age, taken) in history.iter().filter(|(_, taken)| is_chosen(taken)) {
        for holding in taken.holdings() {
            newest.entry(holding).or_insert(*age);
        }
    }
    newest
}

fn prune(history: &[(i64, Taken)], retention: &Retention) -> Vec<(i64, Taken)> {
    let backups = Vec::from_iter(history.iter().map(|(age, taken)| taken.backup(*age)));
    let store =
        |name| from_value(json!({"metadata": {"name": name}, "spec": {"bucket": name}})).unwrap();
    let situation = Situation {
        retention,
        zone: chrono_tz::UTC,
        stores: &[&store("s"), &store("mirror")],
        restores: &[],
        installation: Some("here"),
        now: Timestamp::from_second(NOW).unwrap(),
    };
    let stays = plan(&backups, &situation)
        .into_iter()
        .map(|(_, reasons)| !reasons.is_empty());
    history
        .iter()
        .zip(stays)
        .filter(|(_, stays)| *stays)
        .map(|(entry, _)| entry.clone())
        .collect()
}

proptest! {
    #[test]
    fn retention_never_removes_the_last_good_backup_of_anything(
        runs in prop::collection::vec(taken(), 1..30),
        keep_last in prop::option::of(1..3),
        keep_daily in 1..3,
    ) {
        let keep_daily = keep_last.is_none().then_some(keep_daily);
        let retention = Retention { keep_last, keep_daily, ..Default::default() };
        let is_sound = |taken: &Taken| taken.verdict.is_none_or(|(status, _)| status != "False");
        let is_proved = |taken: &Taken| taken.verdict.is_some_and(|(status, _)| status == "True");
        // The history is newest first. It is pruned after each run, as a schedule does.
        let mut history = Vec::new();
        for (index, taken) in runs.iter().enumerate() {
            history.insert(0, (7 * (runs.len() - index) as i64, taken.clone()));
            let left = prune(&history, &retention);
            prop_assert_eq!(
                newest_of_everything(&left, is_sound),
                newest_of_everything(&history, is_sound)
            );
            prop_assert_eq!(
                newest_of_everything(&left, is_proved),
                newest_of_everything(&history, is_proved)
            );
            history = left;
        }
    }
}
