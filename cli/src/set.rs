//! The `set` commands, which change some settings of an object and leave the others. Their flags are
//! those of the command that creates the object.

use std::marker::PhantomData;

use clap::builder::Resettable;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use kube::ResourceExt;
use pg_api::BackupStore;
use serde::Serialize;
use serde_json::{Value, json};

use crate::error::{Error, Result, retry_on_conflict};
use crate::flags::object_name;
use crate::kind::Kind;
use crate::kubernetes::Session;
use crate::prompt::Confirmation;

const NAME: &str = "name";
const UNSET: &str = "unset";

pub trait Settable: Kind {
    /// The flags of the command that creates such an object.
    type Flags: clap::Args;

    fn settings() -> Vec<Setting>;

    /// Fails if this change is not allowed. Returns a warning if the user must confirm it.
    fn admit(&self, before: &Self) -> Result<Option<String>>;
}

/// A flag, and the field of the spec that it sets.
pub struct Setting {
    flag: &'static str,
    /// Such as `restore.allow`.
    field: &'static str,
    /// The field that `--unset` removes.
    removes: &'static str,
    value: fn(&ArgMatches, &str) -> Value,
}

impl Setting {
    /// `value` gets the id of the flag.
    pub fn new(
        flag: &'static str,
        field: &'static str,
        value: fn(&ArgMatches, &str) -> Value,
    ) -> Self {
        Self {
            flag,
            field,
            removes: field,
            value,
        }
    }

    /// `T` is what the flag's parser returns.
    pub fn one<T: Serialize + Clone + Send + Sync + 'static>(
        flag: &'static str,
        field: &'static str,
    ) -> Self {
        Self::new(flag, field, |matches, id| json!(matches.get_one::<T>(id)))
    }

    /// The values replace the whole list.
    pub fn list<T: Serialize + Clone + Send + Sync + 'static>(
        flag: &'static str,
        field: &'static str,
    ) -> Self {
        Self::new(flag, field, |matches, id| {
            json!(matches.get_many::<T>(id).map(Vec::from_iter))
        })
    }

    /// The flag has the name of a Secret, and the field is an object with that name.
    pub fn secret(flag: &'static str, field: &'static str) -> Self {
        Self::new(
            flag,
            field,
            |matches, id| json!({"name": matches.get_one::<String>(id)}),
        )
    }

    pub fn removing(self, removes: &'static str) -> Self {
        Self { removes, ..self }
    }
}

pub struct Set<K> {
    name: Option<String>,
    /// A merge patch of the spec.
    pub changes: Value,
    unset: Vec<String>,
    confirmation: Confirmation,
    kind: PhantomData<K>,
}

/// Each setting with its flag, which has no default here and needs no other flag.
fn flags<K: Settable>() -> Vec<(Setting, Arg)> {
    let creation = <K::Flags as clap::Args>::augment_args(Command::new(""));
    let with_its_flag = |setting: Setting| {
        let flag = creation
            .get_arguments()
            .find(|flag| flag.get_long() == Some(setting.flag))?;
        let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
        let help = help
            .split(" [default: ")
            .next()
            .unwrap_or_default()
            .to_owned();
        let flag = flag
            .clone()
            .help(help)
            .required(false)
            .default_value(Resettable::Reset)
            .required_unless_present(Resettable::Reset)
            .requires(Resettable::Reset)
            .conflicts_with(Resettable::Reset);
        Some((setting, flag))
    };
    K::settings()
        .into_iter()
        .filter_map(with_its_flag)
        .collect()
}

impl<K: Settable> clap::Args for Set<K> {
    fn augment_args(command: Command) -> Command {
        let name = Arg::new(NAME)
            .value_name("NAME")
            .value_parser(object_name)
            .help(format!("The {}'s name [default: the only one]", K::COMMAND));
        let unset = Arg::new(UNSET)
            .long(UNSET)
            .value_name("FLAG")
            .action(ArgAction::Append)
            .value_delimiter(',')
            .allow_hyphen_values(true)
            .help("Give the setting of this flag its default again. It can be repeated");
        let command = Confirmation::augment_args(command.clone())
            .about(command.get_about().cloned().unwrap_or_default());
        command
            .arg(name)
            .arg(unset)
            .args(flags::<K>().into_iter().map(|(_, flag)| flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<K: Settable> clap::FromArgMatches for Set<K> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut changes = json!({});
        for (setting, flag) in flags::<K>() {
            let id = flag.get_id().as_str();
            if matches.value_source(id) == Some(ValueSource::CommandLine) {
                json_patch::merge(
                    field_of(&mut changes, setting.field),
                    &(setting.value)(matches, id),
                );
            }
        }
        Ok(Self {
            name: matches.get_one(NAME).cloned(),
            changes,
            unset: matches
                .get_many(UNSET)
                .into_iter()
                .flatten()
                .cloned()
                .collect(),
            confirmation: Confirmation::from_arg_matches(matches)?,
            kind: PhantomData,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

/// It is null if it is new.
fn field_of<'a>(object: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('.').fold(object, |object, key| &mut object[key])
}

impl<K: Settable> Set<K> {
    /// The object as it is now.
    pub async fn object(&self, session: &Session) -> Result<K> {
        session
            .named_or_only(self.name.as_deref(), "its name")
            .await
    }

    /// Returns the changed object.
    pub async fn run(&self, session: &Session) -> Result<K> {
        let changes = self.with_removals()?;
        if changes == json!({}) {
            let help = format!("kubectl pg {} set --help", K::COMMAND);
            return Err(Error::new(
                "no setting is given",
                format!("to see the flags: {help}"),
            ));
        }

        retry_on_conflict(async || {
            let before = self.object(session).await?;
            let patch = json!({"metadata": {"resourceVersion": before.resource_version()}, "spec": changes});
            if let Some(warning) = patched(&before, &patch)?.admit(&before)? {
                self.confirmation.ask(session, &warning)?;
            }
            session.patch(&before, patch).await
        })
        .await
    }

    /// Fails if this field is given the name of a store that does not exist.
    pub async fn require_store(&self, session: &Session, pointer: &str) -> Result {
        if let Some(name) = self.changes.pointer(pointer).and_then(Value::as_str) {
            session.get::<BackupStore>(name).await?.admit_backup()?;
        }
        Ok(())
    }

    /// `--unset parameter.work_mem` removes one key of a map.
    fn with_removals(&self) -> Result<Value> {
        let settings = K::settings();
        let mut changes = self.changes.clone();
        for typed in &self.unset {
            let typed = typed.trim_start_matches('-');
            let (flag, key) = typed.split_once('.').unwrap_or((typed, ""));
            let Some(setting) = settings.iter().find(|setting| setting.flag == flag) else {
                let flags = Vec::from_iter(settings.iter().map(|setting| setting.flag));
                return Err(Error::new(
                    format!("a {} has no setting {typed:?}", K::COMMAND),
                    format!("--unset takes one of: {}", flags.join(", ")),
                ));
            };

            let field = field_of(&mut changes, setting.removes);
            let field = if key.is_empty() || !(field.is_null() || field.is_object()) {
                field
            } else {
                &mut field[key]
            };
            if !field.is_null() {
                return Err(Error::new(
                    format!("{typed} is both set and unset"),
                    "leave out one of them",
                ));
            }
        }
        Ok(changes)
    }
}

fn patched<K: Kind>(before: &K, patch: &Value) -> Result<K> {
    let mut object = json!(before);
    json_patch::merge(&mut object, patch);
    serde_json::from_value(object).map_err(|error| {
        Error::new(
            format!("the {} would not be valid: {error}", K::COMMAND),
            "give that setting a value",
        )
    })
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};
    use pg_api::{BackupSchedule, PostgresCluster, PostgresConnection, WalArchive};

    use super::*;

    fn changes<K: Settable>(arguments: &str) -> Option<Value> {
        let command = Set::<K>::augment_args(Command::new("").no_binary_name(true));
        let matches = command.try_get_matches_from(arguments.split(' ')).ok()?;
        Set::<K>::from_arg_matches(&matches)
            .unwrap()
            .with_removals()
            .ok()
    }

    /// This panics if a flag's parser returns another type than its setting says.
    fn assert_each_flag_sets_a_field_of_the_schema<K: Settable + kube::CustomResourceExt>() {
        assert_eq!(flags::<K>().len(), K::settings().len());
        let versions = json!(K::crd().spec.versions);
        for (setting, flag) in flags::<K>() {
            let possible = flag.get_possible_values();
            let values = possible.iter().map(|value| value.get_name());
            let values = values
                .chain(["3", "2h", "2Gi", "a=b", "daily=2"])
                .map(|value| format!("={value}"));
            let mut attempts = values.chain([String::new()]);
            let is_set =
                attempts.any(|value| changes::<K>(&format!("--{}{value}", setting.flag)).is_some());

            let path = setting.field.replace('.', "/properties/");
            let pointer = format!("/0/schema/openAPIV3Schema/properties/spec/properties/{path}");
            let is_in_a_map = setting.flag == "memory";
            assert!(
                is_set && (is_in_a_map || versions.pointer(&pointer).is_some()),
                "{}",
                setting.flag
            );
        }
    }

    #[test]
    fn each_flag_sets_a_field_of_the_schema() {
        assert_each_flag_sets_a_field_of_the_schema::<PostgresConnection>();
        assert_each_flag_sets_a_field_of_the_schema::<BackupStore>();
        assert_each_flag_sets_a_field_of_the_schema::<BackupSchedule>();
        assert_each_flag_sets_a_field_of_the_schema::<PostgresCluster>();
        assert_each_flag_sets_a_field_of_the_schema::<WalArchive>();
    }

    #[test]
    fn only_what_is_typed_changes() {
        assert_eq!(
            changes::<PostgresConnection>("--allow-restore rows --unset --ca-secret"),
            Some(json!({"restore": {"allow": "Rows"}, "tls": {"ca": null}}))
        );
        assert_eq!(
            changes::<PostgresCluster>("--parameter a=1 --unset parameter.b.c"),
            Some(json!({"parameters": {"a": "1", "b.c": null}}))
        );
        assert_eq!(changes::<PostgresConnection>("--host a --unset host"), None);
    }
}
