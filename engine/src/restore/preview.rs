//! A restore's plan, in words.

use std::collections::BTreeMap;

use pg_core::{Result, text};
use pg_repository::format::manifest::Table;
use pg_repository::format::outline::{NOTES, Outline};
use pg_repository::format::toc::Entry;

use super::claim::Claim;
use super::contents::Contents;
use super::plan::{Target, Work};
use super::request::Request;
use super::roles;
use super::targets::replace::Replacement;

pub async fn describe(
    request: &Request,
    claim: &Claim,
    contents: &Contents<'_>,
    work: &Work,
) -> Result<Vec<String>> {
    let name = &claim.name;
    let mut lines = vec![match claim.target {
        Target::New => format!("Creates database {name:?}."),
        Target::Empty => format!("Fills the empty database {name:?}."),
        Target::Live => format!("Adds to database {name:?}, and changes none of its rows."),
        Target::Replace => format!(
            "REPLACES database {name:?}, and ends its sessions. The old one is kept under another name."
        ),
    }];
    if claim.target == Target::Replace {
        let replacement = Replacement::plan(claim, request.asked_at).await?;
        lines.extend(
            replacement
                .copies_to_drop()
                .iter()
                .map(|copy| format!("DROPS the earlier copy {copy:?}.")),
        );
    }
    let (missing_roles, _) = roles::find_missing(&claim.session, contents, request.roles).await?;
    if !missing_roles.is_empty() {
        lines.push(format!(
            "Creates the roles {}.",
            text::some_quoted(missing_roles)
        ));
    }
    lines.extend(objects(contents, work));
    lines.extend(skipped(contents));
    lines.extend(rows(contents, work));
    Ok(lines)
}

/// One line for each kind.
fn objects(contents: &Contents, work: &Work) -> Vec<String> {
    let outline = Outline::new(&contents.toc);
    let is_object = |entry: &&Entry| entry.defines_something() && !entry.is_any(NOTES);
    let mut by_kind = BTreeMap::<_, Vec<String>>::new();
    for entry in contents.entries().filter(is_object) {
        let is_only_if_missing = match work {
            Work::Build => false,
            Work::Add(addition) => !addition.required.contains(&outline.head(entry.id)),
        };
        by_kind
            .entry((is_only_if_missing, entry.kind_in_words()))
            .or_default()
            .push(entry.qualified_tag());
    }
    let line = |((is_only_if_missing, kind), names): ((bool, String), Vec<String>)| {
        let condition = if is_only_if_missing {
            ", if it is missing,"
        } else {
            ""
        };
        format!("Creates{condition} {kind} {}.", text::some_of(&names))
    };
    let mut lines = Vec::from_iter(by_kind.into_iter().map(line));
    if let Work::Add(addition) = work {
        lines.extend(
            addition
                .copy
                .iter()
                .map(|copy| format!("Creates table {}.", copy.name)),
        );
        if addition.copy.is_none() {
            lines.push(
                "Puts back the defaults, checks, indexes, triggers and policies that \
                 other tables have lost with those."
                    .into(),
            );
        }
    }
    lines
}

fn skipped(contents: &Contents) -> Vec<String> {
    let options = contents.options;
    let is_skipped = |entry: &&Entry| entry.is("TABLE") && !contents.selection.includes(entry);
    let other_tables = contents.toc.entries.iter().filter(is_skipped).count() as i64;
    let mut skipped = Vec::new();
    if other_tables > 0 && options.into.is_none() {
        skipped.push(text::count(other_tables, "other table"));
    }
    let others = [
        (options.schema_only, "all rows"),
        (options.no_owner, "owners"),
        (options.no_acl, "grants"),
        (
            contents.database.large_objects.is_some() && contents.large_objects().is_none(),
            "large objects",
        ),
    ];
    skipped.extend(
        others
            .iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, what)| what.to_string()),
    );
    skipped.extend(
        options
            .exclude_extensions
            .iter()
            .map(|name| format!("extension {name}")),
    );
    Vec::from_iter((!skipped.is_empty()).then(|| format!("Skips {}.", skipped.join(", "))))
}

/// The largest table comes first.
fn rows(contents: &Contents, work: &Work) -> Vec<String> {
    let mut tables = Vec::from_iter(contents.tables().filter(|table| table.rows() > 0));
    tables.sort_by_key(|table| std::cmp::Reverse(table.rows()));
    let destination = match work {
        Work::Add(addition) => addition
            .copy
            .as_ref()
            .map(|copy| format!(" into {}", copy.name)),
        Work::Build => None,
    };
    let destination = destination.unwrap_or_default();
    let line = |table: &Table| {
        format!(
            "Loads {} of {}{destination}.",
            text::count(table.rows(), "row"),
            table.label()
        )
    };
    tables.into_iter().map(line).collect()
}
