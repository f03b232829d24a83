//! Standard output: the formats of `-o`, and the line that reports a change.

pub mod describe;
pub mod findings;
pub mod jsonpath;
pub mod list;
pub mod table;

use std::io::{ErrorKind, Write};

use kube::ResourceExt;
use pg_core::{Failure, text};
use serde::Serialize;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::flags::{DryRun, Format};
use crate::kind::Kind;
use crate::kubernetes::Session;

pub fn print(text: &str) -> Result {
    write(&format!("{}\n", text.trim_end()))
}

fn write(text: &str) -> Result {
    let mut stdout = std::io::stdout();
    let written = stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush());
    written.map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Error::OutputClosed,
        _ => Error::new(
            format!("cannot write the output: {error}"),
            "check where it is redirected to",
        ),
    })
}

/// False if `-o` asks for JSON, YAML or names.
pub fn is_human_readable(session: &Session) -> bool {
    matches!(session.flags.output, None | Some(Format::Wide))
}

/// Prints the object as JSON, YAML or a name. Prints nothing if the output is human-readable.
pub fn print_object(session: &Session, object: &impl Serialize) -> Result {
    let object = without_managed_fields(object);
    match &session.flags.output {
        Some(Format::JsonPath(template)) => write(&template.render(&object)),
        Some(Format::Json) => print(&format!("{object:#}")),
        Some(Format::Yaml) => print(&yaml(&[object])?),
        Some(Format::Name) => print(&qualified_name(&object)),
        Some(Format::Wide) | None => Ok(()),
    }
}

/// Like `print_object`, for a `List` of the objects.
pub fn print_objects(session: &Session, objects: &[impl Serialize]) -> Result {
    if session.flags.output == Some(Format::Name) {
        return objects
            .iter()
            .try_for_each(|object| print_object(session, object));
    }
    let items: Vec<_> = objects.iter().map(without_managed_fields).collect();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    print_object(session, &list)
}

fn without_managed_fields(object: &impl Serialize) -> Value {
    let mut object = json!(object);
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.remove("managedFields");
    }
    object
}

pub fn yaml(objects: &[Value]) -> Result<String> {
    Ok(pg_manifests::to_yaml(objects).map_err(Failure::internal)?)
}

/// `kind.group/name`, as kubectl writes it.
pub fn qualified_name(object: &Value) -> String {
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    let kind = object["kind"].as_str().unwrap_or_default().to_lowercase();
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    match api_version.split_once('/') {
        Some((group, _version)) => format!("{kind}.{group}/{name}"),
        None => format!("{kind}/{name}"),
    }
}

/// Reports what has happened to an object, such as `backup "b" deleted`. If `-o` asks for a format,
/// this prints the object instead.
pub fn changed<K: Kind>(session: &Session, object: &K, outcome: &str) -> Result {
    if !is_human_readable(session) {
        return print_object(session, object);
    }
    let name = object.name_any();
    let line = format!("{} {name:?} {outcome}{}", K::COMMAND, dry_run_note(session));
    print(&text::printable(&line))
}

/// Suggests the command to run next.
pub fn suggest(session: &Session, command: &str) {
    if !session.is_dry_run() && is_human_readable(session) {
        eprintln!("Next: {command}");
    }
}

pub fn dry_run_note(session: &Session) -> &'static str {
    match session.flags.dry_run {
        DryRun::None => "",
        DryRun::Client => " (dry run)",
        DryRun::Server => " (server dry run)",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_qualified_name_has_the_group_unless_that_is_the_core_group() {
        let name = |api_version, kind| {
            let metadata = json!({"name": "x"});
            qualified_name(&json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}))
        };
        assert_eq!(name("apps/v1", "Deployment"), "deployment.apps/x");
        assert_eq!(name("v1", "Service"), "service/x");
    }
}
