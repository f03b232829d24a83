//! Restoring only some tables or schemas: finding them, and what comes with them.

mod addition;
mod attempt;
mod beside;
mod references;
mod sequences;

use pg_core::{Failure, Reason, Result, text};
use pg_repository::format::outline::{Ids, Outline, RELATIONS, TABLES, Wish};

pub use self::addition::Addition;
use super::contents::Contents;
use super::existing;
use super::target::Target;
use crate::postgres::errors::Doing;
use crate::postgres::{patterns, sql};
use crate::tracker::Tracker;

/// A relation or a schema of the backup.
struct Named {
    id: i32,
    schema: String,
    name: String,
}

impl Named {
    fn label(&self) -> String {
        if self.schema.is_empty() {
            self.name.clone()
        } else {
            format!("{}.{}", self.schema, self.name)
        }
    }
}

/// Sets `contents.part`. For a database that exists, it gives what is to be added there.
pub async fn narrow(
    contents: &mut Contents<'_>,
    target: &Target,
    tracker: &Tracker,
) -> Result<Option<Addition>> {
    if !contents.options.is_part() {
        return Ok(None);
    }
    let (outline, options) = (Outline::new(&contents.toc), contents.options);
    let (mut relations, mut in_schemas) = (Vec::new(), Vec::new());
    for entry in outline.objects() {
        let (id, schema) = (
            entry.id,
            if entry.is("SCHEMA") {
                entry.tag()
            } else {
                entry.schema()
            },
        );
        let schema = contents.text(&target.session, schema).await?;
        if entry.is_any(RELATIONS) {
            relations.push(Named {
                id,
                schema: schema.clone(),
                name: contents.text(&target.session, entry.tag()).await?,
            });
        }
        in_schemas.extend((!schema.is_empty()).then(|| Named {
            id,
            schema: String::new(),
            name: schema,
        }));
    }
    let tell = |ids: &Ids, what: &str| {
        if !ids.is_empty() {
            tracker.warn(format!("{what}: {}", outline.labels(ids)));
        }
    };
    let (mut named, mut members) = (Ids::new(), Ids::new());
    for typed in &options.tables {
        named.extend(find(typed, &relations, "table")?);
    }
    for typed in &options.schemas {
        members.extend(find(typed, &in_schemas, "schema")?);
    }
    let roots = named.iter().copied().chain(
        members
            .iter()
            .copied()
            .filter(|&id| outline.entry(id).is_any(TABLES)),
    );
    let mut chosen = outline.with_children(&roots.collect(), options.into.is_some());
    if target.exists {
        if existing::is_marked(&target.session).await? {
            let cause = format!("database {:?} holds an unfinished restore", target.name);
            return Err(Failure::new(
                Reason::TargetBusy,
                cause,
                "run that one again, or name another database",
            ));
        }
        if options.into.is_none() {
            relations.retain(|relation| chosen.contains(&relation.id));
            chosen = missing(&relations, &named, target, tracker).await?;
        }
    } else if options.into.is_some() {
        let cause = format!("there is no database {:?} to put the table in", target.name);
        return Err(Failure::new(
            Reason::DatabaseNotFound,
            cause,
            "name one that exists, or leave out --into",
        ));
    }

    let dependents = outline.dependents(&chosen);
    let mut optional = &dependents | &members;
    optional.retain(|&id| !outline.entry(id).is_any(TABLES));
    // Subscribers have the table's rows, and would be sent them again.
    let published: Ids = optional
        .extract_if(.., |&id| {
            outline.entry(id).kind().starts_with(b"PUBLICATION")
        })
        .collect();
    let rowless = if options.schema_only {
        Ids::new()
    } else {
        outline.rowless(&chosen)
    };
    if !rowless.is_disjoint(&outline.with_children(&named, true)) {
        let cause = format!(
            "the backup has only the definition of {}, and none of its rows",
            outline.labels(&rowless)
        );
        return Err(Failure::new(
            Reason::NoMatch,
            cause,
            "choose another backup, or add --schema-only",
        ));
    }
    tell(&rowless, "the backup has none of the rows of");
    if contents.database.large_objects.is_some() && !target.exists {
        tracker.warn("large objects come only with a whole database".into());
    }
    let (entries, addition) = if let Some(into) = &options.into {
        let source = relations
            .iter()
            .find(|relation| named.contains(&relation.id));
        let source = source.ok_or_else(|| Failure::internal("no table was found"))?;
        tell(
            &(&outline.with_children(&chosen, false) - &chosen),
            "the rows of its children are not included",
        );
        let (entries, copy) =
            beside::plan(contents, &outline, source, &chosen, into, target).await?;
        (
            entries,
            Some(Addition {
                beside: Some(copy),
                ..Default::default()
            }),
        )
    } else {
        let (objects, hollow, addition) = if target.exists {
            tell(&published, "not put back into their publications");
            tell(
                &outline.guests(&chosen),
                "not put back, if a CASCADE took them from their tables",
            );
            let objects = outline.with_needs(&(&chosen | &optional), |id| {
                outline.entry(id).is_any(TABLES)
            });
            (
                objects,
                Ids::new(),
                Some(Addition {
                    chosen,
                    optional,
                    dependents,
                    beside: None,
                }),
            )
        } else {
            let part = outline.part(&Wish {
                chosen,
                optional,
                ..Default::default()
            });
            tell(
                &part.left_out,
                "not restored, since they rest on other tables",
            );
            tell(
                &part.hollow,
                "made without their rows, since others need them",
            );
            (part.objects, part.hollow, None)
        };
        let entries = contents.toc.entries.iter().filter(|entry| {
            let head = outline.head(entry.id);
            // An extension in a live database has rows of its own.
            let is_rowless =
                hollow.contains(&head) || target.exists && outline.entry(head).is("EXTENSION");
            objects.contains(&head) && !(is_rowless && entry.is("TABLE DATA"))
        });
        (entries.map(|entry| entry.id).collect(), addition)
    };
    contents.part = Some(entries);
    Ok(addition)
}

/// Those that the target lacks. It must lack all that were `named`.
async fn missing(
    relations: &[Named],
    named: &Ids,
    target: &Target,
    tracker: &Tracker,
) -> Result<Ids> {
    let (mut missing, mut there) = (Ids::new(), Vec::new());
    for relation in relations {
        if !exists(&relation.schema, &relation.name, target).await? {
            missing.insert(relation.id);
        } else if named.contains(&relation.id) {
            let beside = format!("--into {}_restored", relation.label());
            return Err(Failure::new(
                Reason::TargetNotEmpty,
                format!(
                    "table {:?} exists in database {:?}, and its rows are never overwritten",
                    relation.label(),
                    target.name
                ),
                format!(
                    "put the backup's rows beside it with {beside}, or in a new database with --database NAME"
                ),
            ));
        } else {
            there.push(relation.label());
        }
    }
    if !there.is_empty() {
        tracker.warn(format!(
            "still there, and left as they are: {}",
            text::some_of(&there)
        ));
    }
    Ok(missing)
}

async fn exists(schema: &str, name: &str, target: &Target) -> Result<bool> {
    let query = "SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = $2";
    Ok(target
        .session
        .query_opt(query, &[&schema, &name])
        .await
        .doing("look for a table")?
        .is_some())
}

/// The name just as it is typed, or else as SQL reads it. All that it finds must have one name.
fn find(typed: &str, all: &[Named], noun: &str) -> Result<Ids> {
    let parsed = patterns::name(typed);
    let as_typed = |one: &&Named| one.label() == typed || one.name == typed;
    let as_sql = |one: &&Named| {
        parsed.as_ref().is_some_and(|(schema, name)| {
            *name == one.name && schema.as_ref().is_none_or(|s| *s == one.schema)
        })
    };
    let mut found = Vec::from_iter(all.iter().filter(as_typed));
    if found.is_empty() {
        found.extend(all.iter().filter(as_sql));
    }
    match found.first() {
        Some(first)
            if found
                .iter()
                .all(|one| one.schema == first.schema && one.name == first.name) =>
        {
            Ok(found.iter().map(|one| one.id).collect())
        }
        Some(_) => {
            let names = Vec::from_iter(
                found
                    .iter()
                    .map(|one| format!("'{}'", sql::qualified(&one.schema, &one.name))),
            );
            let cause = format!("the backup has several tables that {typed:?} could mean");
            Err(Failure::new(
                Reason::InvalidConfiguration,
                cause,
                format!("write one of {}", text::some_of(&names)),
            ))
        }
        None => {
            let meant = typed
                .rsplit('.')
                .next()
                .unwrap_or(typed)
                .trim_matches('"')
                .to_lowercase();
            let mut names = Vec::from_iter(all.iter().map(|one| {
                (
                    strsim::levenshtein(&one.name.to_lowercase(), &meant),
                    one.label(),
                )
            }));
            names.sort();
            names.dedup();
            let names = text::some_of(&Vec::from_iter(names.iter().map(|(_, label)| label)));
            let hint = format!(
                "if it was lost earlier, choose an older backup with --before; this one has: {names}"
            );
            Err(Failure::new(
                Reason::NoMatch,
                format!("the backup has no {noun} {typed:?}"),
                hint,
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_as_typed_or_as_sql_reads_it_and_never_guessed() {
        let all = [
            ("public", "users"),
            ("public", "Users"),
            ("a", "b.c"),
            ("a.b", "c"),
            ("public", "orders"),
        ];
        let all = Vec::from_iter((0..).zip(all).map(|(id, (schema, name))| Named {
            id,
            schema: schema.into(),
            name: name.into(),
        }));
        let found = |typed| find(typed, &all, "table");
        for (typed, id) in [
            ("users", 0),
            ("public.Users", 1),
            ("\"Users\"", 1),
            ("\"a.b\".c", 3),
            ("Public.ORDERS", 4),
        ] {
            assert_eq!(found(typed), Ok([id].into()), "{typed}");
        }
        assert!(found("a.b.c").unwrap_err().cause.contains("several"));
        assert!(
            found("order")
                .unwrap_err()
                .hint
                .contains("has: public.orders, ")
        );
    }
}
