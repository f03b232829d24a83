//! A table of contents as objects that need each other, and the part of it that can be restored on its own.
//!
//! An object is named by the id of its first entry, its head. A table's other entries are its rows, sequences,
//! indexes, constraints, triggers, policies, comments and grants. A foreign key is an object of its own.

use std::collections::{BTreeSet, HashMap};

use memchr::memmem;

use super::toc::{Entry, Toc};

pub type Ids = BTreeSet<i32>;

pub const TABLES: &[&str] = &["TABLE", "FOREIGN TABLE"];
pub const RELATIONS: &[&str] = &["TABLE", "FOREIGN TABLE", "VIEW", "MATERIALIZED VIEW"];
const NOTES: &[&str] = &["ACL", "COMMENT", "SECURITY LABEL"];
const MEMBERS: &[&str] = &[
    "TABLE DATA",
    "TABLE ATTACH",
    "MATERIALIZED VIEW DATA",
    "SEQUENCE",
    "SEQUENCE SET",
    "SEQUENCE OWNED BY",
    "DEFAULT",
    "INDEX",
    "INDEX ATTACH",
    "CONSTRAINT",
    "CHECK CONSTRAINT",
    "TRIGGER",
    "RULE",
    "POLICY",
    "ROW SECURITY",
    "STATISTICS",
];
/// What `DROP TABLE ... CASCADE` takes along.
const DEPENDENTS: &[&str] = &[
    "FK CONSTRAINT",
    "VIEW",
    "MATERIALIZED VIEW",
    "FUNCTION",
    "PROCEDURE",
    "PUBLICATION TABLE",
];

pub struct Outline<'a> {
    toc: &'a Toc,
    entries: HashMap<i32, &'a Entry>,
    head_of: HashMap<i32, i32>,
    needs: HashMap<i32, Ids>,
    /// Each table's children, and whether each is a partition.
    children: HashMap<i32, Vec<(i32, bool)>>,
}

#[derive(Default)]
pub struct Wish {
    /// These come with all that they need.
    pub chosen: Ids,
    /// These come if they need no further table, and nothing that is barred.
    pub optional: Ids,
    pub barred: Ids,
    /// Chosen tables that come without their rows.
    pub rowless: Ids,
}

pub struct Part {
    pub objects: Ids,
    /// Tables that come only because others need them, and so without rows.
    pub hollow: Ids,
    pub left_out: Ids,
}

impl<'a> Outline<'a> {
    pub fn new(toc: &'a Toc) -> Self {
        let entries = toc.entries.iter().map(|entry| (entry.id, entry)).collect();
        let (head_of, needs, children) = Default::default();
        let mut outline = Self {
            toc,
            entries,
            head_of,
            needs,
            children,
        };
        for entry in &toc.entries {
            // A comment is on an index, which is on a table. The limit is for a circle in a forged file.
            let chain = std::iter::successors(Some(entry), |entry| outline.holder(entry));
            outline
                .head_of
                .insert(entry.id, chain.take(5).last().unwrap_or(entry).id);
        }
        for entry in &toc.entries {
            let head = outline.head(entry.id);
            let needs = Vec::from_iter(
                outline
                    .direct(entry)
                    .map(|other| outline.head(other.id))
                    .filter(|&id| id != head),
            );
            let says = |words: &str| {
                entry.is_any(TABLES) && memmem::find(entry.definition(), words.as_bytes()).is_some()
            };
            // Before 14, a partition is attached by its own entry.
            let is_partition = entry.is("TABLE ATTACH") || says(" ATTACH PARTITION ");
            if is_partition || says("\nINHERITS (") {
                // A default can name a table too, and then this one's statement does not have that name after its columns.
                let clauses = memmem::rfind(entry.definition(), b"\n)")
                    .map_or(entry.definition(), |at| &entry.definition()[at..]);
                let is_named =
                    |name: &[u8]| name.contains(&b'"') || memmem::find(clauses, name).is_some();
                let parents = outline.direct(entry).filter(|other| {
                    other.is_any(TABLES) && other.id != head && is_named(other.tag())
                });
                for parent in Vec::from_iter(parents.map(|parent| parent.id)) {
                    outline
                        .children
                        .entry(parent)
                        .or_default()
                        .push((head, is_partition));
                }
            }
            outline.needs.entry(head).or_default().extend(needs);
        }
        outline
    }

    /// `id` must have come from this outline.
    pub fn entry(&self, id: i32) -> &'a Entry {
        self.entries[&id]
    }

    pub fn head(&self, id: i32) -> i32 {
        self.head_of.get(&id).copied().unwrap_or(id)
    }

    /// The heads, in the archive's order.
    pub fn objects(&self) -> impl Iterator<Item = &'a Entry> {
        self.toc
            .entries
            .iter()
            .filter(|entry| self.head(entry.id) == entry.id && !entry.is_frame())
    }

    pub fn labels(&self, ids: &Ids) -> String {
        pg_core::text::some_of(&Vec::from_iter(
            ids.iter().map(|&id| self.entry(id).label()),
        ))
    }

    /// The entries that this one names as its dependencies.
    pub fn direct(&self, entry: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        entry
            .dependencies
            .iter()
            .filter_map(|id| self.entries.get(id).copied())
    }

    fn holder(&self, entry: &'a Entry) -> Option<&'a Entry> {
        if entry.is_any(NOTES) {
            self.direct(entry).next()
        } else {
            self.subject(entry).filter(|_| entry.is_any(MEMBERS))
        }
    }

    /// The relation that an entry is about. Most have its name at the start of their tag.
    fn subject(&self, entry: &'a Entry) -> Option<&'a Entry> {
        let is_named = |other: &Entry| {
            other.schema() == entry.schema()
                && entry
                    .tag()
                    .strip_prefix(other.tag())
                    .is_some_and(|rest| matches!(rest, [] | [b' ', ..]))
        };
        let may_hold = |other: &&Entry| {
            other.is_any(RELATIONS)
                || other.is_any(&["SEQUENCE", "DOMAIN"]) && is_named(other)
                || other.is("EXTENSION") && entry.is_any(&["TABLE DATA", "SEQUENCE SET"])
        };
        let candidates = Vec::from_iter(self.direct(entry).filter(may_hold));
        let rank = |other: &&Entry| {
            let is_child = candidates
                .iter()
                .any(|parent| other.dependencies.contains(&parent.id));
            (is_named(other).then(|| other.tag().len()), is_child)
        };
        candidates.iter().copied().max_by_key(rank)
    }

    pub fn with_children(&self, tables: &Ids, partitions_only: bool) -> Ids {
        let children = |id| {
            self.children
                .get(&id)
                .into_iter()
                .flatten()
                .filter(|(_, is)| *is || !partitions_only)
        };
        reach(tables, |id| children(id).map(|&(child, _)| child).collect())
    }

    pub fn parents(&self, table: i32) -> Vec<i32> {
        let has_it = |parent: &i32| {
            self.children
                .get(parent)
                .is_some_and(|all| all.iter().any(|&(child, _)| child == table))
        };
        self.needs_of(table).filter(has_it).collect()
    }

    fn needs_of(&self, id: i32) -> impl Iterator<Item = i32> {
        self.needs.get(&id).into_iter().flatten().copied()
    }

    /// These objects and all that they need, short of those that are `there`.
    pub fn with_needs(&self, objects: &Ids, there: impl Fn(i32) -> bool) -> Ids {
        reach(objects, |id| {
            self.needs_of(id).filter(|&other| !there(other)).collect()
        })
    }

    /// The foreign keys, views and the like that rest on these objects.
    pub fn dependents(&self, objects: &Ids) -> Ids {
        let mut users: HashMap<_, Vec<_>> = HashMap::new();
        for user in self.objects().filter(|entry| entry.is_any(DEPENDENTS)) {
            self.needs_of(user.id)
                .for_each(|used| users.entry(used).or_default().push(user.id));
        }
        &reach(objects, |id| users.get(&id).cloned().unwrap_or_default()) - objects
    }

    /// The policies and triggers of other tables that rest on these.
    pub fn guests(&self, tables: &Ids) -> Ids {
        let is_guest = |entry: &&Entry| {
            entry.is_any(&["POLICY", "TRIGGER", "RULE"])
                && !tables.contains(&self.head(entry.id))
                && self.entry(self.head(entry.id)).is_any(TABLES)
                && entry.dependencies.iter().any(|id| tables.contains(id))
        };
        self.toc
            .entries
            .iter()
            .filter(is_guest)
            .map(|entry| entry.id)
            .collect()
    }

    /// Those of these tables that hold rows, and whose rows the archive does not have.
    pub fn rowless(&self, tables: &Ids) -> Ids {
        let with_rows: Ids = self
            .toc
            .entries
            .iter()
            .filter(|entry| entry.is("TABLE DATA"))
            .map(|entry| self.head(entry.id))
            .collect();
        let holds_rows = |entry: &Entry| {
            entry.is("TABLE") && memmem::find(entry.definition(), b"\nPARTITION BY ").is_none()
        };
        tables
            .difference(&with_rows)
            .copied()
            .filter(|&id| holds_rows(self.entry(id)))
            .collect()
    }

    pub fn part(&self, wish: &Wish) -> Part {
        let is_table = |id: &i32| self.entry(*id).is_any(TABLES);
        let has_rows = |id: &i32| wish.chosen.contains(id) && !wish.rowless.contains(id);
        let required = self.with_needs(&wish.chosen, |_| false);
        let hollow = required
            .difference(&wish.chosen)
            .copied()
            .filter(is_table)
            .collect();
        let mut part = Part {
            objects: required.clone(),
            hollow,
            left_out: Ids::new(),
        };
        for &id in wish.optional.difference(&required) {
            let (entry, more) = (
                self.entry(id),
                self.with_needs(&[id].into(), |other| required.contains(&other)),
            );
            let points_at_nothing = entry.is("FK CONSTRAINT")
                && self.subject(entry).is_some_and(|own| {
                    self.with_children(&[own.id].into(), true)
                        .iter()
                        .any(has_rows)
                })
                && !self
                    .needs_of(id)
                    .filter(is_table)
                    .all(|table| has_rows(&table));
            if points_at_nothing
                || more
                    .iter()
                    .any(|other| is_table(other) || wish.barred.contains(other))
            {
                part.left_out.insert(id);
            } else {
                part.objects.extend(more);
            }
        }
        part
    }
}

fn reach(from: &Ids, next: impl Fn(i32) -> Vec<i32>) -> Ids {
    let (mut found, mut waiting) = (from.clone(), Vec::from_iter(from.iter().copied()));
    while let Some(id) = waiting.pop() {
        waiting.extend(next(id).into_iter().filter(|&other| found.insert(other)));
    }
    found
}
