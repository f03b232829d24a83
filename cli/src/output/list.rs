//! The output of every `list` command.

use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::watcher::Event;
use kube::runtime::{WatchStreamExt, watcher};
use pg_core::text;

use super::table::Table;
use crate::error::Result;
use crate::flags::Format;
use crate::kind::Kind;
use crate::kubernetes::{Scope, Session};
use crate::{output, terminal};

/// How an object appears in a list.
pub trait Row: Kind {
    /// The columns after NAME.
    const COLUMNS: &'static [&'static str];
    /// The further columns of `-o wide`.
    const WIDE_COLUMNS: &'static [&'static str];
    /// The columns that are left out if the terminal is too narrow, in that order.
    const LEAST_USEFUL: &'static [&'static str];

    /// The time that lists are sorted by.
    fn sort_time(&self) -> Option<Timestamp> {
        self.creation_timestamp().map(|time| time.0)
    }

    /// One cell for each of `COLUMNS`, and then one for each of `WIDE_COLUMNS`.
    fn cells(&self) -> Vec<String>;
}

#[derive(clap::Args)]
pub struct ListFlags {
    /// List only those with these labels, such as team=shop.
    #[arg(long, short = 'l', value_name = "SELECTOR")]
    pub selector: Option<String>,
    /// After the list, print a line for each change, until Ctrl-C.
    #[arg(long, short)]
    watch: bool,
}

impl ListFlags {
    pub async fn run<K: Row>(&self, session: &Session, is_wanted: impl Fn(&K) -> bool) -> Result {
        let mut objects = session
            .list_matching::<K>(session.scope(), self.selector.as_deref())
            .await?;
        let has_others = self.selector.is_some() || !objects.is_empty();
        objects.retain(&is_wanted);
        // The oldest comes first, so that the newest is next to the shell's prompt.
        objects.sort_by_cached_key(|object| {
            (object.namespace(), object.sort_time(), object.name_any())
        });

        if !output::is_human_readable(session) && self.watch {
            objects
                .iter()
                .try_for_each(|object| output::print_object(session, object))?;
        } else if !output::is_human_readable(session) {
            output::print_objects(session, &objects)?;
        } else if objects.is_empty() {
            eprintln!("{}", nothing_found::<K>(session, has_others));
        } else {
            output::print(&render(session, &objects))?;
        }

        if self.watch {
            self.print_changes(session, objects, is_wanted).await?;
        }
        Ok(())
    }

    /// `shown` has the last version of each object that was printed.
    async fn print_changes<K: Row>(
        &self,
        session: &Session,
        mut shown: Vec<K>,
        is_wanted: impl Fn(&K) -> bool,
    ) -> Result {
        let config =
            watcher::Config::default().labels(self.selector.as_deref().unwrap_or_default());
        let mut events = watcher(session.api_in::<K>(session.scope())?, config)
            .default_backoff()
            .boxed();
        while let Some(event) = events.next().await {
            let object = match event {
                Ok(Event::Apply(object) | Event::InitApply(object)) if is_wanted(&object) => object,
                Ok(Event::Delete(object)) if is_wanted(&object) => {
                    eprintln!("{} {:?} is gone", K::COMMAND, object.name_any());
                    continue;
                }
                Ok(_) => continue,
                Err(error) => {
                    terminal::warn(&format!(
                        "cannot watch, and trying again: {}",
                        text::root_cause(&error)
                    ));
                    continue;
                }
            };

            let needs_header = shown.is_empty();
            let earlier = shown.iter().position(|one| one.uid() == object.uid());
            let earlier = earlier.map(|place| shown.remove(place));
            let is_news = earlier
                .is_none_or(|earlier| earlier.resource_version() != object.resource_version());
            shown.push(object.clone());
            if is_news && output::is_human_readable(session) {
                let table = render(session, &shown);
                output::print(if needs_header {
                    &table
                } else {
                    table.lines().last().unwrap_or_default()
                })?;
            } else if is_news {
                output::print_object(session, &object)?;
            }
        }
        Ok(())
    }
}

fn nothing_found<K: Kind>(session: &Session, is_filtered: bool) -> String {
    let place = match session.scope() {
        Scope::AllNamespaces => "any namespace".into(),
        Scope::Namespace => format!("namespace {:?}", session.namespace),
    };
    if is_filtered {
        return format!("No {} in {place} matches.", K::COMMAND);
    }
    let create = session.create_command::<K>();
    format!("No {}s in {place}. To create one: {create}", K::COMMAND)
}

fn render<K: Row>(session: &Session, objects: &[K]) -> String {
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
    for object in objects {
        let mut row = vec![object.name_any()];
        if shows_namespace {
            row.insert(0, object.namespace().unwrap_or_default());
        }
        row.extend(object.cells());
        row.truncate(header.len());
        table.push(row);
    }
    if is_wide {
        table.render()
    } else {
        table
            .leaving_out_first(K::LEAST_USEFUL)
            .render_for_terminal()
    }
}
