//! The output of every `list` command.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::table::Table;
use crate::error::Result;
use crate::flags::Format;
use crate::kind::Kind;
use crate::kubernetes::{Scope, Session};
use crate::output;

/// How an object appears in a list.
pub trait Row: Kind {
    /// The columns after NAME.
    const COLUMNS: &'static [&'static str];
    /// The further columns of `-o wide`.
    const WIDE_COLUMNS: &'static [&'static str];

    /// The time that lists are sorted by.
    fn sort_time(&self) -> Option<Timestamp> {
        self.creation_timestamp().map(|time| time.0)
    }

    /// One cell for each of `COLUMNS`, and then one for each of `WIDE_COLUMNS`.
    fn cells(&self) -> Vec<String>;
}

/// Lists the objects of a kind.
pub async fn run<K: Row>(session: &Session) -> Result {
    print(session, session.list::<K>().await?)
}

/// The oldest object comes first, so that the newest is next to the shell's prompt.
pub fn print<K: Row>(session: &Session, mut objects: Vec<K>) -> Result {
    objects
        .sort_by_cached_key(|object| (object.namespace(), object.sort_time(), object.name_any()));
    if !output::is_human_readable(session) {
        return output::print_objects(session, &objects);
    }
    if objects.is_empty() {
        let place = match session.scope() {
            Scope::AllNamespaces => "any namespace".into(),
            Scope::Namespace => format!("namespace {:?}", session.namespace),
        };
        let create = session.create_command::<K>();
        eprintln!("No {}s in {place}. To create one: {create}", K::COMMAND);
        return Ok(());
    }

    let is_wide = session.flags.output == Some(Format::Wide);
    let shows_namespace = session.scope() == Scope::AllNamespaces;
    let mut header = vec!["NAME"];
    if shows_namespace {
        header.insert(0, "NAMESPACE");
    }
    header.extend(K::COLUMNS);
    if is_wide {
        header.extend(K::WIDE_COLUMNS);
    }
    let mut table = Table::with_header(&header);
    for object in &objects {
        let mut row = vec![object.name_any()];
        if shows_namespace {
            row.insert(0, object.namespace().unwrap_or_default());
        }
        row.extend(object.cells());
        row.truncate(header.len());
        table.push(row);
    }
    if is_wide {
        output::print(&table.render())
    } else {
        output::print(&table.render_for_terminal())
    }
}
