//! Standard output: tables, descriptions, and the formats of `-o`.

use std::io::Write;

use console::{Alignment, measure_text_width, pad_str};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::text;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::flags::{DryRun, Format};
use crate::kubernetes::{Kind, Session};

/// A kind's columns in `list`, after its name.
pub trait Row: Kind {
    const COLUMNS: &'static [&'static str];
    /// How many of the last columns are shown only with `-o wide`.
    const WIDE: usize;

    /// What lists are sorted by.
    fn moment(&self) -> Option<Timestamp> {
        self.creation_timestamp().map(|time| time.0)
    }

    fn cells(&self) -> Vec<String>;
}

pub fn print(text: &str) -> Result {
    writeln!(std::io::stdout(), "{}", text.trim_end()).map_err(|error| match error.kind() {
        std::io::ErrorKind::BrokenPipe => Error::OutputClosed,
        _ => Error::new(
            format!("cannot write the output: {error}"),
            "check where it is redirected to",
        ),
    })
}

/// Prints objects in the format that `-o` asks for, and says whether it did: tables are the caller's.
pub fn formatted(session: &Session, objects: &[Value], as_list: bool) -> Result<bool> {
    let mut objects = objects.to_vec();
    for metadata in objects
        .iter_mut()
        .filter_map(|object| object["metadata"].as_object_mut())
    {
        metadata.remove("managedFields");
    }
    let whole = match &objects[..] {
        [one] if !as_list => one.clone(),
        _ => json!({"apiVersion": "v1", "kind": "List", "items": objects}),
    };
    match session.flags.output {
        Some(Format::Json) => print(&format!("{whole:#}"))?,
        Some(Format::Yaml) => print(&yaml(&[whole])?)?,
        Some(Format::Name) => objects
            .iter()
            .try_for_each(|object| print(&reference(object)))?,
        Some(Format::Wide) | None => return Ok(false),
    }
    Ok(true)
}

pub fn yaml(objects: &[Value]) -> Result<String> {
    pg_manifests::to_yaml(objects).map_err(|error| pg_api::Failure::internal(error).into())
}

/// `kind.group/name`, as kubectl writes it.
pub fn reference(object: &Value) -> String {
    let field = |pointer| {
        object
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default()
    };
    let group = field("/apiVersion")
        .split_once('/')
        .map(|(group, _)| format!(".{group}"))
        .unwrap_or_default();
    format!(
        "{}{group}/{}",
        field("/kind").to_lowercase(),
        field("/metadata/name")
    )
}

/// Tells of an object that was just made, and suggests what comes `next`.
pub fn created<K: Kind>(session: &Session, object: &K, next: &str) -> Result {
    changed(session, object, "created")?;
    suggest(session, next);
    Ok(())
}

pub fn suggest(session: &Session, next: &str) {
    if !session.is_dry_run() && is_for_people(session) {
        eprintln!("Next: {next}");
    }
}

/// Tells what has happened to an object.
pub fn changed<K: Kind>(session: &Session, object: &K, what: &str) -> Result {
    if formatted(session, &[json!(object)], false)? {
        return Ok(());
    }
    print(&text::printable(&format!(
        "{} {:?} {what}{}",
        K::COMMAND,
        object.name_any(),
        dry_run_note(session)
    )))
}

pub fn is_for_people(session: &Session) -> bool {
    matches!(session.flags.output, None | Some(Format::Wide))
}

/// A problem's cause and hint, on two lines, or else the condition's message.
pub fn said(condition: Option<&Condition>) -> String {
    condition
        .map(|condition| condition.message.clone())
        .unwrap_or_default()
}

pub fn moment(time: Option<Time>) -> String {
    time.map(|time| {
        format!(
            "{} ({} ago)",
            time.0.strftime("%Y-%m-%d %H:%M:%S UTC"),
            age(Some(time))
        )
    })
    .unwrap_or_default()
}

pub fn dry_run_note(session: &Session) -> &'static str {
    match session.flags.dry_run {
        DryRun::None => "",
        DryRun::Client => " (dry run)",
        DryRun::Server => " (server dry run)",
    }
}

/// Oldest first, so that the newest is next to the prompt.
pub fn list<K: Row>(session: &Session, objects: &[K]) -> Result {
    let mut objects: Vec<_> = objects.iter().collect();
    objects.sort_by_cached_key(|object| (object.namespace(), object.moment(), object.name_any()));
    if formatted(
        session,
        &objects
            .iter()
            .map(|object| json!(object))
            .collect::<Vec<_>>(),
        true,
    )? {
        return Ok(());
    }
    let everywhere = session.flags.all_namespaces;
    if objects.is_empty() {
        let place = if everywhere {
            "any namespace".into()
        } else {
            format!("namespace {:?}", session.namespace)
        };
        eprintln!(
            "No {}s in {place}. To make one: {}",
            K::COMMAND,
            session.to_make::<K>()
        );
        return Ok(());
    }
    let shown = K::COLUMNS.len()
        - if session.flags.output == Some(Format::Wide) {
            0
        } else {
            K::WIDE
        };
    let line = |namespace: String, name: String, cells: Vec<String>| -> Vec<String> {
        everywhere
            .then_some(namespace)
            .into_iter()
            .chain([name])
            .chain(cells.into_iter().take(shown))
            .collect()
    };
    let header = line(
        "NAMESPACE".into(),
        "NAME".into(),
        K::COLUMNS.iter().map(ToString::to_string).collect(),
    );
    let rows = objects.iter().map(|object| {
        line(
            object.namespace().unwrap_or_default(),
            object.name_any(),
            object.cells(),
        )
    });
    let rows = [header].into_iter().chain(rows).collect();
    print(&table(if session.flags.output.is_some() {
        rows
    } else {
        fitted(rows, width())
    }))
}

/// That of the terminal. Output that goes elsewhere is never cut or wrapped.
pub fn width() -> usize {
    console::Term::stdout()
        .size_checked()
        .map_or(usize::MAX, |(_, columns)| columns.into())
}

/// Leaves out columns until the table fits: the lesser ones first, then from the right. Names are never cut.
pub fn fitted(mut rows: Vec<Vec<String>>, width: usize) -> Vec<Vec<String>> {
    const LESSER: [&str; 9] = [
        "DURATION",
        "SECRET",
        "RESTORE",
        "BACKUP",
        "SIZE",
        "VERIFIED",
        "CONNECTION",
        "DATABASE",
        "CRON",
    ];
    while let Some(header) = rows.first().filter(|header| header.len() > 2).cloned()
        && table(rows.clone())
            .lines()
            .any(|line| measure_text_width(line) > width)
    {
        let lesser = LESSER
            .iter()
            .find_map(|name| header.iter().skip(1).position(|column| column == name));
        rows.iter_mut()
            .for_each(|row| drop(row.remove(lesser.map_or(header.len() - 1, |at| at + 1))));
    }
    rows
}

/// A line after a lead, broken at spaces to fit the terminal, with what follows indented as far.
pub fn hanging(lead: &str, line: &str) -> String {
    let (indent, line) = (measure_text_width(lead), text::printable(line));
    let options = textwrap::Options::new(width().saturating_sub(indent).max(20)).break_words(false);
    let lines = textwrap::wrap(
        &line,
        options.word_splitter(textwrap::WordSplitter::NoHyphenation),
    );
    format!("{lead}{}\n", lines.join(&format!("\n{:indent$}", "")))
}

/// An empty cell gets a dash, so that scripts can split lines at spaces.
pub fn table(rows: Vec<Vec<String>>) -> String {
    let shown = |cell: &String| {
        if cell.is_empty() {
            "-".into()
        } else {
            text::printable(cell)
        }
    };
    let rows: Vec<Vec<String>> = rows
        .iter()
        .map(|row| row.iter().map(shown).collect())
        .collect();
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| measure_text_width(cell))
            .max()
    };
    let widths: Vec<_> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| pad_str(cell, width, Alignment::Left, None));
        cells.collect::<Vec<_>>().join("   ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// Labelled values, one under another. Those that are empty are left out.
pub fn fields(fields: &[(&str, String)]) -> String {
    let lines = fields.iter().flat_map(|(label, value)| {
        let labels = [format!("{label}:")]
            .into_iter()
            .chain(std::iter::repeat(String::new()));
        labels
            .zip(value.lines())
            .map(|(label, line)| hanging(&format!("{label:<13}"), line))
    });
    lines.collect()
}

pub fn age(since: Option<Time>) -> String {
    since
        .map(|time| text::duration(Timestamp::now().duration_since(time.0).as_secs()))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_the_cells_hold() {
        let rows = [["NAME", "X"], ["表", ""], ["a\x1b", "y"]]
            .map(|row| row.map(String::from).to_vec())
            .to_vec();
        assert_eq!(table(rows), "NAME      X\n表        -\na\\u{1b}   y\n");
    }
}
